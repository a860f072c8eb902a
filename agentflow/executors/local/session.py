"""Where one attempt's agents work: it runs their turns, and stores each so that none repeats."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from agentflow.agents.dependencies import AgentDependencies
from agentflow.agents.prompting import describe_outcome
from agentflow.agents.registry import create_agent, find_role, reads_notices
from agentflow.checks.setup.install import Setup
from agentflow.core import events as ev
from agentflow.core.agent import Closable, Turn
from agentflow.core.checkpoints import CheckpointRecord, FilesRecord
from agentflow.core.commands import Answer
from agentflow.core.errors import TaskFailed
from agentflow.core.executor import EngineClient, TaskRequest
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.state import TaskState
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.executors.local.attempt_state import AttemptState, position_of
from agentflow.executors.local.change_tracker import ChangeTracker
from agentflow.executors.local.inbox import Inbox
from agentflow.git.conflicts import KeepBoth
from agentflow.prompts import render

_REVIEW_CHARS = 30_000


@dataclass(frozen=True)
class TaskEnvironment:
    """What lasts from an attempt's first turn to its merge. In place, there is only the shell."""

    shell: Shell
    tracker: ChangeTracker | None = None
    setup: Setup | None = None
    programs: dict[str, Closable] = field(default_factory=dict)

    async def close(self) -> None:
        try:
            await asyncio.gather(*(program.close() for program in self.programs.values()))
        finally:
            await self.shell.close()


