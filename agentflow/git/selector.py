"""Decides, for each changed file of a worktree, whether it is committed, saved apart or dropped."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from agentflow.git import changes
from agentflow.git.artifacts import Origin, is_env_file
from agentflow.git.authorship import Authorship
from agentflow.git.changes import Change, Selection, Status
from agentflow.git.command import Git
from agentflow.git.large import large_files
from agentflow.git.repository import Repository
from agentflow.git.secrets import withhold_keys
from agentflow.git.untracked import Untracked, is_under

_COPY = "is a copy of a local file of the user's"
_IGNORED = "is ignored by git; change .gitignore if it belongs in the result"
_PRODUCED = "is in a folder that a tool produces, and a fresh clone will not have it"
_IGNORED_SOURCE = "is ignored by git, and looks like source; change .gitignore if it is"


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
        ignored = set(status.ignored)
        named = self.authorship.named_work(untracked, self.copied)
        for path in sorted(named | self.authorship.detected_work(untracked)):
            origin, decider = untracked.origin(path)
            if origin is not Origin.WRITTEN and path not in named:
                selection.probably_built.add(path)
            if path in self.copied:
                selection.saved[path] = _COPY
            elif origin is Origin.PRODUCED:
                selection.saved[path] = _PRODUCED
            elif is_under(path, ignored) or decider not in selection.excluded:
                selection.saved[path] = _IGNORED
            elif is_env_file(path) or path not in named:
                selection.saved[path] = selection.excluded[decider]
            else:  # It only looked like build output.
                selection.kept[path] = Change(new=True)
        selection.excluded |= dict.fromkeys(untracked.ignored_source(), _IGNORED_SOURCE)
        selection.excluded = {
            entry: why
            for entry, why in selection.excluded.items()
            if entry not in self.authorship.generated
            and any(self._others(untracked, entry, selection))
        }
        self._withhold(parent, selection)
        if hold_large:
            present = [path for path, change in selection.kept.items() if not change.deleted]
            edits = [path for path in present if not selection.kept[path].new]
            spared = [*edits, *self.authorship.written]
            selection.large = large_files(self.git.folder, present, spared)
            for path in selection.large:
                del selection.kept[path]
        return selection

    def committable(self, parent: str, found: Mapping[str, Change]) -> Selection:
        selection = changes.select(self.git, parent, found, self.copied)
        written = found.keys() & self.authorship.written.keys()
        selection.kept |= {path: found[path] for path in written if not is_env_file(path)}
        selection.uncommittable |= dict.fromkeys(
            filter(is_env_file, written), "is an environment file"
        )
        self._withhold(parent, selection)
        return selection

    def excluded_files(self, status: Status, selection: Selection) -> list[str]:
        untracked = Untracked(self.git.folder, status, selection)
        entries = selection.excluded
        return [path for entry in entries for path in self._others(untracked, entry, selection)]

    def _others(self, untracked: Untracked, entry: str, selection: Selection) -> Iterator[str]:
        """The files at or under `entry` that nothing else accounts for."""
        files = untracked.files(lambda p: untracked.origin(p)[0] is not Origin.PRODUCED, [entry])
        taken = (selection.kept, selection.saved, selection.large, self.copied)
        return (path for path in files if not any(path in some for some in taken))

    def _withhold(self, parent: str, selection: Selection) -> None:
        changes.withhold_unreadable(self.git.folder, selection)
        withhold_keys(self.git, parent, selection, self.repo.secrets)
