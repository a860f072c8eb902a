"""Puts one commit's change on top of another commit, with no checkout and without moving a ref."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from agentflow.git import conflicts
from agentflow.git.adjacent import merge_adjacent
from agentflow.git.commits import Commit, copy_commit, task_message
from agentflow.git.repository import Repository
from agentflow.git.trees import MergedTree, merge_trees

_CONFLICT_MARKER = "^(<{7}|>{7}) |^<{8,} HEAD"


@dataclass(frozen=True)
class Merge:
    commit: str | None  # None on a conflict.
    tree: str
    conflicts: dict[str, str]  # As in MergedTree.
    resolved: list[str]  # The files that git could not merge, and `conflicts.resolve` could.


def squash_merge(
    repo: Repository,
    onto: str,
    commit: str,
    *,
    message: str,
    run: str,
    task: str,
    locks: Sequence[str] = (),
    base: str | None = None,
) -> Merge:
    """One commit on `onto` with all that `commit` changed. No ref moves.

    If `onto` has all of that already, it is the result, and no trailer names the task.
    `base` is where the commit's own changes begin, if `onto` may not descend from that.
    """
    by_git = merge_trees(repo.git, repo.graft(onto, base) if base else onto, commit)
    merged = conflicts.resolve(repo.git, by_git, keep_both=lambda _: True, locks=locks)
    text = task_message(message, run, task)
    return _commit_merged(
        repo, onto, by_git, merged, lambda tree: repo.commit_tree(tree, [onto], text)
    )


def cherry_pick(
    repo: Repository, commit: Commit, onto: str, *, adjacent: bool, locks: Collection[str] = ()
) -> Merge:
    """Copy the commit's change onto `onto`, or return `onto` if it has all of that already.

    With `adjacent`, changes to neighbouring lines are no conflict.
    """
    parent = commit.parents[0] if commit.parents else repo.empty_root()
    if parent == onto:
        return Merge(commit.id, commit.tree, {}, [])
    by_git = merge_trees(repo.git, repo.graft(onto, parent), commit.id)
    merged = merge_adjacent(repo.git, by_git) if adjacent else by_git
    merged = conflicts.resolve(repo.git, merged, keep_both=lambda _: True, locks=locks)
    return _commit_merged(
        repo, onto, by_git, merged, partial(copy_commit, repo, commit, parent=onto)
    )


def conflict_markers(repo: Repository, before: str, after: str) -> list[str]:
    """The files that have more conflict markers than they had before."""

    def markers(commit: str, path: str) -> int:
        content = repo.cat_file(commit, path) or b""
        return len(re.findall(_CONFLICT_MARKER.encode(), content, re.MULTILINE))

    likely = [] if repo.crypt_keys else [f"-G{_CONFLICT_MARKER}"]  # It sees only cipher text.
    search = ("diff-tree", "-r", "-z", "-M", "--text", "--name-status", *likely)
    fields = iter(repo.git.run(*search, "--end-of-options", before, after, "--").fields)
    marked = []
    for kind in fields:
        old = next(fields)
        new = next(fields) if kind.startswith("R") else old
        if markers(after, new) > markers(before, old):
            marked.append(new)
    return marked


def _commit_merged(
    repo: Repository,
    onto: str,
    by_git: MergedTree,
    merged: MergedTree,
    commit: Callable[[str], str],
) -> Merge:
    """`merged` is `by_git` with what we could resolve. `commit` makes a commit of a tree."""
    resolved = [path for path in by_git.conflicts if path not in merged.conflicts]
    if merged.conflicts:
        return Merge(None, merged.tree, merged.conflicts, resolved)
    if merged.tree == repo.tree(onto) and not resolved:
        return Merge(onto, merged.tree, {}, [])
    return Merge(commit(merged.tree), merged.tree, {}, resolved)
