"""The commits that are to follow the run's branch if their checks pass, and the work that waits."""

import asyncio
from collections.abc import Callable

from agentflow.core import events as ev
from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import Rejection
from agentflow.core.plan import Task
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.engine.reservations import Reservation
from agentflow.engine.stacking import Candidate, Stacker, Submission, conflict_in
from agentflow.git.repository import Repository


class Candidates:
    """The stack of candidates, and the submissions that wait to join it.

    A candidate is one task's work as a commit on top of the previous candidate. Work is stacked as
    soon as it arrives, so that others can build on it while it is checked.
    """

    def __init__(self, context: RunContext, repo: Repository, base: str) -> None:
        self.tip = base  # Of the run's branch.
        self.stack: list[Candidate] = []
        self.listeners: list[Callable[[], None]] = []
        self._context = context
        self._repo = repo
        self._history = {base}
        self._merged: dict[str, Submission] = {}  # By task. The run's state learns of them later.
        self._waiting: list[Submission] = []
        self._later: list[Submission] = []  # They wait until the gate has judged a candidate.
        self._blocked: list[Submission] = []  # They wait for a reservation to be released.
        self._reservations: dict[str, Reservation] = {}
        self._changed = asyncio.Event()
        self._lock = asyncio.Lock()  # The stack must not change while more is put on it.
        context.journal.listeners.append(self._on_event)

    @property
    def head(self) -> str:
        """The latest commit that work can build on."""
        return self.stack[-1].commit if self.stack and not self.stack[0].stale_locks else self.tip

    def restart_at(self, tip: str) -> None:
        self.tip, self.stack = tip, []
        self._history.add(tip)

    def submit(self, submission: Submission) -> None:
        """Add work to the queue.

        If it conflicts, those lines are reserved for its task until it merges or calls `release`.
        """
        self._waiting.append(submission)
        if not self._can_follow(submission):
            submission.placed.set()
        self.notify()

    def release(self, task: str) -> None:
        if self._reservations.pop(task, None):
            self._waiting[:0], self._blocked = self._blocked, []
            self.notify()

    def work_of(self, task: str) -> TaskResult | None:
        """The task's result, if `head` holds it."""
        stacked = (one.submission for one in self.stack if not one.stale_locks)
        found = next((one for one in stacked if one.task.id == task), self._merged.get(task))
        return found.result if found else None

    def has_needs_of(self, task: Task, *, merged: bool = False) -> bool:
        """Whether `head` holds all that the task needs, or with `merged` whether the tip does."""
        return all(
            not need.blocks_others
            if need.settled
            else need.task.id in self._merged or (not merged and self.work_of(need.task.id))
            for need in self._context.state.awaited_by(task)
        )

    def start_for(self, task: Task) -> str:
        """The commit that the task starts from: the earliest one that holds all its needs.

        With one worker it is `head`, so that each task sees the work of all before it.
        """
        if self._context.settings.count == 1:
            return self.head
        needed = [one.commit for one in self.stack if one.submission.task.id in task.needs]
        return needed[-1] if needed else self.tip

    def has_merged(self, commit: str | None) -> bool:
        """Whether the commit is on the run's branch. Those from before a resume are not known."""
        return commit in self._history

    def is_candidate(self, commit: str | None) -> bool:
        return commit != self.tip and any(one.commit == commit for one in self.stack)

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
        for listener in self.listeners:
            listener()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def serve(self) -> None:
        while True:
            await self.until(self._next_batch)
            async with self._lock:
                await self._stack(self._next_batch())
            self.notify()

    async def record_merge(self, count: int, tip: str) -> None:
        """The branch now holds the first `count` candidates. The last may have been amended."""
        async with self._lock:
            merged, self.stack = self.stack[:count], self.stack[count:]
            self.tip = tip
            self._history |= {tip, *(one.commit for one in merged[:-1])}
            self._unstack(0 if tip != merged[-1].commit else len(self.stack))
            for candidate in merged:
                submission = candidate.submission
                self._merged[submission.task.id] = submission
                self.release(submission.task.id)
                submission.settle(tip if candidate is merged[-1] else candidate.commit)

    async def refuse_first(self, rejection: Rejection, lines: Reservation | None) -> None:
        async with self._lock:
            self._refuse(self.stack[0].submission, rejection, lines)
            self._unstack(0)

    async def drop_cancelled(self) -> None:
        async with self._lock:
            cancelled = [one.submission.merged.done() for one in self.stack]
            if any(cancelled):
                self._unstack(cancelled.index(True))

    def _on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TaskFinished):  # A need may end with nothing to merge.
            self.notify()

    def _can_follow(self, one: Submission) -> bool:
        if not one.replayed:
            return not one.task.needs or self.has_needs_of(one.task)
        if not (before := one.replayed.after):
            return True
        is_stacked = bool(self.stack) and self.stack[-1].submission is before
        return is_stacked or self._merged.get(before.task.id) is before

    def _next_batch(self) -> list[Submission]:
        self._waiting = [one for one in self._waiting if not one.merged.done()]
        return [one for one in self._waiting if self._can_follow(one)]

    async def _stack(self, batch: list[Submission]) -> None:
        taken, settings = set(batch), self._context.settings
        self._waiting = [one for one in self._waiting if one not in taken]
        stacker = Stacker(
            repo=self._repo,
            run=self._context.state.start.run,
            has_setup=settings.setup is not False,
            tip=self.tip,
            history=self._history,
            reservations=dict(self._reservations),
            work_of=self.work_of,
            stack=[*self.stack],
        )
        await in_thread(stacker.add, batch)
        self.stack = stacker.stack
        for submission, lines in stacker.conflicts.items():
            self._refuse(submission, conflict_in(lines.conflicts), lines)
        for submission, rejection in stacker.refused.items():
            submission.settle(rejection)
        # A reservation may have been released while the batch was stacked. Nothing would then wake
        # the submissions that it blocked, so they go back among the waiting ones.
        holders = {*stacker.reservations, *(one.task.id for one in stacker.conflicts)}
        waiting = self._blocked if holders <= self._reservations.keys() else self._waiting
        waiting += stacker.blocked
        self._later += stacker.later
        for submission in batch:
            submission.placed.set()

    def _unstack(self, start: int) -> None:
        """Have the candidates from `start` on, and all that waited for a verdict, stacked anew."""
        again = [candidate.submission for candidate in self.stack[start:]]
        self._waiting[:0], self._later = [*again, *self._later], []
        self.stack = self.stack[:start]
        self.notify()

    def _refuse(self, one: Submission, rejection: Rejection, lines: Reservation | None) -> None:
        if lines and not one.merged.done():  # A cancelled task would never release them.
            self._reservations[one.task.id] = lines
        one.settle(rejection)
