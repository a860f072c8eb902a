"""Submodules in a worktree: plain files, read from the main checkout's copy with no network."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agentflow.git.blobs import list_tree
from agentflow.git.changes import Change, Selection, files_under, is_folder
from agentflow.git.command import ANY_STATUS, Git
from agentflow.git.repository import Repository
from agentflow.git.selector import Selector
from agentflow.git.worktree_paths import WorktreePaths


@dataclass(frozen=True)
class Submodule:
    root: Path  # The worktree.
    path: str
    commit: str
    git: Git | None  # None if the main checkout does not have that commit of it.

    def populate(self) -> None:
        if self.git:
            self.git.folder.mkdir(parents=True, exist_ok=True)
            self.git.run("read-tree", "--reset", "-u", self.commit)

    def edits(self, written: Iterable[str]) -> list[str]:
        """Of the files that it ignores, those in `written` count."""
        if not is_folder(self.root / self.path):
            return []
        if not self.git:
            return list(files_under(self.root, self.path))
        listed = self.git.run("ls-files", "-z", "-m", "-o", "--exclude-standard").fields
        prefix = f"{self.path}/"
        if names := [
            f":(literal){p.removeprefix(prefix)}" for p in written if p.startswith(prefix)
        ]:
            listed += self.git.run("ls-files", "-z", "-o", "--", *names).fields
        return [f"{self.path}/{name.removesuffix('/')}" for name in listed]


class Submodules:
    """All those of one worktree."""

    def __init__(self, folders: WorktreePaths, selector: Selector, *, present: bool) -> None:
        self.present = present
        self._folders = folders
        self._selector = selector
        self._found: list[Submodule] = []

    def find(self, commit: str | None) -> None:
        """Go by the submodules of this commit from now on, or with None by none."""
        folders, self._found = self._folders, []
        if self.present and commit:
            self._found = _find(folders.repo, folders.files, folders.git_dir, commit)

    def populate(self, commit: str) -> None:
        self.find(commit)
        for submodule in self._found:
            submodule.populate()

    def edits(self, parent: str) -> Selection:
        root, written = self._folders.files, self._selector.authorship.written
        edits = {
            path: Change(new=True) if os.path.lexists(root / path) else Change(deleted=True)
            for submodule in self._found
            for path in submodule.edits(written)
        }
        return self._selector.committable(parent, edits)


def _find(repo: Repository, root: Path, git_dir: Path, commit: str) -> list[Submodule]:
    """Those of `commit`, and theirs in turn, outermost first. Their indexes go in `git_dir`."""

    def within(parent: Git, parent_commit: str, prefix: str) -> Iterator[Submodule]:
        for name, pinned in list_tree(parent, parent_commit, "commit").items():
            path = prefix + name
            source = repo.git.at(repo.paths.root, repo.paths.root / path / ".git")
            present = source.run("cat-file", "-e", pinned, accept=ANY_STATUS).ok
            # A link in the submodule's place would lead a checkout out of the worktree.
            if not present or (root / path).resolve() != root.resolve() / path:
                yield Submodule(root, path, pinned, None)
                continue
            index = git_dir / f"index-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
            git = source.at(root / path, repo.paths.root / path / ".git")
            git = git.with_env(GIT_INDEX_FILE=str(index))
            yield Submodule(root, path, pinned, git.with_settings(["core.sparseCheckout=false"]))
            yield from within(source, pinned, f"{path}/")

    return list(within(repo.git, commit, ""))
