"""The remote entries, against an MCP server on loopback."""

import threading
from contextlib import contextmanager

import pytest
import uvicorn
from mcp.server.fastmcp import FastMCP
from starlette.responses import Response

from tests.support.ports import reserved_port
from tests.support.waiting import until

KEY = "made-up-remote-key"
GITHUB = {"GITHUB_PERSONAL_ACCESS_TOKEN": KEY}


@contextmanager
def serve(wanted, port=None, sse=False):
    """Yields its URL. It answers 401 unless every request has the `wanted` headers."""
    tools = FastMCP("far", log_level="CRITICAL")
    tools.add_tool(lambda query: f"Found {query}", "search_code")
    tools.add_tool(lambda: "Created", "create_issue")
    tools.add_tool(lambda: "x" * 17_000_000, "get_flood")
    inner = tools.sse_app() if sse else tools.streamable_http_app()

    async def app(scope, receive, send):
        headers = {name.decode(): value.decode() for name, value in scope.get("headers", [])}
        if scope["type"] == "lifespan" or wanted.items() <= headers.items():
            await inner(scope, receive, send)
        else:
            await Response(status_code=401)(scope, receive, send)

    port = port or reserved_port()
    options = {"log_level": "critical", "timeout_graceful_shutdown": 0, "interface": "asgi3"}
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, **options))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        until(lambda: server.started)
        yield f"http://127.0.0.1:{port}/{'sse' if sse else 'mcp'}"
    finally:
        server.should_exit = True
        thread.join()


@pytest.mark.parametrize(
    ("name", "variable", "headers"),
    [
        ("exa", "EXA_API_KEY", {"x-api-key": KEY}),
        ("linkup", "LINKUP_API_KEY", {"authorization": f"Bearer {KEY}"}),
        ("github", *GITHUB, {"authorization": f"Bearer {KEY}", "x-mcp-readonly": "true"}),
    ],
)
async def test_a_remote_entry_sends_its_headers(start, name, variable, headers):
    with serve(headers) as url:
        worker = start({variable: KEY}, servers={name: {"url": url}})
        await worker.find(name)
        assert await worker.text(f"{name}__search_code", query="it") == "Found it"
        assert (f"{name}__create_issue" in worker.tools) == (name != "github")


async def test_allowing_a_github_tool_lifts_the_read_only_header(start):
    with serve({"x-mcp-readonly": "false"}) as url:
        worker = start(GITHUB, servers={"github": {"url": url}}, allow=["github__create_issue"])
        await worker.find("github")
        assert await worker.text("github__create_issue") == "Created"


@pytest.mark.slow
@pytest.mark.parametrize("sse", [False, True])
async def test_a_flood_and_a_restart_cost_one_error_each(start, sse):
    port = reserved_port()
    with serve({"x-key": KEY}, port, sse) as url:
        worker = start(servers={"far": {"url": url, "headers": {"X-Key": KEY}}})
        await worker.find("far")
        assert "a message of over" in await worker.fails("far__get_flood", "mcp_server_stopped")
        assert await worker.text("far__search_code", query="a") == "Found a"
    with serve({}, port, sse):
        await worker.call("far__search_code", query="b")
        assert await worker.text("far__search_code", query="c") == "Found c"


async def test_a_refusal_names_the_cause_and_not_the_url(start):
    with serve({"x-key": "another"}) as url:
        worker = start(servers={"far": {"url": f"{url}?k={KEY}"}})
        error = await worker.fails("find_tools", "mcp_unavailable", query="far")
    assert "HTTP 401. Check its key." in error
    assert KEY not in error
    assert "connect" in await worker.fails("find_tools", query="far")
