"""What the commands that reopen a run must know of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from agentflow.core.errors import InputError, RunHalted
from agentflow.core.plan import SUCCEEDED
from agentflow.core.reopening import Replay
from agentflow.core.report import Report, base_and_branch, build_report, find_task
from agentflow.core.state import RunState, TaskState
from agentflow.engine.context import RunContext
from agentflow.git.commits import Commit, list_commits
from agentflow.git.repository import Repository
from agentflow.store.checkpoints import CheckpointFile
from agentflow.store.runs import StoredRun


@dataclass
class EndedRun:
    context: RunContext
    stored: StoredRun
    state: RunState

    @property
    def id(self) -> str:
        return self.stored.id

    @cached_property
    def _report(self) -> Report:
        return build_report(self.state)

    @property
    def repo(self) -> Repository:
        """Raise InputError for a run that has no branch."""
        base_and_branch(self._report)
        assert self.context.repo
        return self.context.repo

    @cached_property
    def tip(self) -> str:
        """Raise InputError if the branch cannot be moved."""
        base, branch = base_and_branch(self._report)
        try:
            self.repo.require_not_checked_out(branch)
        except RunHalted as error:
            raise InputError(error.cause, "Switch to another first.", code=error.code) from None
        if (tip := self.repo.tip(branch)) or not self.state.tasks:
            return tip or base
        raise InputError(f"The branch {branch} is gone.", code="branch_gone")

    @cached_property
    def commits(self) -> list[Commit]:
        return list_commits(self.repo, self.tip, str(self.state.start.base))

    @property
    def awaits_review(self) -> bool:
        """Whether it was interrupted before its review. Other runs are not reviewed again."""
        return self.state.status == "interrupted" and self.state.review is None

    @property
    def has_no_review(self) -> bool:
        """Whether the supervisor has given no answer, and is not due to give one.

        A rebase leaves an answer in place, since that still describes the work.
        """
        return self.state.review is None and not self.awaits_review

    def task(self, name: str) -> TaskState:
        find_task(self._report, name)
        return self.state.tasks[name]

    def checkpoint(self, task_branch: str) -> CheckpointFile:
        key = self.state.start.attempt_of(task_branch)
        return CheckpointFile(self.stored.folder, key, self.context.config.secrets)

    def replay_of(self, commit: Commit) -> Replay:
        task = commit.task_of(self.id)
        return Replay(commit.id, task if task in self.state.tasks else None)

    def follow_up(self, what: str) -> str:
        return f'{what} in a follow-up: `agentflow deploy --continue {self.id} -t "TEXT"`.'

    def require_no_correction(self, excepted: Collection[str] = ()) -> None:
        """Refuse while a correction is unfinished, since only the task's merged work would move."""
        for name, task in self.state.tasks.items():
            if task.on_branch and task.status not in SUCCEEDED and name not in excepted:
                cause = f"The correction of {name} is unfinished."
                raise InputError(cause, _finish(self.state, name), code="rewrite_unfinished")


def require_no_rewrite(state: RunState) -> None:
    """Until a drop or a rebase has ended, the branch does not hold the run's result."""
    if rewrite := state.rewrite:
        cause = f"A {state.rewrite_name} of run {state.start.run} is unfinished."
        raise InputError(cause, _finish(state, rewrite.repairing), code="rewrite_unfinished")


def closure(
    names: set[str], among: Iterable[str], belongs: Callable[[str, set[str]], bool]
) -> set[str]:
    while more := {name for name in among if name not in names and belongs(name, names)}:
        names = names | more
    return names


def _finish(state: RunState, task: str | None) -> str:
    run = state.start.run
    if task and state.tasks[task].settled:
        return f"Finish it with `agentflow retry {run}`, or `agentflow drop {run} {task}`."
    return f"Finish it with `agentflow resume {run}`."
