"""Makes a run's commits fit to publish. The files at the tip stay exactly as they were judged."""

from dataclasses import replace
from itertools import pairwise

from agentflow.git.commits import Commit, copy_commit, list_commits, read_commits
from agentflow.git.merges import cherry_pick
from agentflow.git.repository import Repository


def unpublished_commits(repo: Repository, base: str, tip: str) -> list[Commit]:
    """The commits after the last merge commit that are neither pushed nor on the user's branch."""
    commits = list_commits(repo, tip, base, repo.head(), "--remotes")
    merges = [index for index, commit in enumerate(commits) if len(commit.parents) != 1]
    return commits[merges[-1] + 1 :] if merges else commits


def fold_correction(repo: Repository, commits: list[Commit], index: int) -> list[Commit] | None:
    """The commits, with the one at `index` as a part of the first.

    It is None if that correction changes what any commit between them has done.
    """
    correction, corrected = commits[index], []
    for commit in commits[:index]:
        merge = cherry_pick(repo, correction, commit.id, adjacent=True)
        if not merge.commit:
            return None
        corrected.append(replace(commit, tree=merge.tree))
    if _changed_lines(repo, corrected) != _changed_lines(repo, commits[:index]):
        return None
    corrected[0] = replace(corrected[0], message=correction.message)
    return _chain(repo, [*corrected, *commits[index + 1 :]])


def sign_commits(repo: Repository, commits: list[Commit]) -> list[Commit]:
    """Raise GitFailed if git cannot sign."""
    first = next((index for index, one in enumerate(commits) if not one.signed), len(commits))
    return [*commits[:first], *_chain(repo, commits[first:], sign=True)]


def _changed_lines(repo: Repository, commits: list[Commit]) -> list[bytes]:
    """For each commit but the first, how many lines it adds and removes in each file."""
    counts = ("diff-tree", "-r", "--numstat")
    return [repo.git.run(*counts, one.tree, other.tree).data for one, other in pairwise(commits)]


def _chain(repo: Repository, commits: list[Commit], *, sign: bool = False) -> list[Commit]:
    """Copies of the commits, each on the one before."""
    ids: list[str] = []
    for commit in commits:
        parent = ids[-1] if ids else commit.parents[0]
        ids.append(copy_commit(repo, commit, commit.tree, parent, sign=sign))
    return read_commits(repo, ids)
