"""Which commits merge again when someone else has pushed to the run's pull request."""

from agentflow.core.commands import TakeIn
from agentflow.core.errors import AgentflowError
from agentflow.core.events import RunReopened
from agentflow.core.reopening import Rewrite
from agentflow.engine.reopen.ended_run import EndedRun, require_no_rewrite
from agentflow.git.commits import is_edited_merge, list_commits


def take_in(run: EndedRun, command: TakeIn) -> RunReopened:
    """The run's commits are replayed on top of those that someone else has pushed.

    If a drop or a rebase has rewritten the run's commits since the last push, it is the other way
    round.
    """
    repo, theirs, known = run.repo, command.theirs, command.known
    require_no_rewrite(run.state)
    run.require_no_correction()
    keeps_theirs = repo.contains(run.tip, known)
    onto, moved = (theirs, run.tip) if keeps_theirs else (run.tip, theirs)
    commits = list_commits(repo, moved, known, onto, command.target)
    if not repo.contains(moved, known) or any(is_edited_merge(repo, one) for one in commits):
        cause = "Someone else has changed the pull request in a way that cannot be replayed."
        cure = f"Merge {theirs[:12]} into {run.state.start.branch} by hand, and try again."
        raise AgentflowError(cause, cure, code="pull_request_diverged")
    base = None
    if not repo.contains(onto, str(run.state.start.base)):
        base = repo.merge_base(onto, command.target)
    repo.save_commit(run.id, run.tip)
    waiting = [run.replay_of(commit) for commit in commits if len(commit.parents) == 1]
    return RunReopened(
        rewrite=Rewrite(tip=onto, waiting=waiting),
        base=base,
        skips_review=run.has_no_review,
        pr_head=theirs,
    )
