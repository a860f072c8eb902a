"""One worker's view of the servers: `find_tools`, and the tools that it makes callable."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any

from agentflow.core.errors import ToolError
from agentflow.core.events import Emit, Remark
from agentflow.core.messages import ToolResult, ToolSpec
from agentflow.core.protocols import Tool
from agentflow.core.text import headline, listing
from agentflow.prompts import render
from agentflow.tools.mcp.connection import McpConnection
from agentflow.tools.mcp.search import rank, words
from agentflow.tools.mcp.server import SEPARATOR, Server

FIND_TOOLS = "find_tools"
_SMALL_SERVER_TOOLS = 9
_MAX_MATCHES = 30
_QUERY = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


class McpToolLoader:
    def __init__(
        self,
        connections: list[McpConnection],
        add: Callable[[Tool], None],
        only: Collection[str] | None,
        emit: Emit,
    ) -> None:
        self._connections = {connection.server.name: connection for connection in connections}
        self._add = add
        self._only = only
        self._emit = emit
        lines = [
            f"{name}: {headline(it.server.entry.description, 100)}".removesuffix(": ")
            for name, it in self._connections.items()
        ]
        spec = ToolSpec(FIND_TOOLS, "\n".join([render("tools.find_tools"), *lines]), _QUERY)
        self.find_tools = Tool(spec, self._find, read_only=True) if connections else None

    async def preload(self, names: Iterable[str]) -> None:
        """Skip any name that is not an available server or one of its tools."""
        errors: list[str] = []
        await self._load(list(names), errors)
        for error in errors:
            self._emit(Remark(text=error, level="warning"))

    async def close(self) -> None:
        own = [it for it in self._connections.values() if it.server.entry.scope == "worker"]
        await asyncio.gather(*(connection.close() for connection in own))

    async def _find(self, arguments: dict[str, Any]) -> ToolResult:
        query = arguments["query"]
        terms = query.replace(",", " ").split()
        exact = [term for term in terms if SEPARATOR in term and self._server_of(term)]
        errors: list[str] = []
        matches = exact or await self._search(query, errors)
        # Only the best server and the named ones are installed. The others' matches are mentioned.
        servers = [*map(self._server_of, exact or matches[:1]), *self._servers_named_in(query)]
        loaded = await self._load([it for it in matches if self._server_of(it) in servers], errors)
        lines = [f"{tool.name}: {headline(tool.description, 120)}" for tool in loaded]
        if lines:
            lines.insert(0, render("tools.find_tools_loaded"))
        elif not errors:
            lines = [render("tools.find_tools_no_match", servers=", ".join(self._connections))]
        siblings = self._catalogue(name for name in self._connections if name in servers)
        elsewhere = [name for name in matches if self._server_of(name) not in servers]
        names = {tool.name for tool in loaded}
        if others := [name for name in (*elsewhere, *siblings) if name not in names]:
            lines.append(render("tools.find_tools_others", names=listing(others, 40)))
        text, failed = "\n".join([*lines, *errors]), bool(errors) and not loaded
        return ToolResult(text, failed, code="mcp_unavailable" if failed else None)

    def _server_of(self, name: str) -> str | None:
        return server_of(name, self._connections)

    def _servers_named_in(self, query: str) -> list[str]:
        asked = words(query)
        return [name for name in self._connections if words(name) and words(name) <= asked]

    async def _search(self, query: str, errors: list[str]) -> list[str]:
        """The names of the servers or tools to load, best first."""
        asked, named = words(query), self._servers_named_in(query)
        if named and asked <= words(" ".join([*named, "server"])):
            return named
        # A server outside the index must be started. One with no description may have any tool.
        unknown = [
            name
            for name, it in self._connections.items()
            if it.server.known_tools() is None
            and (
                asked & words(f"{name} {it.server.entry.description}")
                or not (named or it.server.entry.description)
            )
        ]
        await self._list(unknown, errors)
        matches = rank(query, self._catalogue(self._connections))[:_MAX_MATCHES]
        # A model that names a small server is likely to need all of its tools.
        small = [name for name in named if len(self._catalogue([name])) <= _SMALL_SERVER_TOOLS]
        return [*matches, *small]

    async def _load(self, names: list[str], errors: list[str]) -> list[ToolSpec]:
        servers = dict.fromkeys(filter(None, map(self._server_of, names)))
        tools = {
            connection.server.tool_name(spec.name): connection.tool(spec)
            for connection, specs in (await self._list(list(servers), errors)).items()
            for spec in specs
            if self._offers(connection.server, spec.name)
        }
        # The order of the names is kept, so that a resumed conversation has the same tool list.
        chosen = {
            name: tool
            for asked in names
            for name, tool in tools.items()
            if asked in (name, self._server_of(name)) or fnmatchcase(name, asked)
        }
        for tool in chosen.values():
            self._add(tool)
        return [tool.spec for tool in chosen.values()]

    async def _list(
        self, servers: list[str], errors: list[str]
    ) -> dict[McpConnection, list[ToolSpec]]:
        """List the servers' tools at once. A server that fails only adds a line to `errors`."""
        connections = [self._connections[name] for name in servers]
        results = await asyncio.gather(*(it.specs() for it in connections), return_exceptions=True)
        listed = {}
        for connection, result in zip(connections, results, strict=True):
            if isinstance(result, ToolError | OSError):
                errors.append(f"{connection.server.name} is not available. {result}")
            elif isinstance(result, BaseException):
                raise result
            else:
                listed[connection] = result
        return listed

    def _catalogue(self, names: Iterable[str]) -> dict[str, str]:
        return {
            server.tool_name(tool): f"{description} {server.entry.description}"
            for server in (self._connections[name].server for name in names)
            for tool, description in (server.known_tools() or {}).items()
            if self._offers(server, tool)
        }

    def _offers(self, server: Server, tool: str) -> bool:
        names = (server.name, server.tool_name(tool))
        chosen = self._only is None or any(fnmatchcase(a, b) for a in names for b in self._only)
        return chosen and server.offers(tool)


def server_of(name: str, servers: Iterable[str]) -> str | None:
    """The server that `SERVER` or `SERVER__TOOL` names."""
    matching = [it for it in servers if name == it or name.startswith(it + SEPARATOR)]
    return max(matching, key=len, default=None)
