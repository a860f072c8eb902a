"""Runs checks on commits, one at a time, in a worktree of its own."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from agentflow.checks.run import run_check
from agentflow.checks.setup import Setup
from agentflow.core.errors import AgentflowError
from agentflow.core.outcomes import CheckResult
from agentflow.core.protocols import Shell
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.core.work import CheckRequest
from agentflow.sandbox.choose import Sandbox
from agentflow.settings.config import Config
from agentflow.worker.setups import Setups
from agentflow.workspace.repository import Repository
from agentflow.workspace.worktree import Worktree

CHECKS = "_checks"  # The worktree's name. No task's id starts so.
_SETUP_CHARS = 3_000


class Checker:
    def __init__(
        self, config: Config, repo: Repository, sandbox: Sandbox, setups: Setups, run: str
    ) -> None:
        self._settings = config.settings
        self._repo = repo
        self._sandbox = sandbox
        self._setups = setups
        self._run = run
        self._opened: tuple[Worktree, Shell, Setup] | None = None
        self._lock = asyncio.Lock()

    async def check(self, request: CheckRequest) -> CheckResult:
        settings = self._settings
        async with self._lock:
            if not self._opened:
                await in_thread(self._open, request.commit)
            assert self._opened
            worktree, shell, setup = self._opened
            await in_thread(worktree.switch, request.commit)
            done = await setup.ensure(check=request.command)
            result = await run_check(
                shell, request.command, timeout=settings.check_timeout, junit=settings.junit
            )
        if done is None or done.ok:
            return result
        output = f"The set-up failed:\n{clip(done.output, _SETUP_CHARS)}\n\n{result.output}"
        return replace(result, output=output, setup_failed=True)

    async def close(self) -> None:
        if self._opened:
            worktree, shell, _ = self._opened
            await shell.close()
            with suppress(AgentflowError, OSError):  # On a full disk, say. `clean` removes it.
                await in_thread(worktree.remove)

    def _open(self, commit: str) -> None:
        worktree = Worktree.open(self._repo, self._run, CHECKS, commit)
        shell = self._sandbox.shell(worktree.path)
        self._opened = worktree, shell, self._setups.create(worktree, shell, None)
