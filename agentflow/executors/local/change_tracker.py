"""An attempt's worktree, and what has changed in it since the other workers were last told."""

import re
from collections.abc import Collection, Container, Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from agentflow.core.errors import ToolError
from agentflow.core.text import listing
from agentflow.ecosystems.manifests import LOCK_FILES, is_lock_file, is_manifest
from agentflow.ecosystems.registry import ecosystems
from agentflow.executors.local.file_notices import FileNotices
from agentflow.executors.local.uncommitted import UncommittedWork
from agentflow.git import changes
from agentflow.git.changes import Selection
from agentflow.git.command import os_errors_halt_run
from agentflow.git.conflicts import KeepBoth
from agentflow.git.files import changed_after, filesystem_time, signature
from agentflow.git.large import large_names
from agentflow.git.lock_files import locks_with_changed_manifest
from agentflow.git.repository import Repository
from agentflow.git.trees import replace_files
from agentflow.git.worktree import Worktree
from agentflow.tools.folder import Folder
from agentflow.tools.tree import File, PathNotFound

# A larger change is taken to be generated, and is not compared with other workers' lines.
_MOST_FILES = 300
_MOST_BYTES = 500_000
_CONFLICT = re.compile(r"^<{7} .*?^>{7} [^\n]*", re.M | re.S)


