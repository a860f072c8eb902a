"""One task's checkout, outside the user's."""

import os
import re
import threading
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from agentflow.workspace import changes
from agentflow.workspace.blobs import list_tree
from agentflow.workspace.changes import Change, Selection, Status
from agentflow.workspace.copies import copy_in
from agentflow.workspace.folders import Folders, delete, delete_with_parents
from agentflow.workspace.git import ANY_STATUS, halting
from agentflow.workspace.merging import MARKED, merge_trees
from agentflow.workspace.repository import Repository
from agentflow.workspace.secrets import withhold_keys
from agentflow.workspace.submodules import Submodule, find_submodules

_COMMIT = ("commit", "--no-gpg-sign", "--cleanup=whitespace", "--allow-empty-message", "--file=-")
_COMMITTED = re.compile(r"\[[^]]* ([0-9a-f]{40,64})\]")
_FAST_FORWARD = ("merge", "-q", "--ff-only", "--no-autostash", "--no-verify-signatures")
_surveying = threading.Lock()
_surveys: WeakKeyDictionary[Repository, dict[str, tuple[frozenset[str], bool]]] = (
    WeakKeyDictionary()
)


@dataclass(frozen=True)
class Snapshot:
    commit: str
    changed: bool
    # Paths that the commit lacks, each with why.
    left_out: dict[str, str] = field(default_factory=dict)  # Work that cannot be committed.
    passed_over: dict[str, str] = field(default_factory=dict)  # Probably not meant to be.


