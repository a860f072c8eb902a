"""Runs agents and checks on this machine."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentflow.agents.builtin import AgentDependencies
from agentflow.agents.registry import create_agent, expand_roles
from agentflow.checks.checker import Checker
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.checkpoints import Saved
from agentflow.core.errors import AgentflowError, InputError, TaskFailed
from agentflow.core.events import Emit, Remark
from agentflow.core.executor import CheckRequest, EngineClient, TaskRequest, TaskResult
from agentflow.core.outcomes import CheckResult
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.executors.local.attempt import run_attempt
from agentflow.executors.local.attempt_state import AttemptState
from agentflow.executors.local.resume import open_files
from agentflow.executors.local.session import LocalSession, TaskEnvironment
from agentflow.git.edits import PendingEdits
from agentflow.git.recovery import edited_files
from agentflow.git.repository import Repository
from agentflow.git.stops import StopRecorder, record_stop
from agentflow.git.worktree import Worktree, holds_work
from agentflow.git.worktree_paths import worktree_names
from agentflow.sandbox.factory import Sandbox, open_shell


class LocalExecutor:
    """`repo`, `sandbox` and `base` are None where every task runs in place, in `folder`."""

    def __init__(
        self,
        run: str,
        folder: Path,
        equipment: AgentDependencies,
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
        self._base = base
        self._places: dict[str, TaskEnvironment] = {}
        self._opened: set[str] = set()
        self._stops = StopRecorder()
        self._setups: SetupRunner | None = None
        self._checker: Checker | None = None
        if repo and sandbox and base:
            self._setups = SetupRunner(self._config, emit, repo, sandbox, run, base)
            self._checker = Checker(self._config, repo, sandbox, self._setups, run)

    async def produce(
        self, order: TaskRequest, link: EngineClient, name: str | None = None
    ) -> TaskResult:
        """`name` stands for the order's key in the worktree's name, and in later calls."""
        progress, name = AttemptState.of(order.checkpoint), name or order.key
        opened = name not in self._places
        if opened and order.tip is None:
            self._places[name] = TaskEnvironment(open_shell(self._config, self._folder))
        elif opened:
            await in_thread(self._open, name, order, progress)
        settings, place = self._config.settings, self._places[name]
        listens = not any(
            role.command or role.agentork for role in expand_roles(settings, [order.role])
        )
        hire_role = partial(create_agent, equipment=self._equipment)
        desk = LocalSession(order, link, place, progress, hire_role, listens)
        if opened and self._repo and place.files:
            edits = PendingEdits(self._repo, self._run, name)
            if edits.all() or progress.unread:
                await desk.store_position()
                edits.clear()
            place.files.uncommitted.report(link.emit)
        try:
            delivery = await run_attempt(desk, settings)
        except InputError as error:  # A skill that is in the checkout, but not committed, say.
            raise TaskFailed(error.cause, error.cure) from error
        await desk.commit_large_files()
        return replace(delivery, commit=progress.commit)

    async def break_off(self, key: str) -> tuple[str, Saved] | None:
        """End the attempt's commands, and give the commit and the copies that hold its work."""
        if place := self._places.get(key):
            await place.shell.close()
            if files := place.files:
                commit = await in_thread(files.snapshot, f"Unfinished work on {key}")
                files.uncommitted.report(self._emit)
                return commit, files.uncommitted.saved
        return None

    async def release(self, key: str, *, keep: bool) -> None:
        try:
            if keep:
                await self.break_off(key)
        finally:
            place = self._places.pop(key, None)
        if not place:
            return
        await place.shell.close()
        if files := place.files:
            worktree = files.worktree
            self._stops.unwatch(worktree.folders)
            if keep:
                await in_thread(record_stop, worktree.folders, worktree.git)
                return
            await in_thread(files.save_leftovers)
            files.uncommitted.report(self._emit)
            await in_thread(worktree.remove)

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
        self._stops.close()
        with suppress(AgentflowError, OSError):
            for text in await in_thread(self._unused_edits):
                self._emit(Remark(text=text, level="warning"))
        if self._checker:
            await self._checker.close()
        if self._setups:
            await self._setups.close()

    def _open(self, name: str, order: TaskRequest, progress: AttemptState) -> None:
        assert self._repo and self._sandbox and self._setups
        self._opened.add(name)
        files = open_files(self._repo, self._run, name, order, progress)
        self._stops.watch(files.worktree.folders, files.worktree.git)
        shell = self._sandbox.shell(files.worktree.path)
        setup = self._setups.create(files.worktree, shell, order.task)
        self._places[name] = TaskEnvironment(shell, files, setup)

    def _unused_edits(self) -> list[str]:
        """The user may have edited the worktree of a task that had already merged or failed."""
        if not (self._repo and self._base):
            return []
        names = filter(holds_work, set(worktree_names(self._repo, self._run)) - self._opened)
        worktrees = [Worktree(self._repo, self._run, name, self._base) for name in sorted(names)]
        return [
            f"Your edits to {listing(paths)} are not in the result, since {worktree.name} has not "
            f"run since. They are in {worktree.path}."
            for worktree in worktrees
            if (paths := edited_files(worktree))
        ]
