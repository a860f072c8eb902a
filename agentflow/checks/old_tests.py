"""Has the old tests judge the new code, and the new tests the old."""

from collections.abc import Collection
from dataclasses import dataclass, field
from posixpath import splitext
from typing import Literal

from agentflow.checks.change import Change
from agentflow.checks.compare import WHOLE_CHECK, compare, status_of
from agentflow.checks.regression import CheckedChange
from agentflow.checks.repeats import CONFIRMATIONS, Repeats
from agentflow.core.outcomes import ChangedTest, CheckResult
from agentflow.core.threads import in_thread
from agentflow.core.work import CheckRequest


@dataclass
class TestChanges:
    changed: list[ChangedTest] = field(default_factory=list)
    rewritten: list[str] = field(
        default_factory=list
    )  # Only their new form passes; the old failed.
    evidence: str = ""
    still_runs: Literal["yes", "no", "unknown"] = "yes"  # Whether the check runs the tests.


async def find_changed_tests(checked: CheckedChange, others: Collection[str] = ()) -> TestChanges:
    """`others` are the files' endings that only the project's other checks have tests in."""
    before, after, change = checked.before, checked.after, await checked.change()
    found = compare(before, after)
    edited = await in_thread(lambda: [*change.edited_tests, *change.runner])
    edited = [path for path in edited if splitext(path)[1] not in others]

    def files(name: str, result: CheckResult = before) -> tuple[str, ...]:
        test = (result.tests or {}).get(name)
        return (test.file,) if test and test.file else tuple(edited)

    changes = TestChanges(
        [ChangedTest(name, "removed", files(name)) for name in found.removed]
        + [ChangedTest(name, "skipped", files(name)) for name in found.skipped]
        + [ChangedTest(name, "added_skipped", files(name, after)) for name in found.added_skipped]
    )
    if not checked.old_command or before.no_tests or not edited:
        return changes
    if before.tests is None:
        deleted = await in_thread(lambda: change.deleted_tests)
        changes.changed += [ChangedTest(p, "removed", (p,)) for p in deleted if p in edited]
    gone = {*found.removed, *found.skipped}
    still = {found.moved.get(name, name) for name in after.failing}
    failing, changes.evidence = await _fail_in_old_form(checked, change, edited)
    failing = [name for name in failing if name not in gone and name not in still]
    # A check that is still red, or whose script is new, was not made to pass by an edit.
    if not (before.green or (after.passed and await in_thread(change.existed, edited))):
        failing = [name for name in failing if name != WHOLE_CHECK]
    old = Repeats(checked.runner, checked.old_commit, checked.old_command)
    changes.rewritten = sorted(
        await old.confirm([n for n in failing if not old.count(n, "passed")])
    )
    failing = await _steadily(checked, change, [n for n in failing if n not in changes.rewritten])
    changes.changed += [ChangedTest(name, "fails", files(name)) for name in failing]
    return changes


async def find_proving_tests(checked: CheckedChange) -> list[str]:
    """The tests that pass on the new code and fail on the old."""
    before, after, command = checked.before, checked.after, checked.new_command
    change = await checked.change()
    if not command or not await in_thread(lambda: change.code):
        return []
    passing = _names(after, "passed")
    touched = await in_thread(lambda: change.tests)
    run_anew = set(_in_files(after, touched))
    proving = [
        name
        for name in passing
        if name not in run_anew and status_of(name, before) == "failed" and not change.runner
    ]
    if not (passing and (touched or change.runner)):
        return proving
    commit = await in_thread(change.new_tests_on_old_code)
    only = () if change.runner else _selection(after, touched)
    result = await checked.runner.run(CheckRequest(commit, command, only), "old_code")
    failed = [name for name in passing if status_of(name, result) == "failed"]
    # One new import fails a whole file, whose old tests prove nothing by that.
    own = [n for n in failed if n in (result.tests or {}) or status_of(n, before) != "passed"]
    return list(dict.fromkeys([*(own or failed), *proving]))


async def _fail_in_old_form(
    checked: CheckedChange, change: Change, edited: list[str]
) -> tuple[list[str], str]:
    """The old tests that fail on the new code, and the output that shows it."""
    runner, before, command = checked.runner, checked.before, checked.old_command
    assert command
    commit = await in_thread(lambda: change.old_tests_on_new_code)
    only = _selection(before, edited)
    if await runner.tree(commit) == await runner.tree(checked.old_commit):
        result = before
    elif known := runner.runs(commit, command) or runner.runs(commit, command, alone=True):
        result = known[0]
    else:
        result = await runner.run(CheckRequest(commit, command, only), "old_tests", checked.tasks)
    asked = _in_files(before, edited) if only else [*(before.tests or {})]
    failing = [name for name in asked if status_of(name, result) == "failed"]
    if not (failing or only or result.green) and (before.tests is None or change.runner):
        failing = [WHOLE_CHECK]
    return failing, result.output


async def _steadily(checked: CheckedChange, change: Change, failing: list[str]) -> list[str]:
    """Of the old tests that have failed on the new code, those that are not just flaky."""
    if not (failing and checked.old_command):
        return []
    commit = await in_thread(lambda: change.old_tests_on_new_code)
    new = Repeats(checked.runner, commit, checked.old_command, checked.tasks)
    old = Repeats(checked.runner, checked.old_commit, checked.old_command)
    flaky = await new.until("passed", failing, alone=True, most=CONFIRMATIONS)
    # What does not pass alone on the old code either can be judged only by whole runs.
    doubted = set(failing) - flaky
    doubted -= await old.until("passed", doubted, alone=True, most=1)
    flaky |= await new.until("passed", doubted, most=CONFIRMATIONS)
    return [name for name in failing if name not in flaky]


def _names(result: CheckResult, status: str) -> list[str]:
    if result.tests is None:
        return [WHOLE_CHECK] if status_of(WHOLE_CHECK, result) == status else []
    return [name for name, test in result.tests.items() if test.status == status]


def _in_files(result: CheckResult, files: Collection[str]) -> list[str]:
    if result.tests is None:
        return [WHOLE_CHECK] if files else []
    return [name for name, test in result.tests.items() if test.file in files]


def _selection(result: CheckResult, files: Collection[str]) -> tuple[str, ...]:
    """What to ask for, to run these files. A file with no tests may be the helper of any."""
    tests = {name: test.file for name, test in (result.tests or {}).items() if test.file in files}
    if set(tests.values()) != set(files):
        return ()
    return tuple(sorted({file if file and n.startswith(file) else n for n, file in tests.items()}))
