"""One task's checkout, outside the user's."""

import os
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from agentflow.core.dependencies import in_dependency
from agentflow.git import changes
from agentflow.git.authorship import Authorship
from agentflow.git.blobs import list_tree
from agentflow.git.changes import Change, Selection, Status
from agentflow.git.command import ANY_STATUS, os_errors_halt_run
from agentflow.git.copies import copy_in
from agentflow.git.merging import MARKED, merge_trees
from agentflow.git.repository import Repository
from agentflow.git.saved import SavedFiles
from agentflow.git.selector import Selector
from agentflow.git.submodules import Submodules
from agentflow.git.worktree_paths import WorktreePaths, delete, delete_with_parents
from agentflow.process import STILL_RUNNING

_COMMIT = ("commit", "--no-gpg-sign", "--cleanup=whitespace", "--allow-empty-message", "--file=-")
_COMMITTED = re.compile(r"\[[^]]* ([0-9a-f]{40,64})\]")
_FAST_FORWARD = (
    *("merge", "-q", "--ff-only"),
    *("--no-autostash", "--no-verify-signatures", "--no-overwrite-ignore"),
)
_surveying = threading.Lock()
_surveys: WeakKeyDictionary[Repository, dict[str, tuple[frozenset[str], bool]]] = (
    WeakKeyDictionary()
)


def holds_work(name: str) -> bool:
    """No task's id begins with `_`, as the name of the checks' worktree does."""
    return not name.startswith("_")