class ChangeTracker:
    """Remembers what may have changed, so that a round which only reads costs no git call."""

    def __init__(
        self, repo: Repository, worktree: Worktree, base: str, task: str, attempt: str
    ) -> None:
        self.worktree = worktree
        self.base = base
        self.uncommitted = UncommittedWork(worktree, task, attempt)
        self.uncommittable: dict[str, str] = {}
        self.notices = FileNotices(worktree.path)
        self._repo = repo
        self._changed_files = lru_cache(maxsize=1)(repo.changed_files)
        self._authorship = worktree.selector.authorship
        self.selection = Selection()  # As of the last scan.
        self._dirty = False
        self._ran_command = False  # One in the background may still be writing.
        self._needs_scan = False
        self._new_files = False  # A file tool has written a file for the first time.
        self._shared: dict[str, int] = {}  # For each file, a hash of the text that was shared.
        self._unshared = set(self.changed())

    @property
    def has_changes(self) -> bool:
        return self._needs_scan or bool(self._unshared)

    @property
    def has_large_files(self) -> bool:
        return bool(self.selection.large)

    def mark_written(self, path: str | None) -> None:
        self._dirty = True
        if path is None:
            self._ran_command = self._needs_scan = True
            return
        self._unshared.add(path)
        self._authorship.provided.pop(path, None)
        is_new = path not in self._authorship.written
        self._authorship.written[path] = signature(self.worktree.path / path)
        if is_new:
            self._needs_scan = self._new_files = True
            self.worktree.store_authorship()

    def mark_unshared(self, paths: Iterable[str]) -> None:
        self._unshared.update(paths)

    @os_errors_halt_run()
    def begin_writing(self) -> None:
        """From now on, any file that changes is the agent's work."""
        self.mark_written(None)
        self._authorship.writing_since = filesystem_time(self.worktree.path.parent)
        self.worktree.store_authorship()

    def end_writing(self) -> None:
        self._needs_scan = True
        self._find_written()
        self._authorship.writing_since = None
        self.worktree.store_authorship()

    def commit(self, message: str, *, hold_large: bool = True) -> str:
        if self._dirty or self._ran_command or self.has_large_files:
            self._dirty = self._needs_scan = self._new_files = False
            self._set_selection(self.worktree.commit(message, hold_large=hold_large))
            self.uncommittable = self.selection.uncommittable
            self.uncommitted.save(self.selection.uncommitted)
        return self.worktree.head

    def commit_large_files(self) -> None:
        self.commit("Add large files", hold_large=False)
        self.flag_large_files()

    def flag_large_files(self) -> None:
        self.uncommitted.flag_large(large_names(self.worktree.path, self.changed()))

    def take_back_large_files(self, tip: str) -> None:
        """Undo the commit of large files before another turn, unless `tip` changes them too."""
        head = self.worktree.head
        added = set(self._repo.changed_files(f"{head}^", head))
        if added.isdisjoint(self._repo.changed_files(self.base, tip)):
            self.worktree.undo_commit()
            self.mark_written(None)
            self.uncommitted.flag_large([])

    def discard_uncommitted(self) -> None:
        """Undo what a check or a reviewer has written since the last commit."""
        self.worktree.reset_and_clean(self.worktree.head)
        self.uncommitted.restore()
        now = self.worktree.preview_commit()
        self._mark_not_authored(
            now.saved.keys() - self.uncommitted.saved.paths,
            now.excluded.keys() - self.selection.excluded.keys(),
        )

    @os_errors_halt_run()
    def before_setup(self) -> int:
        """A setup may replace a whole folder, such as `node_modules`, with work in it."""
        if self._new_files or self.uncommitted.saved.paths:
            stale = self._needs_scan  # The command that is about to run has set this.
            self._find_written()
            self._needs_scan = stale
        if self.selection.saved:
            self.uncommitted.save(self.selection.uncommitted)
        return filesystem_time(self.worktree.path.parent)

    def after_setup(self, began: int) -> None:
        self.mark_written(None)  # It may have written a lock file.
        for glob in (glob for one in ecosystems() for glob in one.packages.rewritten_paths):
            self.worktree.restore(f":(glob){glob}")
        by_agent = {*self._authorship.written, *self._authorship.detected} - self.worktree.copied
        self.uncommitted.restore(by_agent & self.selection.saved.keys())

        def made(now: Iterable[str], before: Container[str]) -> set[str]:
            new = (path for path in now if not (path in before or self._authorship.names(path)))
            return {path for path in new if changed_after(self.worktree.path / path, began - 1)}

        now, before = self.worktree.preview_commit(), self.selection
        locks = {path for path, change in now.kept.items() if change.new and is_lock_file(path)}
        if locks and any(map(is_manifest, {*now.kept, *self.changed()} - locks)):
            locks = set()
        provided = made(now.saved, before.saved) | made(locks, before.kept)
        self._mark_not_authored(provided, made(now.excluded, before.excluded))

    def has_changed_locked_manifest(self) -> bool:
        """Whether a manifest has changed that a lock file in or above its folder may stand for."""
        folders = {up for path in self.changed() if is_manifest(path) for up in Path(path).parents}
        root = self.worktree.path
        return any((root / folder / name).is_file() for folder in folders for name in LOCK_FILES)

    def generated_locks(self) -> list[str]:
        """The changed lock files that the setup can make again. The agent may have written one."""
        locks = locks_with_changed_manifest(self.changed())
        return [path for path in locks if path not in self._authorship.written]

    def put_back(self, paths: Collection[str]) -> None:
        tree = replace_files(self._repo.git, self.worktree.head, self.base, paths)
        self.worktree.commit_tree(tree, f"Put back {listing(sorted(paths))}")
        self.uncommitted.restore()
        self.mark_unshared(paths)

    @os_errors_halt_run()
    def save_leftovers(self) -> None:
        """Before the worktree is removed, save what may be work and has no other copy."""
        status = changes.scan(self.worktree.git, self.worktree.head)
        selection = self.worktree.selector.select(self.worktree.head, status)
        late = [*selection.kept, *self.uncommitted.unsaved(selection.uncommitted)]
        self.uncommitted.save_with_warning(late, "Changed after the task's last commit")
        excluded = self.worktree.selector.excluded_files(status, selection)
        self.uncommitted.save_with_warning(excluded, "Made by a command, and not committed")

    def changed(self) -> list[str]:
        """What the last commit adds to the run's branch, with the large files that wait."""
        head = self.worktree.head
        committed = [] if head == self.base else self._changed_files(self.base, head)
        return sorted({*committed, *self.selection.large})

    def diff(self) -> str:
        diff = self._repo.diff(self.base, self.worktree.head)
        large = large_names(self.worktree.path, self.selection.large)
        return diff + (f"\nToo large to show: {listing(large)}" if large else "")

    def merge_if_clean(self, tip: str) -> None:
        if tip != self.base and self.worktree.merge_if_clean(tip):
            self._set_base(tip)

    def merge(self, tip: str, locks: Collection[str], keep_both: KeepBoth) -> list[str]:
        """Merge the run's branch, and return the files that conflict."""
        if tip == self.base:
            return []
        work = set(self.uncommitted.saved.paths)
        if replaced := work and work.intersection(self._repo.changed_files(self.base, tip)):
            if replaced & self.selection.large:
                self.commit_large_files()
            what = "Not committed, and replaced by another task's files"
            self.uncommitted.save_with_warning(replaced & set(self.uncommitted.saved.paths), what)
        conflicts = self.worktree.merge(tip, locks, keep_both)
        self.uncommitted.restore(work - set(replaced))
        self._set_base(tip)
        return conflicts

    def marked_lines(self, paths: list[str]) -> str:
        """What lies between the conflict markers in these files."""
        shown = []
        for path in paths:
            with suppress(ToolError):
                shown += [f"{path}:\n{hunk}" for hunk in _CONFLICT.findall(self._text(path) or "")]
        return "\n\n".join(shown)

    def take_changes(self) -> dict[str, str | None]:
        """The text of each file that differs from what the others know. None if it is deleted."""
        self._find_written()
        paths, self._unshared = sorted(self._unshared)[:_MOST_FILES], set()
        texts = {}
        for path in paths:
            with suppress(ToolError):
                text = self._text(path)
                if self._shared.get(path) != hash(text):
                    texts[path], self._shared[path] = text, hash(text)
        return texts

    def _find_written(self) -> None:
        if self._needs_scan:
            self._needs_scan = self._new_files = False
            self._set_selection(self.worktree.preview_commit())

    def _set_selection(self, selection: Selection) -> None:
        self.selection = selection
        deleted = [path for path, change in selection.kept.items() if change.deleted]
        if deleted != self._authorship.deleted:
            self._authorship.deleted = deleted
            self.worktree.store_authorship()
        self._unshared.update(selection.kept, self._shared)

    def _mark_not_authored(self, saved: set[str], excluded: set[str]) -> None:
        """A setup or a check made these, so they are not the agent's work."""
        if saved or excluded:
            self._authorship.provide(self.worktree.path, saved)
            self._authorship.generated += sorted(excluded)
            self.worktree.store_authorship()

    def _set_base(self, tip: str) -> None:
        self.base = self.worktree.selector.base = tip
        self._unshared.update(self._shared)
        self._shared.clear()

    def _text(self, path: str) -> str | None:
        try:
            file = Folder(self.worktree.path).load(path)
        except PathNotFound:
            return None
        if not isinstance(file, File) or file.binary or file.size > _MOST_BYTES:
            raise ToolError(f"{path} is not a source file.")
        return file.decode()[0]
