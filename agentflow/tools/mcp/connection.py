"""A server in use: started by its first call, and again after it breaks."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from agentflow.core.errors import ToolError
from agentflow.core.events import Emit
from agentflow.core.messages import ToolResult, ToolSpec
from agentflow.core.protocols import Shell, Tool
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.settings.config import Config
from agentflow.tools.mcp.guards import GUARDS
from agentflow.tools.mcp.packages import lock_file
from agentflow.tools.mcp.server import Server

if TYPE_CHECKING:
    from agentflow.tools.mcp.session import McpSession

T = TypeVar("T")
MAX_DESCRIPTION_CHARS = 1024  # Some providers refuse more.


class McpConnection:
    """`shell` is None for a server that the workers share."""

    def __init__(self, server: Server, config: Config, emit: Emit, shell: Shell | None) -> None:
        self.server = server
        self._config = config
        self._emit = emit
        self._shell = shell
        self._session: McpSession | None = None
        self._starting = asyncio.Lock()

    async def specs(self) -> list[ToolSpec]:
        """All its tools, hidden ones too, under the server's own names."""
        return self.server.cached_specs() or await self.list_specs()

    async def list_specs(self) -> list[ToolSpec]:
        specs = await self._with_session(lambda session: session.tools())
        self.server.cache_specs(specs)
        return specs

    def tool(self, spec: ToolSpec) -> Tool:
        name = self.server.tool_name(spec.name)
        parameters = _portable_schema({**spec.parameters, "type": "object"})
        description = spec.description[:MAX_DESCRIPTION_CHARS]
        return Tool(ToolSpec(name, description, parameters), partial(self._call, spec.name))

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        entry, timeout = self.server.entry, self._config.settings.mcp.timeout
        if entry.guard in GUARDS:
            GUARDS[entry.guard](arguments)
        async with contextlib.AsyncExitStack() as stack:
            if entry.scope == "repository":
                # Its store loses writes that overlap, even those of two runs.
                await stack.enter_async_context(lock_file(self.server.data / "calls.lock"))
            return await self._with_session(lambda session: session.call(tool, arguments, timeout))

    async def _with_session(self, work: Callable[["McpSession"], Awaitable[T]]) -> T:
        session = await self._live_session()
        try:
            return await work(session)
        except ToolError as error:
            text = clip(self._config.secrets.redact(str(error)), 2000)
            if session.ended:
                cause = f"The MCP server {self.server.name} {text}".rstrip()
                text = f"{cause}\nThe next call starts it afresh."
            raise ToolError(text, code=error.code) from None

    async def _live_session(self) -> "McpSession":
        async with self._starting:
            if self._session and not self._session.ended:
                return self._session
            await self.close()
            await self.server.install(self._emit)
            launch = await self.server.launch(self._shell)
            # The import takes half a second, which would stall other workers on the event loop.
            module = await in_thread(import_module, "agentflow.tools.mcp.session")
            session: McpSession = module.McpSession(launch)
            self._session = session
            return session


def _portable_schema(schema: Any) -> Any:
    """A schema without the parts that some providers refuse."""
    if isinstance(schema, list):
        return [_portable_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {
        key: value if key in ("default", "const", "enum") else _portable_schema(value)
        for key, value in schema.items()
        if not (key == "$schema" and isinstance(value, str)) and (key, value) != ("format", "uri")
    }
    if kept.get("type") != "object":
        return kept
    properties = kept.setdefault("properties", {})
    if isinstance(kept.get("required"), list):  # Playwright lists those that have a default too.
        optional = [
            key for key, it in properties.items() if isinstance(it, dict) and "default" in it
        ]
        kept["required"] = [key for key in kept["required"] if key not in optional]
    return kept
