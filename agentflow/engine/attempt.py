"""One task's way from a free worker to the run's branch."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from agentflow.core import events as ev
from agentflow.core.agent import RunInfo
from agentflow.core.errors import PlanError, TaskFailed
from agentflow.core.executor import (
    Record,
    Rejection,
    SyncRequest,
    SyncResponse,
    TaskRequest,
    TaskResult,
)
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import MAX_SPAWN_DEPTH, Task
from agentflow.core.task_groups import task_group
from agentflow.core.text import clip, headline
from agentflow.engine.context import RunContext
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.notifier import Notifier
from agentflow.executors.local.attempt_state import fault_record
from agentflow.planner.plan_parser import read_spawned
from agentflow.store.checkpoints import CheckpointFile

_LESSON_CHARS = 600


@dataclass(frozen=True)
class Crew:
    """What the attempts of one run share."""

    context: RunContext
    noticeboard: Notifier
    queue: MergeQueue | None
    slots: asyncio.Semaphore
    brief: Callable[[], RunInfo]


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    commit: str | None  # On the run's branch. None if the task changed nothing.


class Attempt:
    """Also the link through which its worker reaches the run."""

    def __init__(self, crew: Crew, task: Task, key: str, *, alone: bool) -> None:
        context = crew.context
        self.key = key
        self.branch = None if task.in_place else f"{context.state.start.branch}-{key}"
        self.worktree = None if task.in_place else context.executor.worktree(key)
        self.delivered = False  # Whether all its work is on its branch.
        self._crew = crew
        self._context = context
        self._task = task
        self._alone = alone
        self._heard = 0
        self._role = task.agent or context.settings.agent or ""
        self._queue = None if task.in_place else crew.queue
        self._checkpoint = CheckpointFile(context.journal.run.folder, key, context.config.secrets)

    def emit(self, event: ev.Event) -> None:
        self._context.emit(event)

    async def approve(self, subject: str) -> bool:
        return await self._context.approvals.ask(self._task.id, subject)

    async def exchange(self, update: SyncRequest) -> SyncResponse:
        noticeboard, task = self._crew.noticeboard, self._task.id
        # Taken first, so that the worker never catches up with a merge that it was not told of.
        tip = self._queue.tip if self._queue else None
        notices, self._heard = await noticeboard.exchange(self.key, task, update, alone=self._alone)
        return SyncResponse(notices, self._heard, tip)

    async def save(self, record: Record) -> None:
        self._checkpoint.append(record)

    def announce(self) -> None:
        task, agent = self._task.id, self._role or None
        self.emit(
            ev.TaskStarted(task=task, agent=agent, branch=self.branch, worktree=self.worktree)
        )

    async def produce(self) -> TaskResult:
        """Work until there is a delivery whose new tasks, if it has any, can be run."""
        context, task = self._context, self._task
        memories = "" if self._checkpoint.records else await context.memories.recall(task.goal)
        while True:
            order = TaskRequest(
                key=self.key,
                task=task,
                role=self._role,
                branch=self.branch,
                tip=self._queue.tip if self._queue else None,
                briefing=replace(self._crew.brief(), memories=memories),
                checkpoint=tuple(self._checkpoint.records),
            )
            self.delivered = False
            delivery = await context.executor.produce(order, self)
            self.delivered = True
            try:
                if delivery.outcome.new_tasks and task.depth < MAX_SPAWN_DEPTH:
                    proposed = delivery.outcome.new_tasks[: context.settings.max_tasks]
                    read_spawned(proposed, context.settings, task, context.state.plan)
            except PlanError as problem:
                fault = Rejection("its <new_tasks> cannot be run", str(problem), of_new_tasks=True)
                await self.save(fault_record(fault))
            else:
                return delivery

    async def land(self, delivery: TaskResult | None = None) -> Result:
        """Go between worker and merge queue until the work is in. The worker bounds the repairs."""
        while True:
            while not delivery or self._unheard():
                delivery = await self.produce()
            if not (self._queue and delivery.commit and delivery.changed):
                return Result(delivery.outcome, None)
            task, outcome = self._task, delivery.outcome
            self.emit(ev.TaskQueued(task=task.id, commit=delivery.commit, outcome=outcome))
            verdict = await self._queue.submit(task, self._with_suspects(delivery))
            if isinstance(verdict, str):
                for words in self._unheard():
                    self._context.warn(f"This came too late for {task.id}: {headline(words)}")
                return Result(outcome, verdict)
            await self.save(fault_record(verdict))
            delivery = None

    def _with_suspects(self, delivery: TaskResult) -> TaskResult:
        """With the tests that its earlier deliveries failed, which a resume must not forget."""
        suspects = dict(delivery.suspects)
        for fault in self._faults():
            for command, names in fault.suspects.items():
                suspects[command] = [*suspects.get(command, ()), *names]
        return replace(delivery, suspects=suspects)

    def _faults(self) -> list[Rejection]:
        return [Rejection(**r["fault"]) for r in self._checkpoint.records if r["kind"] == "fault"]

    def _unheard(self) -> list[str]:
        return self._crew.noticeboard.users_words(self._task.id, self._heard)

    async def merit(self, delivery: TaskResult) -> tuple[float, ...]:
        """Higher is better: green, the user's edits, fewer failing, more passing, fewer repairs."""
        if not (self._queue and delivery.commit):
            return (-delivery.repairs,)
        edited = any(record.get("edited") for record in self._checkpoint.records)
        check = await self._queue.gate.checks.result(delivery.commit, "task")
        passing = sum(test.status == "passed" for test in (check.tests or {}).values())
        return (check.passed, edited, -len(check.failing), passing, -delivery.repairs)

    def lessons(self) -> list[str]:
        """What its failed checks and reviews showed."""
        return [
            f'Work on "{headline(self._task.goal)}" was sent back, as {fault.reason}: '
            + clip(fault.evidence, _LESSON_CHARS)
            for fault in self._faults()
            if fault.evidence
        ]

    async def release(self, *, keep: bool, landed: bool) -> None:
        large = f"{self.key}:large"
        if not landed and large in self._context.state.flagged_files:
            self.emit(ev.FilesFlagged(task=self._task.id, kind="large", files=[], key=large))
        await self._crew.noticeboard.leave(self.key)
        await self._context.executor.release(self.key, keep=keep)


