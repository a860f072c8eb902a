"""Brings the journal and the run's branch into agreement, where the user has moved the branch."""

from agentflow.core import events as ev
from agentflow.core.plan import Task
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.git.commits import merged_tasks
from agentflow.git.repository import Repository
from agentflow.git.trees import merge_trees


async def open_branch(context: RunContext, repo: Repository, branch: str, base: str) -> str:
    """Return its tip. A deleted branch comes back at its last merge, if git still has that."""
    if (rewrite := context.state.rewrite) and not rewrite.repairing:
        return await in_thread(_rewind, repo, branch, rewrite.tip, context.state.start.run)
    start = base
    if (merged := _merged(context)) and not await in_thread(repo.tip, branch):
        last = await in_thread(_newest, repo, list(merged.values()))
        start = last or base
        if last:
            context.emit(ev.Remark(text=f"{branch} was deleted, and is back at {last[:12]}."))
    return await in_thread(repo.ensure_branch, branch, start)


async def lost_tasks(context: RunContext, repo: Repository, tip: str) -> list[Task]:
    """The tasks that had merged, and whose work the branch now lacks."""
    if not (merged := _merged(context)):
        return []
    start = context.state.start
    assert start.branch and start.base
    on_branch = await in_thread(merged_tasks, repo, start.branch, start.base, start.run)
    missing = {name: commit for name, commit in merged.items() if name not in on_branch}
    if lost := await in_thread(_not_in, repo, tip, missing):
        context.warn(f"The run's branch has lost the work of {listing(lost)}, so it is done again.")
    return [context.state.tasks[name].task for name in lost]


def _rewind(repo: Repository, branch: str, tip: str, run: str) -> str:
    """During a drop or a rebase the journal says where the branch is. Nothing on it is lost."""
    if (old := repo.ensure_branch(branch, tip)) != tip:
        repo.save_commit(run, old)
        repo.update_branch(branch, tip, old)
    return tip


def _merged(context: RunContext) -> dict[str, str]:
    states = context.state.tasks.items()
    return {name: one.commit for name, one in states if one.status == "merged" and one.commit}


def _newest(repo: Repository, commits: list[str]) -> str | None:
    """The newest of the commits that git still has. They are all on one line of history."""
    present = [commit for commit in commits if repo.rev_parse(f"{commit}^{{commit}}")]
    return (
        repo.git.run("merge-base", "--independent", *present).line.split()[0] if present else None
    )


def _not_in(repo: Repository, tip: str, commits: dict[str, str]) -> list[str]:
    """The tasks whose commits would add something. After a squash, none of them would."""

    def is_held(commit: str | None) -> bool:
        if not commit or not repo.rev_parse(f"{commit}^{{commit}}"):
            return False
        if repo.contains(tip, commit):
            return True
        merged = merge_trees(repo.git, tip, commit) if repo.merge_base(tip, commit) else None
        return bool(merged and not merged.conflicts and merged.tree == repo.tree(tip))

    if not commits or is_held(_newest(repo, list(commits.values()))):
        return []
    return [name for name, commit in commits.items() if not is_held(commit)]
