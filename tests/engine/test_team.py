"""What workers are told: the plan, each other's notes and changes, and the project's knowledge."""

import base64
import itertools

import pytest

from agentflow.core import events as ev
from tests.support.model_server import by_task, call, plan
from tests.support.repos import commit_files
from tests.support.runs import Cues, bash, deploy, edit, run_flow, run_scripted, task, write

LINES = "".join(f"line {number}\n" for number in range(40))
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)


def look(number):
    return call("grep", pattern=f"nothing{number}")


def notices(ran, kind):
    return [(event.task, event.text) for event in ran.of_type(ev.NoticeSent) if event.kind == kind]


def test_workers_share_a_system_message_and_know_what_they_build_on(repo):
    tasks = plan(task("a"), task("b", "Use it.", needs=["a"]), notes="Prices are in cents.")
    ran = deploy(repo, {None: [tasks, "Done."], "a": ["It is Order.id."], "b": ["Ok."]}, "Sell.")
    (a,), (b,) = ran.asked("a"), ran.asked("b")
    assert a.messages[0] == b.messages[0]
    for told in ("Sell.", "- b: Use it.", "Prices are in cents."):
        assert told in a.messages[0]["content"]
    assert b.last.startswith("Task b: Use it.")
    assert "It is Order.id." in b.last


def test_a_note_reaches_the_others_once_at_their_next_call(repo):
    cues = Cues()
    script = {
        "a": [cues.after(ev.ModelStarted, "b", call("note", text="Use port 81.")), "Done."],
        "b": [cues.after(ev.NotePosted, "a", look(1)), look(2), "Done."],
    }
    ran = run_flow(repo, [task("a"), task("b")], script, cues=cues)
    assert ran.asked("b")[1].last == "Note from task a: Use port 81."
    assert [name for name, _ in notices(ran, "note")] == ["b"]


@pytest.mark.parametrize("meanwhile", [look(1), "Done."], ids=["working", "finishing"])
def test_the_users_words_reach_one_worker(repo, meanwhile):
    cues = Cues()

    def send(request):
        cues.run.stored.send("a", "Use tabs.")
        cues.wait(ev.NotePosted)
        return meanwhile

    script = {"a": [send, "Done."], "b": [cues.after(ev.NotePosted, None, look(1)), "Done."]}
    ran = run_flow(repo, [task("a"), task("b")], script, cues=cues)
    assert ran.asked("a")[1].last == "The user says: Use tabs."
    assert "Use tabs." not in ran.asked("b")[-1].text


def two_editors(repo, other_line):
    commit_files(repo, {"f.txt": LINES})
    cues = Cues()
    script = {
        "a": [
            edit("f.txt", "line 5\n", "five by a\n"),
            cues.after(ev.ModelStarted, "b", look(1), count=2),
            cues.after(ev.ModelStarted, "b", "Done.", count=3),
        ],
        "b": [
            cues.after(ev.ModelStarted, "a", bash(f"sed -i '{other_line + 1}c by b' f.txt"), 2),
            look(1),
            cues.after(ev.ModelStarted, "a", "Done.", count=3),
        ],
    }
    return run_flow(repo, [task("a"), task("b")], script, cues=cues, max_repairs=0)


@pytest.mark.slow
def test_workers_that_change_the_same_lines_are_each_told_once(repo):
    ran = two_editors(repo, 5)
    assert sorted(name for name, _ in notices(ran, "collision")) == ["a", "b"]
    for told in ("task b", "f.txt", "+by b"):
        assert told in ran.asked("a")[2].last
    assert "+five by a" in ran.asked("b")[1].last
    assert len(ran.requests) == 6


@pytest.mark.slow
def test_edits_far_apart_raise_no_collision(repo):
    ran = two_editors(repo, 30)
    assert (ran.status, notices(ran, "collision")) == ("succeeded", [])


