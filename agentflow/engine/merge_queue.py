"""The merge queue: the only writer of the run's branch."""

import asyncio
from dataclasses import dataclass, field

from agentflow.core.executor import Rejection, TaskResult
from agentflow.core.plan import Task
from agentflow.core.text import clip, headline, listing
from agentflow.core.threads import in_thread
from agentflow.engine.gate import Gate
from agentflow.engine.notifier import MergedCommit, Notifier
from agentflow.git.repository import Repository

_BODY_CHARS = 4_000


@dataclass(eq=False)
class _Entry:
    task: Task
    delivery: TaskResult
    verdict: asyncio.Future[str | Rejection] = field(default_factory=asyncio.Future)

    def settle(self, verdict: str | Rejection) -> None:
        if not self.verdict.done():
            self.verdict.set_result(verdict)


_Stack = list[tuple[_Entry, str]]  # Each entry with its commit, which follows the one before.


class MergeQueue:
    def __init__(
        self,
        repo: Repository,
        run: str,
        branch: str,
        tip: str,
        gate: Gate,
        noticeboard: Notifier,
        *,
        terse: bool,
    ) -> None:
        """`terse` keeps goals and summaries out of commits that others may get to see."""
        self._terse = terse
        self.tip = tip
        self.gate = gate
        self._repo = repo
        self._run = run
        self._branch = branch
        self._noticeboard = noticeboard
        self._waiting: list[_Entry] = []
        self._arrived = asyncio.Event()

    async def submit(self, task: Task, delivery: TaskResult) -> str | Rejection:
        """Wait for the task's commit on the run's branch, or for the reason why there is none."""
        entry = _Entry(task, delivery)
        self._waiting.append(entry)
        self._arrived.set()
        return await entry.verdict

    async def serve(self) -> None:
        while await self._arrived.wait():
            while batch := [entry for entry in self._waiting if not entry.verdict.done()]:
                self._waiting = []
                stack, conflicts, later = await in_thread(self._stack, batch)
                self._waiting[:0] = later
                for entry, fault in conflicts:
                    entry.settle(fault)
                if stack:
                    await self._land(stack)
            self._arrived.clear()

    async def landed(self) -> dict[str, str]:
        """Each task on the branch, with its commit. After a crash the journal may lag it."""
        self.tip = await in_thread(self._repo.ensure_branch, self._branch, self.gate.base)
        return await in_thread(self._repo.merged_tasks, self._branch, self.gate.base, self._run)

    def _stack(
        self, batch: list[_Entry]
    ) -> tuple[_Stack, list[tuple[_Entry, Rejection]], list[_Entry]]:
        stack: _Stack = []
        conflicts, later, top = [], [], self.tip
        for entry in batch:
            assert entry.delivery.commit
            merge = self._repo.merge(
                top,
                entry.delivery.commit,
                message=f"Task {entry.task.id}" if self._terse else _message(entry),
                run=self._run,
                task=entry.task.id,
            )
            if merge.commit:
                stack.append((entry, top := merge.commit))
            elif top == self.tip:
                reason = f"it conflicts with merged work in {listing(merge.conflicts)}"
                conflicts.append((entry, Rejection(reason)))
            else:
                later.append(entry)  # What it conflicts with may never land.
        return stack, conflicts, later

    async def _land(self, stack: _Stack) -> None:
        """Land all of the stack, or else bisect it."""
        top = stack[-1][1]
        work = [(entry.task, entry.delivery) for entry, _ in stack]
        fault = await self.gate.judge(self.tip, top, work)
        if not fault:
            await in_thread(self._repo.move_branch, self._branch, top, self.tip)
            for entry, commit in stack:
                self._noticeboard.landed(
                    MergedCommit(entry.task.id, self.tip, commit, entry.delivery.changed)
                )
                self.tip = commit
                entry.settle(commit)
        elif len(stack) == 1:
            stack[0][0].settle(fault)
        else:
            first, rest = stack[: len(stack) // 2], stack[len(stack) // 2 :]
            await self._land(first)
            if self.tip == first[-1][1]:
                await self._land(rest)
            else:
                self._waiting[:0] = [entry for entry, _ in rest]


def _message(entry: _Entry) -> str:
    summary = clip(entry.delivery.outcome.summary, _BODY_CHARS)
    return f"{headline(entry.task.goal) or entry.task.id}\n\n{summary}"
