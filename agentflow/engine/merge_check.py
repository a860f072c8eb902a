"""Checks the merge of a run's result into a branch that has moved since the run began."""

from pathlib import Path

from agentflow.checks.compare import only_old_failures
from agentflow.checks.detect import CheckCommand
from agentflow.checks.local import local_checks
from agentflow.checks.project import Comparisons
from agentflow.core.events import Emit
from agentflow.core.outcomes import Rejection
from agentflow.core.state import RunState
from agentflow.engine.gate import BY_SUPERVISOR
from agentflow.git.repository import Repository
from agentflow.settings.config import Config
from agentflow.store.spec import subfolder


async def check_merge(
    config: Config, repo: Repository, state: RunState, ours: str, merged: str, emit: Emit
) -> Rejection | None:
    """Why `merged` is worse than `ours`, the user's own commit. The caller holds the run."""
    start = subfolder(Path(state.start.folder), config.paths.root)
    async with local_checks(config, repo, state.start.run, ours, start, emit) as checks:
        if state.setup:
            checks.adopt(state.setup)
        if given := config.settings.check:
            checks.pin(CheckCommand(given, "the settings"))
        elif state.check and state.check.source == BY_SUPERVISOR:
            checks.pin(CheckCommand(state.check.command, BY_SUPERVISOR), by_model=True)
        await checks.try_own_runners()
        found = await checks.compare(ours, merged, "merge")
    return found.rejection or await _untested(found)


async def _untested(found: Comparisons) -> Rejection | None:
    """Where both commits fail before any test passes, a comparison shows nothing."""
    for kind, checked in found.by_kind.items():
        if await found.is_out_of_reach(kind):
            continue
        after = checked.after
        same = after.some_test_passed and only_old_failures(checked.before, after)
        if not (after.green or same or (after.failing and found.after.some_test_passed)):
            reason = "it fails with no test to compare, so nothing shows that the merge works"
            evidence = f"`{checked.new_command}`, on the merged files:\n{after.output}"
            return Rejection(reason, evidence, code="untested")
    return None
