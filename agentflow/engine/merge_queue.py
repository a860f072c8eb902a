"""The merge queue: the only writer of the run's branch."""

import asyncio
from dataclasses import replace
from typing import Self

from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import CONFLICT_CODES, Rejection
from agentflow.core.plan import Task
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.engine.branch_recovery import open_branch
from agentflow.engine.context import RunContext
from agentflow.engine.gate import Gate
from agentflow.engine.lock_update import update_lock_files
from agentflow.engine.notifier import MergedCommit, Notifier
from agentflow.engine.reservations import Reservation
from agentflow.engine.stacking import Candidate, Stacker, Submission
from agentflow.git.repository import Repository
from agentflow.git.trees import MARKED


class MergeQueue:
    def __init__(self, context: RunContext, repo: Repository, notifier: Notifier) -> None:
        start, settings = context.state.start, context.settings
        assert start.branch and start.base
        self.repo = repo
        self.tip = start.base
        self.gate = Gate(context, repo, start.base)
        self._context = context
        self._run, self._branch = start.run, start.branch
        self._stacker = Stacker(
            repo=repo,
            run=start.run,
            pushed=bool(settings.remote),
            has_setup=settings.setup is not False,
        )
        self._notifier = notifier
        self._waiting: list[Submission] = []
        self._blocked: list[Submission] = []
        self._reservations: dict[str, Reservation] = {}
        self._arrived = asyncio.Event()

    @classmethod
    async def open(cls, context: RunContext, repo: Repository, notifier: Notifier) -> Self:
        queue = cls(context, repo, notifier)
        queue.tip = await open_branch(context, repo, queue._branch, queue.gate.base)
        await queue.gate.open()
        return queue

    async def submit(self, task: Task, result: TaskResult) -> str | Rejection:
        """Wait until `serve` has merged the task, and return its commit, or else why it has not.

        After a conflict its lines are reserved for it, until it merges or `release` is called.
        """
        submission = Submission(task, result)
        self._waiting.append(submission)
        self._arrived.set()
        return await submission.merged

    def release(self, task: str) -> None:
        if self._reservations.pop(task, None):
            self._waiting[:0], self._blocked = self._blocked, []
            self._arrived.set()

    async def serve(self) -> None:
        """Merge what was submitted. All that waits is one batch, so one check passes many tasks."""
        while True:
            await self._arrived.wait()
            while batch := [one for one in self._waiting if not one.merged.done()]:
                self._waiting = []
                if stack := await self._stack(batch):
                    await self._merge_or_bisect(stack)
            self._arrived.clear()

    async def merged_tasks(self) -> dict[str, str]:
        """Each task on the branch, with its commit. After a crash the journal may lack some."""
        self.tip = await in_thread(self.repo.ensure_branch, self._branch, self.gate.base)
        return await in_thread(self.repo.merged_tasks, self._branch, self.gate.base, self._run)

    async def _stack(self, batch: list[Submission]) -> list[Candidate]:
        reservations = dict(self._reservations)
        stacked = await in_thread(self._stacker.stack, self.tip, batch, reservations)
        for submission, reservation in stacked.conflicts.items():
            reason = f"it conflicts with merged work in {listing(list(reservation.conflicts))}"
            self._refuse(submission, Rejection(reason, code="conflict"), reservation)
        # What blocked them may have ended meanwhile, and then nothing would wake them.
        holders = {*reservations, *(submission.task.id for submission in stacked.conflicts)}
        still_held = holders <= self._reservations.keys()
        self._blocked += stacked.blocked if still_held else []
        self._waiting[:0] = stacked.later + ([] if still_held else stacked.blocked)
        return stacked.stack

    async def _merge_or_bisect(self, stack: list[Candidate]) -> None:
        """Move the branch to the top of the stack if the gate passes that, or else split it."""
        judged = await self._judge(stack)
        if not isinstance(judged, Rejection):
            await in_thread(self.repo.update_branch, self._branch, judged, self.tip)
            for candidate in [*stack[:-1], replace(stack[-1], commit=judged)]:
                self._record_merge(candidate.submission, candidate.commit)
        elif len(stack) == 1:
            self._refuse_candidate(stack[0], judged)
        else:
            first, rest = stack[: len(stack) // 2], stack[len(stack) // 2 :]
            await self._merge_or_bisect(first)
            if self.tip == first[-1].commit:
                await self._merge_or_bisect(rest)
            else:
                self._waiting[:0] = [candidate.submission for candidate in rest]

    async def _judge(self, stack: list[Candidate]) -> str | Rejection:
        top: str | Rejection = stack[-1].commit
        if stack[-1].stale_locks:
            await self.gate.ready.wait()
            top = await update_lock_files(self._context, self.repo, stack[-1])
        if isinstance(top, Rejection):
            return top
        work = [(one.submission.task, one.submission.result) for one in stack]
        combined = [path for one in stack for path in one.combined_code]
        return await self.gate.judge(self.tip, top, work, combined)

    def _record_merge(self, submission: Submission, commit: str) -> None:
        task = submission.task.id
        self._notifier.add_merge(MergedCommit(task, self.tip, commit, submission.result.changed))
        self.tip = commit
        self.release(task)
        submission.settle(commit)

    def _refuse_candidate(self, candidate: Candidate, rejection: Rejection) -> None:
        submission = candidate.submission
        if (paths := candidate.combined_code) and rejection.code not in CONFLICT_CODES:
            conflict = f"it conflicts with merged work in {listing(paths)}"
            reason = f"{conflict}, and with both sides' lines kept, {rejection.reason}"
            rejection = replace(rejection, reason=reason, code="conflict")
        if rejection.code in CONFLICT_CODES:
            changed, conflicts = submission.result.changed, dict.fromkeys(paths, MARKED)
            reservation = Reservation(candidate.commit, frozenset(changed), conflicts)
            self._refuse(submission, rejection, reservation)
        else:
            submission.settle(rejection)

    def _refuse(self, submission: Submission, rejection: Rejection, lines: Reservation) -> None:
        if not submission.merged.done():  # A cancelled task would never release them.
            self._reservations[submission.task.id] = lines
            submission.settle(rejection)
