import json
import shutil
import subprocess
import sys

import pytest

from agentflow.core.secrets import REDACTED
from agentflow.memory.factory import memory_kind
from agentflow.memory.store import MAX_MEMORY_CHARS, MAX_RECALLED, Memories
from agentflow.settings.identity import path_name
from agentflow.settings.load import load_config
from tests.support.cli import agentflow
from tests.support.errors import refusal
from tests.support.repos import commit_files, make_config, make_repo


def opened(repo, env, events=None, **options):
    memories = Memories(
        make_config(repo, env, **options), (events if events is not None else []).append
    )
    memories.prepare()
    return memories


async def store(repo, env, *texts, **options):
    memories = opened(repo, env, **options)
    for text in texts:
        memories.remember(text)
    await memories.close()


async def recall(repo, env, query):
    memories = opened(repo, env)
    try:
        return await memories.recall(query)
    finally:
        await memories.close()


def test_memory_that_is_off_imports_nothing(repo):
    script = """if True:
        import asyncio, pathlib, sys
        from agentflow.memory.store import Memories
        from agentflow.settings.load import load_config
        memories = Memories(load_config(pathlib.Path()), print)
        memories.prepare()
        memories.remember("anything")
        assert asyncio.run(memories.recall("anything")) == ""
        asyncio.run(memories.close())
        assert not {"mem0", "fastembed", "httpx"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=repo, check=True)


def test_hosted_memory_without_a_key_is_refused(repo):
    with refusal("missing_api_key", "MEM0_API_KEY"):
        Memories(make_config(repo, memory="hosted"), print)


@pytest.mark.slow
async def test_a_memory_is_recalled_in_its_own_repository_only(repo, service, tmp_path):
    await store(repo, service.env, "prices are integer cents", "dates are in UTC")

    assert await recall(repo, service.env, "integer prices") == "- prices are integer cents"
    assert await recall(make_repo(tmp_path / "other"), service.env, "integer prices") == ""


@pytest.mark.slow
@pytest.mark.parametrize("stored_by_path", [False, True])
async def test_memories_follow_a_move_and_not_a_copy(repo, service, tmp_path, stored_by_path):
    if stored_by_path:
        (tmp_path / "state/projects" / path_name(repo)).mkdir(parents=True)
    await store(repo, service.env, "prices are integer cents")
    moved = repo.rename(tmp_path / "moved")

    assert await recall(moved, service.env, "integer prices") == "- prices are integer cents"
    assert await recall(shutil.copytree(moved, repo), service.env, "integer prices") == ""


async def test_neither_secrets_nor_duplicates_are_stored(repo, service):
    for _ in range(2):
        texts = ["log in with hunter2-hunter2", "log in  with hunter2-hunter2\n", " "]
        await store(repo, service.env, *texts, secrets=["hunter2-hunter2"])

    assert [memory["memory"] for memory in service.memories] == [f"log in with {REDACTED}"]
    assert "hunter2" not in json.dumps(service.requests)


async def test_a_recall_is_bounded(repo, service):
    await store(repo, service.env, *(f"lesson {n}\n" + "long " * 5000 for n in range(9)))

    lines = (await recall(repo, service.env, "lesson")).splitlines()

    assert len(lines) == MAX_RECALLED
    assert all(line.startswith("- lesson") and len(line) <= MAX_MEMORY_CHARS + 2 for line in lines)


async def test_a_wrong_key_costs_one_warning(repo, service):
    events = []
    memories = opened(repo, {**service.env, "MEM0_API_KEY": "m0-another-key"}, events)

    assert [await memories.recall("one"), await memories.recall("two")] == ["", ""]
    await memories.close()

    assert [event.level for event in events] == ["warning"]
    assert "Invalid API key" in events[0].text


async def test_a_write_that_met_an_outage_is_made_at_the_end(repo, service):
    memories = opened(repo, service.env)
    service.down = True
    memories.remember("worth keeping")
    assert await memories.recall("anything") == ""

    service.down = False
    await memories.close()

    assert [memory["memory"] for memory in service.memories] == ["worth keeping"]


@pytest.mark.slow
async def test_a_service_that_hangs_is_waited_for_once(repo, service):
    events = []
    memories = opened(repo, service.env, events)
    service.answering.clear()

    assert [await memories.recall(f"task {n}") for n in range(20)] == [""] * 20
    assert len(service.requests) == 1
    memories.remember("a lesson")
    await memories.close()

    assert "not stored" in events[-1].text


@pytest.mark.slow
async def test_the_commands_list_every_page_and_forget(repo, service):
    await store(repo, service.env, "[bold]first[/bold] lesson")
    first = service.memories[0]
    for number in range(110):
        service.store(f"lesson {number}", first["user_id"])
    service.store("of another repository", "someone-else")

    def memory(*arguments):
        return agentflow(repo, "memory", *arguments, env=service.env)

    shown = memory("list").stdout
    assert f"{first['id'][:8]}  2026-01-02  [bold]first[/bold] lesson" in shown
    assert shown.count("lesson") == 111
    assert memory("forget", first["id"][:8]).stdout == "Forgot 1 memory.\n"
    assert memory("forget", "no-such-id").returncode == 2
    assert memory("forget", "--all").stdout == "Forgot 110 memories.\n"
    assert [memory["memory"] for memory in service.memories] == ["of another repository"]

    service.down = True
    failed = memory("list")
    assert (failed.returncode, failed.stderr) == (
        1,
        "Error: Mem0 failed: Error: Service unavailable [memory_failed]\n",
    )


@pytest.mark.slow
@pytest.mark.parametrize(("command", "cause"), [("list", "Memory is off"), ("forget", "--all")])
def test_the_commands_say_what_they_lack(repo, command, cause):
    done = agentflow(repo, "memory", command)
    assert done.returncode == 2
    assert cause in done.stderr


def test_an_applications_own_key_does_not_turn_memory_on(repo, monkeypatch):
    commit_files(repo, {".gitignore": ".env\n"})
    (repo / ".env").write_text("MEM0_API_KEY=m0-made-up-key\n")
    assert memory_kind(load_config(repo)) == "hosted"

    commit_files(repo, {"requirements.txt": "mem0ai\n"})
    assert memory_kind(load_config(repo)) == "off"
    assert memory_kind(load_config(repo, options={"memory": "hosted"})) == "hosted"
    monkeypatch.setenv("MEM0_API_KEY", "m0-my-own-key")
    assert memory_kind(load_config(repo)) == "hosted"
