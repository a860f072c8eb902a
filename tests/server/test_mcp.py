import os
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentflow.cli.app import COMMANDS
from agentflow.core import events as ev
from agentflow.core.commands import Answer
from agentflow.tools.skills import find_skills
from tests.server.journals import ended_run


@asynccontextmanager
async def over_stdio(site):
    command = StdioServerParameters(
        command=sys.executable,
        args=["-m", "agentflow", "mcp", "serve"],
        cwd=site.folder,
        env={**os.environ, **site.env},
    )
    async with stdio_client(command, sys.__stderr__) as streams, ClientSession(*streams) as session:
        await session.initialize()
        yield session


@asynccontextmanager
async def over_http(site):
    headers = {"Authorization": f"Bearer {site.server.token}"}
    async with (
        httpx.AsyncClient(headers=headers, timeout=120, trust_env=False) as client,
        streamable_http_client(f"{site.server.url}/mcp", http_client=client) as (reads, writes, _),
        ClientSession(reads, writes) as session,
    ):
        await session.initialize()
        yield session


async def use(session, name, **arguments):
    result = await session.call_tool(name, arguments)
    assert not result.isError, result.content
    return result.structuredContent or result.content[0].text


async def watched(session, run):
    report = await use(session, "watch", run=run)
    while report["status"] == "running" and not report["approvals"]:
        report = await use(session, "watch", run=run)
    return report


@pytest.mark.slow
@pytest.mark.parametrize("connect", [over_stdio, over_http])
async def test_the_official_client_completes_a_deploy(site, connect, caplog):
    async with connect(site) as session:
        names = {tool.name for tool in (await session.list_tools()).tools}
        assert names >= {"plan", "deploy", "watch", "diff", "steer", "approve", "cancel", "add"}
        assert await use(session, "add", a=1, b=2) == "3"
        planned = await use(session, "plan", task="Add two files.")
        assert [task["id"] for task in planned["tasks"]] == ["a", "b"]
        run = (await use(session, "deploy", task="Add two files."))["run"]
        assert (await watched(session, run))["status"] == "succeeded"
        assert "+beta" in (await use(session, "diff", run=run))["diff"]
    assert "Failed to parse" not in caplog.text  # The team's tools print.


@pytest.mark.slow
async def test_a_run_outlives_the_editor_and_is_approved_steered_and_cancelled(site):
    file = site.folder / "flows/asking.yaml"
    file.write_text("tasks: [{id: held, goal: Wait., approval: true}]")
    async with over_stdio(site) as session:
        run = (await use(session, "run_flow", flow="flows/asking.yaml"))["run"]
    file.unlink()
    async with over_http(site) as session:
        assert (await watched(session, run))["approvals"]
        await use(session, "approve", run=run)
        report = await use(session, "watch", run=run, seconds=0)
        assert (report["status"], report["approvals"]) == ("running", [])
        await use(session, "steer", run=run, task="held", text="Use tabs.")
        assert (await use(session, "cancel", run=run))["status"] == "interrupted"
        assert (await use(session, "runs"))["runs"][0]["run"] == run


async def test_refusals_are_results_that_name_the_cause(site):
    async with over_http(site) as session:
        assert await use(session, "team_plan") == "the team's"
        for name, arguments, code, named in [
            ("launch", {}, "needs_approval", "launch"),
            ("bash", {"command": "true"}, "unknown_tool", "'bash'"),
            ("watch", {"run": "none"}, "unknown_run", "'none'"),
            ("plan", {"task": "A.", "team": "../team.yaml"}, "bad_flow_path", "../team.yaml"),
            ("deploy", {"task": "A.", "sandbox": {"enabled": False}}, "bad_arguments", "sandbox"),
        ]:
            result = await session.call_tool(name, arguments)
            text, given = result.content[0].text, result.structuredContent["code"]
            assert result.isError and named in text and f"[{given}]" in text
            assert given == code
        failed = await session.call_tool("add", {"a": 1})
        assert failed.isError and failed.structuredContent["code"]


async def test_an_answer_in_words_is_queued(site):
    run = ended_run(site.server.runs, [ev.ApprovalAsked(approval="1", subject="Run this plan")])
    async with over_http(site) as session:
        await use(session, "approve", run=run.id, text="Split it.")
    assert run.commands.waiting() == [Answer(text="Split it.", approval="1")]


@pytest.mark.slow
async def test_empty_words_beside_a_yes_are_no_words(site):
    run = ended_run(site.server.runs, [ev.ApprovalAsked(approval="1", subject="Run this plan")])
    async with over_http(site) as session:
        await use(session, "approve", run=run.id, granted=True, text="")
    assert run.commands.waiting() == [Answer(granted=True, approval="1")]


def test_the_skill_loads_and_names_only_real_commands(tmp_path):
    top = Path(__file__).parents[2]
    assert [skill.name for skill in find_skills(tmp_path, top, None)] == ["agentflow"]
    named = re.findall(
        r"(?m)(?:^|`)agentflow ([a-z]+)", (top / "skills/agentflow/SKILL.md").read_text()
    )
    assert named and set(named) <= {name for section in COMMANDS.values() for name in section}
