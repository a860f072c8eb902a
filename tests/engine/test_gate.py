"""What the merge queue lets onto the branch, and what the report then says."""

import pytest

from agentflow.core import events as ev
from tests.support.model_server import call, plan
from tests.support.repos import QUICK_PYTEST, commit_files, git, make_repo
from tests.support.runs import Cues, bash, deploy, edit, run_flow, task, write

CALLER = "from shop import {0}\n\n\ndef test_cart():\n    assert {0}([5]) == 5\n"
RED = "def test_{0}():\n    from flags import {0}\n    assert {0}\n"


def rename_and_call(cues, repair):
    return {
        "rename": [
            cues.after(ev.ToolFinished, "caller", bash("sed -i s/total/amount/g *.py")),
            "Renamed.",
        ],
        "caller": [
            write("test_cart.py", CALLER.format("total")),
            cues.after(ev.TaskFinished, "rename", "Added."),
            *repair,
        ],
    }


RENAME_AND_CALL = [task("rename", files=["shop.py", "test_shop.py"]), task("caller")]


@pytest.mark.slow
def test_a_broken_combination_goes_back_and_lands_repaired(shop):
    cues = Cues()
    script = rename_and_call(cues, [write("test_cart.py", CALLER.format("amount")), "Mended."])
    ran = run_flow(shop, RENAME_AND_CALL, script, cues=cues)
    assert (ran.status, ran.report["verified"], len(ran.commits())) == ("succeeded", True, 2)
    assert "cannot import name 'total'" in ran.asked("caller")[2].last
    assert "total" not in ran.show("test_cart.py")


@pytest.mark.slow
def test_a_broken_combination_that_is_not_repaired_never_lands_and_is_kept(shop):
    cues = Cues()
    ran = run_flow(shop, RENAME_AND_CALL, rename_and_call(cues, []), cues=cues, max_repairs=1)
    assert (ran.status, ran.statuses) == ("failed", {"rename": "merged", "caller": "failed"})
    assert "test_cart.py" not in ran.files()
    assert "total" in ran.show("test_cart.py", ran.tasks["caller"]["branch"])
    assert len(ran.of_type(ev.TaskSentBack)) == 1


def conflicting(cues, repair):
    return {
        "a": [cues.after(ev.ToolFinished, "b", write("README.md", "A\n")), "Done."],
        "b": [write("README.md", "B\n"), cues.after(ev.TaskFinished, "a", "Done."), *repair],
    }


def test_a_conflict_is_repaired_in_the_same_conversation(repo):
    cues = Cues()
    repair = [call("read", path="README.md"), write("README.md", "A\nB\n"), "Joined."]
    ran = run_flow(repo, [task("a"), task("b")], conflicting(cues, repair), cues=cues)
    assert "README.md:\n<<<<<<< HEAD\nB\n=======\nA\n" in ran.asked("b")[2].text
    assert "This is in your files now." in ran.asked("b")[2].last
    assert "<<<<<<<" in ran.asked("b")[3].last
    assert (ran.status, ran.show("README.md")) == ("succeeded", "A\nB")


def test_conflict_markers_never_land(repo):
    cues = Cues()
    ran = run_flow(repo, [task("a"), task("b")], conflicting(cues, []), cues=cues)
    assert (ran.statuses["b"], ran.show("README.md")) == ("failed", "A")
    assert ran.tasks["b"]["code"] == "conflict_markers"


@pytest.mark.slow
def test_a_repair_that_drops_the_other_side_fails_that_sides_check(repo):
    cues = Cues()
    tasks = [task("a", check="grep -q A README.md"), task("b")]
    ran = run_flow(repo, tasks, conflicting(cues, [write("README.md", "B\n"), "Mine."]), cues=cues)
    assert ran.status == "failed"
    assert (ran.report["code"], " a, " in ran.report["reason"]) == ("own_check_failed", True)


@pytest.mark.slow
def test_waiting_tasks_share_a_check_and_a_bad_one_is_found_by_bisection(repo, tmp_path):
    names = [f"t{number}" for number in range(8)]
    gate = tmp_path / "gate"
    gate.mkdir()
    # The baseline holds the queue until all have joined it.
    check = f"while ! test -e {gate}/open; do sleep 0.05; done; ! test -e t5"
    cues = Cues()

    def watch(request):
        cues.wait(ev.TaskQueued, count=8)
        (gate / "open").touch()
        return "Opened."

    script = {"watch": [watch], **{name: [write(name, name), "Done."] for name in names}}
    tasks = [task(name) for name in script]
    settings = {"count": 9, "max_repairs": 0, "sandbox": {"read": [str(gate)]}}
    ran = run_flow(repo, tasks, script, cues=cues, check=check, **settings)
    assert [name for name in names if ran.statuses[name] != "merged"] == ["t5"]
    assert max(len(event.tasks) for event in ran.of_type(ev.CheckStarted)) >= 4
    assert "t5" not in git(repo, "log", "--name-only", "--format=", ran.report["branch"])


@pytest.fixture
def red(tmp_path):
    tests = "\n\n".join(RED.format(name) for name in ("one", "two", "three"))
    flags = "one = 1\n\n\n\ntwo = 0\n\n\n\nthree = 0\n"
    return make_repo(tmp_path / "red", {"test_flags.py": tests, "flags.py": flags, **QUICK_PYTEST})


MEND_TWO = [edit("flags.py", "two = 0", "two = 1"), "Mended."]


@pytest.mark.slow
def test_on_a_red_base_a_mend_is_taken_and_the_old_failure_is_named(red):
    ran = run_flow(red, [task("a")], {"a": MEND_TWO})
    assert (ran.status, ran.report["verified"]) == ("succeeded", False)
    assert ran.report["tests"] == {
        "already_failing": ["test_flags.py::test_three"],
        "proving": ["test_flags.py::test_two"],
    }
    assert any("sandbox may be why" in event.text for event in ran.of_type(ev.Remark))