def test_a_reader_hears_of_a_merge_and_gets_it_between_rounds(repo):
    cues = Cues()
    read = call("read", path="README.md")
    script = {
        "a": [cues.after(ev.ToolFinished, "reader", write("README.md", "New title\n")), "Done."],
        "reader": [read, cues.after(ev.TaskFinished, "a", write("r", "r")), look(1), read, "Done."],
        "other": [cues.after(ev.TaskFinished, "a", look(1)), "Done."],
    }
    ran = run_flow(repo, [task(name) for name in script], script, cues=cues, iterations=3)
    assert [name for name, _ in notices(ran, "merged")] == ["reader"]
    assert "+New title" in ran.asked("reader")[2].last
    assert "Do not copy it" in ran.asked("reader")[2].last
    assert ran.asked("reader")[4].last.strip() == "New title"
    assert ran.status == "succeeded"


def test_instructions_and_skills_reach_the_worker(repo):
    skill = "---\nname: release\ndescription: How to cut a release.\n---\nBump VERSION first.\n"
    files = {"AGENTS.md": "Use tabs.", "api/AGENTS.md": "Routes are async.", "api/x.py": "x = 1\n"}
    commit_files(repo, {**files, ".agents/skills/release/SKILL.md": skill})
    worker = [call("read", path="api/x.py"), call("skill", name="release"), "Done."]
    ran = deploy(repo, {None: [plan(task("a")), "Done."], "a": worker})
    first, second, third = ran.asked("a")
    assert "Use tabs." in first.text
    assert "Use tabs." in ran.asked(None)[0].text
    assert "How to cut a release." in str(first.body["tools"])
    assert "Bump VERSION" not in str(second.body)
    assert "Routes are async." in second.last
    assert "Bump VERSION" in third.last


def test_an_image_reaches_supervisor_and_worker(repo, tmp_path):
    (picture := tmp_path / "mock.png").write_bytes(PNG)
    ran = run_scripted(
        repo,
        {None: [plan(task("a")), "Done."], "a": ["Done."]},
        lambda project: project.deploy("Match it.", images=[picture]),
        models={"scripted": {"vision": True}},
    )
    for request in ran.requests:
        assert base64.b64encode(PNG).decode() in str(request.messages[1])


def long_task(repo, calls, **how):
    commit_files(repo, {"big.txt": "".join(f"fact number {n} of many\n" for n in range(30_000))})
    made = itertools.count()

    def script(request):
        if request.task is None:
            return "I have been reading big.txt."
        number = next(made)
        more = call("read", path="big.txt", offset=number * 100 + 1, limit=100)
        return more if number < calls else "Read it all."

    ran = run_flow(
        repo, [task("a")], script, max_rounds=50, server={"context_window": 16_000}, **how
    )
    assert ran.status == "succeeded"
    for request in ran.asked("a"):
        called = [
            one["id"] for message in request.messages for one in message.get("tool_calls", ())
        ]
        assert called == [m["tool_call_id"] for m in request.messages if m["role"] == "tool"]
    return ran


@pytest.mark.slow
def test_200_calls_fit_a_small_window_and_the_stored_state_grows_linearly(repo, tmp_path):
    ran = long_task(repo, 200, context_window=16_000)
    assert max(request.tokens for request in ran.requests) <= 16_000
    assert "I have been reading big.txt." in ran.asked("a")[-1].text
    (checkpoint,) = (tmp_path / "state").rglob("checkpoints/a.jsonl")
    lines = checkpoint.read_bytes().splitlines()
    early, late = (sum(map(len, half)) for half in (lines[1:21], lines[21:41]))
    assert late < 1.3 * early


@pytest.mark.slow
def test_a_window_that_nobody_named_is_learned_from_the_first_overflow(repo):
    ran = long_task(repo, 80)
    assert sum(request.tokens > 16_000 for request in ran.requests) == 1


def test_a_task_too_large_for_the_window_fails_by_name(repo):
    script = by_task({"a": ["Done."]})
    ran = run_flow(repo, [task("a", "word " * 9_000)], script, server={"context_window": 4_000})
    assert ran.tasks["a"]["code"] == "context_overflow"
