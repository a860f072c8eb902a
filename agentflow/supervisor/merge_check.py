"""Checks the merge of a run's result into a branch that has moved since the run began."""

from agentflow.checks.compare import compare
from agentflow.checks.detect import find_check
from agentflow.core.events import Emit
from agentflow.core.state import RunState
from agentflow.core.work import CheckRequest, Fault
from agentflow.sandbox.choose import choose_sandbox
from agentflow.settings.config import Config
from agentflow.worker.checker import Checker
from agentflow.worker.setups import Setups
from agentflow.workspace.repository import Repository


async def check_merge(
    config: Config, repo: Repository, state: RunState, ours: str, merged: str, emit: Emit
) -> Fault | None:
    """Why `merged` is worse than `ours`, the user's own commit. The caller holds the run."""
    command = config.settings.check
    if command is None:
        found = find_check(repo, merged) or state.check
        command = found.command if found else None
    if not command:
        return None
    sandbox = choose_sandbox(config)
    setups = Setups(config, emit, repo, sandbox, state.start.run, ours)
    checker = Checker(config, repo, sandbox, setups, state.start.run)
    try:
        after = await checker.check(CheckRequest(merged, command))
        before = after if after.passed else await checker.check(CheckRequest(ours, command))
    finally:
        await checker.close()
        await setups.close()
    compared = compare(before, after, may_edit=["*"])
    return Fault(compared.reason.rstrip("."), after.output) if compared.worse else None
