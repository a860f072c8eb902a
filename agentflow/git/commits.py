"""Reads the commits of a run's branch, and copies them onto other parents."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from agentflow.git import conflicts
from agentflow.git.adjacent import merge_adjacent
from agentflow.git.repository import Merge, Repository
from agentflow.git.trees import merge_trees

# Only a message's last lines count, since a model wrote the rest.
_TRAILERS = re.compile(r"\nAgentflow-Run: (.+)\nAgentflow-Task: (.+)\s*\Z")
_AUTHOR = re.compile(r"^author (.*?) ?<(.*)> (\d+ \S+)$", re.M)
_EXAMPLES = 5


@dataclass(frozen=True)
class Commit:
    id: str
    tree: str
    parents: list[str]
    author: tuple[str, ...]  # The name, the address and the date.
    message: str
    signed: bool

    @property
    def made_by(self) -> tuple[str, str] | None:
        """The run and the task."""
        found = _TRAILERS.search(self.message)
        return (found[1], found[2]) if found else None

    @property
    def text(self) -> str:
        """The message without our trailers."""
        return _TRAILERS.sub("", self.message).strip()

    def task_of(self, run: str) -> str | None:
        return made_by[1] if (made_by := self.made_by) and made_by[0] == run else None


def list_commits(repo: Repository, tip: str, *excluded: str) -> list[Commit]:
    """Oldest first. `excluded` are commits, or options of `git rev-list` such as --remotes."""
    listed = repo.git.run("rev-list", "--reverse", "--topo-order", tip, "--not", *excluded, "--")
    return read_commits(repo, listed.line.split())


def read_commits(repo: Repository, ids: Sequence[str]) -> list[Commit]:
    contents = list(repo.read_blobs(ids)) if ids else []
    return [_parse(*each) for each in zip(ids, contents, strict=True)]


def merged_tasks(repo: Repository, branch: str, base: str, run: str) -> dict[str, str]:
    """The last commit of each of the run's tasks that the branch holds."""
    commits = list_commits(repo, tip, base) if (tip := repo.tip(branch)) else []
    return {task: commit.id for commit in commits if (task := commit.task_of(run))}


def is_edited_merge(repo: Repository, commit: Commit) -> bool:
    is_merge = len(commit.parents) > 1
    return is_merge and merge_trees(repo.git, *commit.parents[:2]).tree != commit.tree


def latest_subjects(repo: Repository, commit: str) -> tuple[str, ...]:
    listing = ("rev-list", f"-{_EXAMPLES}", "--no-merges", "--no-commit-header", "--format=%s")
    subjects = repo.git.run(*listing, commit, "--").data.decode(errors="replace").splitlines()
    return tuple(repo.secrets.redact(subject)[:100] for subject in subjects)


def copy_commit(
    repo: Repository, commit: Commit, tree: str, parent: str, *, sign: bool = False
) -> str:
    """It keeps the author and the message. Signing may ask for a passphrase on the terminal."""
    names = (f"GIT_AUTHOR_{part}" for part in ("NAME", "EMAIL", "DATE"))
    git = repo.git.with_env(**dict(zip(names, commit.author, strict=False)))
    arguments = ("commit-tree", *["-S"] * sign, "-p", parent, tree)
    return git.run(*arguments, stdin=commit.message.encode(), as_user=sign).line


def amend(repo: Repository, commit: str, tree: str) -> str:
    """The commit with another tree, or its parent if it would then change nothing."""
    [old] = read_commits(repo, [commit])
    parent = old.parents[0]
    return parent if tree == repo.tree(parent) else copy_commit(repo, old, tree, parent)


def cherry_pick(
    repo: Repository, commit: Commit, onto: str, *, adjacent: bool, locks: Collection[str] = ()
) -> Merge:
    """No ref moves. If `onto` has all of the change already, it is the result.

    With `adjacent`, changes to neighbouring lines are no conflict.
    """
    parent = commit.parents[0] if commit.parents else repo.empty_root()
    if parent == onto:
        return Merge(commit.id, commit.tree, {}, [])
    by_git = merge_trees(repo.git, repo.graft(onto, parent), commit.id)
    merged = merge_adjacent(repo.git, by_git) if adjacent else by_git
    merged = conflicts.resolve(repo.git, merged, keep_both=lambda _: True, locks=locks)
    return repo.commit_merged(onto, by_git, merged, partial(copy_commit, repo, commit, parent=onto))


def _parse(name: str, content: bytes) -> Commit:
    headers, _, message = content.decode(errors="replace").partition("\n\n")
    author = _AUTHOR.search(headers)
    return Commit(
        id=name,
        tree=headers.split()[1],
        parents=re.findall(r"^parent (\w+)$", headers, re.M),
        author=(author[1], author[2], f"@{author[3]}") if author and author[1] else (),
        message=message,
        signed="\ngpgsig" in headers,
    )
