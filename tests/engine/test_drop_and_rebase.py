"""`drop` and `rebase` merge the run's commits again, and give what is refused to its worker."""

import random

import pytest

from agentflow import Project
from agentflow.core import events as ev
from tests.support import cli
from tests.support.clones import fresh_clone, passes
from tests.support.errors import refusal
from tests.support.model_server import call, http_error, plan
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import (
    bash,
    deploy,
    drop,
    edit,
    follow_up,
    rebase,
    resume,
    retry,
    run_flow,
    task,
    write,
)


def adds(name):
    """As real tasks do, each adds a line to the changelog and a test to the same file."""
    test = f"\\n\\ndef test_{name}():\\n    import {name}\\n"
    appends = f"echo '- {name}' >> CHANGES.md; printf '{test}' >> test_shop.py"
    return [[write(f"{name}.py", ""), bash(appends)], "Done."]


@pytest.mark.slow
def test_a_drop_leaves_no_trace_and_asks_no_model(shop):
    commit_files(shop, {"CHANGES.md": "# Changes\n"})
    tasks = [task("a"), task("b"), task("c"), task("d", needs=["b"])]
    script = {None: [plan(*tasks), "b is in."], **{name: adds(name) for name in "abcd"}}
    before = deploy(shop, script, count=1)
    assert before.log() == ["a", "b", "c", "d"]
    first = before.commits()[0]

    ran = drop(shop, "b")

    assert ran.statuses == {"a": "merged", "b": "dropped", "c": "merged", "d": "dropped"}
    assert (ran.status, ran.report["verified"], ran.requests) == ("succeeded", True, [])
    assert (ran.log(), ran.commits()[0]) == (["a", "c"], first)
    assert ran.show("CHANGES.md") == "# Changes\n- a\n- c"
    clone = fresh_clone(ran)
    assert passes(clone, "python -m pytest") and "test_b" not in git(clone, "log", "-p")
    assert sorted(name[-1] for name in ran.report["tests"]["proving"]) == ["a", "c"]
    assert "b is in" not in ran.report["answer"]
    ref = ran.tasks["b"]["summary"].rpartition(" ")[2].rstrip(".")
    assert cli.agentflow(shop, "clean").returncode == 0
    assert "b.py" in git(shop, "show", "--stat", ref)
    assert "b.py" in Project(shop).diff(None, "b") and "a.py" not in Project(shop).diff(None, "b")


@pytest.mark.slow
def test_what_a_drop_breaks_goes_to_its_worker(shop):
    uses_a = write("test_b.py", "import a\n\ndef test_b():\n    assert a\n")
    alone = write("test_b.py", "def test_b():\n    assert 1\n")
    script = {"a": [write("a.py", ""), "Done."], "b": [uses_a, "Done.", alone, "Mended."]}
    run_flow(shop, [task("a"), task("b")], script, count=1)

    ran = drop(shop, "a", script)

    assert "has since dropped a" in ran.requests[0].last and "No module" in ran.requests[0].last
    assert (ran.status, ran.log(), "a.py" in ran.files()) == ("succeeded", ["b"], False)
    assert passes(fresh_clone(ran), "python -m pytest")


def test_dropping_the_failed_task_lets_the_run_succeed_and_dropping_all_leaves_nothing(repo):
    script = {"a": [write("a", "a"), "Done."], "b": ["<blocked>No.</blocked>"]}
    run_flow(repo, [task("a"), task("b"), task("c", needs=["b"])], script)

    assert drop(repo, "b").statuses == {"a": "merged", "b": "dropped", "c": "dropped"}
    ran = drop(repo, "a")
    assert (ran.status, ran.commits(), Project(repo).diff()) == ("succeeded", [], "")


@pytest.mark.slow
def test_a_failed_task_that_is_retried_does_not_bring_dropped_work_back(repo):
    script = {
        "a": [write("a", "a"), "Done."],
        "b": [write("b", "b"), "<blocked>No.</blocked>", "Ok."],
    }
    run_flow(repo, [task("a"), task("b")], script, count=1)
    drop(repo, "a")
    assert "diff --git a/a" not in Project(repo).diff(None, "b")

    ran = retry(repo, script)

    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "b"])