class Contest:
    """A task's attempts. There is one, unless the task is to be done several ways."""

    def __init__(self, crew: Crew, task: Task, tries: int) -> None:
        ways = 1 if task.in_place else task.attempts or crew.context.settings.attempts
        # No task's id has a dot.
        key = task.id if tries == 1 else f"{task.id}.try{tries}"
        keys = [key] if ways == 1 else [f"{key}.{way + 1}" for way in range(ways)]
        self.attempts = [Attempt(crew, task, key, alone=ways == 1) for key in keys]
        self.current = self.attempts[0]
        self._slots = crew.slots

    async def run(self) -> Result:
        """Raise TaskFailed if no attempt can be merged."""
        if len(self.attempts) == 1:
            # The slot is held until the merge, so that with one worker no task misses another's.
            async with self._slots:
                self.current.announce()
                return await self.current.land()
        self.current.announce()
        async with task_group() as group:
            entries = [group.create_task(self._enter(attempt)) for attempt in self.attempts]
        results = [entry.result() for entry in entries]
        failure = next((one for one in results if isinstance(one, TaskFailed)), None)
        finished = [one for one in results if not isinstance(one, TaskFailed)]
        # To do nothing breaks no test, but it is no result where another attempt found work to do.
        finished = [one for one in finished if one[2].changed] or finished
        for _, self.current, delivery in sorted(finished, key=lambda one: one[0], reverse=True):
            self.current.announce()
            try:
                async with self._slots:
                    return await self.current.land(delivery)
            except TaskFailed as error:
                failure = error
        assert failure
        raise failure

    async def _enter(
        self, attempt: Attempt
    ) -> tuple[tuple[float, ...], Attempt, TaskResult] | TaskFailed:
        try:
            async with self._slots:
                delivery = await attempt.produce()
        except TaskFailed as failure:
            return failure
        return await attempt.merit(delivery), attempt, delivery
