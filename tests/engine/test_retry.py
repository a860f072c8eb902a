"""`retry` takes up failed tasks where they were, and corrects merged ones."""

from pathlib import Path

import pytest

from agentflow import Project
from agentflow.core import events as ev
from agentflow.core.commands import Answer
from tests.engine.test_questions import Answering
from tests.support import cli
from tests.support.clones import fresh_clone, passes
from tests.support.errors import refusal
from tests.support.model_server import http_error, plan
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import (
    bash,
    deploy,
    drop,
    edit,
    rebase,
    resume,
    retry,
    run_flow,
    task,
    write,
)

GIVES_UP = [write("b", "half\n"), "<blocked>Which format?</blocked>"]
THREE = {
    None: [plan(task("a"), task("b"), task("c", needs=["b"])), "b has failed."],
    "a": [write("a", "a\n"), "Wrote a."],
    "b": [*GIVES_UP, bash("echo whole >> b"), "Wrote b."],
    "c": [bash("cp b c"), "Wrote c."],
}


@pytest.mark.slow
def test_it_goes_on_with_the_conversation_the_files_a_hint_and_another_model(repo):
    failed = deploy(repo, THREE)
    assert failed.statuses == {"a": "merged", "b": "failed", "c": "skipped"}

    ran = retry(repo, THREE, text="Use $plain text.", model="openai:other")

    assert (ran.status, ran.report["run"]) == ("succeeded", failed.report["run"])
    assert (ran.show("c"), ran.log()) == ("half\nwhole", ["a", "b", "c"])
    assert {request.task for request in ran.requests} == {"b", "c"}
    first = ran.asked("b")[0]
    assert (first.turn, first.body["model"]) == (2, "other")
    assert "Which format?" in first.last and "Use $plain text." in first.last
    assert "plain text" not in ran.asked("c")[0].text
    assert "failed" not in ran.report["answer"] and "Wrote b." in ran.report["answer"]


@pytest.mark.slow
@pytest.mark.parametrize("cleaned", [False, True])
def test_it_goes_on_from_a_mend_by_hand(shop, cleaned):
    breaks = [edit("shop.py", "sum(prices)", "0"), "Done."]
    assert run_flow(shop, [task("a")], {"a": breaks}, max_repairs=1).status == "failed"
    assert not cleaned or cli.agentflow(shop, "clean").returncode == 0

    folder = Path(cli.agentflow(shop, "open", "a").stdout.strip())
    assert "return 0" in (folder / "shop.py").read_text()
    write_files(folder, {"shop.py": "def total(prices):\n    return sum(prices) + 0\n"})
    ran = retry(shop, {"a": breaks})

    assert (ran.status, ran.report["verified"], len(ran.requests)) == ("succeeded", True, 1)
    assert "+    return sum(prices) + 0" in ran.requests[0].last
    assert ran.show("shop.py").endswith("+ 0") and passes(fresh_clone(ran), "python -m pytest")


@pytest.mark.slow
def test_a_named_task_brings_what_it_needs_and_what_needed_it_and_no_other(repo):
    tasks = [task("b"), task("c", needs=["b"]), task("d", needs=["c"]), task("other")]
    script = {**THREE, "d": ["Looked."], "other": ["<blocked>No.</blocked>"]}
    run_flow(repo, tasks, script, fail_fast=False)

    ran = retry(repo, script, "c")

    assert ran.statuses == {"b": "merged", "c": "merged", "d": "answered", "other": "failed"}
    assert ran.asked("other") == []


@pytest.mark.slow
def test_calls_that_a_failed_turn_left_get_a_result(repo):
    assert run_flow(repo, [task("a")], {"a": [bash("true")]}).tasks["a"]["code"] == "repeated_calls"
    ran = retry(repo, {"a": ["Done."]})
    messages = ran.requests[0].messages
    calls = [call["id"] for one in messages for call in one.get("tool_calls") or ()]
    assert calls == [one["tool_call_id"] for one in messages if one["role"] == "tool"]
    assert ran.status == "succeeded"


def test_a_declined_task_is_asked_about_again(repo):
    script = {"a": [write("a", "a"), "Done."]}
    assert run_flow(repo, [task("a", approval=True)], script, cues=Answering(Answer())).report[
        "declined"
    ]
    ran = retry(repo, script, cues=Answering(Answer(granted=True)))
    assert (ran.status, ran.report["declined"]) == ("succeeded", [])


