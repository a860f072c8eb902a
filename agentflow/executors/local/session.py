"""Where one attempt's agents work: it runs their turns, and stores each so that none repeats."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from agentflow.agents.prompting import account
from agentflow.checks.setup.install import Setup
from agentflow.core import events as ev
from agentflow.core.agent import Agent, RunInfo, Turn
from agentflow.core.executor import EngineClient, Record, TaskRequest
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.executors.local.attempt_state import AttemptState
from agentflow.executors.local.change_tracker import ChangeTracker
from agentflow.executors.local.inbox import Inbox
from agentflow.prompts import render

_REVIEW_CHARS = 30_000


@dataclass(frozen=True)
class TaskEnvironment:
    """What lasts from an attempt's first turn to its merge. In place, only the shell."""

    shell: Shell
    files: ChangeTracker | None = None
    setup: Setup | None = None


@dataclass
class LocalSession:
    order: TaskRequest
    link: EngineClient
    place: TaskEnvironment
    progress: AttemptState
    hire: Callable[[str], Agent]
    # False if the task runs a plain command, which would only do its work twice if it were told.
    listens: bool = True
    _last_setup: CommandResult | None = None
    # A reviewer commits nothing, and leaves the notices to the author.
    _reviewing: bool = False
    _steps: list[int] = field(default_factory=lambda: [0])

    def __post_init__(self) -> None:
        self._inbox = Inbox(self.task.id, self.link, self.progress, self.place.files)

    @property
    def task(self) -> Task:
        return self.order.task

    @property
    def briefing(self) -> RunInfo:
        return self.order.briefing

    @property
    def shell(self) -> Shell:
        return self.place.shell

    def emit(self, event: ev.Event) -> None:
        self.link.emit(event)

    async def approve(self, subject: str) -> bool:
        return await self.link.approve(subject)

    async def install(self, force: bool = False) -> CommandResult | None:
        check, files = self.task.check or self.briefing.check, self.place.files
        if not (files and self.place.setup):
            return None
        began = await in_thread(files.before_setup)
        result = await self.place.setup.ensure(force, check)
        # A failure is returned again and again, though nothing has run.
        previous, self._last_setup = self._last_setup, result
        if result and result is not previous:
            await in_thread(files.after_setup, began)
        return result

    def saw(self, path: str) -> None:
        self.progress.seen.append(path)

    def wrote(self, path: str | None = None) -> None:
        if self.place.files:
            self.place.files.wrote(path)

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        files = None if self._reviewing else self.place.files
        self.wrote()
        if files:
            await in_thread(files.begin_writing)
        try:
            yield
        finally:
            if files:
                await in_thread(files.end_writing)

    async def notices(self) -> list[str]:
        return [] if self._reviewing else await self._inbox.take()

    async def user_spoke(self) -> bool:
        """At the end of a turn: whether there is something that the agent must hear first."""
        if await self._inbox.has_users_words():
            return True
        files = self.place.files
        if not (self.listens and files):
            return False
        return bool(self.progress.unread) or files.notices.call_back(files.selection)

    async def snapshot(self) -> None:
        if (files := self.place.files) and not self._reviewing:
            await in_thread(files.snapshot, f"Work on {self.task.id}, round {self.progress.rounds}")
            self._note_position(files)

    async def checkpoint(self, role: str, step: str | None = None) -> None:
        await self.snapshot()
        await self._save(self.progress.store(role, step))

    async def store_position(self) -> None:
        await self.snapshot()
        await self._save(self.progress.store_position())

    async def commit_large_files(self) -> None:
        """The work is about to be delivered, so its large files are no scratch."""
        if (files := self.place.files) and files.has_large_files:
            await in_thread(files.commit_large_files)
            self.progress.large_commit = files.worktree.head
            await self.store_position()
        elif files and self.progress.large_commit:  # They may have been deleted since.
            await in_thread(files.flag_large_files)
            files.uncommitted.report(self.emit)

    async def end_round(self, role: str) -> None:
        await self.checkpoint(role)
        self._report_round()
        tip = None if self._reviewing else await self._inbox.exchange()
        if (files := self.place.files) and tip and tip != files.base:
            await in_thread(files.catch_up, tip)
            if files.base == tip:
                self._inbox.mark_merged()

    async def take_in_tip(self) -> list[str]:
        """Merge the run's branch into the folder, and return the files that conflict."""
        if not ((files := self.place.files) and (tip := await self._inbox.exchange())):
            return []
        if files.worktree.head == self.progress.large_commit:
            await in_thread(files.take_back_large_files, tip)
        await self.snapshot()
        self._inbox.mark_merged()
        return await in_thread(files.merge, tip)

    async def begin_turn(self, request: str) -> None:
        if (files := self.place.files) and files.worktree.head == self.progress.large_commit:
            await in_thread(files.take_back_large_files, files.base)
        await self.snapshot()
        await self._save(self.progress.begin_turn(request))
        self._steps = [0]

    async def ask(self, role: str, request: str | None) -> Outcome:
        return await self._take_step(role, request)

    async def review(self, role: str, work: Outcome) -> Outcome:
        files = self.place.files
        diff = await in_thread(files.diff) if files else ""
        shown = clip(diff, _REVIEW_CHARS) or "There is no diff. Look at the files."
        request = render("review_request", summary=clip(account(work), _REVIEW_CHARS), diff=shown)
        return await self._take_step(role, request, work)

    async def _take_step(
        self, role: str, request: str | None, reviewing: Outcome | None = None
    ) -> Outcome:
        step = ".".join(map(str, self._steps))
        if step not in self.progress.outcomes:
            conversation = self.progress.conversations[role]
            rounds = conversation.rounds
            self._steps.append(0)
            outer, self._reviewing = self._reviewing, self._reviewing or bool(reviewing)
            outcome = await self.hire(role).work(Turn(self, role, conversation, request, reviewing))
            outcome = outcome if self._reviewing else conversation.carry(outcome)
            self._reviewing = outer
            self._steps.pop()
            if reviewing and (files := self.place.files) and not files.uncommittable:
                await in_thread(files.discard_uncommitted)  # Nobody has reviewed what it wrote.
            self.progress.outcomes[step], conversation.open = outcome, False
            await self.checkpoint(role, step)
            if conversation.rounds != rounds:
                self._report_round()
        self._steps[-1] += 1
        return self.progress.outcomes[step]

    def _note_position(self, files: ChangeTracker) -> None:
        self.progress.commit, self.progress.base = files.worktree.head, files.base
        self.progress.saved = files.uncommitted.saved

    async def _save(self, record: Record) -> None:
        await self.link.save(record)
        if (files := self.place.files) and not self._reviewing:
            files.uncommitted.report(self.emit)
            if files.uncommitted.has_replaced_copies:
                await in_thread(files.uncommitted.drop_replaced_copies)

    def _report_round(self) -> None:
        progress = self.progress
        self.emit(
            ev.RoundFinished(task=self.task.id, round=progress.rounds, commit=progress.commit)
        )
