"""What an attempt tells the run, and the notices that wait for its agent's next model call."""

from dataclasses import dataclass, field

from agentflow.core import events as ev
from agentflow.core.executor import EngineClient, Notice, SyncRequest, SyncResponse
from agentflow.core.threads import in_thread
from agentflow.executors.local.attempt_state import AttemptState
from agentflow.executors.local.change_tracker import ChangeTracker

_MERGED_HERE = "This is in your files now."
_NOT_MERGED_HERE = "Do not copy it: it will be merged into your files for you, soon or at the end."


@dataclass
class Inbox:
    task: str
    link: EngineClient
    progress: AttemptState
    files: ChangeTracker | None
    _notices: list[Notice] = field(default_factory=list)
    _told_seen: int = 0
    _merged_here: int = 0  # How many of the notices are older than the worktree's last merge.

    async def take(self) -> list[str]:
        await self.exchange()
        notices, self._notices = self._notices, []
        for index, notice in enumerate(notices):
            if notice.kind == "merged":
                where = _MERGED_HERE if index < self._merged_here else _NOT_MERGED_HERE
                notices[index] = Notice("merged", f"{notice.text}\n{where}")
        self._merged_here = 0
        notices[:0] = [Notice("user", text) for text in self.progress.unread]
        self.progress.unread = []
        if self.files and (text := self.files.notices.take(self.files.selection)):
            notices.append(Notice("note", text))
        for notice in notices:
            self.link.emit(ev.NoticeSent(task=self.task, kind=notice.kind, text=notice.text))
        return [notice.text for notice in notices]

    async def exchange(self) -> str | None:
        """Tell the run what is new here, collect notices, and return the tip of its branch."""
        news = await self._tell(finished=False)
        self._notices += [notice for notice in news.notices if not self._repeats(notice)]
        self.progress.heard = news.heard
        return news.tip

    async def has_users_words(self) -> bool:
        news = await self._tell(finished=True)
        return any(notice.kind == "user" for notice in (*self._notices, *news.notices))

    def mark_merged(self) -> None:
        """Note that the worktree has every merge that the waiting notices tell of."""
        self._merged_here = len(self._notices)

    def _repeats(self, notice: Notice) -> bool:
        """A resumed run finds collisions and merges anew, and the agent may have had them."""
        talk = (m for one in self.progress.conversations.values() for m in one.messages)
        return notice.kind in ("collision", "merged") and any(notice.text in m.text for m in talk)

    async def _tell(self, *, finished: bool) -> SyncResponse:
        files = self.files
        written = await in_thread(files.news) if files and files.has_news else {}
        seen, self._told_seen = self.progress.seen[self._told_seen :], len(self.progress.seen)
        base = files.base if files else None
        return await self.link.exchange(
            SyncRequest(self.progress.heard, base, seen, written, finished)
        )
