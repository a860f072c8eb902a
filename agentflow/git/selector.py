"""Decides, for each changed file of a worktree, whether it is committed, saved apart or dropped."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from agentflow.ecosystems.manifests import is_lock_file
from agentflow.git import changes
from agentflow.git.artifacts import Origin
from agentflow.git.authorship import Authorship
from agentflow.git.changes import FileChange, Selection, Status
from agentflow.git.command import Git
from agentflow.git.files import is_under, is_unreadable
from agentflow.git.large import large_files
from agentflow.git.repository import Repository
from agentflow.git.secrets import withhold_secrets
from agentflow.git.untracked import Untracked
from agentflow.prompts import render
from agentflow.settings.env_files import is_personal_env_file


@dataclass
class Selector:
    repo: Repository
    git: Git
    copied: Collection[str]
    authorship: Authorship
    # A folder with files in this commit is source. One file that a task adds does not make it so.
    base: str

    def select(self, parent: str, status: Status, *, hold_large: bool = True) -> Selection:
        selection = changes.select(self.git, self.base, status.changes, self.copied)
        untracked = Untracked(self.git.folder, status, selection)
        for path in filter(is_lock_file, [*selection.kept]):
            # A setup has made it, in a project that keeps none.
            if self.authorship.is_provided(self.git.folder, path) and selection.kept[path].new:
                del selection.kept[path]
        ignored = set(status.ignored)
        named = self.authorship.named_work(untracked, self.copied)
        for path in sorted(named | self.authorship.detected_work(untracked)):
            origin, decider = untracked.origin(path)
            if origin is not Origin.WRITTEN and path not in named:
                selection.probably_built.add(path)
            if path in self.copied:
                selection.saved[path] = render("git.local_copy")
            elif origin is Origin.PRODUCED:
                selection.saved[path] = render("git.produced")
            elif is_under(path, ignored) or decider not in selection.excluded:
                selection.saved[path] = render("git.ignored")
            elif is_personal_env_file(path) or path not in named:
                selection.saved[path] = selection.excluded[decider]
            else:  # It only looked like build output.
                selection.kept[path] = FileChange(new=True)
        selection.excluded |= dict.fromkeys(untracked.ignored_work(), render("git.ignored"))
        selection.excluded = {
            entry: why
            for entry, why in selection.excluded.items()
            if entry not in self.authorship.generated
            and any(self._unaccounted(untracked, entry, selection))
        }
        self._withhold(parent, selection)
        if hold_large:
            edits = [path for path, change in selection.kept.items() if not change.new]
            spared = [*edits, *self.authorship.written]
            selection.large = large_files(self.git.folder, selection.present, spared)
            for path in selection.large:
                del selection.kept[path]
        return selection

    def select_files(self, parent: str, paths: Iterable[str]) -> Selection:
        """Select among files that `git status` does not see, such as those in a submodule."""
        exists = {path: os.path.lexists(self.git.folder / path) for path in paths}
        found = {path: FileChange(new=there, deleted=not there) for path, there in exists.items()}
        selection = changes.select(self.git, parent, found, self.copied)
        written = found.keys() & self.authorship.written.keys()
        selection.kept |= {path: found[path] for path in written if not is_personal_env_file(path)}
        for path in filter(is_personal_env_file, written):
            selection.uncommittable[path] = render("git.env_file")
        self._withhold(parent, selection)
        return selection

    def excluded_files(self, status: Status, selection: Selection) -> list[str]:
        untracked = Untracked(self.git.folder, status, selection)
        entries = selection.excluded
        return [
            path for entry in entries for path in self._unaccounted(untracked, entry, selection)
        ]

    def _unaccounted(self, untracked: Untracked, entry: str, selection: Selection) -> Iterator[str]:
        """The files at or under `entry` that nothing else accounts for."""

        def wanted(path: str) -> bool:
            produced = untracked.origin(path)[0] is Origin.PRODUCED
            return not (produced or untracked.is_disposable(path))

        files = untracked.files(wanted, [entry])
        taken = (selection.kept, selection.saved, selection.large, self.copied)
        return (path for path in files if not any(path in some for some in taken))

    def _withhold(self, parent: str, selection: Selection) -> None:
        for path in selection.present:
            if is_unreadable(self.git.folder, path):
                selection.withhold(path, render("git.unreadable"))
        withhold_secrets(self.repo, self.git.folder, parent, selection)
