"""Submodules in a worktree: plain files, read from the main checkout's copy with no network."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agentflow.git.command import ANY_STATUS, Git
from agentflow.git.files import files_under, is_folder
from agentflow.git.trees import list_tree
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

    def edited_files(self, written: Iterable[str]) -> list[str]:
        """A file that the submodule ignores counts only if it is in `written`."""
        if not is_folder(self.root / self.path):
            return []
        if not self.git:
            return list(files_under(self.root, self.path))
        listed = self.git.run("ls-files", "-z", "-m", "-o", "--exclude-standard").fields
        prefix = f"{self.path}/"
        names = [f":(literal){p.removeprefix(prefix)}" for p in written if p.startswith(prefix)]
        if names:
            listed += self.git.run("ls-files", "-z", "-o", "--", *names).fields
        return [prefix + name.removesuffix("/") for name in listed]


def find_submodules(paths: WorktreePaths, commit: str) -> list[Submodule]:
    """The submodules of `commit`, nested ones too, outermost first."""
    repo, root = paths.repo, paths.files

    def within(parent: Git, parent_commit: str, prefix: str) -> Iterator[Submodule]:
        for name, pinned in list_tree(parent, parent_commit, "commit").items():
            path = prefix + name
            source = repo.git.at(repo.paths.root, repo.paths.root / path / ".git")
            present = source.run("cat-file", "-e", pinned, accept=ANY_STATUS).ok
            # A link in the submodule's place would lead a checkout out of the worktree.
            if not present or (root / path).resolve() != root.resolve() / path:
                yield Submodule(root, path, pinned, None)
                continue
            index = paths.git_dir / f"index-{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"
            git = source.at(root / path, repo.paths.root / path / ".git")
            git = git.with_env(GIT_INDEX_FILE=str(index))
            yield Submodule(root, path, pinned, git.with_settings(["core.sparseCheckout=false"]))
            yield from within(source, pinned, f"{path}/")

    return list(within(repo.git, commit, ""))
