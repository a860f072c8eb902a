"""A scripted worker in a real run, with the real servers."""

import json
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import yaml

from tests.flows.test_examples import examples
from tests.mcp_servers.support import FAULTY, KEYLESS
from tests.support import cli, needs
from tests.support.model_server import ModelServer, by_task, call
from tests.support.repos import write_files

SERVE = "python3 -m http.server $PORT --bind 127.0.0.1"
THOUGHT = {"thought": "First.", "thoughtNumber": 1, "totalThoughts": 1, "nextThoughtNeeded": False}
ENTITY = {"name": "Order", "entityType": "class", "observations": ["has lines"]}


def run(repo, tasks, **settings):
    """Run each task's answers in turn. Returns each task's requests."""
    flow = repo.parent / "flow.yaml"
    listed = [{"id": name, "goal": "Use the tools."} for name in tasks]
    flow.write_text(json.dumps({"tasks": listed, "check": False, **settings}))
    with ModelServer(by_task({name: [*it, "Done."] for name, it in tasks.items()})) as server:
        done = cli.agentflow(repo, "run", flow, "--json", env=server.env)
    assert done.returncode == 0, done.stdout + done.stderr
    return {name: [it for it in server.requests if it.task == name] for name in tasks}


def find(query):
    return call("find_tools", query=query)


@pytest.fixture
def site(tmp_path):
    write_files(tmp_path, {"site/index.html": "<html><h1>Release notes</h1><p>Faster.</p></html>"})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.slow
def test_eight_servers_do_real_work(repo, packages, site):
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    work = {
        "filesystem": [call("filesystem__read_text_file", path="README.md")],
        "git": [call("git__git_log", repo_path=".")],
        "fetch": [call("fetch__fetch", url=site)],
        "memory": [
            call("memory__create_entities", entities=[ENTITY]),
            call("memory__search_nodes", query="order"),
        ],
        "sequential-thinking": [call("sequential-thinking__sequentialthinking", **THOUGHT)],
        "sqlite": [
            call("sqlite__create_table", query="CREATE TABLE t (x)"),
            call("sqlite__write_query", query="INSERT INTO t VALUES (20), (22)"),
            call("sqlite__read_query", query="SELECT sum(x) AS total FROM t"),
        ],
        "time": [call("time__convert_time", **zones)],
        "everything": [call("everything__get-sum", a=40, b=2)],
    }
    expected = {
        "filesystem": "# A project",
        "git": "Start",
        "fetch": "# Release notes",
        "memory": "has lines",
        "sequential-thinking": '"thoughtHistoryLength": 1',
        "sqlite": "'total': 42",
        "time": "21:00",
        "everything": "is 42",
    }
    built_in = json.loads((Path(__file__).parents[2] / "agents_mcp_config.json").read_text())
    loopback = {"args": [*built_in["mcpServers"]["fetch"]["args"], "--allow-private-ips"]}
    tasks = {name: [find(name), *calls] for name, calls in work.items()}
    requests = run(
        repo, tasks, mcp={"servers": {"fetch": loopback}}, sandbox={"allow": [site.split("/")[2]]}
    )
    for name, text in expected.items():
        assert text in requests[name][-1].last


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["auto", "kernel"])
def test_the_browser_opens_the_workers_page_and_the_model_sees_it(repo, packages, backend):
    needs.program("chromium")
    page = "<title>Shop</title><body><script>document.write('Total ' + 6 * 7)</script>"
    wait = "until python3 -c \"import socket; socket.create_connection(('127.0.0.1', $PORT))\""
    steps = [
        call("write", path="index.html", content=page),
        call("bash", command=SERVE, background=True),
        find("browser"),
        call("bash", command=f"{wait} 2>/dev/null; do sleep 0.1; done; echo port=$PORT"),
        lambda request: call(
            "puppeteer__browser_navigate",
            url=f"http://127.0.0.1:{re.search(r'port=([0-9]+)', request.last)[1]}/",
        ),
        call("puppeteer__browser_snapshot"),
        call("puppeteer__browser_take_screenshot"),
    ]
    settings = {"models": {"openai:scripted": {"vision": True}}, "sandbox": {"backend": backend}}
    last = run(repo, {"web": steps}, **settings)["web"][-1]
    assert "Total 42" in last.text
    assert "data:image/png;base64," in json.dumps(last.body)


@pytest.mark.slow
def test_a_run_that_uses_no_mcp_tool_pays_for_none(repo, tmp_path):
    for program in ("node", "npm", "uv", "chromium"):
        needs.program(program)
    [first] = run(repo, {"plain": []})["plain"]
    assert all(f"\\n{name}: " in json.dumps(first.body) for name in KEYLESS)
    assert first.size <= 8000

    started = tmp_path / "started"
    run(repo, {"plain": []}, mcp={"servers": {"own": {"command": "touch", "args": [str(started)]}}})
    assert not started.exists()
    assert not list((tmp_path / "state").glob("**/mcp"))


@pytest.mark.slow
def test_a_role_preloads_a_server(repo):
    settings = {"agents": {"r": {"preload": ["faulty__echo"]}}, "agent": "r"}
    tasks = {"a": [call("faulty__echo", say="hello")]}
    first, second = run(repo, tasks, mcp={"servers": {"faulty": FAULTY}}, **settings)["a"]
    assert [name for name in first.tools if "__" in name] == ["faulty__echo"]
    assert second.last == '{"say": "hello"}'


@pytest.mark.slow
def test_the_settings_of_the_manual_run_and_a_role_finds_only_its_own_tools(repo, packages):
    settings = yaml.safe_load(*examples("mcp.md"))
    tasks = {"a": [call("find_tools", query="filesystem__write_file")]}
    _, second = run(repo, tasks, agent="researcher", **settings)["a"]
    assert sorted(second.tools) == ["fetch__fetch", "find_tools", "read"]