class Worktree:
    """Calls that change it are made one at a time. `dirty_paths` may be called at any moment."""

    def __init__(
        self, repo: Repository, run: str, name: str, commit: str, branch: str | None = None
    ) -> None:
        self._repo = repo
        self._name = f"{run}-{name}"
        self._folders = Folders.of(repo, run, name)
        self.path = self._folders.files
        self.branch = branch
        self.head = commit
        self.git = repo.git.at(self.path, self._folders.git_dir)
        self.copied, self._has_submodules = _survey(repo, run, commit)
        self._submodules: list[Submodule] = []

    @classmethod
    @halting()
    def open(
        cls, repo: Repository, run: str, name: str, commit: str, branch: str | None = None
    ) -> "Worktree":
        """A checkout of exactly `commit`. What an earlier one held beyond that is saved first."""
        worktree = cls(repo, run, name, commit, branch)
        if branch:
            repo.claim(branch)
        if not worktree._create():
            worktree._recover()
        copy_in(repo, worktree.path, worktree.copied)
        return worktree

    @halting()
    def dirty_paths(self) -> list[str]:
        head = self.head
        found = changes.scan(self.git, head).changes
        return sorted(changes.select(self.git, head, found, self.copied).kept)

    @halting()
    def snapshot(self, message: str) -> Snapshot:
        """Commit what has been written, as one commit on `head`."""
        before = self.head
        status = changes.scan(self.git, before)
        selection = self._select(before, status.changes)
        in_order = (status.head, status.branch) == (before, self.branch) and not status.staged
        in_order = in_order and not self._folders.leftovers()
        if not (in_order and self._commit_in_place(selection, message)):
            self._commit_afresh(status, selection, message)
        in_submodules = [*status.submodules, *self._submodule_edits().kept]
        left_out = dict.fromkeys(in_submodules, "is inside a submodule") | selection.left_out
        ignored = [path for path in status.ignored if not self._is_copied(path)]
        passed_over = selection.passed_over | changes.ignored_source(self.path, ignored)
        return Snapshot(self.head, self.head != before, left_out, passed_over)

    @halting()
    def merge_tip(self, tip: str) -> list[str]:
        """Merge and commit, markers and all. Returns the files in conflict."""
        commit, conflicts = self._merged_with(tip)
        if not self._fast_forward(commit):
            self._reset(commit)
        return [path if kind == MARKED else f"{path} ({kind})" for path, kind in conflicts.items()]

    @halting()
    def catch_up(self, tip: str) -> bool:
        commit, conflicts = self._merged_with(tip)
        return not conflicts and self._fast_forward(commit)

    @halting()
    def switch(self, commit: str) -> None:
        """Make the files exactly `commit`. What a snapshot would pass over, or ignore, stays."""
        self._reset(commit)
        found = changes.scan(self.git).changes
        selection = changes.select(self.git, commit, found, self.copied)
        untracked = [path for path, change in selection.kept.items() if change.new]
        for path in untracked:
            delete_with_parents(self.path / path)
        for path in self._submodule_edits().kept:
            delete(self.path / path)

    @halting()
    def restore(self, glob: str) -> None:
        """Undo what was done to the tracked files that match, if there are any."""
        self.git.run("checkout", "-q", self.head, "--", f":(glob){glob}", accept=(0, 1))

    @halting()
    def remove(self) -> None:
        self._rescue_submodule_edits(self.head)
        self._folders.remove()

    @halting()
    def rescue(self) -> None:
        """Save under a ref whatever is here, committed or not, beyond `head` and the branch."""
        self._folders.clear_locks()
        if not self._folders.registered:
            self._folders.register(self._branch_tip() or self.head)
        had_files = (self.path / ".git").exists() and (self._folders.git_dir / "index").exists()
        self._folders.link()
        found = self.git.run("rev-parse", "-q", "--verify", "HEAD", accept=(0, 1)).line or self.head
        if not had_files:
            self.git.run("read-tree", found)
        dirty = changes.scan(self.git, found).changes
        # Files that a checkout never got to write were not deleted by anyone.
        dirty = {path: change for path, change in dirty.items() if had_files or not change.deleted}
        work = self._commit_on(found, self._select(found, dirty), "Save unfinished work")
        if work != self._branch_tip() and not self._repo.contains(self.head, work):
            self._repo.rescue(self._name, work)
        if had_files:
            self._find_submodules(found)
            self._rescue_submodule_edits(found)
            self._submodules = []

    def _create(self) -> bool:
        """The usual case, in one git process: no folder yet, and no branch."""
        if self.path.exists() or self._folders.registered:
            return False
        self._folders.register(self.head)
        where = ("--no-track", "-b", self.branch) if self.branch else ("--detach",)
        if not self.git.run("checkout", "-qf", *where, self.head, "--", accept=ANY_STATUS).ok:
            return False
        self._populate_submodules()
        return True

    def _recover(self) -> None:
        if self.branch:
            self._repo.require_unused(self.branch)
        self.rescue()
        self._rescue_branch(self.head)
        self._take_back_head()
        self.switch(self.head)

    def _is_copied(self, path: str) -> bool:
        return path in self.copied or any(name.startswith(f"{path}/") for name in self.copied)

    def _select(self, base: str, found: dict[str, Change]) -> Selection:
        selection = changes.select(self.git, base, found, self.copied)
        changes.withhold_unreadable(self.path, selection)
        withhold_keys(self.git, base, selection, self._repo.secrets)
        return selection

    def _commit_in_place(self, selection: Selection, message: str) -> bool:
        """The usual case, in one or two git processes."""
        if not selection.kept:
            return True
        if self._has_submodules:  # `git commit` may run git inside them.
            return False
        tracked_only = not selection.left_out and not any(c.new for c in selection.kept.values())
        if not tracked_only:
            changes.stage(self.git, selection.kept)
        command = (*_COMMIT, "--all") if tracked_only else _COMMIT
        output = self.git.run(*command, stdin=self._repo.message(message), accept=ANY_STATUS)
        if committed := _COMMITTED.match(output.line):
            self.head = committed[1]
        return bool(committed)

    def _commit_afresh(self, status: Status, selection: Selection, message: str) -> None:
        """Commit the files whatever an agent did to HEAD, the branch and the index."""
        commit = self._commit_on(self.head, selection, message)
        if status.branch != self.branch:
            self._rescue_branch(self.head, status.head)
        self._take_back_head()
        self.git.run("reset", "-q", commit, "--")
        self.head = commit

    def _commit_on(self, parent: str, selection: Selection, message: str) -> str:
        if not selection.kept:
            return parent
        tree = changes.write_tree(self.git, parent, selection.kept)
        if tree == self._repo.tree(parent):
            return parent
        return self._repo.commit(tree, [parent], message)

    def _branch_tip(self) -> str | None:
        return self._repo.resolve(f"refs/heads/{self.branch}") if self.branch else None

    def _rescue_branch(self, *kept: str | None) -> None:
        tip = self._branch_tip()
        if tip and not any(commit and self._repo.contains(commit, tip) for commit in kept):
            self._repo.rescue(self._name, tip)

    def _take_back_head(self) -> None:
        self._folders.clear_locks()
        for mark in self._folders.leftovers():
            delete(mark)
        if self.branch:
            self._repo.unlock(f"refs/heads/{self.branch}")
            self.git.run("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
        else:
            self.git.run("update-ref", "--no-deref", "HEAD", self.head)

    def _merged_with(self, tip: str) -> tuple[str, dict[str, str]]:
        common = self._repo.merge_base(self.head, tip)
        if common in (self.head, tip):
            return (self.head if common == tip else tip), {}
        # Our HEAD, for the markers' label, with the attributes that the merge queue goes by.
        git = self.git.at(self._repo.paths.root, self._folders.git_dir)
        merged = merge_trees(git, "HEAD", tip)
        commit = self._repo.commit(merged.tree, [self.head, tip], "Merge the run's branch")
        return commit, merged.conflicts

    def _fast_forward(self, commit: str) -> bool:
        """Move on, unless that would overwrite something that is not committed."""
        if commit != self.head:
            if not self.git.run(*_FAST_FORWARD, commit, accept=ANY_STATUS).ok:
                return False
            self._arrive_at(commit)
        return True

    def _reset(self, commit: str) -> None:
        self.git.run("reset", "-q", "--hard", commit, "--")
        self._arrive_at(commit)

    def _arrive_at(self, commit: str) -> None:
        self._rescue_submodule_edits(self.head)
        self.head = commit
        self._populate_submodules()

    def _find_submodules(self, commit: str) -> None:
        if self._has_submodules:
            git_dir = self._folders.git_dir
            self._submodules = find_submodules(self._repo, self.path, git_dir, commit)

    def _populate_submodules(self) -> None:
        self._find_submodules(self.head)
        for submodule in self._submodules:
            submodule.populate()

    def _submodule_edits(self) -> Selection:
        edits = {
            path: Change(new=True) if os.path.lexists(self.path / path) else Change(deleted=True)
            for submodule in self._submodules
            for path in submodule.edits()
        }
        return self._select(self.head, edits)

    def _rescue_submodule_edits(self, parent: str) -> None:
        """No branch can hold them, so they are saved as ordinary files in the submodule's place."""
        work = self._commit_on(parent, self._submodule_edits(), "Save edits inside submodules")
        if work != parent:
            self._repo.rescue(self._name, work)


def _survey(repo: Repository, run: str, commit: str) -> tuple[frozenset[str], bool]:
    """Once for a run: the files to copy, and whether it has submodules, which no task can add."""
    with _surveying:
        runs = _surveys.setdefault(repo, {})
        if run not in runs:
            runs[run] = repo.local_files(), bool(list_tree(repo.git, commit, "commit"))
        return runs[run]
