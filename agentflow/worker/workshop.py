"""Runs agents and checks on this machine."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path

from agentflow.agents.builtin import Equipment
from agentflow.agents.roster import hire
from agentflow.core.errors import AgentflowError, InputError, TaskFailed
from agentflow.core.events import Emit
from agentflow.core.outcomes import CheckResult
from agentflow.core.plan import Task
from agentflow.core.threads import in_thread
from agentflow.core.work import CheckRequest, Delivery, Link, Order
from agentflow.sandbox.choose import Sandbox, open_shell
from agentflow.worker.checker import Checker
from agentflow.worker.desk import Place, TaskDesk
from agentflow.worker.files import TaskFiles
from agentflow.worker.progress import Progress
from agentflow.worker.setups import Setups
from agentflow.worker.turns import deliver
from agentflow.workspace.repository import Repository
from agentflow.workspace.worktree import Worktree


class Workshop:
    """`repo`, `sandbox` and `base` are None where every task runs in place, in `folder`."""

    def __init__(
        self,
        run: str,
        folder: Path,
        equipment: Equipment,
        emit: Emit,
        repo: Repository | None,
        sandbox: Sandbox | None,
        base: str | None,
    ) -> None:
        self._run = run
        self._folder = folder
        self._equipment = equipment
        self._config = equipment.config
        self._emit = emit
        self._repo = repo
        self._sandbox = sandbox
        self._places: dict[str, Place] = {}
        self._setups: Setups | None = None
        self._checker: Checker | None = None
        if repo and sandbox and base:
            self._setups = Setups(self._config, emit, repo, sandbox, run, base)
            self._checker = Checker(self._config, repo, sandbox, self._setups, run)

    async def produce(self, order: Order, link: Link) -> Delivery:
        progress = Progress.of(order.checkpoint)
        if order.key not in self._places:
            if order.tip is None:
                self._places[order.key] = Place(open_shell(self._config, self._folder))
            else:
                start, base = progress.commit or order.tip, progress.base or order.tip
                await in_thread(self._open, order.key, order.task, start, base, order.branch)
        place = self._places[order.key]
        desk = TaskDesk(order, link, place, progress, partial(hire, equipment=self._equipment))
        try:
            return await deliver(desk, self._config.settings)
        except InputError as error:  # A skill that is in the checkout, but not committed, say.
            raise TaskFailed(error.cause, error.cure) from error

    async def break_off(self, key: str) -> str | None:
        """End the attempt's commands, and give the commit that holds its unfinished work."""
        if place := self._places.get(key):
            await place.shell.close()
            if place.files:
                return await in_thread(place.files.snapshot, f"Unfinished work on {key}")
        return None

    async def release(self, key: str, *, keep: bool) -> None:
        try:
            if keep:
                await self.break_off(key)
        finally:
            place = self._places.pop(key, None)
        if place and not keep:
            await place.shell.close()
            if place.files and not place.files.passed_over:  # Those exist nowhere else.
                await in_thread(place.files.worktree.remove)

    def worktree(self, key: str) -> str | None:
        return str(self._config.paths.worktrees / self._run / key)

    async def check(self, request: CheckRequest) -> CheckResult:
        assert self._checker
        return await self._checker.check(request)

    async def close(self) -> None:
        async def release(key: str) -> None:
            # On a full disk, say. The worktree stays as it is, and the next resume saves it.
            with suppress(AgentflowError, OSError):
                await self.release(key, keep=True)

        await asyncio.gather(*map(release, list(self._places)))
        if self._checker:
            await self._checker.close()
        if self._setups:
            await self._setups.close()

    def _open(self, key: str, task: Task, start: str, base: str, branch: str | None) -> None:
        assert self._repo and self._sandbox and self._setups
        worktree = Worktree.open(self._repo, self._run, key, start, branch)
        shell = self._sandbox.shell(worktree.path)
        setup = self._setups.create(worktree, shell, task)
        self._places[key] = Place(shell, TaskFiles(self._repo, worktree, base), setup)
