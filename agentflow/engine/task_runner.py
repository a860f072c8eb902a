"""Runs one ready task, and records how it ended."""

import asyncio
from zlib import crc32

from agentflow.agents.registry import attempt_roles
from agentflow.core import events as ev
from agentflow.core.errors import TaskFailed
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import SUCCEEDED, Task, TaskStatus
from agentflow.core.state import TaskState
from agentflow.core.text import clip, headline, listing
from agentflow.core.threads import uninterrupted
from agentflow.engine import plan_expansion
from agentflow.engine.attempt import Attempt
from agentflow.engine.best_of_n import merge_best
from agentflow.engine.context import RunContext
from agentflow.engine.early_start import needs_approval
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.notifier import Notifier

_MEMORY_CHARS = 800


class TaskRunner:
    def __init__(self, context: RunContext, queue: MergeQueue | None, notifier: Notifier) -> None:
        self._context = context
        self._queue = queue
        self._notifier = notifier

    async def run(self, state: TaskState) -> None:
        if unmet := self._context.state.failed_needs(state.task):
            outcome = Outcome(f"It needs {listing(unmet)}, which did not succeed.")
            self.finish(state, "skipped", outcome, code="need_failed")
            return
        try:
            await self._require_approval(state)
            await (self._run_for_each(state) if state.task.for_each else self._run_attempts(state))
        except TaskFailed as failure:
            self.finish(state, "failed", Outcome(str(failure), failure.output), code=failure.code)

    def succeed(self, state: TaskState, outcome: Outcome, commit: str | None) -> None:
        """`commit` is on the run's branch, or None if the task changed nothing."""
        task = state.task
        origin = f"spawn:{task.id}" + (f":{state.reopened}" if state.reopened else "")
        if outcome.new_tasks and origin not in self._context.state.origins:
            new_tasks = plan_expansion.new_tasks(self._context, task, outcome)
            self._context.add_tasks(new_tasks, origin, by=task.id)
        status: TaskStatus = "merged" if commit or state.on_branch else "answered"
        self.finish(state, status, outcome, commit=commit)

    def finish(
        self,
        state: TaskState,
        status: TaskStatus,
        outcome: Outcome,
        *,
        commit: str | None = None,
        code: str | None = None,
    ) -> None:
        self._context.emit(
            ev.TaskFinished(
                task=state.task.id,
                status=status,
                code=code,
                summary=outcome.summary,
                output=outcome.output,
                commit=commit,
                worktree=None if status in SUCCEEDED else state.worktree,
            )
        )
        self._context.questions.withdraw(state.task.id)
        if status != "skipped":
            goal, summary = headline(state.task.goal, 200), clip(outcome.summary, _MEMORY_CHARS)
            self._context.memories.remember(f"{goal} ({status}): {summary}")

    async def _run_attempts(self, state: TaskState) -> None:
        context, task = self._context, state.task
        attempts = self._create_attempts(plan_expansion.filled(context, task), state)
        try:
            winner = await (merge_best(attempts) if len(attempts) > 1 else attempts[0].run())
        except asyncio.CancelledError:
            if context.state.is_obsolete(state):  # Otherwise the whole run is ending.
                await self._release(attempts, None)
            raise
        except TaskFailed as failure:
            await self._release(attempts, None)
            may_retry = task.on_error == "retry" and state.tries <= task.retries
            if state.reopened:  # To start afresh would lose what the user has asked for.
                raise
            if not (may_retry or await attempts[0].built_on_refused_work()):
                raise
            context.emit(ev.Remark(task=task.id, text=f"Trying again. {failure}"))
            context.add_tasks([task], f"retry:{task.id}:{state.tries}")
            return
        assert winner.result
        self.succeed(state, winner.result.outcome, winner.merged_commit)
        # No resume comes back to a finished task, so a stop must not leave its worktree behind.
        await uninterrupted(self._release(attempts, winner))

    def _create_attempts(self, task: Task, state: TaskState) -> list[Attempt]:
        """There is one, unless `attempts` asks for the task to be done several ways."""
        roles = attempt_roles(self._context.settings, task)
        # No task's id has a dot.
        key = task.id if state.tries == 1 else f"{task.id}.try{state.tries}"
        if state.reopening and state.reopening.attempt:
            key = state.reopening.attempt
            roles = roles if len(roles) == 1 else [state.agent or ""]
        alone = len(roles) == 1
        keys = [key] if alone else [f"{key}.{number + 1}" for number in range(len(roles))]
        return [
            Attempt(self._context, self._queue, self._notifier, task, key, role, alone=alone)
            for key, role in zip(keys, roles, strict=True)
        ]

    async def _release(self, attempts: list[Attempt], winner: Attempt | None) -> None:
        """With no winner every worktree stays, so that the user can look at it."""
        for lesson in (winner or attempts[0]).lessons():
            self._context.memories.remember(lesson)
        for attempt in attempts:
            await attempt.release(keep=not (winner and attempt.result))

    async def _run_for_each(self, state: TaskState) -> None:
        context, task = self._context, state.task
        context.emit(ev.TaskStarted(task=task.id))
        items = plan_expansion.for_each_parts(context, task)
        parts = await plan_expansion.run_parts(context, task, items, f"each:{task.id}")
        parts = [part for part in parts if part.status != "dropped"]
        results = [part.outcome.value if part.status in SUCCEEDED else None for part in parts]
        if failed := [part.task.id for part in parts if part.status not in SUCCEEDED]:
            cause = f"These parts failed: {listing(failed)}."
            raise TaskFailed(cause, output={"results": results}, code="parts_failed")
        merged = any(part.status == "merged" for part in parts)
        outcome = Outcome(f"All {len(parts)} parts are done.", {"results": results})
        self.finish(state, "merged" if merged else "answered", outcome)

    async def _require_approval(self, state: TaskState) -> None:
        task, answers = state.task, self._context.state.answers
        if not needs_approval(self._context, task):
            return
        # The supervisor may use the id again, for another goal.
        name = first = f"task-{task.id}-{crc32(ascii(task.goal).encode()):x}"
        while (old := answers.get(name)) and _no_longer_holds(old, state):
            name = f"{first}-{old.seq}"
        subject = f"Start task {task.id}: {plan_expansion.known_goal(self._context, task)}"
        answer = await self._context.questions.ask(task.id, subject, name)
        if not answer.granted:
            words = f" The user says: {answer.text}" if answer.text else ""
            raise TaskFailed(f"It was not approved.{words}", code="declined")


def _no_longer_holds(answer: ev.ApprovalAnswered, state: TaskState) -> bool:
    """Whether the user must be asked again. A yes holds for good, and a no until `retry`."""
    since = state.reopened if answer.declined else max(state.added, state.reopened)
    return not answer.granted and answer.seq < since
