"""Makes a lock file again from the merged manifest, with the project's own setup."""

import base64
from posixpath import dirname

from agentflow.checks.folders import in_folder
from agentflow.core.executor import CheckRequest
from agentflow.core.outcomes import Rejection
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.engine.stacking import Candidate, conflict_reason
from agentflow.git.commits import amend
from agentflow.git.repository import Repository
from agentflow.git.trees import apply_patch


async def update_lock_files(
    context: RunContext, repo: Repository, candidate: Candidate
) -> str | Rejection:
    """The candidate's commit with its stale lock files brought up to date, or why they are not."""
    locks, commit = tuple(candidate.stale_locks), candidate.commit
    # A setup installs the projects in the folders that the check goes into.
    command = " && ".join(in_folder(folder, "true") for folder in sorted({*map(dirname, locks)}))
    request = CheckRequest(commit, command, setup=context.state.found_setup, lock_files=locks)
    result = await context.executor.check(request)
    if result.setup_error:
        reason = f"it conflicts with merged work: {listing(locks)} cannot be made for both"
        return Rejection(reason, result.setup_error, code="conflict")
    if result.patch:
        tree = await in_thread(apply_patch, repo.git, commit, base64.b64decode(result.patch))
        commit = await in_thread(amend, repo, commit, tree)
    updated = await in_thread(repo.changed_files, candidate.commit, commit)
    if dropped := sorted({*locks} & {*candidate.merge.resolved} - {*updated}):
        reason = f"{conflict_reason(dropped)}, which no setup updates"
        return Rejection(reason, code="lock_conflict")
    return commit
