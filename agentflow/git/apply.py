"""Bringing a run's result into the user's checkout: all of it, or nothing."""

from collections.abc import Callable

from agentflow.core.errors import AgentflowError
from agentflow.core.signals import deferring_signals
from agentflow.core.text import headline, listing
from agentflow.git import changes
from agentflow.git.apply_plan import (
    MAX_NAMES,
    MergePlan,
    NothingToMerge,
    RunResult,
    plan_merge,
)
from agentflow.git.changes import FileChange
from agentflow.git.checkout import UNCHANGED, Checkout, CheckoutMove, files_in_the_way
from agentflow.git.command import ANY_STATUS
from agentflow.git.repository import Repository
from agentflow.git.trees import ABSENT, GITLINK, tree_changes
from agentflow.git.worktree_paths import unfinished_operations

# Takes the user's commit and the merged one, and raises if the second must not land.
Check = Callable[[str, str], None]

_MAX_CHECKS = 3


def apply(
    checkout: Checkout, result: RunResult, check: Check | None, tell: Callable[[str], None]
) -> str:
    """Merge the result into the current branch, and say what happened."""
    repo = checkout.repo
    plan = plan_merge(repo, result)
    for _ in range(_MAX_CHECKS):
        if isinstance(plan, NothingToMerge):
            return plan.why
        _require_possible(checkout, plan)
        if check:
            check(plan.start, _merge_commit(repo, plan))
        with deferring_signals() as signals, checkout.locked():
            # The user is free to work while the check runs.
            checked, plan = plan, plan_merge(repo, result)
            if isinstance(plan, NothingToMerge):
                return plan.why
            if (now := plan.current_branch) != (was := checked.current_branch):
                cause = f"You switched from {was} to {now} during the check."
                cure = f"{UNCHANGED} Apply again where you want the result."
                raise AgentflowError(cause, cure, code="branch_switched")
            if plan.merged == checked.merged:
                outcome = _move(checkout, plan)
                if signals:  # The signal will end the caller before it can print this.
                    tell(outcome)
                return outcome
        tell(f"{now} or {plan.branch} has moved meanwhile, so they are merged again.")
    cause = f"The branches moved during each of {_MAX_CHECKS} checks."
    raise AgentflowError(
        cause, f"{UNCHANGED} Apply again when they are at rest.", code="branch_moved"
    )


def _move(checkout: Checkout, plan: MergePlan) -> str:
    touched = _require_possible(checkout, plan)
    commit, unsigned = _signed(checkout.repo, plan, _merge_commit(checkout.repo, plan))
    checkout.move(CheckoutMove(plan.status.head, plan.start, commit))
    count = f"{touched} file{'' if touched == 1 else 's'}"
    applied = f"Applied {plan.branch} to {plan.current_branch}: {count} changed."
    return "\n".join(filter(None, [applied, unsigned, _undo(plan)]))


def _signed(repo: Repository, plan: MergePlan, commit: str) -> tuple[str, str]:
    """The commit to land, and a warning if it is a merge that should be signed and is not."""
    if commit == plan.tip or not repo.signs_commits:
        return commit, ""
    parents = ("-p", plan.head, "-p", plan.tip)
    command = ("commit-tree", "-S", *parents, "-m", _merge_message(plan), plan.merged.tree)
    made = repo.git.run(*command, accept=ANY_STATUS, as_user=True)
    if made.ok:
        return made.line, ""
    return commit, f"The merge commit is not signed: {headline(made.errors, 200)}"


def _undo(plan: MergePlan) -> str:
    if not plan.status.head:
        return ""
    # Undoing must keep the changes from --include-uncommitted, as uncommitted changes again.
    keep_files = f"{plan.start[:12]} && git reset " if plan.included else ""
    return f"To undo it: git reset --keep {keep_files}{plan.head[:12]}"


def _merge_message(plan: MergePlan) -> str:
    return f"Merge branch '{plan.branch}'"


def _merge_commit(repo: Repository, plan: MergePlan) -> str:
    if plan.merged.tree == repo.tree(plan.tip) and repo.contains(plan.tip, plan.head):
        return plan.tip
    return repo.commit_tree(plan.merged.tree, [plan.head, plan.tip], _merge_message(plan))


def _require_possible(checkout: Checkout, plan: MergePlan) -> int:
    """Raise if the merge cannot be applied. Return the number of files that would change."""
    if unmerged := plan.status.unmerged:
        cause = f"You have unresolved conflicts in {listing(unmerged, MAX_NAMES)}."
        raise AgentflowError(cause, "Resolve them, then apply again.", code="unfinished_merge")
    if unfinished_operations(checkout.git_dir):
        cause = "A merge, rebase, cherry-pick or revert is in progress in your checkout."
        raise AgentflowError(
            cause, "Finish or abort it, then apply again.", code="unfinished_merge"
        )
    if plan.conflict:
        cure = f"{UNCHANGED} `agentflow rebase {plan.run}` has the workers resolve them."
        raise AgentflowError(plan.conflict, cure, code="merge_conflict")
    touched = tree_changes(checkout.repo.git, plan.start, plan.merged.tree)
    if blocked := _blocking_files(checkout.repo, plan, touched):
        cause = f"Applying would overwrite your own files: {listing(blocked, MAX_NAMES)}."
        cure = f"{UNCHANGED} Commit, stash or move them, then apply again."
        raise AgentflowError(cause, cure, code="would_overwrite")
    return len(touched)


def _blocking_files(
    repo: Repository, plan: MergePlan, touched: dict[str, tuple[str, str]]
) -> list[str]:
    """Files of the user's, ignored ones too, that exist in no commit and would be replaced."""
    dirty, included = plan.status.changes, plan.included
    blocked = (touched.keys() & dirty.keys()) - included.keys()
    if included:
        still_dirty = {path: dirty.get(path, FileChange()) for path in included}
        on_disk = changes.write_tree(repo.git, plan.start, still_dirty)
        blocked |= touched.keys() & repo.changed_files(plan.start, on_disk)
        blocked |= included.keys() & _staged(repo, plan.head) & _staged(repo, plan.start)
    removed = {path for path, (_, after) in touched.items() if after == ABSENT}
    for path, (before, after) in touched.items():
        if before == ABSENT and after != GITLINK:
            blocked.update(files_in_the_way(repo.paths.root, path, removed))
    return sorted(blocked)


def _staged(repo: Repository, commit: str) -> set[str]:
    return set(repo.git.run("diff-index", "--cached", "-z", "--name-only", commit, "--").fields)
