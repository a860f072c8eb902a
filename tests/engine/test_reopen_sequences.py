"""One `retry`, `drop` or `rebase` after another, and with the engine's other features."""

from pathlib import Path

import pytest

from agentflow import Project
from agentflow.checks import runner
from agentflow.core import events as ev
from agentflow.core.commands import Answer
from tests.engine.test_questions import Answering
from tests.stored.archives import restore
from tests.support.errors import refusal
from tests.support.model_server import plan
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import (
    Cues,
    bash,
    deploy,
    drop,
    follow_up,
    rebase,
    retry,
    run_flow,
    task,
    write,
)

pytestmark = pytest.mark.slow

OURS = [write("README.md", "# Ours\n"), "Done."]
RESOLVES = [write("README.md", "# Both\n"), "Resolved."]
WRITES_A = {"a": [write("a", "a"), "Done.", write("a", "corrected"), "Corrected."]}


def test_rebase_repairs_a_task_whose_need_merged_after_it(repo):
    script = {"a": ["<blocked>No.</blocked>", write("a", "a"), "Done."], "b": [*OURS, *RESOLVES]}
    run_flow(repo, [task("a", on_error="continue"), task("b", needs=["a"])], script)
    assert retry(repo, script).log() == ["b", "a"]
    commit_files(repo, {"README.md": "# Theirs\n"})
    ran = rebase(repo, script)
    assert (ran.status, ran.report["reason"], len(ran.requests)) == ("succeeded", "", 2)


def test_drop_repairs_a_task_whose_need_has_a_later_correction(repo):
    script = {
        "a": [write("a", "a\n"), "Done.", bash("echo a >> b"), "Corrected."],
        "x": [write("README.md", "# X\n"), "Done."],
        "b": [[write("b", "b\n"), write("README.md", "# XB\n")], "Done.", *RESOLVES],
    }
    run_flow(repo, [task("a"), task("x"), task("b", needs=["a"])], script, count=1)
    assert retry(repo, script, "a", text="Tell b.").log() == ["a", "x", "b", "a"]
    ran = drop(repo, "x", script)
    assert (ran.status, ran.report["reason"], len(ran.requests)) == ("succeeded", "", 2)


def test_retry_ends_after_an_unread_addition(repo):
    cues = Cues()

    def blocked(request):
        cues.run.stored.send("supervisor", "And more.")
        cues.wait(ev.NotePosted)
        return "<blocked>Whose?</blocked>"

    script = {None: [plan(task("b")), "Done.", "Noted."], "b": [*OURS, blocked, *RESOLVES]}
    deploy(repo, script)
    commit_files(repo, {"README.md": "# Theirs\n"})
    assert rebase(repo, script, cues=cues).status == "failed"
    ran = retry(repo, script)
    assert (ran.status, ran.report["reason"]) == ("succeeded", "")


def test_a_correction_that_undoes_a_later_task_stays_its_own_commit(repo):
    script = {
        "a": [write("a", "a\n"), "Done.", bash("rm b; echo merged >> a"), "Corrected."],
        "b": [write("b", "b\n"), "Done."],
    }
    run_flow(repo, [task("a"), task("b")], script, count=1)
    log = retry(repo, script, "a", text="Take b in.").log()
    ran = drop(repo, "a")
    assert ("b" in ran.files(), log) == (True, ["a", "b", "a"])


def test_a_drop_keeps_a_task_that_made_the_same_change(repo):
    cues = Cues()
    script = {
        "a": [cues.after(ev.ToolStarted, "b", write("same", "x\n")), "Done."],
        "b": [write("same", "x\n"), cues.after(ev.TaskFinished, "a", "Done.")],
    }
    before = run_flow(repo, [task("a"), task("b")], script, count=2, cues=cues)
    assert before.statuses == {"a": "merged", "b": "merged"}
    ran = drop(repo, "a")
    assert "same" in ran.files()


def by_hand(repo, ran, files):
    git(repo, "switch", "-q", ran.report["branch"])
    write_files(repo, files)
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "By hand", "--author", "Other <other@example.com>")
    git(repo, "switch", "-q", "main")


def test_a_rebase_keeps_the_users_commit_to_a_protected_file(repo):
    script = {"a": [write("a", "a"), "Done."]}
    by_hand(repo, run_flow(repo, [task("a")], script, protect=["ci.yml"]), {"ci.yml": "mine\n"})
    commit_files(repo, {"moved": ""})
    ran = rebase(repo, script)
    assert "ci.yml" in ran.files()


