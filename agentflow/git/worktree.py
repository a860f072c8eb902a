"""A git worktree outside the user's checkout, for one task or for the checks."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from agentflow.ecosystems.generated import in_dependency
from agentflow.ecosystems.prose import is_prose
from agentflow.git import changes, crypt
from agentflow.git.authorship import Authorship
from agentflow.git.changes import FileChange, Selection, Status
from agentflow.git.command import ANY_STATUS, os_errors_halt_run
from agentflow.git.conflicts import KeepBoth, resolve
from agentflow.git.copies import copy_in
from agentflow.git.files import delete, delete_with_parents
from agentflow.git.outside_packages import copy_outside_packages
from agentflow.git.repository import Repository
from agentflow.git.saved import SavedFiles
from agentflow.git.selector import Selector
from agentflow.git.submodules import Submodule, find_submodules
from agentflow.git.trees import MARKED, merge_trees
from agentflow.git.worktree_paths import WorktreePaths, unfinished_operations
from agentflow.process import STILL_RUNNING
from agentflow.prompts import render

_COMMIT = ("commit", "--no-gpg-sign", "--cleanup=whitespace", "--allow-empty-message", "--file=-")
_COMMITTED = re.compile(r"\[[^]]* ([0-9a-f]{40,64})\]")
_FAST_FORWARD = (
    *("merge", "-q", "--ff-only"),
    *("--no-autostash", "--no-verify-signatures", "--no-overwrite-ignore"),
)


def holds_work(name: str) -> bool:
    """Worktrees for checks and planning have names that begin with `_`, which no task's can."""
    return not name.startswith("_")


