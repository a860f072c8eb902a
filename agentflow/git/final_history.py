"""Makes a run's commits fit to publish. The files at the tip stay exactly as they were judged."""

from dataclasses import replace

from agentflow.git.commits import Commit, cherry_pick, copy_commit, list_commits, read_commits
from agentflow.git.repository import Repository


def unpublished_commits(repo: Repository, base: str, tip: str) -> list[Commit]:
    """Those since the last merge commit that are neither on the user's branch nor pushed."""
    commits = list_commits(repo, tip, base, repo.head(), "--remotes")
    merges = [index for index, commit in enumerate(commits) if len(commit.parents) != 1]
    return commits[merges[-1] + 1 :] if merges else commits


def fold_corrections(repo: Repository, commits: list[Commit], run: str) -> list[Commit]:
    """Make each correction a part of its task's first commit, unless it builds on later ones."""
    index = 0
    while index < len(commits):
        tasks = [commit.task_of(run) for commit in commits]
        first = tasks.index(tasks[index]) if tasks[index] else index
        if first < index and (folded := _fold(repo, commits[first:], index - first)):
            commits = [*commits[:first], *folded]
        else:
            index += 1
    return commits


def sign_commits(repo: Repository, commits: list[Commit]) -> list[Commit]:
    """Raise GitFailed if git cannot sign."""
    first = next((index for index, one in enumerate(commits) if not one.signed), len(commits))
    return [*commits[:first], *_chain(repo, commits[first:], sign=True)]


def _fold(repo: Repository, commits: list[Commit], index: int) -> list[Commit] | None:
    """`commits[index]` corrects `commits[0]`, so every commit between them gets its change."""
    correction, corrected = commits[index], []
    for commit in commits[:index]:
        merge = cherry_pick(repo, correction, commit.id, adjacent=True)
        if not merge.commit:
            return None
        corrected.append(replace(commit, tree=merge.tree))
    corrected[0] = replace(corrected[0], message=correction.message)
    return _chain(repo, [*corrected, *commits[index + 1 :]])


def _chain(repo: Repository, commits: list[Commit], *, sign: bool = False) -> list[Commit]:
    """Copies of the commits, each on the one before."""
    ids: list[str] = []
    for commit in commits:
        parent = ids[-1] if ids else commit.parents[0]
        ids.append(copy_commit(repo, commit, commit.tree, parent, sign=sign))
    return read_commits(repo, ids)
