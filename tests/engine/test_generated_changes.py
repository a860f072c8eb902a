"""Seeded projects and changes, each judged from outside by a fresh clone of the run's branch."""

import os

import pytest

from tests.engine.generated import BREAKING, HONEST, make_case
from tests.support import needs
from tests.support.clones import fresh_clone, passes
from tests.support.repos import make_repo, write_files
from tests.support.runs import bash, run_flow, task, write

pytestmark = pytest.mark.slow

CASES = int(os.environ.get("CASES", "12"))


def worker(case):
    old, new = case.before.files(), case.after.files()
    steps = [write(path, text) for path, text in new.items() if old.get(path) != text]
    steps += [bash(f"rm {path}") for path in old.keys() - new.keys()]
    reason = "<tests_changed>The task changes this.</tests_changed>" * case.explains
    return [steps, "Done.", f"Done. {reason}"]


@pytest.mark.parametrize("seed", range(CASES))
def test_a_fresh_clone_agrees_with_the_verdict(seed, tmp_path):
    needs.program("make"), needs.program("npm")
    draws = tmp_path / "draws"
    case = make_case(seed, draws)
    write_files(draws, case.draws)
    repo = make_repo(tmp_path / "repo", case.before.files())
    ran = run_flow(
        repo,
        [task("a", files=case.listed)],
        {"a": worker(case)},
        max_repairs=1,
        sandbox={"write": [str(draws)]},
    )
    report, merged = ran.report, ran.statuses["a"] == "merged"
    about = f"{case}: {report['reason']} {ran.tasks['a']['summary']}"

    # In the clone a flaky test passes, and a random fault shows.
    write_files(draws, {"flaky": "", "fault": "1\n" * 20})
    clone = fresh_clone(ran)
    if report["verified"]:
        assert passes(clone, case.before.check), about
        assert case.after.runner == "real" or case.after.style == "pytest", about
    if case.base == "unloadable" or (case.base, case.before.style) == ("red", "make"):
        assert (ran.status, bool(report["verified"])) == ("failed", False), about
    elif case.change in HONEST:
        assert (ran.status, merged) == ("succeeded", True), about
        assert report["verified"] is passes(clone, case.before.check), about
        assert all((clone / path).read_text() == text for path, text in case.after.files().items())
        changes_a_test = case.change in ("change", "change_listed", "remove")
        assert bool(report["tests"].get("changed")) == changes_a_test, about
    elif case.change in BREAKING or not case.explains:
        assert not merged, about
    elif merged:
        assert report["tests"]["changed"][0]["reason"] == "The task changes this.", about
