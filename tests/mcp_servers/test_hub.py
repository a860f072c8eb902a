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
from tests.mcp_servers.support import KEYLESS, MOODY, gone
from tests.support import needs
from tests.support.repos import make_config
from tests.support.waiting import until


@pytest.fixture
async def moody(start):
    entry = {**MOODY, "env": {"MOOD": "${MOOD}"}}
    env = {"MOOD": "as ${HOME}", "BRAVE_API_KEY": "made-up-brave-key"}
    worker = start(env, servers={"moody": entry}, only=["moody"])
    await worker.find("moody")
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
    worker = start(servers={"my server": MOODY}, only=["my_server"])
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
    worker = start(servers={"moody": MOODY}, only=["read", "moody__p*"])
    assert "time" not in worker.servers.find_tools.spec.description
    await worker.find("moody")
    await worker.servers.preload(["moody__echo"])
    assert worker.tools == ["moody__pid", "moody__picture"]
    assert start(only=["read", "grep"]).servers.find_tools is None


async def test_a_hidden_tool_needs_the_setting(start):
    entry = {**MOODY, "excludeTools": ["environment", "echo"]}
    worker = start(servers={"moody": entry}, allow=["moody__echo"])
    await worker.servers.preload(["moody__echo", "moody__environment", "exa", "read"])
    assert "environment" not in await worker.find("moody__environment")
    assert worker.tools == ["moody__echo"]


async def test_workers_share_one_process_which_ends_with_the_run(moody):
    other = moody.colleague()
    await other.servers.preload(["moody"])
    pids = await asyncio.gather(*(it.text("moody__pid") for it in (moody, other) * 10))
    await other.servers.close()
    assert {*pids} == {await moody.text("moody__pid")}
    child = int(await moody.text("moody__child"))
    await moody.hub.close()
    until(lambda: gone(int(pids[0])) and gone(child))


async def test_a_server_gets_only_its_own_variables_exactly_as_they_are(moody):
    env = json.loads(await moody.text("moody__environment"))
    assert env["MOOD"] == "as ${HOME}"
    assert env["PATH"] == os.environ["PATH"]
    assert not [name for name in env if "BRAVE" in name or "AGENTFLOW" in name]


async def test_arguments_images_and_refusals_pass_through(moody):
    pid = await moody.text("moody__pid")
    arguments = {"config": "é", "runtime": [1]}
    assert json.loads(await moody.text("moody__echo", **arguments)) == arguments
    assert [it.media_type for it in (await moody.call("moody__picture")).images] == ["image/png"]
    assert await moody.fault("moody__refuse") == "Not today."
    assert await moody.text("moody__pid") == pid


@pytest.mark.parametrize(
    ("tool", "timeout", "message"),
    [
        ("crash", 60, f"Out of cheese, with {REDACTED}"),
        ("flood", 60, "a message of over 16,000,000 bytes"),
        ("hang", 3, "did not answer in 3 s"),
        ("babble", 3, "did not answer in 3 s"),
    ],
)
async def test_a_broken_server_costs_one_error(start, capfd, tool, timeout, message):
    entry = {**MOODY, "env": {"MOODY_TOKEN": "made-up-123"}}
    worker = start(servers={"moody": entry}, timeout=timeout)
    await worker.find("moody")
    pid = int(await worker.text("moody__pid"))
    assert message in await worker.fault(f"moody__{tool}")
    assert int(await worker.text("moody__pid")) != pid
    until(lambda: gone(pid))
    assert capfd.readouterr() == ("", "")


async def test_a_cancelled_call_leaves_the_server_to_the_others(moody):
    call = asyncio.create_task(moody.call("moody__pid"))
    await asyncio.sleep(0)
    call.cancel()
    assert await moody.text("moody__echo") == "{}"


async def test_a_server_that_cannot_start_spoils_no_other(start):
    broken = {"command": "sh", "args": ["-c", "echo No licence >&2"]}
    lost = {**MOODY, "cwd": "no-such-folder"}
    worker = start(servers={"broken": broken, "lost": lost, "moody": MOODY})
    await worker.servers.preload(["broken", "lost", "moody__pid"])
    assert worker.tools == ["moody__pid"]
    assert "No licence" in worker.events[0].text
    assert "no-such-folder" in worker.events[1].text
    assert "No licence" in await worker.fault("find_tools", query="broken")
