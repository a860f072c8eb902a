import asyncio
import json
import re
import select
import socket
import threading

import pytest

from agentflow.core.messages import Message, ModelRequest, Reply, Usage
from agentflow.core.secrets import Secrets
from agentflow.evals.recording import Player, Recorder
from tests.evals.scenarios import RIGHT, case, doing, writing
from tests.support.errors import refusal
from tests.support.model_server import by_task, plan
from tests.support.repos import make_config
from tests.support.runs import bash, task, write
from tests.support.waiting import WAIT_SECONDS

KEY = "sk-test-0123456789abcdef"


def replay(evals, *options):
    """With an address that listens, to show that nothing connects to it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        done = evals.offline("--replay=tapes", *options, env={"AGENTFLOW_BASE_URL": url})
        assert not select.select([listener], [], [], 0)[0]
    return done


def test_the_models_of_a_replay_ask_for_no_key(tmp_path):
    config = make_config(tmp_path, model="groq:any", max_cost=1)

    assert Player.models(config, print).get().name == "groq:any"
    with refusal("missing_api_key", "GROQ_API_KEY"):
        Recorder.models(config, print).get()


@pytest.mark.slow
def test_a_replay_needs_no_server_and_says_what_it_is_in_every_format(evals):
    evals.write(case(judge={"criteria": "It is clear."}))

    def write_by_whole_path(request):
        folder = re.search(r"/\S+/one", request.last)[0]
        return bash(f"printf '{RIGHT}' > {folder}/double.py")

    work = by_task(doing(bash("pwd"), write_by_whole_path, answer=f"I used {KEY}."))

    def script(request):
        return '{"score": 9}' if "It is clear." in request.text else work(request)

    recorded = evals.run(script, "--record=tapes", "--judge", env={"AGENTFLOW_API_KEY": KEY})
    assert recorded.returncode == 0, recorded.stderr
    (tape,) = (evals.folder / "tapes").iterdir()
    assert KEY not in tape.read_text() and str(evals.temporary) not in tape.read_text()

    done = replay(evals, "--judge", "--json", "--junit=junit.xml")

    assert done.returncode == 0, done.stderr
    assert done.report["replayed"] and done.report["trials"][0]["score"]["score"] == 9
    assert done.report["configurations"][0]["pass_rate"] is None
    table = replay(evals).stdout
    assert "%" not in table
    for text in (table, done.stdout, (evals.folder / "junit.xml").read_text()):
        assert "says nothing about a model's quality" in text


@pytest.mark.slow
def test_tasks_merge_in_the_recorded_order_whichever_is_quicker(evals):
    evals.write(case(check="grep -qx 'slow and quick' shared.txt", hidden={}))
    merged = threading.Event()

    def after_the_other(_):
        assert merged.wait(WAIT_SECONDS)
        return "Done."

    def witness(_):
        merged.set()
        return "Seen."

    script = {
        None: [plan(task("quick"), task("slow"), task("witness", needs=["slow"])), "Both."],
        "slow": [bash("sleep 2; echo slow > shared.txt"), "Done."],
        "witness": [witness],
        "quick": [
            write("shared.txt", "quick\n"),
            after_the_other,
            write("shared.txt", "slow and quick\n"),
            "Mended the conflict.",
        ],
    }
    recorded = evals.run(script, "--record=tapes", "--json").report["trials"][0]

    replayed = replay(evals, "--json").report["trials"][0]

    assert recorded["outcome"] == replayed["outcome"] == "passed", replayed
    assert (replayed["diff"], replayed["usage"]) == (recorded["diff"], recorded["usage"])


async def test_a_task_whose_turn_comes_just_as_it_begins_to_wait_goes_on(tmp_path):
    async def answer(request):
        return Reply(Message("assistant", request.task), Usage(), "scripted")

    first, second = (ModelRequest((Message("system", ""),), task=name) for name in ("a", "b"))
    recorder, path = Recorder(), tmp_path / "recording.json"
    for request in (first, second):
        await recorder.model(request, answer)
    recorder.save(path, "Task.", Secrets())
    player = Player(path, "Task.")

    async with asyncio.timeout(WAIT_SECONDS):
        replies = await asyncio.gather(player.model(second, None), player.model(first, None))

    assert [reply.message.text for reply in replies] == ["b", "a"]


@pytest.mark.slow
def test_a_replay_that_cannot_go_on_says_which_recording_and_task(evals):
    evals.write(case())
    assert evals.run(writing(), "--record=tapes").returncode == 0
    (tape,) = (evals.folder / "tapes").iterdir()
    recording = json.loads(tape.read_text())
    kept = [s for s in recording["steps"] if "Done." not in json.dumps(s)]
    tape.write_text(json.dumps({**recording, "steps": kept}))

    done = replay(evals)

    assert done.returncode == 1
    assert f"{tape.name} has no more replies for one." in done.stderr
    missing = replay(evals, "--repeats=2")
    assert missing.returncode == 2 and "double.default.2." in missing.stderr
    assert "[bad_recording]" in missing.stderr
    evals.write(case(task="Write triple."))
    assert "another task. [bad_recording]" in replay(evals).stderr
