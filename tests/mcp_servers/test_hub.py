import asyncio
import json
import os
import subprocess
import sys
from dataclasses import asdict

import psutil
import pytest

from agentflow.core.secrets import REDACTED
from agentflow.tools.mcp.hub import McpHub
from agentflow.tools.mcp.search import rank
from tests.mcp_servers.support import FAULTY, KEYLESS, gone
from tests.support import needs
from tests.support.repos import make_config
from tests.support.waiting import until


@pytest.fixture
async def faulty(start):
    entry = {**FAULTY, "env": {"SETTING": "${SETTING}"}}
    env = {"SETTING": "as ${HOME}", "BRAVE_API_KEY": "made-up-brave-key"}
    worker = start(env, servers={"faulty": entry}, only=["faulty"])
    await worker.find("faulty")
    return worker


async def test_the_nine_servers_cost_little_until_one_is_asked_for(start, packages):
    needs.program("chromium")
    before = psutil.Process().children()
    spec = start().servers.find_tools.spec
    assert [line.partition(":")[0] for line in spec.description.splitlines()[1:]] == KEYLESS
    assert len(json.dumps({"type": "function", "function": asdict(spec)})) < 1100
    assert psutil.Process().children() == before


def test_the_hub_imports_no_client_library(repo):
    code = f"""if True:
        import sys, pathlib
        from agentflow.settings.load import load_config
        from agentflow.tools.mcp.hub import McpHub
        McpHub(load_config(pathlib.Path({str(repo)!r})), print).for_worker(None, print)
        sys.exit(bool({{"mcp", "httpx", "langchain_core"}} & set(sys.modules)))"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_without_node_and_uv_there_is_no_find_tools(repo):
    hub = McpHub(make_config(repo, {"PATH": "/var/empty"}), print)
    assert hub.for_worker(None, print).find_tools is None


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("what time is it in Tokyo", "time__get_current_time"),
        ("take a screenshot", "puppeteer__browser_take_screenshot"),
        ("browser navigate", "puppeteer__browser_navigate"),
        ("fetch a URL", "fetch__fetch"),
        ("commit log", "git__git_log"),
        ("create a SQL table", "sqlite__create_table"),
        ("directory tree", "filesystem__directory_tree"),
        ("think step by step", "sequential-thinking__sequentialthinking"),
        ("list slack channels", "slack__slack_list_channels"),
    ],
)
def test_the_index_answers_a_query(repo, query, best):
    catalogue = {
        server.tool_name(tool): f"{text} {server.entry.description}"
        for server in McpHub(make_config(repo), print).servers.values()
        for tool, text in (server.known_tools() or {}).items()
        if server.offers(tool)
    }
    assert rank(query, catalogue)[0] == best


async def test_a_search_finds_a_tool_of_an_undescribed_server_under_a_safe_name(start):
    worker = start(servers={"my server": FAULTY}, only=["my_server"])
    assert "my_server__pid" in await worker.find("rain forecast")  # Among the others.
    assert worker.tools == ["my_server__weather_forecast"]
    assert await worker.text("my_server__weather_forecast") == "{}"
    spec = worker.toolbox.specs[-1]
    assert len(spec.description) == 1024
    assert spec.parameters == {
        "type": "object",
        "properties": {"link": {"type": "string"}, "format": {"type": "object", "properties": {}}},
    }
    assert "No tool matches" in await worker.find("zebra")


async def test_a_role_gets_only_its_tools(start):
    worker = start(servers={"faulty": FAULTY}, only=["read", "faulty__p*"])
    assert "time" not in worker.servers.find_tools.spec.description
    await worker.find("faulty")
    await worker.servers.preload(["faulty__echo"])
    assert worker.tools == ["faulty__pid", "faulty__picture"]
    assert start(only=["read", "grep"]).servers.find_tools is None


async def test_a_hidden_tool_needs_the_setting(start):
    entry = {**FAULTY, "excludeTools": ["environment", "echo"]}
    worker = start(servers={"faulty": entry}, allow=["faulty__echo"])
    await worker.servers.preload(["faulty__echo", "faulty__environment", "exa", "read"])
    assert "environment" not in await worker.find("faulty__environment")
    assert worker.tools == ["faulty__echo"]


@pytest.mark.slow
async def test_workers_share_one_process_which_ends_with_the_run(faulty):
    other = faulty.another_worker()
    await other.servers.preload(["faulty"])
    pids = await asyncio.gather(*(it.text("faulty__pid") for it in (faulty, other) * 10))
    await other.servers.close()
    assert {*pids} == {await faulty.text("faulty__pid")}
    child = int(await faulty.text("faulty__child"))
    await faulty.hub.close()
    until(lambda: gone(int(pids[0])) and gone(child))


async def test_a_server_gets_only_its_own_variables_exactly_as_they_are(faulty):
    env = json.loads(await faulty.text("faulty__environment"))
    assert env["SETTING"] == "as ${HOME}"
    assert env["PATH"] == os.environ["PATH"]
    assert not [name for name in env if "BRAVE" in name or "AGENTFLOW" in name]


async def test_arguments_images_and_refusals_pass_through(faulty):
    pid = await faulty.text("faulty__pid")
    arguments = {"config": "é", "runtime": [1]}
    assert json.loads(await faulty.text("faulty__echo", **arguments)) == arguments
    assert [it.media_type for it in (await faulty.call("faulty__picture")).images] == ["image/png"]
    assert await faulty.fails("faulty__refuse", "mcp_error") == "Not today."
    assert await faulty.text("faulty__pid") == pid


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("tool", "timeout", "code", "message"),
    [
        ("crash", 60, "mcp_server_stopped", f"Out of cheese, with {REDACTED}"),
        ("flood", 60, "mcp_server_stopped", "16,000,000 bytes"),
        ("hang", 3, "mcp_timeout", "3 s"),
        ("babble", 3, "mcp_timeout", "3 s"),
    ],
)
async def test_a_broken_server_costs_one_error(start, capfd, tool, timeout, code, message):
    entry = {**FAULTY, "env": {"FAULTY_TOKEN": "made-up-123"}}
    worker = start(servers={"faulty": entry}, timeout=timeout)
    await worker.find("faulty")
    pid = int(await worker.text("faulty__pid"))
    assert message in await worker.fails(f"faulty__{tool}", code)
    assert int(await worker.text("faulty__pid")) != pid
    until(lambda: gone(pid))
    assert capfd.readouterr() == ("", "")


async def test_a_cancelled_call_leaves_the_server_to_the_others(faulty):
    call = asyncio.create_task(faulty.call("faulty__pid"))
    await asyncio.sleep(0)
    call.cancel()
    assert await faulty.text("faulty__echo") == "{}"


async def test_a_server_that_cannot_start_spoils_no_other(start):
    broken = {"command": "sh", "args": ["-c", "echo No licence >&2"]}
    lost = {**FAULTY, "cwd": "no-such-folder"}
    worker = start(servers={"broken": broken, "lost": lost, "faulty": FAULTY})
    await worker.servers.preload(["broken", "lost", "faulty__pid"])
    assert worker.tools == ["faulty__pid"]
    assert "No licence" in worker.events[0].text
    assert "no-such-folder" in worker.events[1].text
    assert "No licence" in await worker.fails("find_tools", "mcp_unavailable", query="broken")
