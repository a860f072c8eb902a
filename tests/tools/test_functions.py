import asyncio
import sys
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from pydantic import Field

from agentflow.tools.functions import folder_tools, function_tool
from tests.support.errors import refusal
from tests.support.repos import write_files
from tests.support.tools import Caller


@dataclass
class Point:
    x: int


async def move(
    point: Point, by: Annotated[int, Field(description="Steps.", gt=0)] = 1, json: bool = False
):
    """Move a point."""
    return Point(point.x + by)


async def test_the_spec_comes_from_annotations_and_docstring():
    spec = function_tool(move).spec
    assert (spec.name, spec.description) == ("move", "Move a point.")
    assert spec.parameters["required"] == ["point"]
    assert list(spec.parameters["properties"]) == ["point", "by", "json"]
    assert spec.parameters["properties"]["by"]["description"] == "Steps."


async def test_arguments_arrive_as_their_types():
    caller = Caller([function_tool(move)])
    assert await caller.ok("move", point={"x": 1}, by="2") == '{"x":3}'
    assert "`by`: Input should be greater" in await caller.fails(
        "move", "bad_arguments", point={"x": 1}, by=0
    )


async def test_a_sync_function_leaves_the_loop_free_and_can_be_abandoned():
    entered, release = threading.Event(), threading.Event()

    def wait(side: "Literal['left']" = "left"):
        entered.set()
        release.wait()

    call = asyncio.create_task(Caller([function_tool(wait)]).ok("wait"))
    while not entered.is_set():
        await asyncio.sleep(0.001)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    release.set()


async def test_a_function_that_exits_does_not_end_the_run():
    caller = Caller([function_tool(lambda: sys.exit("no database"), name="query")])
    assert await caller.fails("query", "tool_crashed") == "The tool exited: no database"


def test_what_cannot_be_a_tool_is_refused_by_name():
    def connect(thread: threading.Thread): ...

    with refusal("bad_tool_parameters", "tool connect"):
        function_tool(connect)
    with refusal("bad_tool_name", "<lambda>"):
        function_tool(lambda: 1)


async def test_a_folder_gives_its_own_public_functions(root):
    source = """from __future__ import annotations
from dataclasses import dataclass
from functools import cache
from os.path import join
@dataclass
class Name:
    first: str
def greet(name: Name): return "Hello " + name.first
@cache
def answer(): return 42
def _hidden(): ...
"""
    write_files(root, {"people.py": "\ufeff" + source, "_draft.py": "broken("})
    tools = folder_tools(root)
    assert [tool.spec.name for tool in tools] == ["answer", "greet"]
    assert await Caller(tools).ok("greet", name={"first": "world"}) == "Hello world"
    assert not (root / "__pycache__").exists()


async def test_a_folders_files_can_share_code(root):
    write_files(root, {"a.py": "from ._shared import N\ndef n(): return N", "_shared.py": "N = 7"})
    assert await Caller(folder_tools(root)).ok("n") == "7"
    assert not (root / "__pycache__").exists()


@pytest.mark.parametrize(
    ("sources", "code", "names"),
    [
        ({}, "missing_tool_folder", "project/t"),
        ({"t/a.py": "\ndef f(:"}, "tool_import_failed", r"a\.py.*SyntaxError.*line 2"),
        ({"t/a.py": "def f(): ...", "t/b.py": "def f(): ..."}, "duplicate_tool", r"b\.py.* f\."),
    ],
)
def test_a_bad_folder_is_bad_input(root, sources, code, names):
    write_files(root, sources)
    with refusal(code, names):
        folder_tools(root / "t")
