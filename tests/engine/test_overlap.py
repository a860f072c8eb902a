"""Work goes on while slow checks run."""

import pytest

from agentflow.checks import runner
from agentflow.core import events as ev
from agentflow.engine import early_checks
from tests.support.repos import commit_files, git, make_config, make_repo
from tests.support.runs import Cues, bash, edit, run_flow, task, write
from tests.support.waiting import until

# It fails on a tree with `bad`, and waits on one with `hold` until the test opens the gate.
CHECK = """\
test -e hold && until test -e {gate}/open; do sleep 0.05; done
test ! -e bad
"""


@pytest.fixture(autouse=True)
def every_check_is_slow(monkeypatch):
    monkeypatch.setattr(runner, "SLOW_SECONDS", 0)


@pytest.fixture
def held(tmp_path):
    """Runs a flow whose check is held until `open_gate` is called."""
    (gate := tmp_path / "gate").mkdir()
    repo = make_repo(tmp_path / "repo", {"check.sh": CHECK.format(gate=gate), "api.py": "A = 0\n"})

    def run(flow, script, cues, **settings):
        sandbox = {"read": [str(gate)], **settings.pop("sandbox", {})}
        settings = {"check": "sh check.sh", "setup": False, "sandbox": sandbox, **settings}
        return run_flow(repo, flow, script, cues=cues, **settings)

    def open_gate(answer):
        def reply(request):
            (gate / "open").touch()
            return answer

        return reply

    run.open_gate, run.repo, run.gate = open_gate, repo, gate
    return run


HOLD = write("hold", "")


def order(ran, *kinds):
    return [(type(e).__name__.removeprefix("Task"), e.task) for e in ran.of_type(kinds)]


@pytest.mark.slow
def test_a_chain_runs_on_candidates_with_one_slot_and_lands_in_order(held):
    script = {
        "a": [[HOLD, write("api.py", "A = 1\n")], "It is A."],
        "b": [edit("api.py", "1", "2"), "Done."],
        "c": [edit("api.py", "2", "3"), held.open_gate("Done.")],
    }
    tasks = [task("a"), task("b", needs=["a"]), task("c", needs=["b"])]
    ran = held(tasks, script, Cues(), count=1)
    assert order(ran, ev.TaskStarted, ev.TaskFinished) == [
        (kind, name) for kind in ("Started", "Finished") for name in "abc"
    ]
    assert "It is A." in ran.asked("b")[0].last
    assert (ran.report["verified"], ran.show("api.py"), len(ran.commits())) == (True, "A = 3", 3)
    assert ran.of_type(ev.NoticeSent | ev.TaskSentBack) == []


REFUSED = [[HOLD, write("bad", ""), write("api.py", "A = 'wrong'\n")], "Done."]
MENDED = [[bash("rm bad"), write("api.py", "A = 1\n")], "Mended."]


@pytest.mark.slow
def test_a_finished_dependent_gets_the_repaired_work_at_no_cost(held):
    cues = Cues()
    script = {
        "a": REFUSED + MENDED,
        "b": [write("b.py", "B = 1\n"), "Done.", bash("cat api.py; ls"), "It still fits."],
        "opens": [cues.after(ev.TaskQueued, "b", held.open_gate("Done."))],
    }
    ran = held([task("opens"), task("a"), task("b", needs=["a"])], script, cues, max_repairs=1)
    assert [(e.task, e.code) for e in ran.of_type(ev.TaskSentBack)][1:] == [("b", "need_changed")]
    assert "A = 1" in ran.asked("b")[-1].last
    assert "bad" not in ran.asked("b")[-1].last
    assert (ran.report["verified"], ran.show("api.py")) == (True, "A = 1")
    assert {"b.py", "bad"} & {*ran.files()} == {"b.py"}


@pytest.mark.slow
def test_a_working_dependent_gets_the_repaired_work_at_the_end_of_its_round(held):
    cues = Cues()
    script = {
        "a": REFUSED + MENDED,
        "b": [
            held.open_gate(bash("cat api.py")),
            cues.after(ev.TaskFinished, "a", write("b.py", "B = 1\n")),
            bash("cat api.py; ls"),
            "Done.",
        ],
    }
    ran = held([task("a"), task("b", needs=["a"])], script, cues, iterations=1)
    seen = [one.output for one in ran.of_type(ev.ToolFinished) if one.task == "b"]
    assert ("wrong" in seen[0], "A = 1" in seen[2], "bad" in seen[2]) == (True, True, False)
    assert [one.task for one in ran.of_type(ev.TaskSentBack)] == ["a"]
    assert ran.report["verified"] is True


@pytest.mark.slow
def test_dependents_of_a_task_that_fails_are_skipped_and_keep_their_branches(held):
    script = {
        "a": REFUSED,
        "b": [write("b.py", "B = 1\n"), "Done."],
        "question": ["It is wrong."],
        "c": [write("c.py", "C = 1\n"), held.open_gate("Done.")],
    }
    tasks = [task("a"), task("b", needs=["a"]), task("question", needs=["a"])]
    ran = held([*tasks, task("c", needs=["b"])], script, Cues(), max_repairs=0)
    assert ran.statuses == {"a": "failed", **dict.fromkeys(["b", "question", "c"], "skipped")}
    assert ran.commits() == []
    assert ran.show("b.py", ran.tasks["b"]["branch"]) == "B = 1"


