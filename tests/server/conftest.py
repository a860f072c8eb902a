import os
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.conftest import OUTSIDE_VARIABLES
from tests.support.cli import agentflow
from tests.support.model_server import ModelServer, by_task, plan
from tests.support.repos import make_repo
from tests.support.runs import bash, task, write
from tests.support.server import RunningServer, serving
from tests.support.waiting import WAIT_SECONDS

TOOLS = '''
print("loading")

def add(a: int, b: int) -> int:
    """Add two numbers."""
    print("adding")
    return a + b

def launch() -> str:
    """Launch it."""
    raise AssertionError("It ran without approval.")

def plan() -> str:
    """Named like one of ours."""
    return "the team's"
'''
FILES = {
    "README.md": "# A project\n",
    "agentflow.yaml": "check: 'true'\ntool_folders: [tools]\ntools: {launch: {approval: true}}\n",
    "tools/sums.py": TOOLS,
    "flows/greet.yaml": """
name: Greeting
inputs: {who: {type: string, description: A name.}}
tasks:
  - {id: greet, command: [cp, "{input_file}", greeting.json], input: "{{ inputs.who }}"}
""",
    "flows/held.yaml": "tasks: [{id: held, goal: Wait.}]\n",
    "flows/sleeper.yaml": "tasks: [{id: sleeper, goal: Sleep.}]\n",
    "flows/broken.yaml": "tasks: [{id: a, goal: A., needs: [nothing]}]\n",
    "Taskfile.yml": "version: '3'\ntasks: {build: {cmds: [make]}}\n",
}
TEAM = "agents:\n  tester: {description: Writes tests.}\n"


@dataclass
class ServedRepo:
    folder: Path
    env: dict
    model: ModelServer
    gates: dict  # A reply that is held waits for the gate of its name.
    server: RunningServer | None = None


def script(gates):
    def held(request):
        assert gates["held"].wait(WAIT_SECONDS)
        return write("held.txt", "held\n")

    tasks = by_task(
        {
            None: [plan(task("a"), task("b", needs=["a"])), "Both are there."],
            "a": [write("a.txt", "alpha\n"), "Wrote a."],
            "b": [write("b.txt", "beta\n"), "Wrote b."],
            "held": [held, "Done."],
            "sleeper": [write("draft.txt", "draft\n"), bash("sleep 591"), "Slept."],
        }
    )
    return lambda request: TEAM if request.last.startswith("The team:") else tasks(request)


@pytest.fixture(scope="package")
def shared_site(tmp_path_factory):
    """One repository, model and server for all these tests."""
    top, gates = tmp_path_factory.mktemp("served"), defaultdict(threading.Event)
    outside = list(filter(OUTSIDE_VARIABLES.search, os.environ))
    with pytest.MonkeyPatch.context() as patch, ModelServer(script(gates)) as model:
        for name in outside:
            patch.delenv(name)
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        env = {**model.env, "AGENTFLOW_HOME": str(top / "state")}
        site = ServedRepo(make_repo(top / "repo", FILES), env, model, gates)
        assert agentflow(site.folder, "trust", env=env).returncode == 0
        with serving(site.folder, env) as site.server:
            yield site


@pytest.fixture
def site(shared_site):
    shared_site.gates["held"].clear()
    yield shared_site
    shared_site.gates["held"].set()


@pytest.fixture
def server(site):
    return site.server
