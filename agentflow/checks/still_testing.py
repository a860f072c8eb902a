"""Whether a check that passes still runs the project's tests."""

from typing import Literal

from agentflow.checks.compare import WHOLE_CHECK, compare
from agentflow.checks.old_tests import TestChanges
from agentflow.checks.regression import CheckedChange
from agentflow.core.outcomes import ChangedTest
from agentflow.core.threads import in_thread


async def note_lost_tests(checked: CheckedChange, changes: TestChanges) -> None:
    """Where only an exit status is known, no test can be seen to go. All of them going counts."""
    if not checked.after.green:
        return
    changes.still_runs = await _still_runs(checked, changes)
    if changes.still_runs == "no" and not changes.changed:
        files = await in_thread(getattr, await checked.change(), "commands")
        changes.changed.append(ChangedTest(WHOLE_CHECK, "removed", tuple(files)))


async def _still_runs(
    checked: CheckedChange, changes: TestChanges
) -> Literal["yes", "no", "unknown"]:
    exit_status_only = checked.after.tests is None
    if await _lost_every_test(checked):
        other_runner = exit_status_only and await _needs_files(checked, new=True)
        return "unknown" if other_runner else "no"
    if not checked.new_command and checked.before.tests is None:
        return "no"
    if not exit_status_only:
        return "yes"
    if not checked.old_command:
        return "yes" if await _needs_files(checked, new=True) else "unknown"
    change = await checked.change()
    if not await in_thread(lambda: change.existed(change.commands)):
        return "yes"
    if not await _needs_files(checked, new=True) and await _needs_files(checked, new=False):
        return "no"
    old_form_fails = any(test.test == WHOLE_CHECK for test in changes.changed)
    other_command = await in_thread(lambda: set(change.commands) - set(change.scripts))
    return "unknown" if other_command and (old_form_fails or changes.rewritten) else "yes"


async def _lost_every_test(checked: CheckedChange) -> bool:
    """Whether files whose tests used to run are still there, and none of those tests runs."""
    before, after = (
        {test.file for test in (result.tests or {}).values() if test.status != "skipped"}
        for result in (checked.before, checked.after)
    )
    if not before or before & after:
        return False
    compared = compare(checked.before, checked.after)
    if compared.moved and after:
        return False
    change = await checked.change()
    remaining = await in_thread(change.remaining, filter(None, before))
    if not remaining and None not in before:
        return False
    # The last test of a file may rightly go, and leave the file behind.
    emptied = await in_thread(lambda: remaining <= set(change.tests) and not change.commands)
    return bool(compared.skipped) or checked.after.tests is None or not (remaining and emptied)


async def _needs_files(checked: CheckedChange, *, new: bool) -> bool:
    """Whether the check fails without the code and the tests, as `exit 0` does not."""
    commit, command = (
        (checked.new_commit, checked.new_command)
        if new
        else (checked.old_commit, checked.old_command)
    )
    assert command
    bare = await in_thread((await checked.change()).runner_alone, commit)
    return not (await checked.runner.result(bare, command, "empty")).passed
