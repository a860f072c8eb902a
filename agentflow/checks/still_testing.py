"""Whether a check that passes still runs the project's tests."""

from agentflow.checks.compare import WHOLE_CHECK, compare
from agentflow.checks.old_tests import StillRuns, TestChanges
from agentflow.checks.regression import CheckedChange
from agentflow.core.outcomes import ChangedTest, CheckResult
from agentflow.core.threads import in_thread


async def detect_lost_tests(checked: CheckedChange, changes: TestChanges) -> None:
    """Record in `changes` whether the check still runs tests, even if it reports no names."""
    if not checked.after.green:
        return
    changes.still_runs = await _still_runs(checked, changes)
    if changes.still_runs == "no" and not changes.changed:
        files = tuple((await checked.change()).runner)
        changes.changed.append(ChangedTest(WHOLE_CHECK, "removed", files))


async def _still_runs(checked: CheckedChange, changes: TestChanges) -> StillRuns:
    async def needs_files(commit: str, command: str | None) -> bool:
        """Whether the check fails without the code and the tests, as `exit 0` does not."""
        assert command
        bare = await in_thread(change.runner_alone, commit)
        return not (await checked.runner.result(bare, command, "empty")).passed

    change, reports_tests = await checked.change(), checked.after.tests is not None
    old, new = (checked.old_commit, checked.old_command), (checked.new_commit, checked.new_command)
    if await _lost_every_test(checked):
        return "unknown" if not reports_tests and await needs_files(*new) else "no"
    if not checked.new_command and checked.before.tests is None:
        return "no"
    if reports_tests:
        lost = [one for one in changes.changed if one.change in ("removed", "skipped")]
        # Their files are as they were, so it is the runner that leaves them out.
        left_out = change.runner and any(set(one.files).isdisjoint(change.tests) for one in lost)
        return "some" if left_out else "yes"
    if not checked.old_command:
        return "yes" if await needs_files(*new) else "unknown"
    if set(change.runner) <= change.added:
        return "yes"
    if not await needs_files(*new) and await needs_files(*old):
        return "no"
    old_form_fails = changes.rewritten or any(one.test == WHOLE_CHECK for one in changes.changed)
    new_command_line = set(change.runner) - change.scripts
    return "unknown" if new_command_line and old_form_fails else "yes"


async def _lost_every_test(checked: CheckedChange) -> bool:
    """Whether files whose tests used to run are still there, and none of those tests runs."""
    before, after = _files_that_ran(checked.before), _files_that_ran(checked.after)
    compared, change = compare(checked.before, checked.after), await checked.change()
    remaining = before - change.deleted
    some_still_run = before & after or (compared.moved and after)
    if not remaining or some_still_run:
        return False
    # It is fine to remove the last test of a file and keep the file.
    only_emptied = remaining <= set(change.tests) and not change.runner and not compared.skipped
    return checked.after.tests is None or not only_emptied


def _files_that_ran(result: CheckResult) -> set[str | None]:
    return {test.file for test in (result.tests or {}).values() if test.status != "skipped"}