@pytest.mark.slow
def test_a_refused_candidate_does_not_land_with_a_task_that_only_started_on_it(held):
    commit_files(held.repo, {"NEWS.md": "News\n"})
    script = {
        "a": [[*REFUSED[0], write("NEWS.md", "News\na\n")], "Done."],
        "b": [write("NEWS.md", "News\na\nb\n"), held.open_gate("Done.")],
    }
    ran = held([task("a"), task("b")], script, Cues(), count=1, max_repairs=0)
    assert ran.statuses == {"a": "failed", "b": "merged"}
    assert git(held.repo, "diff", "--name-only", "main", ran.report["branch"]) == "NEWS.md"
    assert ran.show("NEWS.md") == "News\nb"


@pytest.mark.slow
def test_a_task_that_found_its_work_done_by_a_refused_candidate_goes_on(held):
    script = {"a": REFUSED, "b": [held.open_gate("It is done."), write("api.py", "A = 1\n"), "OK"]}
    ran = held([task("a"), task("b")], script, Cues(), count=1, max_repairs=0)
    assert (ran.statuses["b"], ran.show("api.py")) == ("merged", "A = 1")


@pytest.mark.slow
def test_a_task_that_failed_on_a_refused_candidate_is_tried_again(held):
    def judge(request):
        return "<blocked>It is wrong.</blocked>" if "wrong" in request.last else "It is right."

    script = {
        "a": REFUSED + MENDED,
        "b": [bash("cat api.py"), lambda r: held.open_gate(judge(r))(r)],
    }
    ran = held([task("a"), task("b", needs=["a"])], script, Cues())
    assert (ran.status, ran.tasks["b"]["summary"]) == ("succeeded", "It is right.")


@pytest.mark.slow
def test_a_dependent_merges_though_its_need_ends_with_no_change(held):
    cues = Cues()
    undo = [bash("rm bad hold"), write("api.py", "A = 0\n")]
    script = {
        "a": [*REFUSED, undo, "No change is needed."],
        "b": [write("b.py", "B = 1\n"), "Done."],
        "opens": [cues.after(ev.TaskQueued, "b", held.open_gate("Done."))],
    }
    ran = held([task("opens"), task("a"), task("b", needs=["a"])], script, cues)
    assert (ran.statuses["a"], ran.statuses["b"]) == ("answered", "merged")


@pytest.mark.slow
@pytest.mark.parametrize(
    "late",
    [
        task("late", agent="touch"),
        task("late", agent="touch", in_place=True),
        task("late", approval=True),
        task("late", "Go on from {{ tasks.a }}."),
    ],
    ids=["a command", "in place", "an approval", "an output"],
)
def test_some_tasks_never_start_early(held, late):
    script = {"a": [HOLD, "Done."], "late": ["Done."]}
    script["b"] = [write("b.py", ""), held.open_gate("Done.")]
    flow = {
        "agents": {"touch": {"command": ["touch", "late.txt"]}},
        "tasks": [task("a"), task("b", needs=["a"]), {**late, "needs": ["a"]}],
    }
    ran = held(flow, script, Cues(), approval_timeout=0.1)
    first = next(one for one in ran.events if one.task == "late")
    assert first.seq > next(e.seq for e in ran.of_type(ev.TaskFinished) if e.task == "a")


# Each check of a candidate leaves a mark in its own worktree, where the test can count them.
MARKING = "test ! -e hold || { touch running; until test -e %s/open; do sleep 0.05; done; }"


@pytest.mark.slow
@pytest.mark.parametrize(("shared", "most"), [(False, 2), (True, 1)])
def test_checks_run_at_once_unless_they_share_a_folder(held, monkeypatch, shared, most):
    monkeypatch.setattr(early_checks, "has_room", lambda: True)
    cues, counts = Cues(), []
    sandbox = {"write": [str(held.gate)]} if shared else {}

    def running():
        return len([*make_config(held.repo).paths.worktrees.glob("*/_checks*/running")])

    def count(request):
        until(lambda: running() == most)
        counts.append(running())
        return held.open_gate("Done.")(request)

    script = {"a": [HOLD, "Done."], "c": [count]}
    script["b"] = [lambda _: until(running) and write("b.py", ""), "Done."]
    tasks = [task("a"), task("b", needs=["a"]), task("c", needs=["b"])]
    ran = held(tasks, script, cues, check=MARKING % held.gate, sandbox=sandbox)
    assert (counts, ran.report["verified"]) == ([most], True)
    merges = [one.tasks[0] for one in ran.of_type(ev.CheckStarted) if one.kind == "merge"]
    assert merges == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "hide",
    [edit("test_api.py", "== 0", ">= 0"), write("pytest.ini", "[pytest]\naddopts = -k test_b\n")],
    ids=["test", "settings"],
)
def test_a_task_cannot_weaken_unseen_the_tests_of_the_candidate_that_it_started_on(held, hide):
    commit_files(held.repo, {"hold": "", "test_old.py": "def test_b(): pass\n"})
    test = "import api\ndef test_a(): assert api.A == 0\n"
    weaken = [write("api.py", "A = 1\n"), hide]
    script = {
        "a": [write("test_api.py", test), "Done."],
        "b": [weaken, "Done.", "<tests_changed>A has grown.</tests_changed>"],
    }

    class OpensTheGate(Cues):
        def __call__(self, event):
            if isinstance(event, ev.TaskQueued) and event.task == "b":
                (held.gate / "open").touch()
            super().__call__(event)

    check = "sh check.sh && python3 -m pytest --disable-plugin-autoload"
    ran = held([task("a"), task("b", needs=["a"])], script, OpensTheGate(), check=check)
    assert [one["task"] for one in ran.report["tests"]["changed"]] == ["b"]
