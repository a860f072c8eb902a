"""What running workers hear of each other: notes, collisions and merges."""

import asyncio
from dataclasses import dataclass, field
from functools import partial

from agentflow.core import events as ev
from agentflow.core.executor import Notice, SyncRequest
from agentflow.core.text import clip, listing
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.git.collisions import Collision, ConflictDetector
from agentflow.prompts import render

_MOST_NOTES = 20
_MOST_COLLISIONS = 5
_DIFF_CHARS = 3_000


@dataclass(frozen=True)
class MergedCommit:
    """One task's commit on the run's branch."""

    task: str
    before: str
    after: str
    changed: list[str] | None = None  # None if it landed before a resume. Then git is asked.


@dataclass
class _Member:
    known: int  # How many landings have been looked at for it.
    seen: set[str] = field(default_factory=set)
    # For each file, the landings that changed it and that the member's worktree lacks.
    behind: dict[str, list[int]] = field(default_factory=dict)
    collisions: list[Notice] = field(default_factory=list)


class Notifier:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._radar = context.repo and ConflictDetector(context.repo)
        self._radar_lock = asyncio.Lock()
        self._members: dict[str, _Member] = {}
        self._landings: list[MergedCommit] = []
        self._landed_by: dict[str | None, int] = {}  # How many landings a commit holds.
        self._scratchpad: list[ev.NotePosted] = []
        for event in context.journal.earlier:
            self._notice(event)
        context.journal.listeners.append(self._notice)

    def landed(self, landing: MergedCommit) -> None:
        self._landings.append(landing)
        self._landed_by[landing.after] = len(self._landings)

    async def leave(self, key: str) -> None:
        if self._members.pop(key, None) and self._radar:
            async with self._radar_lock:
                self._radar.forget(key)

    async def exchange(
        self, key: str, task: str, update: SyncRequest, *, alone: bool
    ) -> tuple[list[Notice], int]:
        """An attempt that is not `alone` at its task collides with none: it may be dropped."""
        has = self._landed_by.get(update.base, 0)
        member = self._members.setdefault(key, _Member(has))
        member.seen.update(update.seen, update.files)
        if self._radar and update.base and update.files and alone:
            compare = partial(self._radar.update, key, update.base, update.files)
            async with self._radar_lock:
                # Waiting for a free thread would hold up every other writer too.
                quick = self._radar.is_alone(key, update.files)
                collisions = compare() if quick else await in_thread(compare)
            for collision in collisions:
                self._announce(collision)
        if update.finished:
            return [n for n in self._notes(task, update.heard) if n.kind == "user"], update.heard
        merges = await self._merge_notices(member, has) if update.base else []
        notices = [*self._notes(task, update.heard), *merges, *member.collisions[:_MOST_COLLISIONS]]
        del member.collisions[:_MOST_COLLISIONS]
        return notices, len(self._scratchpad)

    def users_words(self, task: str, heard: int) -> list[str]:
        return [note.text for note in self._scratchpad[heard:] if note.to == task]

    def _notice(self, event: ev.Event) -> None:
        if isinstance(event, ev.NotePosted):
            self._scratchpad.append(event)
        elif (
            isinstance(event, ev.TaskFinished)
            and event.commit
            and event.commit not in self._landed_by
        ):
            self.landed(MergedCommit(str(event.task), f"{event.commit}^", event.commit))

    def _notes(self, task: str, heard: int) -> list[Notice]:
        notes = [n for n in self._scratchpad[heard:] if n.to is None and n.task != task]
        return [
            *(Notice("note", f"Note from task {n.task}: {n.text}") for n in notes[-_MOST_NOTES:]),
            *(Notice("user", f"The user says: {text}") for text in self.users_words(task, heard)),
        ]

    def _announce(self, collision: Collision) -> None:
        one, other = collision.lines
        for told, about in ((one, other), (other, one)):
            if member := self._members.get(told):
                lines = clip(collision.lines[about], _DIFF_CHARS)
                task = about.partition(".")[0]
                text = render("notice_collision", task=task, path=collision.path, lines=lines)
                member.collisions.append(Notice("collision", text))

    async def _merge_notices(self, member: _Member, has: int) -> list[Notice]:
        while (index := member.known) < len(self._landings):
            for path in await self._changed(self._landings[index]):
                member.behind.setdefault(path, []).append(index)
            member.known += 1
        stale: dict[int, list[str]] = {}
        for path in sorted(member.seen & member.behind.keys()):
            for index in member.behind.pop(path):
                if index >= has:  # Else the file was first read after the worktree caught up.
                    stale.setdefault(index, []).append(path)
        return [await self._merged(self._landings[index], stale[index]) for index in sorted(stale)]

    async def _changed(self, landing: MergedCommit) -> list[str]:
        assert self._context.repo
        find = self._context.repo.changed_files
        return landing.changed or await in_thread(find, landing.before, landing.after)

    async def _merged(self, landing: MergedCommit, paths: list[str]) -> Notice:
        assert self._context.repo
        diff = await in_thread(self._context.repo.diff, landing.before, landing.after, paths)
        shown = clip(diff, _DIFF_CHARS)
        text = render("notice_merged", task=landing.task, paths=listing(paths), diff=shown)
        return Notice("merged", text)
