"""Removing the worktrees and branches of a run that is not live."""

from dataclasses import dataclass, field

from agentflow.core.errors import RunHalted
from agentflow.git.command import os_errors_halt_run
from agentflow.git.files import delete
from agentflow.git.recovery import save_unfinished_work
from agentflow.git.repository import Repository
from agentflow.git.saved_refs import SAVED, saved_ref
from agentflow.git.trees import merge_trees
from agentflow.git.worktree import Worktree, holds_work
from agentflow.git.worktree_paths import WorktreePaths, worktree_names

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
def clean(
    repo: Repository, run: str, branch: str, *, purge: bool, named: str | None = None
) -> Cleaned:
    """Each branch becomes a ref under refs/agentflow/, unless `purge` drops those too.

    A result's branch that the user has `named` is theirs, and stays.
    """
    cleaned = Cleaned()
    tip = repo.tip(named or branch) or repo.head()
    for name in worktree_names(repo, run):
        paths = WorktreePaths.of(repo, run, name)
        try:
            if not purge and holds_work(name):
                save_unfinished_work(Worktree(repo, run, name, tip, f"{branch}-{name}"))
            with os_errors_halt_run():
                paths.remove()
        except RunHalted as error:
            cleaned.failures.append(f"Kept {paths.files}. {error.cause}")
        else:
            cleaned.worktrees.append(str(paths.files))
    if cleaned.failures:  # A worktree that stays needs its branch.
        return cleaned
    delete(repo.paths.worktrees_of(run))
    _remove_branches(repo, branch, cleaned)
    refs = _refs(repo, f"{SAVED}{run}")
    if purge:
        _change_refs(repo, "delete", refs)
        cleaned.dropped = list(refs)
        delete(repo.saved_folder / run)
    else:
        cleaned.saved = _unmerged_refs(repo, refs, saved_ref(branch), repo.tip(named or branch))
        cleaned.folders = sorted(map(str, (repo.saved_folder / run).glob("[!.]*")))
    return cleaned


def _refs(repo: Repository, stem: str, *filters: str) -> dict[str, str]:
    """The ref `stem` and those that begin with it and a hyphen, with their commits."""
    listed = repo.git.run(
        "for-each-ref", "--format=%(refname) %(objectname)", *filters, "--", stem, f"{stem}-*"
    )
    return dict(line.split(" ") for line in listed.line.splitlines())


def _remove_branches(repo: Repository, run_branch: str, cleaned: Cleaned) -> None:
    in_use = repo.checked_out_branches()
    tips = {}
    saved = _refs(repo, saved_ref(run_branch))
    for ref, commit in _refs(repo, _HEADS + run_branch).items():
        branch = ref.removeprefix(_HEADS)
        if branch != run_branch and not repo.branch_marker(branch).exists():
            continue
        if branch in in_use:
            cleaned.kept.append(branch)
            continue
        # An earlier clean may have saved a commit that a resumed task then left behind.
        earlier = saved.get(saved_ref(branch))
        if earlier and not repo.contains(commit, earlier):
            repo.save_commit(branch, earlier)
        tips[branch] = commit
    _change_refs(repo, "update", {saved_ref(branch): tip for branch, tip in tips.items()})
    _change_refs(repo, "delete", {_HEADS + branch: tip for branch, tip in tips.items()})
    cleaned.branches = list(tips)
    for branch in cleaned.branches:
        repo.branch_marker(branch).unlink(missing_ok=True)


def _change_refs(repo: Repository, verb: str, refs: dict[str, str]) -> None:
    for ref in refs:
        repo.remove_ref_lock(ref)
    commands = "".join(f"{verb} {ref} {commit}\n" for ref, commit in refs.items())
    repo.git.run("update-ref", "--stdin", stdin=commands.encode())


def _unmerged_refs(
    repo: Repository, refs: dict[str, str], run_ref: str, result: str | None
) -> dict[str, str]:
    """The refs with work that neither the user's branches nor the run's result holds."""
    ours = ("--exclude=agentflow/*", "--exclude=agentflow-*")
    commits = "".join(f"{commit}\n" for commit in refs.values()).encode()
    lacking = repo.git.run("rev-list", "--stdin", "--not", *ours, "--branches", stdin=commits)
    unmerged = set(lacking.line.split())
    result_tree = result and repo.tree(result)

    def is_merged(commit: str) -> bool:
        return result is not None and merge_trees(repo.git, result, commit).tree == result_tree

    # The user's edits are saved both alone and with the task's work, which may be the same files.
    by_tree: dict[str, str] = {}
    for ref, commit in refs.items():
        if commit in unmerged and (ref == run_ref or not is_merged(commit)):
            by_tree.setdefault(repo.tree(commit), ref)
    return {ref: refs[ref] for ref in by_tree.values()}
