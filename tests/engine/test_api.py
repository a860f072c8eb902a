"""The Python API."""

import re
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import pytest

from agentflow import Middleware, Project
from agentflow.core import events as ev
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, call, plan, stalled
from tests.support.repos import write_files
from tests.support.runs import deploy, retry, run_flow, task, write

SCRIPT = {None: [plan(task("a")), "Done."], "a": [write("a", "a"), "Wrote a."]}
PAGE = Path(__file__).parents[2] / "docs/python.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S)


def project(repo, server, **more):
    return Project(repo, model="openai:scripted", base_url=server.url, **more)


@pytest.mark.slow
async def test_two_runs_share_a_repository_and_an_event_loop(repo):
    with ModelServer(by_task(SCRIPT)) as server:
        one, other = (project(repo, server).deploy("Add a.") for _ in range(2))
        events = one.events()
        first = await anext(events)
        report = await other
        rest = [event async for event in events]
    assert isinstance(first, ev.RunStarted)
    assert [event.seq for event in rest] == list(range(2, len(rest) + 2))
    assert (rest[-1].status, report["status"]) == ("succeeded", "succeeded")
    assert report["branch"] != (await one)["branch"]


async def test_leaving_the_events_early_interrupts_the_run(repo):
    with ModelServer(by_task({**SCRIPT, "a": [stalled()]})) as server:
        run = project(repo, server).deploy("Add a.")
        async with aclosing(run.events()) as events:
            async for event in events:
                if isinstance(event, ev.TaskStarted):
                    break
    assert (run.stored.live, run.stored.report()["status"]) == (False, "interrupted")


def test_plain_functions_are_tools_also_from_a_folder(repo, tmp_path):
    def price(item: str) -> int:
        """Look up a price."""
        return len(item)

    stock = 'async def stock(item: str) -> str:\n    """Count it."""\n    return f"3 {item}"\n'
    write_files(tmp_path, {"tools/stock.py": stock})
    script = {"a": [[call("price", item="tea"), call("stock", item="cups")], "Done."]}
    ran = run_flow(
        repo, {"tool_folders": ["tools"], "tasks": [task("a")]}, script, functions=[price]
    )
    assert [message["content"] for message in ran.requests[1].messages[-2:]] == ["3", "3 cups"]


def test_middleware_wraps_model_and_tool_calls_with_the_first_outermost(repo):
    order = []

    class Layer(Middleware):
        def __init__(self, name):
            self.name = name

        async def model(self, request, call):
            order.append(self.name)
            return await call(request)

        async def tool(self, request, call):
            result = await call(request)
            return replace(result, text=f"{self.name}({result.text})")

    ran = deploy(repo, SCRIPT, middleware=[Layer("outer"), Layer("inner")])
    assert order == ["outer", "inner"] * 4
    assert ran.asked("a")[1].last.startswith("outer(inner(")


def test_a_key_can_come_from_a_callback(repo):
    ran = deploy(repo, SCRIPT, keys={"AGENTFLOW_API_KEY": "made-up-key-1"}.get)
    assert ran.requests[0].headers["Authorization"] == "Bearer made-up-key-1"


@pytest.mark.slow_after_first
@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_in_the_docs_run(repo, example, monkeypatch):
    monkeypatch.chdir(repo)
    with ModelServer(by_task(SCRIPT)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        exec(example, {})
    assert Project(repo).runs.find().report()["status"] == "succeeded"


@pytest.mark.slow
def test_a_run_does_not_continue_without_its_middleware(repo):
    class Guard(Middleware):
        pass

    run_flow(repo, [task("a")], {"a": ["<blocked>No.</blocked>"]}, middleware=[Guard()])
    script = {"a": ["Done.", "Done."]}
    with refusal("middleware_missing", "Guard"):
        retry(repo, script)
    assert retry(repo, script, middleware=[Guard()]).status == "succeeded"
