"""Bringing a run's result into the user's checkout: all of it, or nothing."""

from collections.abc import Callable

from agentflow.core.errors import AgentflowError
from agentflow.core.signals import deferring_signals
from agentflow.core.text import listing
from agentflow.git import changes
from agentflow.git.changes import Change
from agentflow.git.checkout import UNCHANGED, Checkout, Move, find_occupants
from agentflow.git.merge_plan import (
    MOST_NAMES,
    MergePlan,
    NothingToMerge,
    RunResult,
    plan_merge,
)
from agentflow.git.repository import Repository
from agentflow.git.worktree_paths import unfinished_operations

# Takes the user's commit and the merged one, and raises if the second must not land.
Check = Callable[[str, str], None]

_MOST_CHECKS = 3


def apply(
    checkout: Checkout, result: RunResult, check: Check | None, tell: Callable[[str], None]
) -> str:
    """Merge the result into the current branch, and say what happened."""
    repo = checkout.repo
    plan = plan_merge(repo, result)
    for _ in range(_MOST_CHECKS):
        if isinstance(plan, NothingToMerge):
            return plan.why
        _require_possible(checkout, plan)
        if check:
            check(plan.start, _target(repo, plan))
        with deferring_signals() as signals, checkout.locked():
            # The user is free to work while the check runs.
            checked, plan = plan, plan_merge(repo, result)
            if isinstance(plan, NothingToMerge):
                return plan.why
            if plan.here != checked.here:
                cause = f"You switched from {checked.here} to {plan.here} during the check."
                raise AgentflowError(cause, f"{UNCHANGED} Apply again where you want the result.")
            if plan.merged == checked.merged:
                outcome = _move(checkout, plan)
                if signals:  # The caller will not get to say it.
                    tell(outcome)
                return outcome
        tell(f"{plan.here} or {plan.branch} has moved meanwhile, so they are merged again.")
    cause = f"The branches moved during each of {_MOST_CHECKS} checks."
    raise AgentflowError(cause, f"{UNCHANGED} Apply again when they are at rest.")


def _move(checkout: Checkout, plan: MergePlan) -> str:
    touched = _require_possible(checkout, plan)
    checkout.move(Move(plan.status.head, plan.start, _target(checkout.repo, plan)))
    count = f"{touched} file{'' if touched == 1 else 's'}"
    return f"Applied {plan.branch} to {plan.here}: {count} changed."


def _target(repo: Repository, plan: MergePlan) -> str:
    if plan.merged.tree == repo.tree(plan.tip) and repo.contains(plan.tip, plan.head):
        return plan.tip
    return repo.commit(plan.merged.tree, [plan.head, plan.tip], f"Merge branch '{plan.branch}'")


def _require_possible(checkout: Checkout, plan: MergePlan) -> int:
    """Refuse, or give the number of files that would change."""
    if unmerged := plan.status.unmerged:
        cause = f"You have unresolved conflicts in {listing(unmerged, MOST_NAMES)}."
        raise AgentflowError(cause, "Resolve them, then apply again.")
    if unfinished_operations(checkout.git_dir):
        cause = "A merge, rebase, cherry-pick or revert is in progress in your checkout."
        raise AgentflowError(cause, "Finish or abort it, then apply again.")
    if plan.conflict:
        cure = f"{UNCHANGED} To resolve them yourself, run `git merge {plan.tip[:12]}`."
        raise AgentflowError(plan.conflict, cure)
    touched = changes.tree_changes(checkout.repo.git, plan.start, plan.merged.tree)
    if blocked := _in_the_way(checkout.repo, plan, touched):
        cause = f"Applying would overwrite your own files: {listing(blocked, MOST_NAMES)}."
        raise AgentflowError(cause, f"{UNCHANGED} Commit, stash or move them, then apply again.")
    return len(touched)


def _in_the_way(
    repo: Repository, plan: MergePlan, touched: dict[str, tuple[str, str]]
) -> list[str]:
    """Files of the user's, ignored ones too, that exist in no commit and would be replaced."""
    dirty, carried = plan.status.changes, plan.carried
    blocked = (touched.keys() & dirty.keys()) - carried.keys()
    if carried:
        still_dirty = {path: dirty.get(path, Change()) for path in carried}
        on_disk = changes.write_tree(repo.git, plan.start, still_dirty)
        blocked |= touched.keys() & repo.changed_files(plan.start, on_disk)
        blocked |= carried.keys() & _staged(repo, plan.head) & _staged(repo, plan.start)
    removed = {path for path, (_, after) in touched.items() if after == changes.ABSENT}
    for path, (before, after) in touched.items():
        if before == changes.ABSENT and after != changes.GITLINK:
            blocked.update(find_occupants(repo.paths.root, path, removed))
    return sorted(blocked)


def _staged(repo: Repository, commit: str) -> set[str]:
    return set(repo.git.run("diff-index", "--cached", "-z", "--name-only", commit, "--").fields)