def test_a_rebase_keeps_the_author_of_a_conflicting_commit(repo):
    script = {"a": [write("a", "a"), "Done."], "commit-1": RESOLVES}
    by_hand(repo, run_flow(repo, [task("a")], script), {"README.md": "# Mine\n"})
    commit_files(repo, {"README.md": "# Theirs\n"})
    assert rebase(repo, script).log("%an")[1] == "Other"


def test_a_named_retry_brings_what_fail_fast_cancelled_for_it(repo):
    script = {"b": ["<blocked>No.</blocked>", "Done."], "x": [write("x", "x"), "Done."]}
    first = run_flow(repo, [task("b"), task("x")], script, count=1, fail_fast=True)
    assert first.tasks["x"]["summary"] == "Cancelled, because b failed."
    assert retry(repo, script, "b").statuses == {"b": "answered", "x": "merged"}


def test_mend_a_stuck_rebase_by_hand(repo):
    script = {"b": [*OURS, "<blocked>Whose?</blocked>", "Ok."]}
    run_flow(repo, [task("b")], script)
    commit_files(repo, {"README.md": "# Theirs\n", "other": ""})
    rebase(repo, script)
    write_files(Project(repo).open(None, "b"), {"README.md": "# Mine\n"})
    ran = retry(repo, script)
    assert (ran.status, ran.show("README.md"), ran.files()) == (
        "succeeded",
        "# Mine",
        ["README.md", "other"],
    )


def test_attempts_and_a_mend(repo):
    script = {"a": [write("a", "a"), "<blocked>No.</blocked>", "Ok.", write("a", "c"), "Ok."]}
    run_flow(repo, [task("a")], script, attempts=2)
    write_files(Project(repo).open(None, "a"), {"a": "mine"})
    assert retry(repo, script).show("a") == "mine"
    assert retry(repo, script, "a", text="c").show("a") == "c"


def test_retry_with_other_attempts_keeps_the_mend(repo):
    script = {"a": [write("a", "a"), "<blocked>No.</blocked>", "Ok."]}
    run_flow(repo, [task("a")], script)
    write_files(Project(repo).open(None, "a"), {"a": "mine"})
    ran = retry(repo, script, attempts=2)
    assert ran.requests[0].turn == 2 and ran.show("a") == "mine"


def test_supervisors_second_try_is_corrected_and_rebased(repo):
    tries = iter(
        [write("x", "x"), "<blocked>No.</blocked>", *OURS, write("fix", ""), "Ok.", *RESOLVES]
    )
    plans = [plan(task("a")), plan(task("a", "Again.")), "Done."]

    def script(request):
        return next(tries) if request.task else plans[request.turn]

    assert deploy(repo, script).status == "succeeded"
    assert retry(repo, script, "a", text="Fix.").requests[0].turn == 2
    commit_files(repo, {"README.md": "# Theirs\n"})
    ran = rebase(repo, script)
    assert (ran.status, ran.requests[0].turn, ran.files()) == ("succeeded", 4, ["README.md", "fix"])


def test_commits_merge_again_in_order_while_checks_overlap(repo, monkeypatch):
    monkeypatch.setattr(runner, "SLOW_SECONDS", 0)
    script = {n: [write(n, n), "Done."] for n in "acde"} | {"b": [*OURS, *RESOLVES]}
    tasks = [task("a"), task("b", needs=["a"]), task("c", needs=["b"]), task("d"), task("e")]
    run_flow(repo, tasks, script, count=3, check="sleep 0.3")
    commit_files(repo, {"README.md": "# Theirs\n"})
    assert sorted(rebase(repo, script).log()) == list("abcde")
    ran = drop(repo, "d", script)
    assert (ran.status, sorted(ran.log())) == ("succeeded", list("abce"))


def test_a_failed_correction_must_be_settled_before_a_rebase(repo):
    script = {"a": [*OURS, "<blocked>No.</blocked>"]}
    run_flow(repo, [task("a")], script)
    assert retry(repo, script, "a", text="Add a licence.").status == "failed"
    commit_files(repo, {"moved": ""})
    with refusal("rewrite_unfinished", "correction of a"):
        rebase(repo)
    assert drop(repo, "a").status == "succeeded"


def test_a_correction_whose_tests_need_a_later_task_stays_its_own_commit(shop):
    uses_b = write("test_a.py", "import b\n\ndef test_a():\n    assert b\n")
    script = {"a": [write("a.py", ""), "Done.", uses_b, "Ok."], "b": [write("b.py", ""), "Done."]}
    run_flow(shop, [task("a"), task("b")], script, count=1)
    assert retry(shop, script, "a", text="Use b.").log() == ["a", "b", "a"]


