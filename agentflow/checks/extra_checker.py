"""A further worktree for checks, whose results can be compared with those of the first."""

import asyncio
from dataclasses import replace

from agentflow.checks.checker import Checker
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.executor import CheckRequest
from agentflow.core.outcomes import CheckResult, CommandResult
from agentflow.git.repository import Repository
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config

MOST_CHECKS = 4


class ExtraChecker(Checker):
    def __init__(
        self,
        config: Config,
        repo: Repository,
        sandbox: Sandbox,
        setups: SetupRunner,
        run: str,
        number: int,
    ) -> None:
        super().__init__(config, repo, sandbox, setups, run)
        self.worktree_name = f"{Checker.worktree_name}{number}"

    async def prepare(self, request: CheckRequest) -> None:
        if not self._opened:
            async with self._lock:
                await self._set_up(request)

    async def check(self, request: CheckRequest) -> CheckResult:
        """Put the first worktree's path in test names and output, so that results compare."""
        result = await super().check(request)
        own, first = (f"/{self._run}/{n}" for n in (self.worktree_name, Checker.worktree_name))
        tests = result.tests and {n.replace(own, first): test for n, test in result.tests.items()}
        return replace(result, output=result.output.replace(own, first), tests=tests)

    async def _set_up(self, request: CheckRequest) -> CommandResult | None:
        try:
            return await super()._set_up(request)
        except asyncio.CancelledError:
            await self.close()  # What a setup leaves when it is cut short cannot be trusted.
            raise