class LocalSession:
    """The TaskSession that agents get. That protocol explains the methods."""

    def __init__(
        self,
        request: TaskRequest,
        engine: EngineClient,
        environment: TaskEnvironment,
        state: AttemptState,
        dependencies: AgentDependencies,
    ) -> None:
        self.task, self.role, self.run_info = request.task, request.role, request.run_info
        self.shell, self.tracker = environment.shell, environment.tracker
        self.programs = environment.programs
        self.engine = engine
        self.state = state
        self._setup = environment.setup
        self._dependencies = dependencies
        self._settings = dependencies.config.settings
        self._inbox = Inbox(self.task.id, engine, state, self.tracker, self.run_info.setup)
        self._last_setup: CommandResult | None = None
        self._reviewing = False  # A reviewer commits nothing, and leaves the notices to the author.
        self._steps = [0]  # The next turn's key in `state.outcomes`, with a number per nested role.

    @property
    def state_folder(self) -> Path:
        tracker = self.tracker
        return tracker.worktree.paths.agents_folder if tracker else self.shell.private / "agents"

    async def run_turn(
        self, role: str, request: str | None, reviewing: Outcome | None = None
    ) -> Outcome:
        step = ".".join(map(str, self._steps))
        if step not in self.state.outcomes:
            played = find_role(self._settings, role)
            agent = create_agent(played, self._dependencies)
            if reviewing and played.external:  # A preset may review what it has written itself.
                role = f"{role}+review"
            conversation = self.state.conversations[role]
            rounds = conversation.rounds
            self._steps.append(0)
            outer, self._reviewing = self._reviewing, self._reviewing or bool(reviewing)
            try:
                outcome = await agent.take_turn(Turn(self, role, conversation, request, reviewing))
            except TaskFailed:  # A retry goes on from these files and this conversation.
                conversation.open = False
                await self.checkpoint(role)
                raise
            outcome = outcome if self._reviewing else conversation.with_earlier_tags(outcome)
            self._reviewing = outer
            self._steps.pop()
            if reviewing and self.tracker and not self.tracker.uncommittable:
                await in_thread(self.tracker.discard_uncommitted)  # Undo the reviewer's edits.
            self.state.outcomes[step], conversation.open = outcome, False
            await self.checkpoint(role, step)
            if conversation.rounds != rounds:
                self._report_round()
        self._steps[-1] += 1
        return self.state.outcomes[step]

    async def review(self, role: str, work: Outcome) -> Outcome:
        diff = await in_thread(self.tracker.diff) if self.tracker else ""
        summary = clip(describe_outcome(work), _REVIEW_CHARS)
        shown = clip(diff, _REVIEW_CHARS) or render("agent.no_diff")
        return await self.run_turn(
            role, render("review_request", summary=summary, diff=shown), work
        )

    async def begin_turn(self, request: str) -> None:
        if (tracker := self.tracker) and tracker.worktree.head == self.state.large_commit:
            await in_thread(tracker.take_back_large_files, tracker.base)
        await self.commit()
        await self._save(self.state.begin_turn(request))
        self._steps = [0]

    async def end_round(self, role: str) -> None:
        await self.checkpoint(role)
        self._report_round()
        tip = None if self._reviewing else await self._inbox.sync()
        if (tracker := self.tracker) and tip and tip != tracker.base:
            await in_thread(tracker.merge_if_clean, tip)
            if tracker.base == tip:
                self._inbox.mark_merged()

    async def checkpoint(self, role: str, step: str | None = None) -> None:
        await self.commit()
        await self._save(self.state.round_record(role, step))

    async def checkpoint_files(self) -> None:
        await self.commit()
        await self._save(FilesRecord(**position_of(self.state)))

    async def commit(self) -> None:
        if (tracker := self.tracker) and not self._reviewing:
            await in_thread(tracker.commit, f"Work on {self.task.id}, round {self.state.rounds}")
            self.state.commit, self.state.base = tracker.worktree.head, tracker.base
            self.state.saved = tracker.uncommitted.saved

    async def commit_large_files(self) -> None:
        """Large files are committed only when the work is done, since many are scratch files."""
        if (tracker := self.tracker) and tracker.has_large_files:
            await in_thread(tracker.commit_large_files)
            self.state.large_commit = tracker.worktree.head
            await self.checkpoint_files()
        elif tracker and self.state.large_commit:  # They may have been deleted since.
            await in_thread(tracker.flag_large_files)
            tracker.uncommitted.report(self.emit)

    async def merge_run_branch(self, locks: Sequence[str], keep_both: KeepBoth) -> list[str]:
        """Merge it into the worktree, and return the files that conflict."""
        if not ((tracker := self.tracker) and (tip := await self._inbox.sync())):
            return []
        if tracker.worktree.head == self.state.large_commit:
            await in_thread(tracker.take_back_large_files, tip)
        await self.commit()
        self._inbox.mark_merged()
        return await in_thread(tracker.merge, tip, locks, keep_both)

    async def install(self, force: bool = False) -> CommandResult | None:
        if not (self.tracker and self._setup):
            return None
        began = await in_thread(self.tracker.before_setup)
        check = " && ".join(filter(None, [self.run_info.check, self.task.check]))
        result = await self._setup.ensure(force, check, self._inbox.setup)
        # A failure is returned again and again, though nothing has run.
        previous, self._last_setup = self._last_setup, result
        if result and result is not previous:
            await in_thread(self.tracker.after_setup, began)
        return result

    async def has_new_setup(self) -> bool:
        """Whether the `setup` conversation has found a command since the run was last asked."""
        known = self._inbox.setup
        await self._inbox.sync()
        return self._inbox.setup != known

    def mark_read(self, path: str) -> None:
        self.state.seen.append(path)

    def mark_written(self, path: str | None = None) -> None:
        if self.tracker:
            self.tracker.mark_written(path)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        tracker = None if self._reviewing else self.tracker
        self.mark_written()
        if tracker:
            await in_thread(tracker.begin_writing)
        try:
            yield
        finally:
            if tracker:
                await in_thread(tracker.end_writing)

    async def notices(self) -> list[str]:
        return [] if self._reviewing else await self._inbox.take()

    async def has_urgent_notices(self) -> bool:
        """Whether an agent that has finished its turn must be told something first."""
        if await self._inbox.has_user_message():
            return True
        if not (self.tracker and reads_notices(self._settings, self.role)):
            return False
        return bool(self.state.unread) or self.tracker.notices.need_a_turn(self.tracker.selection)

    def emit(self, event: ev.Event) -> None:
        self.engine.emit(event)

    async def ask_user(self, subject: str, assumption: str | None = None) -> Answer:
        return await self.engine.ask_user(subject, assumption)

    async def run_parts(self, parts: Sequence[Task], name: str) -> list[TaskState]:
        return await self.engine.run_parts(parts, name)

    async def _save(self, record: CheckpointRecord) -> None:
        await self.engine.save(record)
        if (tracker := self.tracker) and not self._reviewing:
            tracker.uncommitted.report(self.emit)
            if tracker.uncommitted.has_replaced_copies:
                await in_thread(tracker.uncommitted.drop_replaced_copies)

    def _report_round(self) -> None:
        state = self.state
        self.emit(ev.RoundFinished(task=self.task.id, round=state.rounds, commit=state.commit))
