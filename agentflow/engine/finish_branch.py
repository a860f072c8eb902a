"""The last step on a run's branch: corrections join their tasks' commits, and all is signed."""

from agentflow.core import events as ev
from agentflow.core.text import headline
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.engine.merge_queue import MergeQueue
from agentflow.git.command import GitFailed
from agentflow.git.commits import Commit
from agentflow.git.final_history import fold_correction, sign_commits, unpublished_commits


async def finish_branch(context: RunContext, queue: MergeQueue) -> None:
    state, repo = context.state, queue.repo
    if state.rewrite or queue.tip == queue.gate.base:
        return
    signs = await in_thread(lambda: repo.signs_commits)
    if not (signs or any(task.reopened for task in state.tasks.values())):
        return
    commits = await in_thread(unpublished_commits, repo, queue.gate.base, queue.tip)
    commits = await _fold_corrections(queue, commits, state.start.run)
    try:
        commits = await in_thread(sign_commits, repo, commits) if signs else commits
    except GitFailed as error:
        context.warn(f"The commits are not signed. {headline(error.cause, 300)}")
    if commits and commits[-1].id != queue.tip:
        await queue.replace_tip(commits[-1].id)
    merged = await queue.merged_tasks()
    if any(name in merged and one.commit != merged[name] for name, one in state.tasks.items()):
        context.emit(ev.CommitsReplaced(commits=merged))


async def _fold_corrections(queue: MergeQueue, commits: list[Commit], run: str) -> list[Commit]:
    """Fold each correction into its task's first commit, unless it builds on a later task."""
    index = 0
    while index < len(commits):
        tasks = [commit.task_of(run) for commit in commits]
        first = tasks.index(tasks[index]) if tasks[index] else index
        distance, folded = index - first, None
        if distance:
            folded = await in_thread(fold_correction, queue.repo, commits[first:], distance)
        if folded and (distance == 1 or await _passes(queue, folded[0])):
            commits = [*commits[:first], *folded]
        else:
            index += 1
    return commits


async def _passes(queue: MergeQueue, commit: Commit) -> bool:
    """Check a folded commit, since the correction was only tested on top of the later tasks."""
    found = await queue.gate.checks.compare(commit.parents[0], commit.id, "final")
    return not found.rejection
