"""One attempt at a task: it goes between its executor and the merge queue until it has merged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from agentflow.agents.registry import reads_notices
from agentflow.core import events as ev
from agentflow.core.agent import RunInfo
from agentflow.core.checkpoints import CheckpointRecord, Position, RejectionRecord
from agentflow.core.commands import Answer
from agentflow.core.errors import PlanError
from agentflow.core.executor import SyncRequest, SyncResponse, TaskRequest, TaskResult
from agentflow.core.outcomes import Outcome, Rejection
from agentflow.core.plan import MAX_SPAWN_DEPTH, Task
from agentflow.core.state import TaskState
from agentflow.core.task_groups import in_background
from agentflow.core.text import clip, headline, listing
from agentflow.core.threads import in_thread
from agentflow.engine import plan_expansion
from agentflow.engine.commit_messages import close_only, commit_message, requested_issues
from agentflow.engine.context import RunContext
from agentflow.engine.early_start import may_build_on_candidates
from agentflow.engine.merge_queue import MergeQueue
from agentflow.engine.notifier import Notifier
from agentflow.engine.questions import said_to_supervisor
from agentflow.engine.slots import Slot
from agentflow.engine.stacking import Submission
from agentflow.git.commits import Commit, read_commits
from agentflow.planner.plan_parser import parse_new_tasks
from agentflow.store.checkpoints import CheckpointFile, record_reopening

_LESSON_CHARS = 600


class Attempt:
    """Has an executor work on a task, and submits the result to the merge queue.

    A rejection is saved to the checkpoint, where `run_turns` finds it and asks for a repair.
    The executor calls back through the methods of `EngineClient`.
    """

    def __init__(
        self,
        context: RunContext,
        queue: MergeQueue | None,
        notifier: Notifier,
        task: Task,
        key: str,
        role: str,
        *,
        alone: bool,
    ) -> None:
        self.result: TaskResult | None = None  # Set while all its work is on its own branch.
        self.merged_commit: str | None = None
        self._context = context
        self._queue = None if task.in_place else queue
        self._notifier = notifier
        self._task = task
        self._key = key
        self._alone = alone  # Whether it is its task's only attempt.
        self._role = role
        self._branch = None if task.in_place else context.state.start.task_branch(key)
        self._notes_read = 0
        self._slot = Slot(context.slots)
        self._start: str | None = None  # The candidate that it starts on.
        # The commit that its worktree has merged. It is tracked only if it started on a candidate.
        self._base: str | None = None
        self._early_needs: dict[str, Outcome] = {}  # Of the needs that had not merged at its start.
        self._checkpoint = CheckpointFile(context.journal.run.folder, key, context.config.secrets)
        record_reopening(self._checkpoint, context.state.tasks[task.id])

    async def run(self) -> Self:
        """Raise TaskFailed if the agent gives up, or runs out of repairs."""
        try:
            await self._await_start()
            self.announce()
            self.merged_commit = await self._work_until_merged()
        finally:
            self._release_slot_and_lines()
        for text in self._unread_messages():
            self._context.warn(f"This came too late for {self._task.id}: {headline(text)}")
        return self

    async def built_on_refused_work(self) -> bool:
        """Whether it started on a candidate that the gate then refused. This waits for the gate."""
        if not (self._queue and self._base):
            return False
        candidates, base = self._queue.candidates, self._base
        await candidates.until(lambda: not candidates.is_candidate(base))
        return not candidates.has_merged(base)

    async def _await_start(self) -> None:
        """Take a slot, at a moment when all that the task needs is there to build on."""
        await self._slot.take()
        if not (queue := self._queue):
            return
        candidates, task = queue.candidates, self._task
        while not candidates.has_needs_of(task):  # A candidate was refused while this waited.
            self._slot.give_back()
            await candidates.until(lambda: candidates.has_needs_of(task))
            await self._slot.take()
        if queue.overlaps and may_build_on_candidates(self._context, task):
            self._start = candidates.start_for(task)
            self._base = self._start if candidates.is_candidate(self._start) else None
            unsettled = (one for one in self._context.state.needs_of(task) if not one.settled)
            works = {one.task.id: candidates.work_of(one.task.id) for one in unsettled}
            self._early_needs = {need: work.outcome for need, work in works.items() if work}

    async def _work_until_merged(self) -> str | None:
        """Return its commit on the run's branch, or None if there is nothing to merge."""
        while True:
            while not self.result or self._unread_messages():
                await self._slot.take()
                await self._run_executor()
            task, result = self._task, self.result
            if not (self._queue and (commit := result.commit)):
                return None
            # An answer that rests on a candidate waits for that to merge, as a change would.
            if not result.changed and self._queue.candidates.has_merged(result.base):
                return None
            original = await self._original(self._queue)
            if result.changed:
                message = await self._message(self._queue, result, original)
                if isinstance(message, Rejection):
                    await self._reject(message)
                    continue
                result = replace(result, outcome=replace(result.outcome, commit_message=message))
                self.emit(ev.TaskQueued(task=task.id, commit=commit, outcome=result.outcome))
            submission = Submission(task, self._with_earlier_suspects(result), original)
            self._queue.candidates.submit(submission)
            async with in_background(self._yield_slot_while_checked(self._queue, submission)):
                merged = await submission.merged
            if not isinstance(merged, Rejection):
                return merged if result.changed else None
            await self._reject(merged)

    async def _original(self, queue: MergeQueue) -> Commit | None:
        """The commit that a drop or a rebase has given it to repair."""
        reopening = self._context.state.tasks[self._task.id].reopening
        if not (reopening and reopening.original):
            return None
        return (await in_thread(read_commits, queue.repo, [reopening.original]))[0]

    async def _message(
        self, queue: MergeQueue, result: TaskResult, original: Commit | None
    ) -> str | Rejection:
        written = result.outcome.commit_message
        if original and not (written and original.made_by):  # The user's message is kept.
            return original.text
        context, settings = self._context, self._context.settings
        message = commit_message(self._task, written, pushed=bool(settings.remote))
        message = close_only(message, requested_issues(context.state.start, context.spec))
        can_reword = reads_notices(settings, self._role)
        return await queue.gate.message_hook.judge(self._task.id, result, message, can_reword)

    async def _yield_slot_while_checked(self, queue: MergeQueue, submission: Submission) -> None:
        """While slow checks run, the next worker can start on this one's candidate."""
        await queue.gate.runner.slow.wait()
        await submission.placed.wait()
        await self._notifier.forget_edits(self._key)
        # A command never starts on a candidate. If it got the slot now, then even with one worker
        # it would run without this task's change.
        if not self._context.has_commands:
            self._slot.give_back()

    def _release_slot_and_lines(self) -> None:
        self._slot.give_back()
        if self._queue:
            self._queue.candidates.release(self._task.id)

    def _tip_for(self, base: str | None) -> str | None:
        """The commit that a worktree at `base` may merge in.

        The tip is held back while it lacks a candidate that the worktree builds on.
        """
        if not (queue := self._queue):
            return None
        if base and queue.candidates.is_candidate(base):
            self._notifier.add_candidate(base)
            return base
        return queue.tip if queue.candidates.has_needs_of(self._task, merged=True) else base

    async def _run_executor(self) -> None:
        """Have the executor work until there is a result whose new tasks, if any, can be run."""
        context, task, self.result = self._context, self._task, None
        while not self.result:
            await context.setup_settled.wait()
            memories = "" if self._checkpoint.records else await context.memories.recall(task.goal)
            request = TaskRequest(
                key=self._key,
                task=task,
                role=self._role,
                branch=self._branch,
                tip=(self._start or self._queue.tip) if self._queue else None,
                run_info=self._run_info(memories),
                checkpoint=tuple(self._checkpoint.records),
            )
            self.result, self._start = await context.executor.run_task(request, self), None
            proposed = self.result.outcome.new_tasks[: context.settings.max_tasks]
            try:
                if proposed and task.depth < MAX_SPAWN_DEPTH:
                    parse_new_tasks(proposed, context.settings, task, context.state.plan)
            except PlanError as problem:
                reason = "its <new_tasks> cannot be run"
                refused = Rejection(reason, str(problem), of_new_tasks=True, code="bad_new_tasks")
                await self._reject(refused)

    async def work_and_score(self) -> tuple[float, ...]:
        """Do the work without merging it, and return a score, of which the highest wins.

        In order of weight: the check passes, the user has edited it, fewer tests fail, more tests
        pass, and it took fewer repairs.
        """
        try:
            await self._slot.take()
            await self._run_executor()
        finally:
            self._slot.give_back()
        assert self.result
        commit, repairs = self.result.commit, self.result.repairs
        if not (self._queue and commit):
            return (-repairs,)
        edited = any(isinstance(one, Position) and one.edited for one in self._checkpoint.records)
        await self._queue.gate.ready.wait()
        check = await self._queue.gate.checks.result(commit, "task")
        return (check.passed, edited, -len(check.failing), len(check.passing), -repairs)

    def announce(self) -> None:
        task, agent = self._task, self._role or None
        worktree = None if task.in_place else self._context.executor.worktree(self._key)
        self.emit(ev.TaskStarted(task=task.id, agent=agent, branch=self._branch, worktree=worktree))

    def lessons(self) -> list[str]:
        """What its failed checks and reviews showed, for later runs to remember."""
        return [
            f'Work on "{headline(self._task.goal)}" was sent back, as {rejection.reason}: '
            + clip(rejection.evidence, _LESSON_CHARS)
            for rejection in self._rejections()
            if rejection.evidence and not rejection.reopened
        ]

    async def release(self, *, keep: bool) -> None:
        large = f"{self._key}:large"
        if not self.merged_commit and large in self._context.state.flagged_files:
            self.emit(ev.FilesFlagged(task=self._task.id, kind="large", files=[], key=large))
        await self._notifier.forget(self._key)
        await self._context.executor.release(self._key, keep=keep)

    def emit(self, event: ev.Event) -> None:
        self._context.emit(event)

    async def ask_user(self, subject: str, assumption: str | None = None) -> Answer:
        questions, task = self._context.questions, self._task.id
        if assumption is not None and not questions.wait_for_words:
            return await questions.ask_in_words(task, subject, assumption)
        self._slot.give_back()
        if assumption is None:
            answer = await questions.ask(task, subject)
        else:
            answer = await questions.ask_in_words(task, subject, assumption)
        await self._slot.take()
        return answer

    async def sync(self, request: SyncRequest) -> SyncResponse:
        await self._context.setup_settled.wait()
        # The tip is read first, so that the worker never gets a merge that it was not told of.
        tip = self._tip_for(request.base)
        self._base = self._base and request.base
        notices, self._notes_read = await self._notifier.sync(
            self._key, self._task.id, request, alone=self._alone
        )
        return SyncResponse(notices, self._notes_read, tip, self._context.state.found_setup)

    async def save(self, record: CheckpointRecord) -> None:
        self._checkpoint.append(record)

    async def run_parts(self, parts: Sequence[Task], name: str) -> list[TaskState]:
        self._release_slot_and_lines()  # One of the parts may need either.
        origin = f"parts:{self._key}:{name}"
        ended = await plan_expansion.run_parts(self._context, self._task, parts, origin)
        await self._slot.take()
        return ended

    async def _reject(self, rejection: Rejection) -> None:
        self.result = None
        await self.save(RejectionRecord(rejection))

    def _run_info(self, memories: str) -> RunInfo:
        state, spec = self._context.state, self._context.spec
        checked = self._queue.gate.checks.known(self._queue.tip) if self._queue else None
        return RunInfo(
            run=state.start.run,
            goal=spec.goal,
            earlier_goals=spec.earlier_goals,
            user_said=said_to_supervisor(state),
            commit_subjects=self._queue.gate.commit_subjects if self._queue else (),
            plan=self._notifier.plan_outline(),
            notes=state.notes,
            folder=spec.subfolder,
            setup=state.found_setup,
            check=state.check.command if state.check else None,
            failing=listing(checked.failing, 30) if checked else "",
            inputs=spec.inputs,
            can_ask=self._context.questions.wait_for_words,
            needs={
                need.task.id: need.outcome
                if need.settled
                else self._early_needs.get(need.task.id, need.outcome)
                for need in state.needs_of(self._task)
            },
            memories=memories,
            images=spec.images,
        )

    def _with_earlier_suspects(self, result: TaskResult) -> TaskResult:
        """Add the tests that its earlier results failed, which a resume must not forget."""
        suspects = dict(result.suspects)
        for rejection in self._rejections():
            for command, names in rejection.suspects.items():
                suspects[command] = [*suspects.get(command, ()), *names]
        return replace(result, suspects=suspects)

    def _rejections(self) -> list[Rejection]:
        records = self._checkpoint.records
        return [record.rejection for record in records if isinstance(record, RejectionRecord)]

    def _unread_messages(self) -> list[str]:
        return self._notifier.user_messages(self._task.id, self._notes_read)
