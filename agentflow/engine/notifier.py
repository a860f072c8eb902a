"""What workers are told of each other: the plan, notes, collisions and merges."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, filterfalse

from agentflow.core import events as ev
from agentflow.core.executor import Notice, SyncRequest
from agentflow.core.text import clip, listing, shorten
from agentflow.core.threads import in_thread
from agentflow.ecosystems.prose import is_changelog
from agentflow.engine.context import RunContext
from agentflow.engine.diff_excerpt import fit_diff
from agentflow.engine.plan_expansion import known_goal
from agentflow.git.collisions import Collision, ConflictDetector
from agentflow.prompts import render

_MOST_NOTES = 20
_MOST_COLLISIONS = 5
_COLLISION_CHARS = 3_000
_MERGE_CHARS = 6_000
_OUTLINE_CHARS = 4_000


@dataclass(frozen=True)
class MergedCommit:
    """One task's commit on the run's branch."""

    task: str
    before: str
    after: str
    changed: list[str] | None = None  # None if it merged before a resume. Then git is asked.


@dataclass
class _Recipient:
    """What one attempt has read, and what it has yet to be told."""

    merges_sorted: int  # How many of the run's merges have been entered in `behind`.
    seen: set[str] = field(default_factory=set)
    # For each file, the merges that changed it and that the attempt's worktree lacks.
    behind: dict[str, list[int]] = field(default_factory=dict)
    collisions: list[Notice] = field(default_factory=list)


class Notifier:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._notes = context.state.notes_posted
        self._detector = context.repo and ConflictDetector(context.repo)
        self._detector_lock = asyncio.Lock()
        self._recipients: dict[str, _Recipient] = {}
        self._merges: list[MergedCommit] = []
        self._merged: set[str] = set()
        self._merges_in: dict[str | None, int] = {}  # How many merges a commit holds.
        self._outline: str | None = None
        for state in sorted(context.state.tasks.values(), key=lambda one: one.finished or 0):
            self._add_recorded_merge(state.task.id, state.commit)
        context.journal.listeners.append(self._on_event)

    def plan_outline(self) -> str:
        """The plan in a few lines. It is cached, since a plan may have thousands of tasks."""
        if self._outline is None:
            states, lines = self._context.state.tasks.values(), []
            tasks = [one.task for one in states if one.status != "dropped"]
            room = min(max(_OUTLINE_CHARS // len(tasks) // 2, 72), 300)
            for task in tasks:
                goal = " / ".join(filter(None, known_goal(self._context, task).splitlines()))
                files = f" [{listing(task.files, 5)}]" if task.files else ""
                lines.append(f"- {task.id}: {shorten(goal, room)}{files}")
            fitting = sum(size <= _OUTLINE_CHARS for size in accumulate(map(len, lines)))
            rest = [f"- and {len(lines) - fitting} more"] * (fitting < len(lines))
            self._outline = "\n".join(lines[:fitting] + rest)
        return self._outline

    def add_merge(self, merge: MergedCommit) -> None:
        self._merges.append(merge)
        self._merged.add(merge.after)
        self._merges_in[merge.after] = len(self._merges)

    def add_candidate(self, commit: str) -> None:
        """The commit is ahead of the run's branch, so it holds every merge so far."""
        self._merges_in[commit] = len(self._merges)

    async def forget(self, key: str) -> None:
        await self.forget_edits(key)
        self._recipients.pop(key, None)

    async def forget_edits(self, key: str) -> None:
        """Stop looking for collisions with this attempt, since other tasks may now build on it."""
        if key in self._recipients and self._detector:
            async with self._detector_lock:
                self._detector.forget(key)

    async def sync(
        self, key: str, task: str, request: SyncRequest, *, alone: bool
    ) -> tuple[list[Notice], int]:
        """The attempt's new notices, and how many notes it has read with them.

        One that is not `alone` at its task collides with none, since it may never merge.
        """
        merges_held = self._merges_in.get(request.base, 0)
        recipient = self._recipients.setdefault(key, _Recipient(merges_held))
        recipient.seen.update(request.seen, request.files)
        if self._detector and request.base and request.files and alone:
            compare = partial(self._detector.update, key, request.base, request.files)
            async with self._detector_lock:
                # With nothing to compare against, the update is quick. It is done here, since
                # waiting for a thread while the lock is held would delay every other worker.
                quick = self._detector.is_alone(key, request.files)
                collisions = compare() if quick else await in_thread(compare)
            for collision in collisions:
                self._add_collision(collision)
        if request.finished:
            notes = self._note_notices(task, request.notes_read)
            return [notice for notice in notes if notice.kind == "user"], request.notes_read
        merges = await self._merge_notices(recipient, merges_held) if request.base else []
        notices = [*self._note_notices(task, request.notes_read), *merges]
        notices += recipient.collisions[:_MOST_COLLISIONS]
        del recipient.collisions[:_MOST_COLLISIONS]
        return notices, len(self._notes)

    def user_messages(self, task: str, notes_read: int) -> list[str]:
        return [note.text for note in self._notes[notes_read:] if note.to == task]

    def _on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TasksAdded | ev.ReplayRefused):
            self._outline = None
        elif isinstance(event, ev.TaskFinished):
            self._add_recorded_merge(str(event.task), event.commit)

    def _add_recorded_merge(self, task: str, commit: str | None) -> None:
        if commit and commit not in self._merged:
            self.add_merge(MergedCommit(task, f"{commit}^", commit))

    def _note_notices(self, task: str, notes_read: int) -> list[Notice]:
        notes = [n for n in self._notes[notes_read:] if n.to is None and n.task != task]
        notes = [n for n in notes if not self._is_dropped(n.task)]
        texts = [render("agent.note", task=n.task, text=n.text) for n in notes[-_MOST_NOTES:]]
        return [Notice("note", text) for text in texts] + [
            Notice("user", render("agent.user_message", text=text))
            for text in self.user_messages(task, notes_read)
        ]

    def _is_dropped(self, task: str | None) -> bool:
        state = self._context.state.tasks.get(task or "")
        return state is not None and state.status == "dropped"

    def _add_collision(self, collision: Collision) -> None:
        one, other = collision.lines
        for told, about in ((one, other), (other, one)):
            if recipient := self._recipients.get(told):
                lines = clip(collision.lines[about], _COLLISION_CHARS)
                task = about.partition(".")[0]
                text = render("notice_collision", task=task, path=collision.path, lines=lines)
                recipient.collisions.append(Notice("collision", text))

    async def _merge_notices(self, recipient: _Recipient, merges_held: int) -> list[Notice]:
        """One notice for each merge that changed a file which the attempt has read."""
        repo = self._context.repo
        assert repo
        while (index := recipient.merges_sorted) < len(self._merges):
            merge = self._merges[index]
            changed = merge.changed or await in_thread(
                repo.changed_files, merge.before, merge.after
            )
            for path in filterfalse(is_changelog, changed):  # Every task adds a line to it.
                recipient.behind.setdefault(path, []).append(index)
            recipient.merges_sorted += 1
        stale: dict[int, list[str]] = {}
        for path in sorted(recipient.seen & recipient.behind.keys()):
            for index in recipient.behind.pop(path):
                if index >= merges_held:  # Otherwise it first read the file after that merge.
                    stale.setdefault(index, []).append(path)
        notices = []
        for index, paths in sorted(stale.items()):
            merge = self._merges[index]
            diff = await in_thread(repo.diff, merge.before, merge.after, paths)
            diff = fit_diff(diff, _MERGE_CHARS)
            text = render("notice_merged", task=merge.task, paths=listing(paths), diff=diff)
            notices.append(Notice("merged", text))
        return notices
