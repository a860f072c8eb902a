"""Runs the old tests on the new code, and the new tests on the old code."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from posixpath import splitext
from typing import Literal

from agentflow.checks.compare import WHOLE_CHECK, compare, status_of
from agentflow.checks.regression import CheckedChange
from agentflow.checks.repeats import CONFIRMATIONS, Repeats, broken_by_change
from agentflow.core.executor import CheckRequest
from agentflow.core.outcomes import ChangedTest, CheckResult
from agentflow.core.threads import in_thread

# Whether the check still runs the tests that the project has.
StillRuns = Literal["yes", "some", "no", "unknown"]


@dataclass
class TestChanges:
    changed: list[ChangedTest] = field(default_factory=list)
    # Tests that failed before, and now pass only because they were edited.
    rewritten: list[str] = field(default_factory=list)
    evidence: str = ""
    still_runs: StillRuns = "yes"


async def find_changed_tests(
    checked: CheckedChange, others: Collection[str] = (), known: Collection[str] = ()
) -> TestChanges:
    """`others` are the suffixes of files that only the project's other checks test."""
    before, after, change = checked.before, checked.after, await checked.change()
    edited = [p for p in (*change.edited_tests, *change.runner) if splitext(p)[1] not in others]
    changes = TestChanges(_lost(before, after, edited))
    for name in compare(before, after).added_skipped:
        changes.changed.append(ChangedTest(name, "added_skipped", _files(name, after, edited)))
    if not checked.old_command or before.no_tests or not edited:
        return changes
    if before.tests is None and after.tests is None:
        deleted = [path for path in change.deleted_tests if path in edited]
        changes.changed += [ChangedTest(path, "removed", (path,)) for path in deleted]

    commit = await in_thread(change.old_tests_on_new_code)
    old = Repeats(checked.runner, checked.old_commit, checked.old_command)
    new = Repeats(checked.runner, commit, checked.old_command, checked.tasks)
    only = _selection(before, edited)
    result = await new.first_run(only, "old_tests")
    changes.evidence = result.output
    # The tests of a file that did not load before are seen here for the first time.
    unseen = {
        name: test
        for name, test in (result.tests or {}).items()
        if name not in (before.tests or {}) and status_of(name, before) == "failed"
    }
    changes.changed += _lost(replace(result, tests=unseen), after, edited)

    asked = [*(_in_files(before, edited) if only else before.tests or ()), *unseen]
    failing = [name for name in asked if status_of(name, result) == "failed"]
    # A check that is still red, or whose script is new, was not made to pass by an edit.
    made_green = before.green or (after.passed and not set(edited) <= change.added)
    unnamed = not (failing or only or result.green)
    if unnamed and made_green and (before.tests is None or change.runner):
        failing = [WHOLE_CHECK]
    moved = compare(before, after).moved
    reported = {one.test for one in changes.changed} | {moved.get(n, n) for n in after.failing}
    failing = [name for name in failing if name not in reported]
    changes.rewritten = sorted(
        await old.confirm([n for n in failing if not old.count(n, "passed")])
    )
    failing = [name for name in failing if name not in changes.rewritten]
    flaky = await _flaky(old, new, [name for name in failing if name not in known])
    failing = [name for name in failing if name not in flaky]
    watched = [n for n in checked.watched if n not in reported and status_of(n, result) == "passed"]
    failing += sorted(await broken_by_change(old, new, watched, times=1))
    changes.changed += [ChangedTest(n, "fails", _files(n, before, edited)) for n in failing]
    return changes


async def find_proving_tests(checked: CheckedChange) -> list[str]:
    """The tests that pass on the new code and fail on the old."""
    before, after, change = checked.before, checked.after, await checked.change()
    if not checked.new_command or not change.has_code:
        return []
    passing = [WHOLE_CHECK] if after.tests is None else [*after.tests]
    passing = [name for name in passing if status_of(name, after) == "passed"]
    run_anew = set(passing if change.runner else _in_files(after, change.tests))
    fixed = [n for n in passing if n not in run_anew and status_of(n, before) == "failed"]
    if not (change.tests or change.runner):
        return fixed
    commit = await in_thread(change.new_tests_on_old_code)
    only = () if change.runner else _selection(after, change.tests)
    result = await checked.runner.run(CheckRequest(commit, checked.new_command, only), "old_code")
    failed = [name for name in passing if status_of(name, result) == "failed"]
    # One new import fails a whole file, so the failure of its old tests proves nothing.
    own = [n for n in failed if n in (result.tests or {}) or status_of(n, before) != "passed"]
    # Where a helper changed too, only this run knows whether the code is what fixed a test.
    return list(dict.fromkeys([*(own or failed), *(fixed if only else ())]))


async def _flaky(old: Repeats, new: Repeats, failing: list[str]) -> set[str]:
    """The old tests that fail on the new code at random, and not because of that code.

    Most are meant to fail, so a test is repeated on the old code only if it also passes.
    """
    passing = await new.until("passed", failing, alone=True, most=CONFIRMATIONS)
    # A test that does not pass alone on the old code either can be judged only by whole runs.
    doubted = set(failing) - passing
    doubted -= await old.until("passed", doubted, alone=True, most=1)
    passing |= await new.until("passed", doubted, most=CONFIRMATIONS)
    return passing - await broken_by_change(old, new, sorted(passing), times=2)


def _lost(before: CheckResult, after: CheckResult, edited: list[str]) -> list[ChangedTest]:
    found = compare(before, after)
    return [
        *(ChangedTest(name, "removed", _files(name, before, edited)) for name in found.removed),
        *(ChangedTest(name, "skipped", _files(name, before, edited)) for name in found.skipped),
    ]


def _files(name: str, result: CheckResult, edited: list[str]) -> tuple[str, ...]:
    """A test's own file. If that is not known, all the files that may have changed the test."""
    test = (result.tests or {}).get(name)
    return (test.file,) if test and test.file else tuple(edited)


def _in_files(result: CheckResult, files: Collection[str]) -> list[str]:
    if result.tests is None:
        return [WHOLE_CHECK] if files else []
    return [name for name, test in result.tests.items() if test.file in files]


def _selection(result: CheckResult, files: Collection[str]) -> tuple[str, ...]:
    """The names that select these files' tests. Empty, to run all, if one is a helper file."""
    tests = {name: test.file for name, test in (result.tests or {}).items() if test.file in files}
    if set(tests.values()) != set(files):
        return ()
    return tuple(sorted({file if file and n.startswith(file) else n for n, file in tests.items()}))
