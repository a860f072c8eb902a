"""Checks the merge of a run's result into a branch that has moved since the run began."""

from contextlib import AsyncExitStack

from agentflow.checks.checker import Checker
from agentflow.checks.compare import only_old_failures
from agentflow.checks.detect import CheckCommand
from agentflow.checks.project import Comparisons, ProjectChecks
from agentflow.checks.runner import CheckRunner
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.events import Emit
from agentflow.core.outcomes import Rejection
from agentflow.core.state import RunState
from agentflow.engine.gate import BY_SUPERVISOR
from agentflow.git.repository import Repository
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config


async def check_merge(
    config: Config, repo: Repository, state: RunState, ours: str, merged: str, emit: Emit
) -> Rejection | None:
    """Why `merged` is worse than `ours`, the user's own commit. The caller holds the run."""
    sandbox, run = create_sandbox(config), state.start.run
    async with AsyncExitStack() as closing:
        setups = SetupRunner(config, emit, repo, sandbox, run, ours)
        closing.push_async_callback(setups.close)
        checker = Checker(config, repo, sandbox, setups, run)
        closing.push_async_callback(checker.close)
        checks = ProjectChecks(CheckRunner(repo, checker.check, emit))
        if given := config.settings.check:
            checks.pin(CheckCommand(given, "the settings"))
        elif state.check and state.check.source == BY_SUPERVISOR:
            checks.pin(CheckCommand(state.check.command, BY_SUPERVISOR), by_model=True)
        found = await checks.compare(ours, merged, "merge")
    return found.rejection or _untested(found)


def _untested(found: Comparisons) -> Rejection | None:
    """Where both commits fail before any test passes, a comparison shows nothing."""
    for checked in found.by_kind.values():
        after = checked.after
        same = after.some_test_passed and only_old_failures(checked.before, after)
        if not (after.green or same or (after.failing and found.after.some_test_passed)):
            reason = "it fails with no test to compare, so nothing shows that the merge works"
            evidence = f"`{checked.new_command}`, on the merged files:\n{after.output}"
            return Rejection(reason, evidence, code="untested")
    return None