def test_a_line_that_was_added_to_a_dropped_function_does_not_join_the_one_before(repo):
    commit_files(repo, {"code.py": "def first():\n    pass\n"})
    script = {
        "a": [bash("printf 'def second():\\n    x = 1\\n' >> code.py"), "Done."],
        "b": [bash("echo '    print(1)' >> code.py"), "Done.", "<blocked>It is gone.</blocked>"],
    }
    run_flow(repo, [task("a"), task("b")], script, count=1, check="python3 code.py")
    assert drop(repo, "a", script).statuses == {"a": "dropped", "b": "failed"}


def test_dropping_the_failed_part_lets_the_whole_and_what_needs_it_succeed(repo):
    script = {
        "each-1": [write("one", "1"), "Done."],
        "each-2": ["<blocked>No.</blocked>"],
        **WRITES_A,
    }
    tasks = [task("each", for_each="inputs.items"), task("a", needs=["each"])]
    run_flow(repo, {"inputs": {"items": {}}, "tasks": tasks}, script, inputs={"items": [1, 2]})
    ran = drop(repo, "each-2", script)
    assert (ran.status, ran.log()) == ("succeeded", ["each-1", "a"])


def test_a_run_with_nothing_merged_catches_up_for_its_failed_task(repo):
    script = {"a": ["<blocked>The data is missing.</blocked>", bash("cp data a"), "Done."]}
    run_flow(repo, [task("a")], script)
    commit_files(repo, {"data": "1\n"})
    rebase(repo)
    assert retry(repo, script).show("a") == "1"


@pytest.mark.parametrize("how", ["squashed", "corrected and rebased"])
def test_work_on_the_users_branch_cannot_be_dropped(repo, how):
    ran = run_flow(repo, [task("a")], WRITES_A)
    if how == "squashed":
        git(repo, "merge", "--squash", ran.report["branch"])
        commit_files(repo, {})
    else:
        Project(repo).apply()
        retry(repo, WRITES_A, "a", text="Correct it.")
        commit_files(repo, {"moved": ""})
        rebase(repo)
    with refusal("cannot_drop"):
        drop(repo, "a")


def test_an_unfinished_rebase_is_neither_applied_nor_followed_up(repo):
    script = {"b": [*OURS, "<blocked>Whose?</blocked>"], **WRITES_A}
    run_flow(repo, [task("b"), task("a")], script, count=1)
    commit_files(repo, {"README.md": "# Theirs\n"})
    assert rebase(repo, script).report["code"] == "rewrite_unfinished"
    with refusal("rewrite_unfinished"):
        follow_up(repo, {})
    with refusal("rewrite_unfinished"):
        Project(repo).apply()


@pytest.mark.parametrize("edited", [False, True])
def test_a_merge_commit_is_left_out_unless_it_has_changes_of_its_own(repo, edited):
    ran = run_flow(repo, [task("a")], WRITES_A)
    commit_files(repo, {"moved": ""})
    git(repo, "switch", "-q", ran.report["branch"])
    git(repo, "merge", "--no-commit", "main")
    commit_files(repo, {"a": "fitted"} if edited else {})
    git(repo, "switch", "-q", "main")
    if edited:
        with refusal("cannot_rebase"):
            rebase(repo)
    else:
        assert rebase(repo).log() == ["a"]


@pytest.mark.parametrize("opened", [False, True])
def test_a_task_that_failed_in_format_1_goes_on_from_its_files(tmp_path, opened):
    stored = restore("format1/failed", tmp_path)
    assert (Path(stored.report["tasks"][1]["worktree"]) / "b.log").exists()
    assert not opened or (Project(stored.repo).open(None, "b") / "b.log").exists()
    assert "b.log" in retry(stored.repo, lambda request: "Done.").files()


def test_a_plan_that_was_declined_does_not_fail_the_run_again(repo):
    script = {None: [plan(task("a")), plan(task("b")), "Done."], **WRITES_A}
    cues = Answering(Answer(granted=True), Answer())
    assert deploy(repo, script, cues=cues, review_plan=True).report["code"] == "declined"
    cues = Cues()

    def add(request):
        cues.run.stored.send("supervisor", "Is that all?")
        cues.wait(ev.NotePosted)
        return "Corrected."

    ran = retry(repo, {**script, "a": [*WRITES_A["a"][:3], add]}, "a", text="So.", cues=cues)

    assert (ran.status, "Is that all?" in ran.asked(None)[0].last) == ("succeeded", True)