@pytest.mark.slow
def test_no_worker_is_given_a_dropped_tasks_note(repo):
    script = {
        "b": ["<blocked>No.</blocked>", "Done."],
        "a": [[call("note", text="Use my helper."), write("a", "a")], "Done."],
    }
    run_flow(repo, [task("b"), task("a")], script, count=1)
    drop(repo, "a")
    assert "Use my helper." not in retry(repo, script).requests[0].text


@pytest.mark.slow
def test_the_supervisor_of_an_interrupted_run_is_told_of_a_drop(repo):
    script = {None: [plan(task("a"), task("b")), "Done."], "a": [write("a", "a"), "Done."]}
    assert deploy(repo, {**script, "b": [http_error(401)]}, count=1).status == "interrupted"
    ran = drop(repo, "b", script)
    assert (ran.status, ran.report["answer"]) == ("succeeded", "Done.")
    assert "The user has dropped this task" in ran.asked(None)[0].last


TITLES = {
    "a": [write("a", "a\n"), "Done."],
    "b": [
        write("README.md", "# Ours\n"),
        "Done. <commit>Name it</commit>",
        bash("cat README.md; echo '# Both' > README.md"),
        "Resolved.",
    ],
    "c": [bash("cat a > c"), "Done."],
}
CHAIN = [task("a"), task("b"), task("c", needs=["b"])]


def test_a_rebase_keeps_each_commit_and_gives_a_conflict_to_its_worker(repo):
    before = run_flow(repo, CHAIN, TITLES, count=1, check="test -s README.md")
    dates = before.log("%at")
    head = commit_files(repo, {"README.md": "# Theirs\n"})
    refused = cli.agentflow(repo, "apply")
    assert f"agentflow rebase {before.report['run']}" in refused.stderr

    ran = rebase(repo, TITLES)

    assert (ran.status, ran.report["base"], ran.report["verified"]) == ("succeeded", head, True)
    assert (ran.log("%s"), ran.log("%at")[::2]) == (["Do a.", "Name it", "Do c."], dates[::2])
    assert [one["commit"] for one in ran.report["tasks"]] == ran.commits()
    assert [(request.task, request.turn) for request in ran.requests] == [("b", 2), ("b", 3)]
    assert "# Theirs" in ran.requests[0].last and "<<<<<<<" in ran.requests[0].last
    undo = Project(repo).apply().rpartition("To undo it: ")[2]
    assert (git(repo, "rev-parse", "HEAD"), ran.show("README.md")) == (ran.report["tip"], "# Both")
    assert passes(repo, undo) and git(repo, "rev-parse", "HEAD") == head


@pytest.mark.slow
def test_a_rebase_finds_a_break_that_git_does_not(shop):
    calls = "from shop import {0}\n\ndef test_a():\n    assert {0}([]) == 0\n"
    steps = [write("test_a.py", calls.format(name)) for name in ("total", "sum_of")]
    script = {"a": [steps[0], "Done.", steps[1], "Mended."]}
    run_flow(shop, [task("a")], script)
    renamed = {
        n: (shop / n).read_text().replace("total", "sum_of") for n in ("shop.py", "test_shop.py")
    }
    commit_files(shop, renamed)

    ran = rebase(shop, script)

    assert ran.report["verified"] and passes(fresh_clone(ran), "python -m pytest")
    assert "cannot import name" in ran.requests[0].last


@pytest.mark.slow
@pytest.mark.parametrize("then", ["retry", "drop"])
def test_a_rebase_stops_at_a_worker_that_fails_and_can_be_finished(repo, then):
    script = {**TITLES, "b": [*TITLES["b"][:2], "<blocked>Whose?</blocked>", *TITLES["b"][2:]]}
    run_flow(repo, [task("b"), task("a")], script, count=1)
    commit_files(repo, {"README.md": "# Theirs\n"})

    stuck = rebase(repo, script)

    assert (stuck.status, stuck.statuses) == ("failed", {"b": "failed", "a": "skipped"})
    assert "The rebase has stopped at b" in stuck.report["reason"]
    with refusal("rewrite_unfinished", "retry"):
        rebase(repo)
    ran = retry(repo, script) if then == "retry" else drop(repo, "b")
    assert (ran.status, ran.log()) == ("succeeded", ["b", "a"][then == "drop" :])
    assert (ran.asked("a"), ran.tasks["a"]["summary"]) == ([], "Done.")


