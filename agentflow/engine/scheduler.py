"""The one scheduler. It starts the tasks that the run's state says are ready."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from agentflow.core import events as ev
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import SETTLED, Task
from agentflow.core.state import RunState, TaskState
from agentflow.core.task_groups import in_background, task_group
from agentflow.engine.context import RunContext
from agentflow.engine.early_start import may_start_early
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.task_runner import TaskRunner


def ready_tasks(
    state: RunState, early: Callable[[Task], bool] = lambda _: False
) -> list[TaskState]:
    """The unfinished tasks whose needs have all ended, and those that may start `early`.

    Those that are running are among them.
    """
    unfinished = {name: one for name, one in state.tasks.items() if one.status not in SETTLED}
    if state.rewrite:  # All else waits until the branch has its commits back.
        repair = unfinished.get(state.rewrite.repairing or "")
        of_repair = (one for one in unfinished.values() if state.whole_of(one.task) is repair)
        return [repair, *of_repair] if repair else []
    ready, parts = [], defaultdict[str, int](int)
    for one in unfinished.values():
        if one.task.parent and (whole := state.whole_of(one.task)):
            parts[whole.task.id] += 1
            if parts[whole.task.id] > (one.task.limit or whole.task.limit or len(state.tasks)):
                continue
        if unfinished.keys().isdisjoint(one.task.needs) or early(one.task):
            ready.append(one)
    return ready


class Scheduler:
    """It keeps no plan of its own, so an event that changes the plan changes what runs."""

    def __init__(self, context: RunContext, runner: TaskRunner, queue: MergeQueue | None) -> None:
        self._context = context
        self._state = context.state
        self._runner = runner
        self._queue = queue
        self._changed = asyncio.Event()
        context.journal.listeners.append(self._on_event)
        if queue:
            queue.candidates.listeners.append(self._on_candidates)

    async def run(self) -> None:
        """Work until no task is left."""
        await self._finish_merged()
        merging = self._queue.serve() if self._queue else None
        async with in_background(merging), task_group() as group:
            running: dict[str, tuple[TaskState, asyncio.Task[None]]] = {}
            while not (failed := self._fatal_failure()):
                self._changed.clear()
                running = {name: entry for name, entry in running.items() if not entry[1].done()}
                for started, job in running.values():
                    if self._state.is_obsolete(started) and not job.cancelling():
                        job.cancel()  # It is replaced or skipped once it has ended.
                for ready in ready_tasks(self._state, self._can_start_early):
                    if ready.task.id not in running:
                        job = group.create_task(self._runner.run(ready))
                        job.add_done_callback(lambda _: self._changed.set())
                        running[ready.task.id] = ready, job
                if not running:
                    return
                await self._changed.wait()
            for _, job in running.values():
                job.cancel()
        await self._finish_merged()
        self.skip_rest(f"Cancelled, because {failed} failed.", "fail_fast")

    def skip_rest(self, reason: str | None, code: str) -> None:
        """With no `reason`, each keeps the summary that it has."""
        for state in self._state.tasks.values():
            if not state.settled:
                outcome = Outcome(reason) if reason else state.outcome
                self._runner.finish(state, "skipped", outcome, code=code)

    def _on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TasksAdded | ev.TaskFinished):
            self._changed.set()

    def _on_candidates(self) -> None:
        if self._queue and self._queue.overlaps:
            self._changed.set()

    def _can_start_early(self, task: Task) -> bool:
        if not (self._queue and self._queue.overlaps):
            return False
        return self._queue.candidates.has_needs_of(task) and may_start_early(self._context, task)

    def _fatal_failure(self) -> str | None:
        """With `fail_fast`, a task whose failure ends the others."""
        if self._state.rewrite or not self._context.settings.fail_fast:
            return None
        for name, state in self._state.tasks.items():
            if state.status == "failed" and state.blocks_others and not state.reviewed:
                return name
        return None

    async def _finish_merged(self) -> None:
        """After an interruption, git may hold merges that the journal has not recorded."""
        queued = [(state, state.queued) for state in self._state.tasks.values() if state.queued]
        merged = await self._queue.merged_tasks() if self._queue and queued else {}
        for state, entry in queued:
            # A task that is being corrected has an older commit there.
            if (commit := merged.get(state.task.id)) and commit != state.commit:
                self._runner.succeed(state, entry.outcome, commit)
