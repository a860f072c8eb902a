"""The one scheduler. A task starts the moment that all it needs has merged."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from zlib import crc32

from agentflow.agents.registry import expand_roles
from agentflow.core import events as ev
from agentflow.core.agent import RunInfo
from agentflow.core.errors import TaskFailed
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import SETTLED, SUCCEEDED, Task, TaskStatus
from agentflow.core.task_groups import in_background, task_group
from agentflow.core.text import clip, headline, listing
from agentflow.core.threads import uninterrupted
from agentflow.engine import plan_expansion
from agentflow.engine.attempt import Contest, Crew, Result
from agentflow.engine.context import RunContext
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.notifier import Notifier
from agentflow.store.spec import RunSpec

_OUTLINE_CHARS = 4_000
_MEMORY_CHARS = 800


class _FailFast(Exception):
    """A task has failed, and the others are to be cancelled."""


class Schedule:
    def __init__(
        self, context: RunContext, noticeboard: Notifier, queue: MergeQueue | None
    ) -> None:
        self._context = context
        self._states = context.state.tasks
        self._queue = queue
        slots = asyncio.Semaphore(context.settings.count)
        self._crew = Crew(context, noticeboard, queue, slots, self._briefing)
        self._settled: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._limits: dict[str | None, asyncio.Semaphore] = {}
        self._group: asyncio.TaskGroup | None = None
        self._launched: set[str] = set()
        self._outline = (0, "")
        self._outcomes = {
            event.task: Outcome(event.summary, event.output)
            for event in context.journal.earlier
            if isinstance(event, ev.TaskFinished) and event.task
        }

    def add(self, tasks: list[Task], origin: str, task: str | None = None, notes: str = "") -> None:
        """Add tasks to the plan, unless the step named by `origin` has done so already."""
        if tasks and origin not in self._context.state.origins:
            self._context.emit(ev.TasksAdded(task=task, tasks=tasks, origin=origin, notes=notes))
            self._launch(task.id for task in tasks)

    async def run(self) -> None:
        """Work until no task is left."""
        await self._recover()
        self._settled.clear()
        self._launched.clear()
        try:
            self._fail_fast(self._states)
            async with (
                in_background(*[self._queue.serve()] if self._queue else []),
                task_group() as group,
            ):
                self._group = group
                self._launch(self._states)
        except _FailFast as failed:
            self._group = None
            await self._recover()
            for name, state in self._states.items():
                if state.status not in SETTLED:
                    summary = f"Cancelled, because {failed} failed."
                    self._finish(name, "skipped", Outcome(summary), worktree=state.worktree)
        finally:
            self._group = None

    async def _recover(self) -> None:
        """Finish the tasks that had merged when the run was cut short."""
        started = any(state.queued for state in self._states.values())
        landed = await self._queue.landed() if self._queue and started else {}
        for name, commit in landed.items():
            state = self._states.get(name)
            if state and state.queued and state.status not in SETTLED:
                self._succeed(state.task, Result(state.queued.outcome, commit))

    def _launch(self, names: Iterable[str]) -> None:
        for name in list(names):
            if self._group and name not in self._launched and not self._is_settled(name):
                self._launched.add(name)
                self._group.create_task(self._see_through(self._states[name].task))

    async def _see_through(self, task: Task) -> None:
        await self._wait_for(task.needs)
        if unmet := [name for name in task.needs if self._blocks(name)]:
            summary = f"It needs {listing(unmet)}, which did not succeed."
            self._finish(task.id, "skipped", Outcome(summary))
            return
        try:
            await self._get_approval(task)
            await (self._fan_out(task) if task.for_each else self._work(task))
        except TaskFailed as failure:
            kept = self._states[task.id].worktree
            self._finish(task.id, "failed", Outcome(str(failure), failure.output), worktree=kept)
            self._fail_fast([task.id])

    async def _get_approval(self, task: Task) -> None:
        settings = self._context.settings
        roles = expand_roles(settings, [task.agent or settings.agent or ""])
        if task.approval or (not task.for_each and any(role.approval for role in roles)):
            goal = plan_expansion.goal(task, self._context.request, self._outcomes)
            # The supervisor may use the id again, for another goal.
            name = f"task-{task.id}-{crc32(ascii(task.goal).encode()):x}"
            subject = f"Start task {task.id}: {goal}"
            if not await self._context.approvals.ask(task.id, subject, name):
                raise TaskFailed("It was not approved.")

    async def _work(self, task: Task) -> None:
        ready = plan_expansion.filled(task, self._context.request, self._outcomes)
        async with self._limit(task):
            while not await self._try(task, ready):
                self.add([task], f"retry:{task.id}:{self._states[task.id].tries}")

    async def _try(self, task: Task, ready: Task) -> bool:
        """Return False if the task is to be tried again."""
        tries = self._states[task.id].tries
        contest = Contest(self._crew, ready, tries)
        try:
            result = await contest.run()
        except TaskFailed as failure:
            await self._put_away(contest, keep=True)
            if task.on_error != "retry" or tries > task.retries:
                raise
            self._context.emit(ev.Remark(task=task.id, text=f"Trying again. {failure}"))
            return False
        self._succeed(task, result)
        # No resume comes back to a finished task, so a stop must not leave its worktree behind.
        await uninterrupted(self._put_away(contest, keep=False))
        return True

    async def _put_away(self, contest: Contest, *, keep: bool) -> None:
        for lesson in contest.current.lessons():
            self._context.memories.remember(lesson)
        for attempt in contest.attempts:
            landed = attempt is contest.current and not keep
            await attempt.release(keep=keep or not attempt.delivered, landed=landed)

    async def _fan_out(self, task: Task) -> None:
        self._context.emit(ev.TaskStarted(task=task.id))
        if f"each:{task.id}" not in self._context.state.origins:
            parts = plan_expansion.fan_out(
                task, self._context.request, self._outcomes, self._states
            )
            self.add(parts, f"each:{task.id}", task.id)
        states = [
            state for state in self._states.values() if plan_expansion.is_part(state.task, task)
        ]
        await self._wait_for(state.task.id for state in states)
        states = [self._states[state.task.id] for state in states]
        results = [
            plan_expansion.value(self._outcomes[state.task.id])
            if state.status in SUCCEEDED
            else None
            for state in states
        ]
        if failed := [state.task.id for state in states if state.status not in SUCCEEDED]:
            raise TaskFailed(f"These parts failed: {listing(failed)}.", output={"results": results})
        merged = any(state.status == "merged" for state in states)
        outcome = Outcome(f"All {len(states)} parts are done.", {"results": results})
        self._finish(task.id, "merged" if merged else "answered", outcome)

    def _limit(self, task: Task) -> AbstractAsyncContextManager[None]:
        whole = self._states[task.parent].task if task.parent else None
        if not (whole and whole.limit and plan_expansion.is_part(task, whole)):
            return nullcontext()
        return self._limits.setdefault(whole.id, asyncio.Semaphore(whole.limit))

    def _succeed(self, task: Task, result: Result) -> None:
        if result.outcome.new_tasks and f"spawn:{task.id}" not in self._context.state.origins:
            spawned = plan_expansion.spawn(task, result.outcome, self._context)
            self.add(spawned, f"spawn:{task.id}", task.id)
        status: TaskStatus = "merged" if result.commit else "answered"
        self._finish(task.id, status, result.outcome, commit=result.commit)

    def _finish(
        self,
        name: str,
        status: TaskStatus,
        outcome: Outcome,
        *,
        commit: str | None = None,
        worktree: str | None = None,
    ) -> None:
        summary, output = outcome.summary, outcome.output
        self._context.emit(
            ev.TaskFinished(
                task=name,
                status=status,
                summary=summary,
                output=output,
                commit=commit,
                worktree=worktree,
            )
        )
        self._outcomes[name] = Outcome(summary, output)
        self._settled[name].set()
        if status != "skipped":
            goal = headline(self._states[name].task.goal, 200)
            self._context.memories.remember(f"{goal} ({status}): {clip(summary, _MEMORY_CHARS)}")

    async def _wait_for(self, names: Iterable[str]) -> None:
        for name in names:
            if not self._is_settled(name):
                await self._settled[name].wait()

    def _is_settled(self, name: str) -> bool:
        return self._states[name].status in SETTLED

    def _blocks(self, name: str) -> bool:
        state = self._states[name]
        forgiven = state.status == "failed" and state.task.on_error == "continue"
        return state.status not in SUCCEEDED and not forgiven

    def _fail_fast(self, names: Iterable[str]) -> None:
        for name in names if self._context.settings.fail_fast else ():
            state = self._states[name]
            if state.status == "failed" and self._blocks(name) and not state.reviewed:
                raise _FailFast(name)

    def _briefing(self) -> RunInfo:
        state, request = self._context.state, self._context.request
        if self._outline[0] != len(state.origins):
            self._outline = len(state.origins), _outline(list(state.plan.values()), request)
        checked = self._queue.gate.checks.known(self._queue.tip) if self._queue else None
        return RunInfo(
            run=state.start.run,
            goal=request.goal,
            plan=self._outline[1],
            notes=state.notes,
            check=state.check.command if state.check else None,
            failing=listing(checked.failing, 30) if checked else "",
            inputs=request.inputs,
            earlier=self._outcomes,
            images=request.images,
        )


def _outline(tasks: list[Task], request: RunSpec) -> str:
    """The plan as workers see it. The fewer the tasks, the more is said of each."""
    room = min(max(_OUTLINE_CHARS // len(tasks) // 2, 72), 300)
    lines = []
    for task in tasks:
        said = filter(None, plan_expansion.goal(task, request, {}).splitlines())
        goal = headline(" / ".join(said), room)
        lines.append(
            f"- {task.id}: {goal}" + (f" [{listing(task.files, 5)}]" if task.files else "")
        )
    return clip("\n".join(lines), _OUTLINE_CHARS)
