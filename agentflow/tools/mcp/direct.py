"""MCP servers used with no run and no model, under the rules that a worker has."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict
from typing import Any

from agentflow.core.errors import InputError, ToolError
from agentflow.core.events import Emit
from agentflow.core.messages import ToolCall, ToolResult
from agentflow.core.protocols import AskUser
from agentflow.core.text import listing
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config
from agentflow.settings.document import suggest
from agentflow.tools.mcp.connection import McpConnection
from agentflow.tools.mcp.hub import McpHub
from agentflow.tools.mcp.server import Server
from agentflow.tools.toolbox import Toolbox


@asynccontextmanager
async def connected(config: Config, name: str, emit: Emit) -> AsyncIterator[McpConnection]:
    """Connect to the server in `SERVER` or `SERVER__TOOL`, with the checkout as its worktree."""
    server = McpHub(config, emit).server(name)
    if server.entry.disabled:
        raise InputError(f"The MCP server {server.name} is disabled.", code="mcp_disabled")
    if server.needs:
        cause = f"The MCP server {server.name} needs {listing(server.needs)}."
        raise InputError(cause, code="mcp_unavailable")
    async with AsyncExitStack() as stack:
        shell = None
        if server.entry.scope == "worker":
            shell = create_sandbox(config).shell(config.paths.root)
            stack.push_async_callback(shell.close)
        connection = McpConnection(server, config, emit, shell)
        stack.push_async_callback(connection.close)
        yield connection


async def call_tool(
    config: Config, name: str, arguments: object, *, ask_user: AskUser, emit: Emit
) -> ToolResult:
    """Call `SERVER__TOOL`. A tool that is unknown or hidden is an InputError."""
    async with connected(config, name, emit) as connection:
        server = connection.server
        specs = {server.tool_name(spec.name): spec for spec in await connection.specs()}
        if name not in specs:
            cure = suggest(name, specs)
            raise InputError(f"There is no tool {name!r}.", cure, code="unknown_tool")
        if not server.offers(specs[name].name):
            cure = "To use it, add it to the setting `mcp.allow`."
            raise InputError(f"{name} is hidden.", cure, code="hidden_tool")
        toolbox = Toolbox(
            [connection.tool(specs[name])],
            task=None,
            emit=emit,
            secrets=config.secrets,
            ask_user=ask_user,
            needs_approval=config.settings.tools_to_approve,
        )
        return await toolbox.call(ToolCall("direct", name, json.dumps(arguments)))


async def describe_tools(
    config: Config, server: Server, emit: Emit, *, ask: bool
) -> list[dict[str, Any]]:
    """`ask` starts the server. Without it, only known names and descriptions are listed."""
    if ask:
        async with connected(config, server.name, emit) as connection:
            specs = await connection.list_specs()
            tools = {spec.name: asdict(connection.tool(spec).spec) for spec in specs}
    else:
        tools = {name: {"description": text} for name, text in (server.known_tools() or {}).items()}
    return [
        {"name": server.tool_name(name), **details, "hidden": not server.offers(name)}
        for name, details in tools.items()
    ]


async def install_servers(servers: Sequence[Server], emit: Emit) -> dict[str, str | None]:
    """For each server, why it could not be installed, or None."""
    errors: dict[str, str | None] = dict.fromkeys(server.name for server in servers)

    async def install(server: Server) -> None:
        try:
            await server.install(emit)
        except ToolError as error:
            errors[server.name] = str(error)

    await asyncio.gather(*map(install, servers))
    return errors