@pytest.mark.slow
def test_a_rebase_goes_on_after_an_outage(repo):
    run_flow(repo, CHAIN, TITLES, count=1)
    commit_files(repo, {"README.md": "# Theirs\n"})
    assert rebase(repo, {"b": [http_error(401)]}).status == "interrupted"
    ran = resume(repo, TITLES)
    assert (ran.status, ran.log(), ran.show("README.md")) == ("succeeded", list("abc"), "# Both")


@pytest.mark.slow
def test_a_follow_up_is_rebased_whole_and_the_earlier_worker_gets_its_conflict(repo):
    first = {**TITLES, None: [plan(task("b")), "Done."]}
    deploy(repo, first)
    ran = follow_up(repo, {**TITLES, None: [plan(task("a")), "Done."]})
    git(repo, "switch", "-q", ran.report["branch"])
    write_files(repo, {"mine": "mine\n"})
    git(repo, "add", "mine")
    git(repo, "commit", "-qm", "By hand", "--author", "Other <other@example.com>")
    with refusal("branch_checked_out"):
        rebase(repo, onto="main")
    git(repo, "switch", "-q", "main")
    commit_files(repo, {"README.md": "# Theirs\n"})

    ran = rebase(repo, first)

    assert (ran.status, ran.log("%s")) == ("succeeded", ["Name it", "Do a.", "By hand"])
    assert (ran.requests[0].turn, ran.log("%an")[2], ran.show("README.md")) == (
        2,
        "Other",
        "# Both",
    )
    commit_files(repo, {"later": ""})
    assert rebase(repo).log("%s") == ["Name it", "Do a.", "By hand"]


@pytest.mark.slow
def test_onto_takes_only_the_runs_own_commits_and_leaves_out_what_is_there(repo):
    git(repo, "branch", "release")
    commit_files(repo, {"unreleased": ""})
    run_flow(repo, CHAIN, TITLES, count=1)
    git(repo, "switch", "-q", "release")
    commit_files(repo, {"a": "a\n"})
    git(repo, "switch", "-q", "main")

    ran = rebase(repo, onto="release")

    assert (ran.status, ran.log(), ran.files()) == (
        "succeeded",
        ["b", "c"],
        ["README.md", "a", "c"],
    )


@pytest.mark.slow
def test_uncommitted_changes_that_the_run_took_along_come_along_again(repo):
    write_files(repo, {"a": "draft\n"})
    run_flow(repo, [task("c")], TITLES, include_uncommitted=True)
    events = len(Project(repo).runs.find().events())
    assert len(rebase(repo).events) == events
    git(repo, "commit", "--allow-empty", "-qm", "Move on")

    assert rebase(repo).files() == ["README.md", "a", "c"]
    undo = Project(repo).apply().rpartition("To undo it: ")[2]
    assert git(repo, "status", "--porcelain") == ""
    assert passes(repo, undo) and git(repo, "status", "--porcelain") == "?? a"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_drops_and_rebases_the_files_are_those_of_the_tasks_that_remain(repo, seed):
    chance, names = random.Random(seed), list("abcde")
    commit_files(repo, {"list.py": "FIRST = 0\n"})
    script = {
        name: [bash(f"echo '{name} = 1' >> list.py; touch {name}"), "Done."] for name in names
    }
    run_flow(repo, [task(name) for name in names], script, count=1, check="python3 list.py")
    for step in range(4):
        if chance.random() < 0.4:
            commit_files(repo, {f"moved{step}": ""})
            ran = rebase(repo)
        else:
            ran = drop(repo, names.pop(chance.randrange(len(names))))
        assert (ran.status, ran.log()) == ("succeeded", names)
        assert [name for name in ran.files() if len(name) == 1] == names
        left = ["FIRST = 0", *(f"{name} = 1" for name in names)]
        assert ran.show("list.py").split("\n") == left
    assert not ran.of_type(ev.ReplayRefused)


@pytest.mark.slow
def test_a_changed_test_keeps_its_reason_through_a_rebase(shop):
    steps = [
        edit("shop.py", "sum(prices)", "sum(prices) + 1"),
        edit("test_shop.py", "== 3", "== 4"),
    ]
    run_flow(shop, [task("a")], {"a": [steps, "Done. <tests_changed>A fee.</tests_changed>"]})
    commit_files(shop, {"moved": ""})
    ran = rebase(shop)
    assert [test["reason"] for test in ran.report["tests"]["changed"]] == ["A fee."]
