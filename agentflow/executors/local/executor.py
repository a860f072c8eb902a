"""Runs agents and checks on this machine."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from agentflow.agents.dependencies import AgentDependencies
from agentflow.checks.checker import Checker
from agentflow.checks.extra_checker import MOST_CHECKS, ExtraChecker
from agentflow.checks.hook import HookChecker
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.checkpoints import Saved
from agentflow.core.errors import AgentflowError, InputError, TaskFailed
from agentflow.core.events import Remark
from agentflow.core.executor import (
    CheckRequest,
    EngineClient,
    SpareChecker,
    TaskRequest,
    TaskResult,
)
from agentflow.core.outcomes import CheckResult
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.executors.local.attempt_state import AttemptState
from agentflow.executors.local.open_worktree import open_worktree
from agentflow.executors.local.session import LocalSession, TaskEnvironment
from agentflow.executors.local.turns import run_turns
from agentflow.git.edits import PendingEdits
from agentflow.git.recovery import edited_files
from agentflow.git.repository import Repository
from agentflow.git.stops import StopRecorder, record_stop
from agentflow.git.worktree import Worktree, holds_work
from agentflow.git.worktree_paths import WorktreePaths, worktree_names
from agentflow.sandbox.factory import create_unsandboxed_shell


class LocalExecutor:
    """`repo` is None where every task runs in place, in `folder`."""

    def __init__(
        self, dependencies: AgentDependencies, repo: Repository | None, folder: Path
    ) -> None:
        self._dependencies = dependencies
        self._config, self._emit = dependencies.config, dependencies.emit
        self._repo = repo
        self._folder = folder
        self._environments: dict[str, TaskEnvironment] = {}
        self._opened: set[str] = set()
        self._setups: SetupRunner | None = None
        self._checker: Checker | None = None
        self._hook_checker: Checker | None = None
        self._spares: list[ExtraChecker] = []

    def open(self, run: str, base: str | None) -> None:
        self._run, self._base, self._stops = run, base, StopRecorder()
        if (repo := self._repo) and (sandbox := self._dependencies.sandbox) and base:
            self._setups = SetupRunner(self._config, self._emit, repo, sandbox, run, base)
            self._checker = Checker(self._config, repo, sandbox, self._setups, run)
            self._hook_checker = HookChecker(self._config, repo, sandbox, self._setups, run)
            self._spares = [
                ExtraChecker(self._config, repo, sandbox, self._setups, run, number)
                for number in (range(MOST_CHECKS, 1, -1) if sandbox.isolates else ())
            ]

    async def run_task(
        self, request: TaskRequest, engine: EngineClient, name: str | None = None
    ) -> TaskResult:
        """`name` replaces the request's key in the worktree's name, and in later calls."""
        state, name = AttemptState.replay(request.checkpoint), name or request.key
        is_new = name not in self._environments
        if is_new and request.tip is None:
            self._environments[name] = TaskEnvironment(
                create_unsandboxed_shell(self._config, self._folder)
            )
        elif is_new:
            await in_thread(self._open_environment, name, request, state)
        session = LocalSession(request, engine, self._environments[name], state, self._dependencies)
        if is_new and self._repo and session.tracker:
            edits = PendingEdits(self._repo, self._run, name)
            if edits.all() or state.unread:
                await session.checkpoint_files()
                edits.clear()
            session.tracker.uncommitted.report(engine.emit)
        try:
            return await run_turns(session, self._config.settings)
        except InputError as error:  # One cause is a skill that the user has not committed.
            raise TaskFailed(error.cause, error.cure, code=error.code) from error

    async def commit_unfinished(self, key: str) -> tuple[str, Saved] | None:
        """End the attempt's commands, and give the commit and the copies that hold its work."""
        if environment := self._environments.get(key):
            await environment.close()
            if tracker := environment.tracker:
                commit = await in_thread(tracker.commit, f"Unfinished work on {key}")
                tracker.uncommitted.report(self._emit)
                return commit, tracker.uncommitted.saved
        return None

    async def release(self, key: str, *, keep: bool) -> None:
        try:
            if keep:
                await self.commit_unfinished(key)
        finally:
            environment = self._environments.pop(key, None)
        if not environment:
            return
        await environment.close()
        if tracker := environment.tracker:
            worktree = tracker.worktree
            self._stops.unwatch(worktree.paths)
            if keep:
                await in_thread(record_stop, worktree.paths, worktree.git)
                return
            await in_thread(tracker.save_leftovers)
            tracker.uncommitted.report(self._emit)
            await in_thread(worktree.remove)

    def worktree(self, key: str) -> str | None:
        return str(WorktreePaths.of(self._repo, self._run, key).files) if self._repo else None

    async def check(self, request: CheckRequest) -> CheckResult:
        checker = self._hook_checker if request.hook else self._checker
        assert checker
        return await checker.check(request)

    def spare_checkers(self) -> Sequence[SpareChecker]:
        return self._spares

    async def close(self) -> None:
        async def release(key: str) -> None:
            # If the disk is full, the worktree stays as it is, and the next resume saves it.
            with suppress(AgentflowError, OSError):
                await self.release(key, keep=True)

        await asyncio.gather(*map(release, list(self._environments)))
        self._stops.close()
        with suppress(AgentflowError, OSError):
            for text in await in_thread(self._unused_edits):
                self._emit(Remark(text=text, level="warning"))
        for checker in filter(None, (self._checker, self._hook_checker, *self._spares)):
            await checker.close()
        if self._setups:
            await self._setups.close()
        await self._dependencies.mcp.close()

    def _open_environment(self, name: str, request: TaskRequest, state: AttemptState) -> None:
        sandbox = self._dependencies.sandbox
        assert self._repo and sandbox and self._setups
        self._opened.add(name)
        tracker = open_worktree(self._repo, self._run, name, request, state)
        self._stops.watch(tracker.worktree.paths, tracker.worktree.git)
        shell = sandbox.shell(tracker.worktree.path)
        setup = self._setups.create(tracker.worktree, shell, request.task)
        self._environments[name] = TaskEnvironment(shell, tracker, setup)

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