@pytest.mark.slow
def test_supervisor_and_worker_are_told_which_tests_fail_already(red):
    cues = Cues()
    look = cues.after(ev.CheckFinished, None, call("read", path="flags.py"))
    ran = deploy(red, {None: [look, plan(task("a")), "Done."], "a": MEND_TWO}, cues=cues)
    for told in (ran.asked(None)[1].last, ran.asked("a")[0].last):
        assert "test_flags.py::test_two, test_flags.py::test_three" in told


@pytest.mark.slow
def test_a_check_given_as_an_option_must_end_green(red):
    ran = run_flow(red, [task("a")], {"a": MEND_TWO}, check="python -m pytest")
    assert (ran.status, ran.statuses) == ("failed", {"a": "merged"})
    assert "test_three" in ran.report["reason"]


@pytest.mark.slow
def test_on_a_red_base_mending_two_tests_does_not_pay_for_breaking_one(red):
    swap = [write("flags.py", "one = 0\ntwo = 1\nthree = 1\n"), "Done."]
    ran = run_flow(red, [task("a")], {"a": swap}, max_repairs=0)
    assert (ran.statuses, ran.commits()) == ({"a": "failed"}, [])
    assert "test_one" in ran.tasks["a"]["summary"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("removed", edit("test_flags.py", RED.format("two"), "")),
        (
            "skipped",
            edit("test_flags.py", "    from flags import two", "    __import__('pytest').skip()"),
        ),
    ],
)
@pytest.mark.parametrize("listed", [True, False])
def test_only_a_task_that_lists_the_file_may_drop_a_test(red, kind, change, listed):
    tasks = [task("a", files=["test_flags.py"] * listed)]
    ran = run_flow(red, tasks, {"a": [change, "Done."]}, max_repairs=0)
    if listed:
        assert (ran.statuses["a"], ran.report["tests"][kind]) == (
            "merged",
            ["test_flags.py::test_two"],
        )
    else:
        assert (ran.statuses["a"], "test_two" in ran.tasks["a"]["summary"]) == ("failed", True)


def test_a_protected_path_cannot_change_even_when_listed(repo):
    worker = [[write("README.md", "x"), write("a", "a")], "Done."]
    worker += [write("README.md", "# A project\n"), "Put back."]
    ran = run_flow(repo, [task("a", files=["README.md"])], {"a": worker}, protect=["*.md"])
    assert "protected" in ran.asked("a")[2].last
    assert (ran.status, ran.show("README.md")) == ("succeeded", "# A project")


@pytest.mark.slow
def test_a_flaky_test_is_reported_and_not_blamed(shop, tmp_path):
    (marks := tmp_path / "marks").mkdir()
    flaky = f"""import os, pathlib
def test_flaky():
    mark = pathlib.Path("{marks}/failed")
    if os.path.exists("a.txt") and not mark.exists():
        mark.touch()
        assert False
"""
    commit_files(shop, {"test_flaky.py": flaky})
    script = {"a": [write("a.txt", "a"), "Done."]}
    ran = run_flow(shop, [task("a")], script, sandbox={"write": [str(marks)]})
    assert (ran.status, ran.of_type(ev.TaskSentBack)) == ("succeeded", [])
    assert ran.report["tests"] == {"flaky": ["test_flaky.py::test_flaky"]}


@pytest.mark.slow
def test_a_tasks_own_check_comes_back_and_what_it_wrote_is_not_committed(repo):
    tasks = [task("a", check="touch litter; echo wanted two; grep -q two a.txt")]
    ran = run_flow(
        repo, tasks, {"a": [write("a.txt", "one"), "Done.", write("a.txt", "two"), "Ok."]}
    )
    assert "wanted two" in ran.asked("a")[2].last
    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "a.txt"])


@pytest.mark.slow
def test_what_set_up_does_to_committed_package_metadata_is_no_change(repo):
    commit_files(repo, {"src/shop.egg-info/PKG-INFO": "old\n"})
    setup = "echo new > src/shop.egg-info/PKG-INFO"
    ran = run_flow(repo, [task("audit")], {"audit": [bash("true"), "Fine."]}, setup=setup)
    assert [event.passed for event in ran.of_type(ev.CheckFinished)] == [True]
    assert (ran.statuses, ran.commits()) == ({"audit": "answered"}, [])


@pytest.mark.slow
def test_a_check_has_a_time_limit(repo):
    check = "if test -e a; then sleep 600; fi"
    script = {"a": [write("a", "a"), "Done."]}
    ran = run_flow(repo, [task("a")], script, check=check, check_timeout=3, max_repairs=0)
    assert ran.tasks["a"]["code"] == "check_timed_out"


@pytest.mark.slow
def test_the_best_attempt_lands_and_the_others_stay_reachable(red):
    versions = iter(["two = 1\nthree = 0", "two = 1\nthree = 1", "two = 0\nthree = 1"])
    worker = [lambda _: write("flags.py", f"one = 1\n{next(versions)}\n"), "Done."]
    ran = run_flow(red, [task("a")], {"a": worker}, attempts=3)
    assert (ran.report["verified"], len(ran.commits())) == (True, 1)
    kept = {ran.show("flags.py", f"{ran.report['branch']}-a.{way}") for way in (1, 2, 3)}
    assert len(kept) == 3
    assert ran.show("flags.py", ran.tasks["a"]["branch"]) == ran.show("flags.py")
    assert ran.of_type(ev.NoticeSent) == []
