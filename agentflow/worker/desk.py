"""Where one attempt's agents work: it runs their turns, and stores each so that none repeats."""

from collections.abc import Callable
from dataclasses import dataclass, field

from agentflow.agents.briefing import account
from agentflow.checks.setup import Setup
from agentflow.core import events as ev
from agentflow.core.jobs import Agent, Briefing, Job
from agentflow.core.outcomes import CommandResult, Outcome
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.text import clip, listing
from agentflow.core.threads import in_thread
from agentflow.core.work import Link, News, Notice, Order, Update
from agentflow.prompts import render
from agentflow.worker.files import TaskFiles
from agentflow.worker.progress import Progress

_REVIEW_CHARS = 30_000
_MERGED_HERE = "This is in your files now."
_NOT_MERGED_HERE = "Do not copy it: it will be merged into your files for you, soon or at the end."


@dataclass(frozen=True)
class Place:
    """What lasts from an attempt's first turn to its merge. In place, only the shell."""

    shell: Shell
    files: TaskFiles | None = None
    setup: Setup | None = None


@dataclass
class TaskDesk:
    order: Order
    link: Link
    place: Place
    progress: Progress
    hire: Callable[[str], Agent]
    _told_seen: int = 0
    _last_setup: CommandResult | None = None
    # A reviewer commits nothing, and leaves the notices to the author.
    _reviewing: bool = False
    _inbox: list[Notice] = field(default_factory=list)
    _merged_here: int = 0  # How many notices in the inbox are older than the worktree's last merge.
    _steps: list[int] = field(default_factory=lambda: [0])

    @property
    def task(self) -> Task:
        return self.order.task

    @property
    def briefing(self) -> Briefing:
        return self.order.briefing

    @property
    def shell(self) -> Shell:
        return self.place.shell

    def emit(self, event: ev.Event) -> None:
        self.link.emit(event)

    async def approve(self, subject: str) -> bool:
        return await self.link.approve(subject)

    async def install(self, force: bool = False) -> CommandResult | None:
        check = self.task.check or self.briefing.check
        result = await self.place.setup.ensure(force, check) if self.place.setup else None
        # A failure is returned again and again, though nothing has run.
        previous, self._last_setup = self._last_setup, result
        if result and result is not previous and self.place.files:
            self.wrote()  # A lock file, say.
            # Installing rewrites these, and some projects have committed them.
            await in_thread(self.place.files.worktree.restore, "**/*.egg-info/**")
        return result

    def saw(self, path: str) -> None:
        self.progress.seen.append(path)

    def wrote(self, path: str | None = None) -> None:
        if self.place.files:
            self.place.files.wrote(path)

    async def notices(self) -> list[str]:
        if self._reviewing:
            return []
        await self.exchange()
        notices, self._inbox = self._inbox, []
        for index, notice in enumerate(notices):
            if notice.kind == "merged":
                where = _MERGED_HERE if index < self._merged_here else _NOT_MERGED_HERE
                notices[index] = Notice("merged", f"{notice.text}\n{where}")
        self._merged_here = 0
        for notice in notices:
            self.emit(ev.NoticeSent(task=self.task.id, kind=notice.kind, text=notice.text))
        return [notice.text for notice in notices]

    async def exchange(self) -> str | None:
        """Tell the run what is new here, collect notices, and return the tip of its branch."""
        news = await self._tell(finished=False)
        self._inbox += [notice for notice in news.notices if not self._repeats(notice)]
        self.progress.heard = news.heard
        return news.tip

    def _repeats(self, notice: Notice) -> bool:
        """A resumed run finds collisions and merges anew, and the agent may have had them."""
        talk = (m for one in self.progress.conversations.values() for m in one.messages)
        return notice.kind in ("collision", "merged") and any(notice.text in m.text for m in talk)

    async def user_spoke(self) -> bool:
        """At the end of a turn: whether the user has said something that the agent has not had."""
        news = await self._tell(finished=True)
        return any(notice.kind == "user" for notice in (*self._inbox, *news.notices))

    async def _tell(self, *, finished: bool) -> News:
        files = self.place.files
        written = await in_thread(files.news) if files and files.has_news else {}
        seen, self._told_seen = self.progress.seen[self._told_seen :], len(self.progress.seen)
        base = files.base if files else None
        return await self.link.exchange(Update(self.progress.heard, base, seen, written, finished))

    async def snapshot(self) -> None:
        if (files := self.place.files) and not self._reviewing:
            message = f"Work on {self.task.id}, round {self.progress.rounds}"
            known = files.passed_over
            self.progress.commit = await in_thread(files.snapshot, message)
            self.progress.base = files.base
            if new := sorted(files.passed_over.keys() - known):
                self._report_passed_over([f"{path} {files.passed_over[path]}" for path in new])

    def _report_passed_over(self, reasons: list[str]) -> None:
        self._inbox.append(Notice("note", f"Not committed: {listing(reasons)}."))
        text = f"Not committed, and left in {self.shell.folder}: {listing(reasons)}."
        self.emit(ev.Remark(task=self.task.id, text=text, level="warning"))

    async def checkpoint(self, role: str, step: str | None = None) -> None:
        await self.snapshot()
        await self.link.save(self.progress.store(role, step))

    async def end_round(self, role: str) -> None:
        await self.checkpoint(role)
        self._report_round()
        tip = None if self._reviewing else await self.exchange()
        if (files := self.place.files) and tip and tip != files.base:
            await in_thread(files.catch_up, tip)
            if files.base == tip:
                self._merged_here = len(self._inbox)

    async def take_in_tip(self) -> list[str]:
        """Merge the run's branch into the folder, and return the files that conflict."""
        if not ((files := self.place.files) and (tip := await self.exchange())):
            return []
        await self.snapshot()
        self._merged_here = len(self._inbox)
        return await in_thread(files.merge, tip)

    async def begin_turn(self, request: str) -> None:
        await self.snapshot()
        await self.link.save(self.progress.begin_turn(request))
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
            outcome = await self.hire(role).work(Job(self, role, conversation, request, reviewing))
            outcome = outcome if self._reviewing else conversation.carry(outcome)
            self._reviewing = outer
            self._steps.pop()
            if reviewing and (files := self.place.files) and not files.left_out:
                await in_thread(files.discard_uncommitted)  # Nobody has reviewed what it wrote.
            self.progress.outcomes[step], conversation.open = outcome, False
            await self.checkpoint(role, step)
            if conversation.rounds != rounds:
                self._report_round()
        self._steps[-1] += 1
        return self.progress.outcomes[step]

    def _report_round(self) -> None:
        progress = self.progress
        self.emit(
            ev.RoundFinished(task=self.task.id, round=progress.rounds, commit=progress.commit)
        )
