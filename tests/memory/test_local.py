"""The real Mem0, Qdrant and embedding model."""

import json
import os
import subprocess
import sys

import pytest
from filelock import FileLock

from agentflow.memory.factory import local_folder
from agentflow.memory.store import Memories
from tests.support.cli import agentflow
from tests.support.repos import make_config, make_repo

pytestmark = pytest.mark.slow

MONEY = (
    "Task 'Add a discount to the cart total' merged. Prices must be integer cents, never floats."
)
LOGIN = "Task 'Add OAuth login' failed. The session cookie must be signed before the redirect."
DOCS = "Task 'Fix typos in the README' merged. Corrected the spelling in the install section."
A_RUN = """if True:
    import asyncio, pathlib, sys
    from agentflow.memory.store import Memories
    from agentflow.settings.load import load_config
    memories = Memories(load_config(pathlib.Path(), options={"memory": "local"}), print)
    memories.prepare()
    if sys.argv[1] == "offline":
        network = ("socket.connect", "socket.getaddrinfo")
        sys.addaudithook(lambda event, _: event in network and print(event))
    for text in sys.argv[2:]:
        memories.remember(text)
    asyncio.run(memories.close())
"""


def opened(repo, events):
    memories = Memories(make_config(repo, memory="local"), events.append)
    memories.prepare()
    return memories


def start_run(repo, *arguments, **env):
    return subprocess.Popen(
        [sys.executable, "-c", A_RUN, *arguments],
        cwd=repo,
        env={**os.environ, **env},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def listed(repo):
    return json.loads(agentflow(repo, "memory", "list", "--json").stdout)


async def test_only_what_bears_on_a_goal_is_recalled(repo, embedding_model, tmp_path):
    events = []
    first, second = opened(repo, events), opened(repo, events)
    elsewhere = opened(make_repo(tmp_path / "other"), events)
    for text in (MONEY, LOGIN, DOCS):
        first.remember(text)
    await first.close()

    assert await second.recall("Charge sales tax on the basket at checkout") == f"- {MONEY}"
    assert await second.recall("Let users authenticate with Google") == f"- {LOGIN}"
    assert await second.recall("Speed up thumbnail resizing for large images") == ""
    assert await elsewhere.recall(MONEY) == ""
    await second.close()
    await elsewhere.close()
    assert events == []


def test_runs_at_once_keep_all_memories_and_leave_nothing_else(repo, embedding_model, tmp_path):
    home, temporary = tmp_path / "home", tmp_path / "temporary"
    home.mkdir()
    temporary.mkdir()
    lessons = [[f"Run {run} learnt lesson {n}." for n in range(8)] for run in range(2)]

    runs = [start_run(repo, "offline", *own, HOME=home, TMPDIR=temporary) for own in lessons]

    assert [run.communicate() for run in runs] == [("", "")] * 2
    assert [*home.iterdir(), *temporary.iterdir()] == []
    known = listed(repo)
    assert sorted(memory["text"] for memory in known) == lessons[0] + lessons[1]
    assert agentflow(repo, "memory", "forget", known[0]["id"][:8]).returncode == 0
    assert listed(repo) == known[1:]


async def test_a_store_that_is_held_costs_a_warning_and_no_memory(repo, embedding_model):
    events = []
    memories = opened(repo, events)
    with FileLock(local_folder(make_config(repo)) / "lock"):
        assert await memories.recall("prices") == ""
        memories.remember(MONEY)
    await memories.close()

    later = opened(repo, events)
    later.remember(MONEY)
    assert await later.recall(MONEY) == f"- {MONEY}"
    await later.close()
    assert [event.level for event in events] == ["warning"]
    assert len(listed(repo)) == 1


def test_a_model_that_cannot_be_had_costs_a_warning(repo):
    pytest.importorskip("fastembed")
    run = start_run(repo, "online", MONEY, HF_HUB_OFFLINE="1")

    assert "could not be downloaded" in run.communicate()[0]
    assert run.returncode == 0