def test_the_failed_parts_of_a_task_and_a_command_in_place(repo):
    program = ["sh", "-c", """grep -q '"input": "ok' {input_file} || test -e ready"""]
    tasks = [
        task("each", for_each="inputs.items", command=program, in_place=True),
        task("last", needs=["each"], command=["touch", "last"], in_place=True),
    ]
    flow = {"inputs": {"items": {}}, "tasks": tasks}
    assert run_flow(repo, flow, inputs={"items": ["ok", "bad"]}).statuses["each-2"] == "failed"
    (repo / "ready").touch()

    ran = retry(repo, {}, "each-2")

    assert (ran.status, (repo / "last").exists()) == ("succeeded", True)
    assert [event.task for event in ran.of_type(ev.TaskStarted)].count("each-1") == 1


CHANGELOG = {
    None: [plan(task("a"), task("b", needs=["a"])), "Done."],
    "a": [
        [write("a", "1000\n"), bash("echo '- KB is 1000' >> CHANGES.md")],
        "Done. <commit>Count in 1000s</commit>",
        [write("a", "1024\n"), edit("CHANGES.md", "1000", "1024")],
        "Corrected. <commit>Count in 1024s</commit>",
    ],
    "b": [[write("b", "b\n"), bash("echo '- b' >> CHANGES.md")], "Done."],
}


@pytest.mark.slow
def test_a_correction_becomes_a_part_of_the_tasks_own_commit(repo):
    commit_files(repo, {"CHANGES.md": "# Changes\n"})
    deploy(repo, CHANGELOG)

    ran = retry(repo, CHANGELOG, "a", text="A KB is 1024.")

    assert (ran.status, ran.log("%s")) == ("succeeded", ["Count in 1024s", "Do b."])
    assert [one["commit"] for one in ran.report["tasks"]] == ran.commits()
    assert ran.show("CHANGES.md", ran.commits()[0]) == "# Changes\n- KB is 1024"
    assert ran.show("CHANGES.md") == "# Changes\n- KB is 1024\n- b"
    assert (ran.requests[0].turn, ran.report["stale"]) == (2, None)
    assert "A KB is 1024." in ran.requests[0].last
    assert "1000" not in Project(repo).diff(None, "a")


@pytest.mark.slow
def test_a_correction_that_builds_on_later_work_stays_a_commit_and_is_dropped_with_its_task(repo):
    script = {
        "a": [write("a", "a\n"), "Done.", bash("echo a >> b"), "Corrected."],
        "b": [write("b", "b\n"), "Done."],
    }
    run_flow(repo, [task("a"), task("b")], script, count=1)

    assert retry(repo, script, "a", text="Tell b.").log() == ["a", "b", "a"]
    assert Project(repo).diff(None, "a").count("\n+a\n") == 2
    ran = drop(repo, "a")
    assert (ran.log(), ran.show("b"), ran.files()) == (["b"], "b", ["README.md", "b"])


@pytest.mark.slow
def test_a_correction_of_applied_work_can_be_applied_too(repo):
    commit_files(repo, {"CHANGES.md": "# Changes\n"})
    deploy(repo, CHANGELOG)
    Project(repo).apply()

    assert retry(repo, CHANGELOG, "a", text="1024.").report["applied"] is False
    Project(repo).apply()

    assert ((repo / "a").read_text(), git(repo, "rev-list", "--merges", "HEAD")) == ("1024\n", "")


@pytest.mark.slow
def test_a_correction_that_fails_or_changes_nothing_leaves_the_work_and_says_so(repo):
    script = {"a": [write("a", "a\n"), "Done.", "<blocked>No.</blocked>", "It is so already."]}
    tip = run_flow(repo, [task("a", files=["a"])], script).report["tip"]

    failed = retry(repo, script, "a", text="Change it.")
    unchanged = retry(repo, script)

    assert (failed.status, failed.report["tip"], unchanged.report["tip"]) == ("failed", tip, tip)
    assert unchanged.statuses == {"a": "merged"}
    assert "The correction changed nothing in a." in unchanged.report["caveats"]


@pytest.mark.slow
def test_an_interrupted_correction_is_neither_lost_nor_told_twice(repo):
    start = [write("a", "a\n"), "Done.", write("a", "b\n")]
    run_flow(repo, [task("a")], {"a": start})
    outage = {"a": [*start, http_error(401)]}
    assert retry(repo, outage, "a", text="Make it b.", iterations=1).status == "interrupted"
    with refusal("rewrite_unfinished"):
        rebase(repo)

    ran = resume(repo, {"a": [*start, "Corrected."]})

    assert (ran.show("a"), ran.log(), ran.requests[0].text.count("Make it b.")) == ("b", ["a"], 1)
