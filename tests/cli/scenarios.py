"""Scripts and flows that several tests of the command share."""

import json
import sys
import time

from tests.support.cli import agentflow
from tests.support.model_server import by_task, call, plan

TWO_FILES = {
    None: [
        plan(
            {"id": "one", "goal": "Write one.txt", "files": ["one.txt"]},
            {"id": "two", "goal": "Write two.txt", "files": ["two.txt"], "needs": ["one"]},
        ),
        "Both files are **written**.",
    ],
    "one": [call("write", path="one.txt", content="1\n"), "Wrote the first."],
    "two": [call("write", path="two.txt", content="2\n"), "Wrote the second."],
}


def two_files(**other_answers):
    return by_task({**TWO_FILES, **other_answers})


def python_task(name, code, **fields):
    return {"id": name, "goal": f"Do {name}", "command": [sys.executable, "-c", code], **fields}


def write_flow(repo, *tasks):
    """A flow of commands, which needs no model. It lies outside the repository."""
    path = repo.parent / "flow.json"
    path.write_text(json.dumps({"tasks": tasks, "sandbox": {"enabled": False}}))
    return path


def run_flow(repo, *tasks, options=()):
    done = agentflow(repo, "run", write_flow(repo, *tasks), "--json", *options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def gated_task(gate):
    """It makes `gate`/begun, and then waits for `gate`/open."""
    gate.mkdir()
    code = f"""
import pathlib, time
gate = pathlib.Path({str(gate)!r})
(gate / "begun").touch()
while not (gate / "open").exists():
    time.sleep(0.02)
open("late.txt", "w").write("late")
"""
    return python_task("late", code)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
