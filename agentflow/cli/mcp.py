"""`mcp list`, `install`, `tools` and `call`: the tool servers, with no run and no model."""

import asyncio
import json
import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from agentflow.cli import context
from agentflow.cli.error_handler import UsageError
from agentflow.cli.event_format import print_remark
from agentflow.cli.options import AsJson, NoSandbox, argument, flag, sandbox_settings
from agentflow.cli.output import Part, print_json, say, table, text
from agentflow.cli.serve import serve_mcp
from agentflow.cli.streams import can_ask, plain
from agentflow.core.commands import Answer
from agentflow.core.errors import AgentflowError
from agentflow.core.events import Remark
from agentflow.core.text import headline, listing
from agentflow.settings.config import Config
from agentflow.tools.mcp.direct import call_tool, describe_tools, install_servers
from agentflow.tools.mcp.hub import McpHub
from agentflow.tools.mcp.server import Server

app = typer.Typer(help="List, install and call MCP servers.", no_args_is_help=True)
app.command("serve", short_help="Serve agentflow itself, to an editor or another agent.")(serve_mcp)

Names = Annotated[list[str] | None, argument("SERVER...", "By default, all that can run.")]


@app.command("list")
def list_servers(as_json: AsJson = False) -> None:
    """List the servers and what each still needs. Nothing is started."""
    config = context.config()
    for warning in config.warnings:
        print_remark(Remark(text=warning, level="warning"))
    servers = McpHub(config, print_remark).servers.values()
    if as_json:
        print_json([_as_json(server) for server in servers])
    else:
        table(map(_row, servers), ["Server", "State", "For"])


@app.command()
def install(names: Names = None, as_json: AsJson = False) -> None:
    """Install servers now, so that no run waits for them. One that you name needs no key yet."""
    config = context.config()
    faults = asyncio.run(install_servers(_chosen(config, names), print_remark))
    if as_json:
        print_json([{"name": name, "error": fault} for name, fault in faults.items()])
    else:
        table((name, "failed" if fault else "ready") for name, fault in faults.items())
    if any(faults.values()):
        cause = config.secrets.redact("\n".join(filter(None, faults.values())))
        raise AgentflowError(cause, code="mcp_install_failed")


@app.command()
def tools(names: Names = None, as_json: AsJson = False, no_sandbox: NoSandbox = False) -> None:
    """List tools, including hidden ones. For a named server, --json adds their parameters."""
    config = context.config(**sandbox_settings(no_sandbox))
    found = []
    for server in _chosen(config, names):
        if not names and server.known_tools() is None:
            say(f"To list those of {server.name}: agentflow mcp tools {server.name}", err=True)
        found += asyncio.run(describe_tools(config, server, print_remark, ask=bool(names)))
    if as_json:
        print_json(found)
        return
    rows = [(it["name"], "hidden" * it["hidden"], headline(it["description"])) for it in found]
    table(rows, wrap=False)


@app.command()
def call(
    given: Annotated[
        list[str],
        argument("SERVER TOOL [JSON]", "The tool, and its arguments as JSON, or - to read stdin."),
    ],
    as_json: AsJson = False,
    no_sandbox: NoSandbox = False,
    yes: Annotated[bool, flag("--yes", "Approve a call that needs it.")] = False,
) -> None:
    """Call a tool as a worker would. The same sandbox, hidden tools and approvals apply."""

    async def ask_user(subject: str) -> Answer:
        if not yes and not can_ask():
            say("This call needs approval. Give it on a terminal, or with --yes.", err=True)
        return Answer(yes or (can_ask() and typer.confirm(f"Run {plain(subject)}?", err=True)))

    name, arguments = _parse_call(given)
    config = context.config(**sandbox_settings(no_sandbox))
    result = asyncio.run(call_tool(config, name, arguments, ask_user=ask_user, emit=print_remark))
    if as_json:
        print_json(asdict(result))
    else:
        say(result.text, err=result.failed)
        for image in result.images:
            say(f"An image ({image.media_type}) came with it. --json has its data.", err=True)
    raise typer.Exit(int(result.failed))


def _parse_call(given: list[str]) -> tuple[str, dict[str, Any]]:
    split = 1 if "__" in given[0] else 2
    if not split <= len(given) <= split + 1:
        example = """agentflow mcp call time get_current_time '{"timezone": "UTC"}'"""
        raise UsageError("Give a server, a tool and one JSON object.", f"For example: {example}")
    raw = "".join(given[split:]) or "{}"
    try:
        arguments = json.loads(sys.stdin.buffer.read() if raw == "-" else raw)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The arguments are not JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise UsageError("The arguments must be a JSON object.")
    return "__".join(given[:split]), arguments


def _chosen(config: Config, names: list[str] | None) -> list[Server]:
    hub = McpHub(config, print_remark)
    if names:
        return [hub.server(name) for name in names]
    return [server for server in hub.servers.values() if server.available]


def _row(server: Server) -> list[Part]:
    purpose = server.entry.description
    if server.entry.disabled:
        return [server.name, "disabled", purpose]
    if server.needs:
        return [server.name, "off", text(purpose, (f"\nneeds {listing(server.needs)}", "yellow"))]
    return [server.name, "ready" if server.installed else "on demand", purpose]


def _as_json(server: Server) -> dict[str, Any]:
    return {
        "name": server.name,
        "description": server.entry.description,
        "scope": server.entry.scope,
        "package": server.package and server.package.spec,
        "available": server.available,
        "disabled": server.entry.disabled,
        "installed": server.installed,
        "needs": server.needs,
    }
