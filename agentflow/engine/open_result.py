"""Makes a worktree in which the user can try a run's result, or fix a task by hand."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from agentflow.checks.setup.install import Setup
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.agent import RunInfo
from agentflow.core.errors import InputError
from agentflow.core.events import Emit, Remark
from agentflow.core.evidence import main_error
from agentflow.core.executor import TaskRequest
from agentflow.core.outcomes import CommandResult
from agentflow.core.plan import SUCCEEDED
from agentflow.core.report import base_and_branch, build_report, find_task
from agentflow.core.state import RunState, TaskState
from agentflow.executors.local.attempt_state import AttemptState
from agentflow.executors.local.open_worktree import files_record, open_worktree
from agentflow.git.commits import merged_tasks
from agentflow.git.edits import PendingEdits
from agentflow.git.recovery import checkpoint_failed_work
from agentflow.git.repository import Repository
from agentflow.git.stops import record_stop
from agentflow.git.worktree import Worktree
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config
from agentflow.store.checkpoints import CheckpointFile
from agentflow.store.runs import StoredRun


@dataclass(frozen=True)
class ResultOpener:
    """The caller holds the run."""

    config: Config
    repo: Repository
    run: StoredRun
    state: RunState
    emit: Emit

    async def open(self, name: str | None) -> Path:
        report = build_report(self.state)
        base, branch = base_and_branch(report)
        tip = self.repo.require_tip(branch)
        if name is None:
            return await self._open_commit(tip)
        find_task(report, name)
        task = self.state.tasks[name]
        if task.status in SUCCEEDED:
            merged = merged_tasks(self.repo, branch, base, self.run.id)
            return await self._open_commit(merged.get(name, tip))
        if not task.branch:
            cause = f"{name} is {task.status}, and has no files of its own."
            raise InputError(cause, "Leave it out to open the result.", code="no_branch")
        return await self._open_task(task, task.branch, tip)

    async def _open_commit(self, commit: str) -> Path:
        """Each commit has a folder of its own, so that nothing the user did there is undone."""
        worktree = Worktree(self.repo, self.run.id, f"open.{commit[:10]}", commit)
        if not (worktree.paths.git_dir / "index").exists() or not worktree.path.exists():
            worktree.checkout()
        async with self._setup(worktree) as setup:
            await self._install(setup, None)
        return worktree.path

    async def _open_task(self, task: TaskState, branch: str, tip: str) -> Path:
        """Its own worktree, from which `retry` and `resume` take the user's edits."""
        run, key = self.run.id, self.state.start.attempt_of(branch)
        checkpoint = CheckpointFile(self.run.folder, key, self.config.secrets)
        checkpoint_failed_work(self.repo, self.state, task, checkpoint)
        state = AttemptState.replay(checkpoint.records)
        request = TaskRequest(
            key=key,
            task=task.task,
            role="",
            branch=branch,
            tip=tip,
            run_info=RunInfo(run=run),
            checkpoint=checkpoint.records,
        )
        tracker = open_worktree(self.repo, run, key, request, state)
        try:
            checkpoint.append(files_record(tracker, state))
            PendingEdits(self.repo, run, key).clear()
            began = tracker.before_setup()
            async with self._setup(tracker.worktree) as setup:
                if await self._install(setup, task.task.check):
                    tracker.after_setup(began)
        finally:
            record_stop(tracker.worktree.paths, tracker.worktree.git)
        tracker.uncommitted.report(self.emit)
        return tracker.worktree.path

    @asynccontextmanager
    async def _setup(self, worktree: Worktree) -> AsyncIterator[Setup]:
        sandbox, base = create_sandbox(self.config), str(self.state.start.base)
        async with AsyncExitStack() as closing:
            setups = SetupRunner(self.config, self.emit, self.repo, sandbox, self.run.id, base)
            closing.push_async_callback(setups.close)
            closing.push_async_callback((shell := sandbox.shell(worktree.path)).close)
            yield setups.create(worktree, shell, None)

    async def _install(self, setup: Setup, own_check: str | None) -> CommandResult | None:
        checks = [self.state.check.command if self.state.check else None, own_check]
        done = await setup.ensure(True, " && ".join(filter(None, checks)), self.state.found_setup)
        if done and not done.ok:
            text = f"The dependencies could not be installed: {main_error(done.output)}"
            self.emit(Remark(text=text, level="warning"))
        return done