class Worktree:
    """Calls that change it are made one at a time."""

    def __init__(
        self, repo: Repository, run: str, name: str, commit: str, branch: str | None = None
    ) -> None:
        self._repo = repo
        self.run = run
        self.name = name
        self.folders = WorktreePaths.of(repo, run, name)
        self.path = self.folders.files
        self.branch = branch
        self.head = commit
        # A git that outlives us is still writing for the worker, and not for the user.
        self.git = replace(repo.git.at(self.path, self.folders.git_dir), inherited=(STILL_RUNNING,))
        self.copied, has_submodules = _survey(repo, run, commit)
        self.selector = Selector(repo, self.git, self.copied, Authorship(), commit)
        self.saved_files = SavedFiles(self.selector, run, name)
        self._submodules = Submodules(self.folders, self.selector, present=has_submodules)

    @classmethod
    def open(
        cls, repo: Repository, run: str, name: str, commit: str, branch: str | None = None
    ) -> "Worktree":
        worktree = cls(repo, run, name, commit, branch)
        worktree.check_out()
        return worktree

    @os_errors_halt_run()
    def check_out(self) -> None:
        """Make the files exactly `head`. For a task's worktree, call `recovery.rescue` first."""
        if self.branch:
            self._repo.claim(self.branch)
        if not self._create():
            self._reuse()
        self.copy_local_files()

    @os_errors_halt_run()
    def copy_local_files(self) -> None:
        missing = [path for path in self.copied if not os.path.lexists(self.path / path)]
        copy_in(self._repo, self.path, self.copied)
        self.selector.authorship.provide(self.path, [p for p in missing if not in_dependency(p)])

    @os_errors_halt_run()
    def store_authorship(self) -> None:
        self.selector.authorship.store(self.folders)

    @os_errors_halt_run()
    def pending(self) -> Selection:
        """What a snapshot would do now."""
        return self._select(changes.scan(self.git, self.head), hold_large=True)

    @os_errors_halt_run()
    def snapshot(self, message: str, *, hold_large: bool = False) -> Selection:
        """Commit what has been written, as one commit on `head`."""
        status = changes.scan(self.git, self.head)
        selection = self._select(status, hold_large=hold_large)
        in_order = (status.head, status.branch) == (self.head, self.branch) and not status.staged
        in_order = in_order and not self.folders.leftovers()
        if not (in_order and self._commit_in_place(selection, message)):
            self._commit_afresh(status, selection, message)
        return selection

    @os_errors_halt_run()
    def merge_tip(self, tip: str) -> list[str]:
        """Merge and commit, markers and all. Returns the files in conflict."""
        commit, conflicts = self._merged_with(tip)
        if not self._fast_forward(commit):
            self._reset(commit)
        return [path if kind == MARKED else f"{path} ({kind})" for path, kind in conflicts.items()]

    @os_errors_halt_run()
    def catch_up(self, tip: str) -> bool:
        commit, conflicts = self._merged_with(tip)
        return not conflicts and self._fast_forward(commit)

    @os_errors_halt_run()
    def switch(self, commit: str) -> None:
        """Make the files exactly `commit`. What a snapshot would pass over, or ignore, stays."""
        self._reset(commit)
        found = changes.scan(self.git).changes
        base = self.selector.base if holds_work(self.name) else commit
        selection = changes.select(self.git, base, found, self.copied)
        untracked = [path for path, change in selection.kept.items() if change.new]
        for path in untracked:
            delete_with_parents(self.path / path)
        for path in self._submodules.edits(self.head).kept:
            delete(self.path / path)

    @os_errors_halt_run()
    def restore(self, pathspec: str) -> None:
        """Undo what was done to the tracked files that match, if there are any."""
        self.git.run("checkout", "-q", self.head, "--", pathspec, accept=(0, 1))

    @os_errors_halt_run()
    def remove(self) -> None:
        self._rescue_submodule_edits(self.head)
        self.folders.remove()

    @os_errors_halt_run()
    def mend(self) -> tuple[str, bool]:
        """Make git usable here. Gives the commit at HEAD, and whether it was ever checked out."""
        self.folders.clear_locks()
        head = self.git.run("rev-parse", "-q", "--verify", "HEAD^{commit}", accept=ANY_STATUS)
        found = head.line if head.ok else self._branch_tip() or self.head
        whole = self.folders.registered and (self.folders.git_dir / "index").exists()
        whole = whole and head.ok and (self.path / ".git").exists()
        if whole and self.git.run("ls-files", "--", ".git", accept=ANY_STATUS).ok:
            return found, True
        self.folders.register(found)
        self.git.run("read-tree", found)
        return found, False

    def commit_on(self, parent: str, files: Mapping[str, Change], message: str) -> str:
        """A commit with these files as they are on disk. Neither HEAD nor the branch moves."""
        if not files:
            return parent
        tree = changes.write_tree(self.git, parent, files)
        if tree == self._repo.tree(parent):
            return parent
        return self._repo.commit(tree, [parent], message)

    def rescue_commit(self, commit: str) -> str | None:
        """Give a commit a ref, unless the branch or `head` holds it."""
        if commit == self._branch_tip() or self._repo.contains(self.head, commit):
            return None
        return self._repo.rescue(f"{self.run}-{self.name}", commit)

    def rescue_submodules(self, commit: str) -> None:
        self._submodules.find(commit)
        self._rescue_submodule_edits(commit)
        self._submodules.find(None)

    @os_errors_halt_run()
    def commit_tree(self, tree: str, message: str) -> None:
        """Commit this tree, and make the files match it."""
        self._reset(self._repo.commit(tree, [self.head], message))

    @os_errors_halt_run()
    def uncommit(self) -> None:
        """Take back the last commit, and leave the files as they are."""
        self.head = self.git.run("rev-parse", "--verify", f"{self.head}^").line
        self.git.run("reset", "-q", self.head, "--")
        logs = ["HEAD", f"refs/heads/{self.branch}"] if self.branch else ["HEAD"]
        self.git.run("reflog", "expire", "--expire=now", *logs, accept=ANY_STATUS)

    def _create(self) -> bool:
        """The usual case, in one git process: no folder yet, and no branch."""
        if self.folders.exist:
            return False
        self.folders.register(self.head)
        where = ("--no-track", "-b", self.branch) if self.branch else ("--detach",)
        if not self.git.run("checkout", "-qf", *where, self.head, "--", accept=ANY_STATUS).ok:
            return False
        self._submodules.populate(self.head)
        return True

    def _reuse(self) -> None:
        if self.branch:
            self._repo.require_unused(self.branch)
        self.mend()
        self.folders.link()
        self._rescue_branch(self.head)
        self._take_back_head()
        self.switch(self.head)

    def _select(self, status: Status, *, hold_large: bool) -> Selection:
        selection = self.selector.select(self.head, status, hold_large=hold_large)
        edits = self._submodules.edits(self.head)
        in_submodules = [*status.submodules, *edits.kept, *edits.uncommittable]
        selection.uncommittable |= dict.fromkeys(in_submodules, "is inside a submodule")
        return selection

    def _commit_in_place(self, selection: Selection, message: str) -> bool:
        """The usual case, in one or two git processes."""
        if not selection.kept:
            return True
        if self._submodules.present:  # `git commit` may run git inside them.
            return False
        some_stay_out = selection.uncommittable or selection.large
        tracked_only = not some_stay_out and not any(c.new for c in selection.kept.values())
        if not tracked_only:
            changes.stage(self.git, selection.kept)
        command = (*_COMMIT, "--all") if tracked_only else _COMMIT
        output = self.git.run(*command, stdin=self._repo.message(message), accept=ANY_STATUS)
        if committed := _COMMITTED.match(output.line):
            self.head = committed[1]
        return bool(committed)

    def _commit_afresh(self, status: Status, selection: Selection, message: str) -> None:
        """Commit the files whatever an agent did to HEAD, the branch and the index."""
        commit = self.commit_on(self.head, selection.kept, message)
        if status.branch != self.branch:
            self._rescue_branch(self.head, status.head)
        self._take_back_head()
        self.git.run("reset", "-q", commit, "--")
        self.head = commit

    def _branch_tip(self) -> str | None:
        return self._repo.resolve(f"refs/heads/{self.branch}") if self.branch else None

    def _rescue_branch(self, *kept: str | None) -> None:
        tip = self._branch_tip()
        if tip and not any(commit and self._repo.contains(commit, tip) for commit in kept):
            self._repo.rescue(f"{self.run}-{self.name}", tip)

    def _take_back_head(self) -> None:
        self.folders.clear_locks()
        for mark in self.folders.leftovers():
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
        git = self.git.at(self._repo.paths.root, self.folders.git_dir)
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
        self._submodules.populate(self.head)

    def _rescue_submodule_edits(self, parent: str) -> None:
        """No branch can hold them, so they are saved as ordinary files in the submodule's place."""
        if not holds_work(self.name):
            return
        edits = self._submodules.edits(self.head)
        work = self.commit_on(parent, edits.kept, "Save edits inside submodules")
        if work != parent:
            self._repo.rescue(f"{self.run}-{self.name}", work)
        self.saved_files.save(parent, edits.uncommittable, label="left")


def _survey(repo: Repository, run: str, commit: str) -> tuple[frozenset[str], bool]:
    """Once for a run: the files to copy, and whether it has submodules, which no task can add."""
    with _surveying:
        runs = _surveys.setdefault(repo, {})
        if run not in runs:
            runs[run] = repo.local_files(), bool(list_tree(repo.git, commit, "commit"))
        return runs[run]
