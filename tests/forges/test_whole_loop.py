"""From issues to pull requests, through a review, by the real command line, `gh` and `glab`."""

import sys

import pytest

from tests.forges.work import command
from tests.support.clones import passes
from tests.support.model_server import by_task, call, plan
from tests.support.repos import QUICK_PYTEST, commit_files, git
from tests.support.runs import edit, task, write

pytestmark = pytest.mark.slow

PYTEST = f"{sys.executable} -m pytest"
TEMPLATE = "## What does this do?\n\n## How was it tested?\n\n## Checklist\n\n- [ ] I read it\n"
PROJECT = {
    **QUICK_PYTEST,
    "price.py": "def total(prices):\n    return sum(prices) + 1\n",
    "test_price.py": "from price import total\n\ndef test_one():\n    assert total([1]) == 2\n",
}
NEW_TEST = "from price import total\n\ndef test_empty():\n    assert total([]) == 0\n"
TOTAL = {
    None: [plan(task("total", "Mend the total")), "The total no longer adds one."],
    "total": [
        call("ask", question="Is an empty basket free?", assumption="It is free."),
        [
            edit("price.py", " + 1", ""),
            edit("test_price.py", "2", "1"),
            write("test_new.py", NEW_TEST),
        ],
        "Mended.<tests_changed>It expected the fault.</tests_changed>",
    ],
}
TYPO = {
    None: [plan(task("typo", "Mend the typo")), "The heading is spelt right."],
    "typo": [write("README.md", "# A shop\n"), "Mended."],
}
REVIEW = {
    None: [
        plan(task("name", "Rename prices\ncomment-1"), task("lint", "Add a docstring\ncheck-1")),
        "comment-1: It is now called `amounts`.\n\ncheck-1: The module has a docstring.",
    ],
    "name": [write("price.py", "def total(amounts):\n    return sum(amounts)\n"), "Renamed."],
    "lint": [edit("test_new.py", "from price", '"""Totals."""\nfrom price'), "Added."],
}


def by_issue(request):
    return by_task(TOTAL if "One too many" in request.text else TYPO)(request)


def test_two_issues_become_two_pull_requests_and_a_review_updates_one(repo, forge):
    commit_files(repo, {**PROJECT, forge.template: TEMPLATE})
    git(repo, "push", "-q")
    forge.add_issue(41, "One too many", "The total is wrong.", [("maintainer", "Test it empty.")])
    forge.add_issue(42, "Typo in the README")

    issues = ("--issue", "41", "--issue", forge.issue_address(42))
    done = command(repo, by_issue, "deploy", *issues, "--check", PYTEST, "--pr", "--json")

    assert done.returncode == 0, done.stderr
    pull, other = sorted(forge.pulls, key=lambda one: one.title)
    assert [one["pr"] for one in done.report] == [forge.address(pull), forge.address(other)]
    assert [one["issue"] for one in done.report] == [*map(forge.issue_address, (41, 42))]
    assert (pull.title, other.title) == ("One too many", "Typo in the README")
    assert (pull.draft, pull.base) == (False, "main")
    assert "\nCloses #42\n" in other.text and "#41" not in other.text
    in_order = [
        *("## What does this do?", "The total no longer adds one.", "\nCloses #41\n"),
        *("## How was it tested?", "**Verified.**", "passes: 2 passed"),
        *("fail without it: `test_new.py::test_empty`", "`test_price.py::test_one`"),
        *("It expected the fault.", "basket free? Assumed: It is free.", "- [ ] I read it"),
    ]
    places = [pull.text.rindex(part) for part in in_order]
    assert places == sorted(places), pull.text
    [asked] = (r.text for r in done.requests if "One too" in r.text and not (r.task or r.turn))
    assert "> The total is wrong." in asked and "maintainer wrote:\n> Test it empty." in asked
    assert passes(forge.clone(pull.branch), PYTEST)

    first, others_tip = forge.tip(pull), forge.tip(other)
    thread = forge.comment(pull, "maintainer", "Call these amounts.", "price.py", (1, 2))
    noise = "\n".join(f"compiled file {number}" for number in range(3000))
    forge.add_job(pull, "lint", f"{noise}\n\x1b[31merror\x1b[0m: D100 in test_new.py\n{noise}")
    forge.add_job(pull, "unit", "All is well.", failed=False)
    run = done.report[0]["run"]
    done = command(repo, REVIEW, "deploy", "--continue", run, "--from-pr", "--pr", "--json")

    assert done.returncode == 0, done.stderr
    asked = done.requests[0].last
    assert "comment-1: `price.py`, lines 1-2" in asked and "return sum(prices)\n" in asked
    assert "Call these amounts." in asked and "\nerror: D100 in test_new.py\n" in asked
    assert len(asked) < 15_000
    assert not any(part in asked for part in ("All is well", "Preparing the", "Cleaning up"))
    assert (len(forge.pulls), len(forge.branches()), forge.tip(other)) == (2, 3, others_tip)
    assert (done.report["pr"], pull.title) == (forge.address(pull), "One too many")
    clone = forge.clone(pull.branch)
    assert git(clone, "rev-parse", "HEAD~2") == first and passes(clone, PYTEST)
    assert "amounts" in (clone / "price.py").read_text()
    for part in (*in_order, "The module has a docstring."):
        assert part in pull.text
    assert pull.text.count("Closes #41") == pull.text.count("**Verified.**") == 1
    [_, answer] = thread.notes
    commit = git(clone, "log", "-1", "--format=%H", "--", "price.py")
    assert answer.text.endswith(f"`amounts`.\n\nThe task that covered this made {commit[:12]}.")

    again = command(repo, {}, "deploy", "--continue", "--from-pr")
    assert (again.returncode, again.requests) == (2, []) and "[no_feedback]" in again.stderr
