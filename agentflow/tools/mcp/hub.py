"""The MCP servers of one run."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase

from agentflow.core.errors import InputError
from agentflow.core.events import Emit
from agentflow.core.protocols import AskUser, Shell, Tool
from agentflow.settings.config import Config
from agentflow.settings.document import suggest
from agentflow.tools.mcp.connection import McpConnection
from agentflow.tools.mcp.entries import load_entries
from agentflow.tools.mcp.loader import FIND_TOOLS, McpToolLoader, server_of
from agentflow.tools.mcp.server import SEPARATOR, Server
from agentflow.tools.mcp.url_guard import with_url_guard


class McpHub:
    def __init__(self, config: Config, emit: Emit) -> None:
        self._config = config
        self._emit = emit
        servers = [Server(name, entry, config) for name, entry in load_entries(config).items()]
        self.servers = {server.name: server for server in servers}
        self._available = [server for server in servers if server.available]
        self._shared = {
            server.name: McpConnection(server, config, emit, None)
            for server in self._available
            if server.entry.scope != "worker"
        }
        roles = config.settings.agents.values()
        for name in [*config.settings.mcp.preload, *(it for role in roles for it in role.preload)]:
            self.server(name)  # This refuses a misspelt name before the run starts.

    def server(self, name: str) -> Server:
        if found := server_of(name, self.servers):
            return self.servers[found]
        name = name.partition(SEPARATOR)[0]
        cure = suggest(name, self.servers)
        raise InputError(f"There is no MCP server {name!r}.", cure, code="unknown_mcp_server")

    def for_worker(
        self, shell: Shell, add: Callable[[Tool], None], only: Collection[str] | None = None
    ) -> McpToolLoader:
        if only is not None and FIND_TOOLS in only and not _matching(self.servers.values(), only):
            only = None  # A role that names `find_tools` and no server may use every server.
        servers = self._available if only is None else _matching(self._available, only)
        connections = [
            self._shared.get(server.name) or McpConnection(server, self._config, self._emit, shell)
            for server in servers
        ]
        return McpToolLoader(connections, add, only, self._emit)

    def limit_hosts(self, tool: Tool, ask_user: AskUser | None) -> Tool:
        """A server's tool for a worker whose commands have no open network."""
        name = tool.spec.name
        server = self.server(name)
        is_approved_anyway = name in self._config.settings.tools_to_approve
        if server.entry.guard != "url" or server.is_opened(name) or is_approved_anyway:
            return tool
        return with_url_guard(tool, self._config, ask_user)

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self._shared.values()))


def _matching(servers: Iterable[Server], only: Collection[str]) -> list[Server]:
    patterns = [*only, *(pattern.partition(SEPARATOR)[0] for pattern in only)]
    return [it for it in servers if any(fnmatchcase(it.name, pattern) for pattern in patterns)]
