"""Resets the checks' worktree to a commit, and keeps what the setup made where that is valid."""

import os
from collections.abc import Callable
from pathlib import Path

from agentflow.checks import leftovers
from agentflow.checks.leftovers import Listing, delete_others, list_files
from agentflow.core.protocols import Shell
from agentflow.ecosystems.files import is_inside, scan
from agentflow.ecosystems.generated import Trait, has_trait, in_dependency
from agentflow.ecosystems.manifests import affects_install, is_manifest
from agentflow.ecosystems.registry import ecosystems
from agentflow.git.command import os_errors_halt_run
from agentflow.git.copies import copy_in
from agentflow.git.files import delete
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.sandbox.shell import HOME_FOLDER


class CheckWorktree:
    def __init__(
        self, repo: Repository, worktree: Worktree, shell: Shell, given_setup: str | None
    ) -> None:
        self.worktree = worktree
        self._repo = repo
        self._given_setup = given_setup
        self._private = [shell.scratch, shell.private / HOME_FOLDER]
        self._private_files: Listing = {}
        self._copies: Listing = {}  # The files that were copied for `.worktreeinclude`.
        self._prepared: Listing = {}  # The copies, and what the setup made beside them.
        self._built = False  # The setup's work is valid only for the commit that it ran on.
        self._builds_dependencies = False  # The setup may have built some of the dependencies.
        self._copies_source = False  # Some dependencies are copies of the project's folders.
        self._edited = False  # The setup changed tracked files, which every reset undoes.

    @os_errors_halt_run()
    def record_start(self) -> None:
        self._private_files = list_files(self._private)
        self._copies = self._prepared = list_files(self._untracked())

    @os_errors_halt_run()
    def record_setup(self, *, failed: bool) -> None:
        self._private_files = list_files(self._private)
        self._prepared = {
            path: state
            for path, state in list_files(self._untracked()).items()
            if path in self._copies or not _is_byproduct(f"{path.parent.name}/{path.name}")
        }
        edited = self.worktree.git.run("diff", "-z", "--name-only", "--ignore-submodules").fields
        self._edited = not all(map(_is_byproduct, edited))
        made = any(self._prepared[path] for path in self._prepared.keys() - self._copies.keys())
        project = scan(self.worktree.path, depth=1)
        self._copies_source = any(one.packages.copies_source(project) for one in ecosystems())
        self._builds_dependencies = leftovers.may_build(self._given_setup, project)
        self._built = failed or made or self._builds_dependencies or self._copies_source

    @os_errors_halt_run()
    def reset(self, commit: str) -> bool:
        """Return whether the last setup is still valid."""
        last = self.worktree.head
        changed = [] if last == commit else self._repo.changed_files(last, commit)
        self.worktree.reset_and_clean(commit)
        delete_others(self._private, self._private_files, keep_edits=True)
        new_inputs = any(map(affects_install, changed))
        deleted = any(not (self.worktree.path / path).exists() for path in changed)
        if new_inputs or deleted:
            self._delete(leftovers.stale_outputs)
        outdated = new_inputs or self._edited or (self._built and bool(changed))
        if not outdated and delete_others(self._untracked(), self._prepared):
            return True
        # An installer need not remove a package that is dropped, nor renew its copy of the source.
        reinstall = new_inputs or self._copies_source or (deleted and self._builds_dependencies)
        if reinstall:
            self._delete(lambda path: [path] * leftovers.is_installed(path))
        self._touch_manifests(changed)
        if not delete_others(self._untracked(), self._copies) or reinstall:
            copy_in(self._repo, self.worktree.path, self.worktree.copied)
        self._copies = self._prepared = list_files(self._untracked())
        self._built = self._edited = False
        return False

    @os_errors_halt_run()
    def installed_paths(self) -> list[str]:
        """The paths that the setup made, or none if copying them would not replace an install."""
        worktree = self.worktree
        elsewhere = self._repo.outside_packages or worktree.submodules_at(worktree.head)
        if self._edited or self._built or elsewhere or any(map(in_dependency, worktree.copied)):
            return []
        names = (path.relative_to(worktree.path).as_posix() for path in self._untracked())
        return [name for name in names if not any(is_inside(one, name) for one in worktree.copied)]

    def _delete(self, choose: Callable[[Path], list[Path]]) -> None:
        for path in [each for found in leftovers.walk(self._untracked()) for each in choose(found)]:
            delete(path)

    def _touch_manifests(self, changed: list[str]) -> None:
        """An installer may reuse its last build of a folder, unless the manifest there is newer."""
        names = [name for one in ecosystems() for name in one.packages.rebuild_triggers]
        for folder in {parent for path in changed for parent in Path(path).parents}:
            for name in names:
                if (manifest := self.worktree.path / folder / name).is_file():
                    os.utime(manifest, follow_symlinks=False)

    def _untracked(self) -> list[Path]:
        """Ignored files are included. A folder with no tracked file is listed as one path."""
        found = self.worktree.git.run("ls-files", "-z", "--others", "--directory").fields
        return [self.worktree.path / path for path in found]


def _is_byproduct(path: str) -> bool:
    """Whether a setup can write this file, such as a lock file, without building anything."""
    return is_manifest(path) or any(has_trait(part, Trait.BYPRODUCT) for part in path.split("/"))
