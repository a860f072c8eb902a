"""Reads the commits of a run's branch, and copies them onto other parents."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from agentflow.git.repository import Repository
from agentflow.git.trees import merge_trees

# Only a message's last lines count, since a model wrote the rest.
_TRAILERS = re.compile(r"\nAgentflow-Run: (.+)\nAgentflow-Task: (.+)\s*\Z")
_ANY_TRAILERS = re.compile(r"\n(\n[\w-]+: .+)+\Z")
_BY_A_RUN = re.compile(r"^Agentflow-Run: ", re.M)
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


def task_message(message: str, run: str, task: str) -> str:
    """Git takes only the last paragraph for trailers, so ours join any that the message has."""
    gap = "\n" if _ANY_TRAILERS.search(text := message.strip() or task) else "\n\n"
    return f"{text}{gap}Agentflow-Run: {run}\nAgentflow-Task: {task}"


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


def own_commit(repo: Repository, base: str) -> str:
    """`base`, without the commits at its tip that a run made and the user has not merged."""
    head = repo.rev_parse("HEAD")
    log = ("rev-list", "--first-parent", "--no-commit-header", "--format=%P%n%B%x00", base)
    for entry in repo.git.run(*log, *([f"^{head}"] if head else []), "--").fields:
        if not _BY_A_RUN.search(entry):
            break
        parents = entry.removeprefix("\n").partition("\n")[0].split()
        base = parents[0] if parents else repo.empty_root()
    return base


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
    """Copy a commit's author and message onto a tree. Signing may ask for a passphrase."""
    names = (f"GIT_AUTHOR_{part}" for part in ("NAME", "EMAIL", "DATE"))
    git = repo.git.with_env(**dict(zip(names, commit.author, strict=False)))
    arguments = ("commit-tree", *["-S"] * sign, "-p", parent, tree)
    return git.run(*arguments, stdin=commit.message.encode(), as_user=sign).line


def amend(repo: Repository, commit: str, tree: str) -> str:
    """The commit with another tree, or its parent if it would then change nothing."""
    [old] = read_commits(repo, [commit])
    parent = old.parents[0]
    return parent if tree == repo.tree(parent) else copy_commit(repo, old, tree, parent)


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
