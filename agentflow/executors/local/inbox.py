"""Sends an attempt's changes to the engine, and holds notices for its agent's next model call."""

from dataclasses import dataclass, field

from agentflow.core import events as ev
from agentflow.core.executor import EngineClient, Notice, SyncRequest, SyncResponse
from agentflow.core.threads import in_thread
from agentflow.executors.local.attempt_state import AttemptState
from agentflow.executors.local.change_tracker import ChangeTracker
from agentflow.prompts import render


@dataclass
class Inbox:
    task: str
    engine: EngineClient
    state: AttemptState
    tracker: ChangeTracker | None
    setup: str  # As in RunInfo, and kept up to date.
    _notices: list[Notice] = field(default_factory=list)
    _seen_sent: int = 0
    _merged_here: int = 0  # How many of the notices are older than the worktree's last merge.

    async def take(self) -> list[str]:
        await self.sync()
        notices, self._notices = self._notices, []
        for index, notice in enumerate(notices):
            if notice.kind == "merged":
                merged = index < self._merged_here
                where = render("agent.merged_here" if merged else "agent.not_merged_here")
                notices[index] = Notice("merged", f"{notice.text}\n{where}")
        self._merged_here = 0
        notices[:0] = [Notice("user", text) for text in self.state.unread]
        self.state.unread = []
        if self.tracker and (text := self.tracker.notices.take(self.tracker.selection)):
            notices.append(Notice("note", text))
        for notice in notices:
            self.engine.emit(ev.NoticeSent(task=self.task, kind=notice.kind, text=notice.text))
        return [notice.text for notice in notices]

    async def sync(self) -> str | None:
        """Tell the run what is new here, collect notices, and return the tip of its branch."""
        response = await self._send(finished=False)
        self._notices += [notice for notice in response.notices if not self._repeats(notice)]
        self.state.notes_read, self.setup = response.notes_read, response.setup
        return response.tip

    async def has_user_message(self) -> bool:
        response = await self._send(finished=True)
        return any(notice.kind == "user" for notice in (*self._notices, *response.notices))

    def mark_merged(self) -> None:
        """Note that the worktree has every merge that the waiting notices tell of."""
        self._merged_here = len(self._notices)

    def _repeats(self, notice: Notice) -> bool:
        """A resumed run finds collisions and merges anew, and the agent may have had them."""
        messages = (m for one in self.state.conversations.values() for m in one.messages)
        return notice.kind in ("collision", "merged") and any(
            notice.text in m.text for m in messages
        )

    async def _send(self, *, finished: bool) -> SyncResponse:
        tracker = self.tracker
        written = await in_thread(tracker.take_changes) if tracker and tracker.has_changes else {}
        seen, self._seen_sent = self.state.seen[self._seen_sent :], len(self.state.seen)
        base = tracker.base if tracker else None
        return await self.engine.sync(
            SyncRequest(self.state.notes_read, base, seen, written, finished)
        )