class Worktree:
    """It is not thread-safe. `head` is our last commit, whatever an agent has done to HEAD."""

    def __init__(
        self, repo: Repository, run: str, name: str, commit: str, branch: str | None = None
    ) -> None:
        self.repo = repo
        self.run = run
        self.name = name
        self.paths = WorktreePaths.of(repo, run, name)
        self.path = self.paths.files
        self.branch = branch
        self.head = commit
        # If a git outlives us, the stop watcher waits for it, so its writes count as the worker's.
        self.git = replace(repo.git.at(self.path, self.paths.git_dir), inherited=(STILL_RUNNING,))
        self.copied, self._has_submodules = repo.worktree_contents(run, commit)
        self.selector = Selector(repo, self.git, self.copied, Authorship(), commit)
        self.saved_files = SavedFiles(self.selector, run, name)
        self._submodules: list[Submodule] = []

    @classmethod
    def add(
        cls, repo: Repository, run: str, name: str, commit: str, branch: str | None = None
    ) -> "Worktree":
        worktree = cls(repo, run, name, commit, branch)
        worktree.checkout()
        return worktree

    @os_errors_halt_run()
    def checkout(self) -> None:
        """Make the files exactly `head`. For a task, call `save_unfinished_work` first."""
        if self.branch:
            self.repo.mark_branch(self.branch)
        if not self._create():
            self._reuse()
        self.copy_local_files()
        copy_outside_packages(self.repo.git, self.repo.outside_packages, self.path, self.paths.top)

    @os_errors_halt_run()
    def copy_local_files(self) -> None:
        missing = [path for path in self.copied if not os.path.lexists(self.path / path)]
        copy_in(self.repo, self.path, self.copied)
        self.selector.authorship.provide(self.path, [p for p in missing if not in_dependency(p)])

    def store_authorship(self) -> None:
        self.selector.authorship.store(self.paths)

    @os_errors_halt_run()
    def preview_commit(self) -> Selection:
        """What `commit` would take and leave out now, with large files held back."""
        return self._select(changes.scan(self.git, self.head), hold_large=True)

    @os_errors_halt_run()
    def commit(self, message: str, *, hold_large: bool = False) -> Selection:
        """Commit what has been written, as one commit on `head`."""
        status = changes.scan(self.git, self.head)
        selection = self._select(status, hold_large=hold_large)
        if not (self._is_undisturbed(status) and self._git_commit(selection, message)):
            commit = self.commit_files(self.head, selection.kept, message)
            if status.branch != self.branch:
                self._save_branch_tip(self.head, status.head)
            self._reattach_head()
            self.git.run("reset", "-q", commit, "--")
            self.head = commit
        return selection

    def commit_files(self, parent: str, files: Mapping[str, FileChange], message: str) -> str:
        """A commit with these files as they are on disk. Neither HEAD nor the branch moves."""
        tree = files and changes.write_tree(self.git, parent, files)
        if not tree or tree == self.repo.tree(parent):
            return parent
        return self.repo.commit_tree(tree, [parent], message)

    @os_errors_halt_run()
    def commit_tree(self, tree: str, message: str) -> None:
        """Commit this tree, and make the files match it."""
        self._reset_hard(self.repo.commit_tree(tree, [self.head], message))

    def undo_commit(self) -> None:
        """Take back the last commit, so that git can prune it, and leave the files as they are."""
        self.head = self.git.run("rev-parse", "--verify", f"{self.head}^").line
        self.git.run("reset", "-q", self.head, "--")
        logs = ["HEAD", f"refs/heads/{self.branch}"] if self.branch else ["HEAD"]
        self.git.run("reflog", "expire", "--expire=now", *logs, accept=ANY_STATUS)

    @os_errors_halt_run()
    def merge(
        self, tip: str, locks: Collection[str] = (), keep_both: KeepBoth = is_prose
    ) -> list[str]:
        """Merge and commit, with any conflict markers. Return the files in conflict.

        Where one of the `locks` conflicts, the tip's version is taken.
        """
        commit, conflicts = self._merge_commit(tip, locks, keep_both)
        if not self._fast_forward(commit):
            self._reset_hard(commit)
        return [path if kind == MARKED else f"{path} ({kind})" for path, kind in conflicts.items()]

    @os_errors_halt_run()
    def merge_if_clean(self, tip: str) -> bool:
        """Merge, unless that would conflict or overwrite something that is not committed."""
        commit, conflicts = self._merge_commit(tip)
        return not conflicts and self._fast_forward(commit)

    @os_errors_halt_run()
    def reset_and_clean(self, commit: str) -> None:
        """Make the files exactly `commit`. Those that no commit would take are left alone."""
        self._reset_hard(commit)
        found = changes.scan(self.git).changes
        base = self.selector.base if holds_work(self.name) else commit
        for path, change in changes.select(self.git, base, found, self.copied).kept.items():
            if change.new:
                delete_with_parents(self.path / path)
        for path in self._submodule_edits(self._submodules).kept:
            delete(self.path / path)

    def restore(self, pathspec: str) -> None:
        """Undo what was done to the tracked files that match, if there are any."""
        self.git.run("checkout", "-q", self.head, "--", pathspec, accept=(0, 1))

    @os_errors_halt_run()
    def remove(self) -> None:
        self.save_submodule_edits(self.head, self._submodules)
        self.paths.remove()

    @os_errors_halt_run()
    def repair(self) -> tuple[str, bool]:
        """Make git usable here. Return the commit at HEAD, and whether the worktree was intact."""
        self.paths.clear_locks()
        head = self.git.run("rev-parse", "-q", "--verify", "HEAD^{commit}", accept=ANY_STATUS)
        found = head.line if head.ok else self.branch_tip() or self.head
        intact = self.paths.registered and (self.paths.git_dir / "index").exists()
        intact = intact and head.ok and (self.path / ".git").exists()
        if intact and self.git.run("ls-files", "--", ".git", accept=ANY_STATUS).ok:
            return found, True
        self.paths.register(found)
        self.git.run("read-tree", found)
        return found, False

    def branch_tip(self) -> str | None:
        return self.repo.rev_parse(f"refs/heads/{self.branch}") if self.branch else None

    def save_commit(self, commit: str) -> str:
        return self.repo.save_commit(f"{self.run}-{self.name}", commit)

    def submodules_at(self, commit: str) -> list[Submodule]:
        return find_submodules(self.paths, commit) if self._has_submodules else []

    def save_submodule_edits(self, parent: str, submodules: list[Submodule]) -> None:
        """No branch can hold them, so they are saved as ordinary files in the submodule's place."""
        if not (submodules and holds_work(self.name)):
            return
        edits = self._submodule_edits(submodules)
        if (
            work := self.commit_files(parent, edits.kept, "Save edits inside submodules")
        ) != parent:
            self.save_commit(work)
        self.saved_files.save(parent, edits.uncommittable, label="left")

    def _create(self) -> bool:
        """In the usual case there is no folder and no branch yet, and one git process is enough."""
        if self.paths.exist:
            return False
        self.paths.register(self.head)
        where = ("--no-track", "-b", self.branch) if self.branch else ("--detach",)
        if not self.git.run("checkout", "-qf", *where, self.head, "--", accept=ANY_STATUS).ok:
            return False
        self._set_head(self.head)
        return True

    def _reuse(self) -> None:
        if self.branch:
            self.repo.require_not_checked_out(self.branch)
        self.repair()
        self.paths.link()
        self._save_branch_tip(self.head)
        self._reattach_head()
        self.reset_and_clean(self.head)

    def _select(self, status: Status, *, hold_large: bool) -> Selection:
        selection = self.selector.select(self.head, status, hold_large=hold_large)
        edits = self._submodule_edits(self._submodules)
        in_submodules = [*status.submodules, *edits.kept, *edits.uncommittable]
        selection.uncommittable |= dict.fromkeys(in_submodules, render("git.in_submodule"))
        return selection

    def _submodule_edits(self, submodules: list[Submodule]) -> Selection:
        written = self.selector.authorship.written
        paths = [path for submodule in submodules for path in submodule.edited_files(written)]
        return self.selector.select_files(self.head, paths)

    def _is_undisturbed(self, status: Status) -> bool:
        """Whether the agent has left HEAD, the branch and the index alone."""
        git_dir = self.paths.git_dir
        busy = (git_dir / "index.lock").exists() or unfinished_operations(git_dir)
        return (status.head, status.branch) == (self.head, self.branch) and not (
            status.staged or busy
        )

    def _git_commit(self, selection: Selection, message: str) -> bool:
        """Try a plain `git commit`, which takes far fewer processes than `commit_files` does."""
        if not selection.kept:
            return True
        if self._has_submodules:  # `git commit` may run git inside them.
            return False
        some_stay_out = selection.uncommittable or selection.large
        tracked_only = not some_stay_out and not any(c.new for c in selection.kept.values())
        if not tracked_only:
            changes.stage(self.git, selection.kept)
        command = (*_COMMIT, "--all") if tracked_only else _COMMIT
        output = self.git.run(*command, stdin=self.repo.commit_message(message), accept=ANY_STATUS)
        if committed := _COMMITTED.match(output.line):
            self.head = committed[1]
        return bool(committed)

    def _save_branch_tip(self, *kept: str | None) -> None:
        """Give the branch's commit a ref, unless one of the `kept` commits contains it."""
        tip = self.branch_tip()
        if tip and not any(commit and self.repo.contains(commit, tip) for commit in kept):
            self.save_commit(tip)

    def _reattach_head(self) -> None:
        """Undo what an agent's own git did: a switch, a stale lock, an unfinished merge."""
        self.paths.clear_locks()
        for path in unfinished_operations(self.paths.git_dir):
            delete(path)
        if self.branch:
            self.repo.remove_ref_lock(f"refs/heads/{self.branch}")
            self.git.run("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")
        else:
            self.git.run("update-ref", "--no-deref", "HEAD", self.head)

    def _merge_commit(
        self, tip: str, locks: Collection[str] = (), keep_both: KeepBoth = is_prose
    ) -> tuple[str, dict[str, str]]:
        common, base, other = self.repo.merge_base(self.head, tip), self.selector.base, tip
        if common != base and not self.repo.contains(tip, base):
            # The task began on a commit that then failed to merge. Leave that commit's changes out.
            other = self.repo.graft(tip, base)
        elif common in (self.head, tip):
            return (self.head if common == tip else tip), {}
        # The markers are labelled with our HEAD. The merge attributes come from the user's
        # checkout, as they do for the merge queue.
        merged = merge_trees(self.git.at(self.repo.paths.root, self.paths.git_dir), "HEAD", other)
        merged = resolve(self.repo.git, merged, keep_both=keep_both, locks=locks, tip_is_ours=False)
        commit = self.repo.commit_tree(merged.tree, [self.head, tip], "Merge the run's branch")
        return commit, merged.conflicts

    def _fast_forward(self, commit: str) -> bool:
        if commit != self.head:
            if not self.git.run(*_FAST_FORWARD, commit, accept=ANY_STATUS).ok:
                return False
            self._set_head(commit)
        return True

    def _reset_hard(self, commit: str) -> None:
        self.git.run("reset", "-q", "--hard", commit, "--")
        self._set_head(commit)

    def _set_head(self, commit: str) -> None:
        """Record the commit that git has checked out, and fill its submodules, which git leaves."""
        self.save_submodule_edits(self.head, self._submodules)
        self.head = commit
        if self.repo.crypt_keys:
            crypt.mark_unchanged(self.git, self.repo.crypt_keys)
        self._submodules = self.submodules_at(commit)
        for submodule in self._submodules:
            submodule.populate()
