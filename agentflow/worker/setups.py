"""What the set-ups of one run's worktrees share."""

from dataclasses import dataclass

from agentflow.checks.setup import Setup
from agentflow.core.events import Emit
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.sandbox.choose import Sandbox
from agentflow.settings.config import Config
from agentflow.workspace.repository import Repository
from agentflow.workspace.worktree import Worktree


@dataclass
class Setups:
    config: Config
    emit: Emit
    repo: Repository
    sandbox: Sandbox
    run: str
    base: str  # The commit that the run started from.

    def create(self, worktree: Worktree, shell: Shell, task: Task | None) -> Setup:
        return Setup(shell, self.config, self.emit, task)

    async def close(self) -> None:
        """End what the set-ups share."""
