"""The merge queue: the only writer of the run's branch."""

import asyncio
from dataclasses import dataclass, field
from typing import Self

from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import Rejection
from agentflow.core.plan import Task
from agentflow.core.text import clip, headline, listing
from agentflow.core.threads import in_thread
from agentflow.engine.branch_recovery import open_branch
from agentflow.engine.context import RunContext
from agentflow.engine.gate import Gate
from agentflow.engine.notifier import MergedCommit, Notifier
from agentflow.git.repository import Repository

_BODY_CHARS = 4_000


@dataclass(eq=False)
class _Entry:
    task: Task
    result: TaskResult
    merged: asyncio.Future[str | Rejection] = field(default_factory=asyncio.Future)

    def settle(self, merged: str | Rejection) -> None:
        if not self.merged.done():
            self.merged.set_result(merged)


_Stack = list[tuple[_Entry, str]]  # Each entry with its commit, which follows the one before.


class MergeQueue:
    def __init__(self, context: RunContext, repo: Repository, notifier: Notifier) -> None:
        start = context.state.start
        assert start.branch and start.base
        self.repo = repo
        self.tip = start.base
        self.gate = Gate(context, repo, start.base)
        self._run, self._branch = start.run, start.branch
        self._pushed = bool(context.settings.remote)
        self._notifier = notifier
        self._waiting: list[_Entry] = []
        self._arrived = asyncio.Event()

    @classmethod
    async def open(cls, context: RunContext, repo: Repository, notifier: Notifier) -> Self:
        queue = cls(context, repo, notifier)
        queue.tip = await open_branch(context, repo, queue._branch, queue.gate.base)
        await queue.gate.open()
        return queue

    async def submit(self, task: Task, result: TaskResult) -> str | Rejection:
        """Wait until `serve` has merged the task, and return its commit, or else why it has not."""
        entry = _Entry(task, result)
        self._waiting.append(entry)
        self._arrived.set()
        return await entry.merged

    async def serve(self) -> None:
        """Merge what was submitted. All that waits is one batch, so one check passes many tasks."""
        while True:
            await self._arrived.wait()
            while batch := [entry for entry in self._waiting if not entry.merged.done()]:
                self._waiting = []
                stack, conflicts, later = await in_thread(self._commit_each, batch)
                self._waiting[:0] = later
                for entry, rejection in conflicts:
                    entry.settle(rejection)
                if stack:
                    await self._merge_or_bisect(stack)
            self._arrived.clear()

    async def merged_tasks(self) -> dict[str, str]:
        """Each task on the branch, with its commit. After a crash the journal may lack some."""
        self.tip = await in_thread(self.repo.ensure_branch, self._branch, self.gate.base)
        return await in_thread(self.repo.merged_tasks, self._branch, self.gate.base, self._run)

    def _commit_each(
        self, batch: list[_Entry]
    ) -> tuple[_Stack, list[tuple[_Entry, Rejection]], list[_Entry]]:
        """Make one commit for each task, on top of the tip. The branch does not move yet."""
        stack: _Stack = []
        conflicts, later, top = [], [], self.tip
        for entry in batch:
            assert entry.result.commit
            message, task = self._message(entry), entry.task.id
            merge = self.repo.squash_merge(
                top, entry.result.commit, message=message, run=self._run, task=task
            )
            if merge.commit:
                top = merge.commit
                stack.append((entry, top))
            elif top == self.tip:
                reason = f"it conflicts with merged work in {listing(merge.conflicts)}"
                conflicts.append((entry, Rejection(reason, code="conflict")))
            else:
                later.append(entry)  # What it conflicts with may never merge.
        return stack, conflicts, later

    async def _merge_or_bisect(self, stack: _Stack) -> None:
        """Move the branch to the top of the stack if the gate passes that, or else split it."""
        work = [(entry.task, entry.result) for entry, _ in stack]
        judged = await self.gate.judge(self.tip, stack[-1][1], work)
        if not isinstance(judged, Rejection):
            await in_thread(self.repo.update_branch, self._branch, judged, self.tip)
            for entry, commit in [*stack[:-1], (stack[-1][0], judged)]:
                merged = MergedCommit(entry.task.id, self.tip, commit, entry.result.changed)
                self._notifier.add_merge(merged)
                self.tip = commit
                entry.settle(commit)
        elif len(stack) == 1:
            stack[0][0].settle(judged)
        else:
            first, rest = stack[: len(stack) // 2], stack[len(stack) // 2 :]
            await self._merge_or_bisect(first)
            if self.tip == first[-1][1]:
                await self._merge_or_bisect(rest)
            else:
                self._waiting[:0] = [entry for entry, _ in rest]

    def _message(self, entry: _Entry) -> str:
        if self._pushed:  # Others may read the remote, so goals and summaries stay out of it.
            return f"Task {entry.task.id}"
        summary = clip(entry.result.outcome.summary, _BODY_CHARS)
        return f"{headline(entry.task.goal) or entry.task.id}\n\n{summary}"
