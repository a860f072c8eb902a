"""`serve`, `dashboard`, `mcp serve`, and the `--dashboard` of a run."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from agentflow.cli.context import runs
from agentflow.cli.options import NoSandbox, argument, sandbox_settings
from agentflow.cli.output import say
from agentflow.cli.streams import can_ask

if TYPE_CHECKING:
    from agentflow.server.app import WebServer
    from agentflow.server.service import Service

PORT = 8765
MAX_RUNS = 8
_Port = Annotated[
    int, typer.Option(metavar="PORT", min=0, max=65535, help="The port on 127.0.0.1, or 0 for any.")
]
_MaxRuns = Annotated[int, typer.Option(metavar="N", min=1, help="The most runs that may be live.")]


def serve(port: _Port = PORT, max_runs: _MaxRuns = MAX_RUNS, no_sandbox: NoSandbox = False) -> None:
    """Requests need the token in AGENTFLOW_SERVER_TOKEN, or else the one that is printed. Runs
    continue after the server stops."""
    server = _web_server(port, max_runs, no_sandbox)
    _print_address(server, None)
    say("API        ", f"{server.url}/api/v1")
    say("MCP        ", f"{server.url}/mcp")
    server.run()


def dashboard(
    run: Annotated[str | None, argument("RUN", "The run to show.")] = None,
    port: _Port = 0,
    max_runs: _MaxRuns = MAX_RUNS,
    no_sandbox: NoSandbox = False,
) -> None:
    """This starts `serve` on a free port, and opens the browser."""
    shown = runs().find(run).id if run else None
    server = _web_server(port, max_runs, no_sandbox)
    _print_address(server, shown)
    _open_browser(server, shown)
    server.run()


def serve_mcp(max_runs: _MaxRuns = MAX_RUNS, no_sandbox: NoSandbox = False) -> None:
    """Serve agentflow itself on standard input and output, to an editor or another agent."""
    import asyncio

    from agentflow.server.mcp import serve_stdio

    asyncio.run(serve_stdio(_service(max_runs, no_sandbox)))


@contextmanager
def serve_dashboard(run: str, *, err: bool) -> Iterator[None]:
    """Serve the page while the run works, and then, on a terminal, until Enter is pressed."""
    server = _web_server(0, MAX_RUNS, no_sandbox=False)
    with server.in_background():
        _print_address(server, run, err=err)
        _open_browser(server, run)
        try:
            yield
        except typer.Exit:
            _wait_for_enter()
            raise
        _wait_for_enter()


def _wait_for_enter() -> None:
    if can_ask():
        say("The dashboard stays open until you press Enter.", err=True)
        with suppress(EOFError, KeyboardInterrupt):
            input()


def _service(max_runs: int, no_sandbox: bool) -> "Service":
    from agentflow.server.service import Service

    return Service(Path.cwd(), sandbox_settings(no_sandbox), max_runs)


def _web_server(port: int, max_runs: int, no_sandbox: bool) -> "WebServer":
    from agentflow.server.app import WebServer

    return WebServer(_service(max_runs, no_sandbox), port)


def _page_path(token: str, run: str | None) -> str:
    return f"/#token={token}" + (f"&run={run}" if run else "")


def _print_address(server: "WebServer", run: str | None, *, err: bool = False) -> None:
    # A token that the user has set outlasts this process, so it stays out of any log.
    token = "$AGENTFLOW_SERVER_TOKEN" if server.given_token else server.token
    say("Dashboard  ", (server.url + _page_path(token, run), "cyan"), err=err)


def _open_browser(server: "WebServer", run: str | None) -> None:
    """Another process opens it, so that the browser gets neither our output nor our Ctrl-C."""
    from agentflow.process import run_detached

    argv = [sys.executable, "-Ic", "import webbrowser; webbrowser.open(input())"]
    address = server.url + server.login_links.create(_page_path(quote(server.token, safe=""), run))
    opening = partial(run_detached, argv, cwd=Path.cwd(), env=os.environ, input=address)
    threading.Thread(target=opening, daemon=True).start()
