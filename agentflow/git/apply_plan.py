"""What merging a run's branch into the user's would add. `diff` shows it, and `apply` does it."""

from contextlib import suppress
from dataclasses import dataclass

from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.report import base_and_branch
from agentflow.core.text import listing
from agentflow.git import changes
from agentflow.git.changes import FileChange, Status
from agentflow.git.command import os_errors_halt_run
from agentflow.git.repository import Repository
from agentflow.git.trees import (
    ABSENT,
    MergedTree,
    empty_tree,
    merge_trees,
    replace_files,
    tree_changes,
)
from agentflow.git.uncommitted import UNCOMMITTED_TRAILER
from agentflow.store.runs import RunStore, StoredRun

MAX_NAMES = 50


@dataclass(frozen=True)
class RunResult:
    run: str
    branch: str
    base: str  # For a follow-up, where the first of the runs started.
    has_work: bool = True  # If no task merged, a missing branch is not an error.


@dataclass(frozen=True)
class NothingToMerge:
    why: str
    is_applied: bool = False


@dataclass(frozen=True)
class MergePlan:
    run: str
    branch: str
    tip: str
    status: Status
    head: str
    start: str  # HEAD, with those uncommitted files that the run took along.
    included: dict[str, FileChange]  # Those files.
    merged: MergedTree

    @property
    def current_branch(self) -> str:
        return self.status.branch or "HEAD"

    @property
    def conflict(self) -> str:
        files = listing(list(self.merged.conflicts), MAX_NAMES)
        return files and f"{self.branch} conflicts with {self.current_branch} in: {files}."


@dataclass(frozen=True)
class Preview:
    """Two trees to compare, and what their difference does not say."""

    before: str
    after: str
    note: str = ""


def run_result(repo: Repository, runs: RunStore, run: StoredRun) -> RunResult:
    start, report = run.start(), run.recorded_report()
    base, branch = base_and_branch(report)
    with suppress(InputError):  # An earlier run's folder has been deleted.
        while start.follows and base == start.base:  # A rebase gives all the work a new base.
            earlier = runs.find(start.follows)
            start, recorded = earlier.start(), earlier.recorded_report()["base"]
            # An earlier run may have been rebased before this one began, or after.
            is_later = recorded != start.base and not repo.contains(base, recorded or base)
            base = (start.base if is_later else recorded) or base
    has_work = any(task["status"] == "merged" for task in report["tasks"])
    return RunResult(run.id, branch, base, has_work)


@os_errors_halt_run()
def plan_merge(repo: Repository, result: RunResult) -> MergePlan | NothingToMerge:
    """Work the merge out, without changing a ref or a file."""
    branch = result.branch
    tip = repo.require_tip(branch) if result.has_work else repo.tip(branch)
    if not tip or tip == result.base:
        return NothingToMerge("The run has changed nothing.")
    status = changes.scan(repo.git)
    head, current_branch = status.head or repo.empty_root(), status.branch or "HEAD"
    applied = NothingToMerge(f"{current_branch} already has the changes of {branch}.", True)
    common = repo.merge_base(head, tip)
    if common == tip:
        return applied
    if not common and not repo.contains(tip, repo.empty_root()):
        cause = f"{current_branch} has no history in common with {branch}."
        cure = "Switch to the branch that the run started from."
        raise AgentflowError(cause, cure, code="unrelated_history")
    start, included = _with_included_files(repo, head, tip, status)
    merged = merge_trees(repo.git, start, tip)
    if merged.tree == repo.tree(head) and not (merged.conflicts or included):
        return applied  # They were squashed or cherry-picked.
    return MergePlan(result.run, branch, tip, status, head, start, included, merged)


def preview(repo: Repository, plan: MergePlan | NothingToMerge) -> Preview:
    if isinstance(plan, NothingToMerge):
        empty = empty_tree(repo.git)
        return Preview(empty, empty, plan.why)
    if conflicts := plan.merged.conflicts:
        # Without markers, so that `git apply` refuses this patch as `apply` refuses the merge.
        common = repo.merge_base(plan.start, plan.tip) or repo.empty_root()
        before = replace_files(repo.git, plan.start, common, conflicts)
        after = replace_files(repo.git, plan.merged.tree, plan.tip, conflicts)
        note = f"{plan.conflict} So `apply` would refuse. For those, the run's own change is shown."
        return Preview(before, after, note)
    files = listing(sorted(plan.included), MAX_NAMES)
    note = files and f"`apply` also commits your changes that the run took along: {files}."
    return Preview(plan.start, plan.merged.tree, note)


def _with_included_files(
    repo: Repository, head: str, tip: str, status: Status
) -> tuple[str, dict[str, FileChange]]:
    """After --include-uncommitted, only what the run did on top of those changes is merged.

    The user may since have committed them, gone on with them or dropped them. So HEAD, plus those
    that are still uncommitted, is set on top of the commit that took them along.
    """
    search = ("rev-list", "-1", "--parents", f"--grep=^{UNCOMMITTED_TRAILER}$", "--basic-regexp")
    taken, _, parent = repo.git.run(*search, tip, f"^{head}", "--").line.partition(" ")
    if not taken or not (repo.contains(head, parent) or parent == repo.empty_root()):
        return head, {}
    committed_since = tree_changes(repo.git, parent, head)
    dirty = {*status.changes, *status.submodules}
    included = {
        path: FileChange(deleted=after == ABSENT)
        for path, (_, after) in tree_changes(repo.git, parent, taken).items()
        if path in dirty and path not in committed_since
    }
    tree = replace_files(repo.git, head, taken, included)
    return repo.commit_tree(tree, [taken], "Your files"), included
