"""Keeps a copy of the work that an attempt's commits lack, and has the report name it."""

from collections.abc import Collection

from agentflow.core import events as ev
from agentflow.core.checkpoints import Saved
from agentflow.core.text import listing
from agentflow.git.files import signature
from agentflow.git.worktree import Worktree


class UncommittedWork:
    """Events are queued until `report` is called, since most methods run in a thread."""

    def __init__(self, worktree: Worktree, task: str, attempt: str) -> None:
        self.saved = Saved()
        self.moves = 0  # How often the attempt has left a folder of copies on another machine.
        self._events: list[ev.Event] = []
        self._worktree = worktree
        self._store = worktree.saved_files
        self._task = task
        self._attempt = attempt
        self._signatures: dict[str, list[int]] = {}
        self._replaced: list[Saved] = []

    def save(self, paths: list[str]) -> None:
        if (signatures := self._sign(paths)) == self._signatures:
            return
        before = self.saved
        self.saved = self._store.save(self._worktree.head, paths)
        self._signatures = signatures
        self._replaced += [before] if before.paths else []
        self._worktree.selector.authorship.uncommitted = paths
        self._worktree.store_authorship()
        self.flag(before)

    def unsaved(self, paths: list[str]) -> list[str]:
        """Those of the files that have no copy as they are now."""
        return [
            path for path, now in self._sign(paths).items() if now != self._signatures.get(path)
        ]

    def adopt(self, saved: Saved) -> None:
        """Restore the files from the copies that a checkpoint names."""
        self.saved = saved
        self.restore()

    def restore(self, only: Collection[str] | None = None) -> None:
        """Undo what was done to the files since they were saved."""
        changed = {path for path in self.unsaved(self.saved.paths) if only is None or path in only}
        self._store.restore(self.saved, changed)
        self._signatures |= self._sign(changed)

    @property
    def has_replaced_copies(self) -> bool:
        return bool(self._replaced)

    def drop_replaced_copies(self) -> None:
        """Call this only once a checkpoint has the present ones."""
        while self._replaced:
            self._store.drop(self._replaced.pop(), but=self.saved)

    def report(self, emit: ev.Emit) -> None:
        events, self._events = self._events, []
        for event in events:
            emit(event)

    def save_with_warning(self, paths: Collection[str], what: str) -> None:
        """Save files that are about to be overwritten or removed, and warn of them."""
        saved = self._store.save(self._worktree.head, paths, label="left")
        for place, names in self._store.places(saved).items():
            self.warn(f"{what}: {listing(names)}. Saved in {place}.")

    def warn(self, text: str) -> None:
        self._events.append(ev.Remark(task=self._task, text=text, level="warning"))

    def remark(self, text: str) -> None:
        self._events.append(ev.Remark(task=self._task, text=text))

    def flag(self, before: Saved | None = None) -> None:
        """Tell the report where the files are saved, if that differs from `before`."""
        saved, folder = self.saved, self._store.folder_of(self.saved)
        if not before or before.ref != saved.ref:
            self._flag("ref", saved.in_commit, saved.ref)
        if not before or before.folder != saved.folder:
            self._flag(f"folder{self.moves}", saved.in_folder, str(folder) if folder else None)

    def flag_large(self, names: list[str]) -> None:
        key = f"{self._attempt}:large"
        self._events.append(ev.FilesFlagged(task=self._task, kind="large", files=names, key=key))

    def _flag(self, store: str, paths: list[str], place: str | None) -> None:
        key = f"{self._attempt}:{store}"
        self._events.append(
            ev.FilesFlagged(task=self._task, kind="saved", files=paths, place=place, key=key)
        )

    def _sign(self, paths: Collection[str]) -> dict[str, list[int]]:
        return {path: signature(self._worktree.path / path) for path in paths}
