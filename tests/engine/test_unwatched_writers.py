"""Programs that write files for an agent, and do not say which."""

import sys

import pytest

from tests.agents.roles import python, run_one
from tests.engine.test_saved_work import SQL, ignoring, saved  # noqa: F401
from tests.support.model_server import call
from tests.support.repos import commit_files
from tests.support.runs import bash, run_flow, task, write

pytestmark = pytest.mark.slow

PATCH = "node_modules/x/index.js"
WRITES = f"""mkdir -p migrations node_modules/x __pycache__
echo up > {SQL}; echo patched > {PATCH}; echo > __pycache__/a.pyc; echo once >> a.txt"""
SERVER = """
from pathlib import Path
from mcp.server.fastmcp import FastMCP

server = FastMCP("files")

@server.tool()
def put(path: str, text: str) -> str:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return "Written."

server.run()
"""


def test_a_command_runs_once_and_its_files_are_saved(repo):
    flow = {"agents": {"sh": {"command": ["sh", "-c", WRITES]}}, "tasks": [task("a", agent="sh")]}
    ran = run_flow(repo, flow, setup="echo installed > setup.log")
    assert (ran.show("a.txt"), saved(repo, ran.report)) == ("once", {SQL: "up", PATCH: "patched"})


def test_an_external_agent_is_called_back_to_hear_of_them(repo):
    ran = run_one(repo, [python(f"subprocess.getoutput({WRITES!r})"), "Done."])
    assert saved(repo, ran.report) == {SQL: "up", PATCH: "patched"}
    assert ran.requests[-1].text.count(f"{SQL}. It is ignored by git") == 1


def test_an_external_agent_that_installs_and_builds_is_not_called_back(repo):
    commit_files(repo, {".gitignore": "build/\ndist/\nnode_modules/\n"})
    work = """mkdir -p build dist node_modules/x; echo turn >> a.txt; echo built > dist/a.js
    touch node_modules/x/package.json node_modules/x/index.js $(seq -f build/%g.html 30)"""
    ran = run_one(repo, [python(f"subprocess.getoutput({work!r})"), "Done."])
    assert (ran.show("a.txt"), saved(repo, ran.report)) == ("turn", {"dist/a.js": "built"})
    assert len(ran.requests) == 2


def test_what_an_mcp_server_writes_is_work_and_what_bash_writes_is_not(repo):
    servers = {"files": {"command": sys.executable, "args": ["-c", SERVER], "scope": "worker"}}
    puts = [call("files__put", path=path, text=path) for path in (SQL, PATCH)]
    script = [[*puts, bash("echo > debug.log"), write("a.py", "")], "Done."]
    mcp, sandbox = {"servers": servers, "preload": ["files"]}, {"read": [sys.prefix]}
    ran = run_flow(repo, [task("a")], {"a": script}, mcp=mcp, sandbox=sandbox)
    assert saved(repo, ran.report) == {SQL: SQL, PATCH: PATCH}
    assert SQL in ran.asked("a")[1].last
