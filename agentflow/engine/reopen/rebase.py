"""Which commits a `rebase` moves, and onto what."""

from agentflow.core.errors import InputError
from agentflow.core.events import RunReopened
from agentflow.core.plan import SUCCEEDED
from agentflow.core.reopening import Rewrite
from agentflow.engine.reopen.ended_run import EndedRun, require_no_rewrite
from agentflow.engine.start import base_commit
from agentflow.git.apply_plan import run_result
from agentflow.git.commits import Commit, is_edited_merge, list_commits
from agentflow.git.repository import Repository
from agentflow.git.stale_verdicts import open_runs
from agentflow.git.uncommitted import UNCOMMITTED_TRAILER


def rebase(run: EndedRun, onto: str | None) -> RunReopened | None:
    """None if there is nothing to do."""
    repo, config, state = run.repo, run.context.config, run.state
    require_no_rewrite(state)
    run.require_no_correction()
    base = _new_base(run, onto)
    first_base = run_result(repo, open_runs(config.paths, config.environ), run.stored).base
    commits = list_commits(repo, run.tip, first_base, base)
    plain = [commit for commit in commits if len(commit.parents) == 1]
    if plain == commits and _is_same_base(repo, plain[0].parents[0] if plain else run.tip, base):
        return None
    # With no commit to move, a new base matters only to tasks that have yet to merge.
    if not commits and all(one.status in (*SUCCEEDED, "dropped") for one in state.tasks.values()):
        return None
    for commit in commits:
        _require_no_edits(run, commit)
    repo.save_commit(run.id, run.tip)
    rewrite = Rewrite(tip=base, waiting=[*map(run.replay_of, plain)])
    return RunReopened(rewrite=rewrite, base=base, skips_review=run.has_no_review)


def _new_base(run: EndedRun, onto: str | None) -> str:
    repo = run.repo
    if onto is None:
        base = base_commit(repo, run.context.config, run.context.emit)
    elif not (base := repo.rev_parse(f"{onto}^{{commit}}") or ""):
        cure = "Name a branch, a tag or a commit of this repository."
        raise InputError(f"There is no commit {onto!r}.", cure, code="unknown_ref")
    if not (repo.merge_base(base, run.tip) or repo.contains(run.tip, repo.empty_root())):
        cause = f"{onto or 'Your branch'} has no history in common with the run's."
        raise InputError(cause, "Name another with --onto.", code="unrelated_history")
    return base


def _require_no_edits(run: EndedRun, commit: Commit) -> None:
    """A merge commit is left out, and with it anything that the user changed while merging."""
    if is_edited_merge(run.repo, commit):
        cause = f"The merge commit {commit.id[:10]} has changes of its own, which would be lost."
        cure = "`agentflow apply` takes the branch as it is."
        raise InputError(cause, cure, code="cannot_rebase")


def _is_same_base(repo: Repository, old: str, new: str) -> bool:
    """A commit of the user's uncommitted changes gets a new id each time that it is made."""
    if old == new:
        return True
    same_parents = repo.rev_parse(f"{old}^") == repo.rev_parse(f"{new}^")
    is_ours = UNCOMMITTED_TRAILER in repo.git.run("cat-file", "commit", new).line
    return is_ours and same_parents and repo.tree(old) == repo.tree(new)
