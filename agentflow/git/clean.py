"""Removing the worktrees and branches of a run that is not live."""

from dataclasses import dataclass, field

from agentflow.core.errors import RunHalted
from agentflow.git.command import os_errors_halt_run
from agentflow.git.merging import merge_trees
from agentflow.git.recovery import rescue
from agentflow.git.repository import SAVED, Repository, saved_ref
from agentflow.git.worktree import Worktree, holds_work
from agentflow.git.worktree_paths import WorktreePaths, delete, worktree_names

_HEADS = "refs/heads/"


@dataclass
class Cleaned:
    worktrees: list[str] = field(default_factory=list)  # The folders that were removed.
    branches: list[str] = field(default_factory=list)
    saved: dict[str, str] = field(default_factory=dict)  # Refs with work that the user lacks.
    folders: list[str] = field(default_factory=list)  # Those with work that git must not hold.
    failures: list[str] = field(default_factory=list)  # Why some worktrees are still there.
    dropped: list[str] = field(default_factory=list)  # The refs that a purge deleted.
    kept: list[str] = field(default_factory=list)  # Branches that the user has checked out.


@os_errors_halt_run()
def clean(repo: Repository, run: str, branch: str, *, purge: bool) -> Cleaned:
    """Every branch goes on as a ref under refs/agentflow/, unless `purge` drops those too."""
    cleaned = Cleaned()
    tip = repo.tip(branch)
    for name in worktree_names(repo, run):
        folders = WorktreePaths.of(repo, run, name)
        try:
            if not purge and holds_work(name):
                rescue(Worktree(repo, run, name, tip or repo.head(), f"{branch}-{name}"))
            with os_errors_halt_run():
                folders.remove()
        except RunHalted as error:
            cleaned.failures.append(f"Kept {folders.files}. {error.cause}")
        else:
            cleaned.worktrees.append(str(folders.files))
    if cleaned.failures:  # A worktree that stays needs its branch.
        return cleaned
    delete(repo.paths.worktrees / run)
    _remove_branches(repo, branch, cleaned)
    refs = _refs(repo, f"{SAVED}{run}")
    if purge:
        _change_refs(repo, "delete", refs)
        cleaned.dropped = list(refs)
        delete(repo.saved_folder / run)
    else:
        cleaned.saved = _worth_naming(repo, refs, saved_ref(branch))
        cleaned.folders = sorted(map(str, (repo.saved_folder / run).glob("[!.]*")))
    return cleaned


def _refs(repo: Repository, stem: str, *filters: str) -> dict[str, str]:
    """The ref `stem` and those that begin with it and a hyphen, with their commits."""
    listed = repo.git.run(
        "for-each-ref", "--format=%(refname) %(objectname)", *filters, "--", stem, f"{stem}-*"
    )
    return dict(line.split(" ") for line in listed.line.splitlines())


def _remove_branches(repo: Repository, run_branch: str, cleaned: Cleaned) -> None:
    in_use = repo.checked_out()
    doomed = {}
    saved = _refs(repo, saved_ref(run_branch))
    for ref, commit in _refs(repo, _HEADS + run_branch).items():
        branch = ref.removeprefix(_HEADS)
        if branch != run_branch and not repo.claim_file(branch).exists():
            continue
        if branch in in_use:
            cleaned.kept.append(branch)
            continue
        # An earlier clean may have saved a commit that a resumed task then left behind.
        earlier = saved.get(saved_ref(branch))
        if earlier and not repo.contains(commit, earlier):
            repo.rescue_from(branch, earlier)
        doomed[branch] = commit
    _change_refs(repo, "update", {saved_ref(branch): tip for branch, tip in doomed.items()})
    _change_refs(repo, "delete", {_HEADS + branch: tip for branch, tip in doomed.items()})
    cleaned.branches = list(doomed)
    for branch in cleaned.branches:
        repo.claim_file(branch).unlink(missing_ok=True)


def _change_refs(repo: Repository, verb: str, refs: dict[str, str]) -> None:
    for ref in refs:
        repo.unlock(ref)
    commands = "".join(f"{verb} {ref} {commit}\n" for ref, commit in refs.items())
    repo.git.run("update-ref", "--stdin", stdin=commands.encode())


def _worth_naming(repo: Repository, refs: dict[str, str], run_ref: str) -> dict[str, str]:
    """Without what the user's branches hold, and tasks that add nothing to the run's result."""
    ours = ("--exclude=agentflow/*", "--exclude=agentflow-*")
    commits = "".join(f"{commit}\n" for commit in refs.values()).encode()
    lacking = repo.git.run("rev-list", "--stdin", "--not", *ours, "--branches", stdin=commits)
    unheld = set(lacking.line.split())
    result = refs.get(run_ref)
    result_tree = result and repo.tree(result)

    def landed(commit: str) -> bool:
        return result is not None and merge_trees(repo.git, result, commit).tree == result_tree

    return {
        ref: commit
        for ref, commit in refs.items()
        if commit in unheld and (ref == run_ref or not landed(commit))
    }
