"""Which tasks a `drop` takes out, and which commits must then merge again."""

from agentflow.core.checkpoints import last_position
from agentflow.core.errors import InputError
from agentflow.core.events import RunReopened
from agentflow.core.plan import SUCCEEDED
from agentflow.core.reopening import Reopening, Replay, Rewrite
from agentflow.core.state import RunState
from agentflow.core.text import listing
from agentflow.engine.commit_messages import close_only, commit_message, requested_issues
from agentflow.engine.reopen.ended_run import EndedRun, closure, require_no_rewrite
from agentflow.engine.reopen.retry import with_those_that_waited
from agentflow.git.commits import Commit, task_message
from agentflow.git.merges import cherry_pick


def drop(run: EndedRun, name: str) -> RunReopened:
    if run.task(name).status == "dropped":
        raise InputError(f"{name} has been dropped already.", code="nothing_to_drop")
    state, names = run.state, _with_dependents(run.state, name)
    tasks = [one for key, one in state.tasks.items() if key in names]
    if ran := [one.task.id for one in tasks if one.task.in_place and one.status in SUCCEEDED]:
        cause = f"{listing(ran)} ran in your own folder, so no branch holds that work."
        raise InputError(cause, "Undo it there.", code="cannot_drop")
    places = {one.task.id: one.branch for one in tasks}
    rewrite = _rewrite(run, names) if state.start.branch else None
    if rewrite:
        for one in rewrite.waiting:
            if one.task and one.task in names:
                places[one.task] = run.repo.save_commit(f"{run.id}-{one.task}", one.commit)
        rewrite.waiting = [one for one in rewrite.waiting if one.task not in names]
    summaries = {
        key: ("Dropped by you." if key == name else f"Dropped, since it needs {name}.")
        + (f" Its work is in {place}." if place else "")
        for key, place in places.items()
    }
    again = [Reopening(task=key) for key in _held_up_by(state, names)]
    return RunReopened(
        tasks=again, dropped=summaries, rewrite=rewrite, skips_review=not run.awaits_review
    )


def _with_dependents(state: RunState, name: str) -> set[str]:
    tasks = {key: one.task for key, one in state.tasks.items() if one.status != "dropped"}

    def builds_on(key: str, chosen: set[str]) -> bool:
        return not chosen.isdisjoint([*tasks[key].needs, tasks[key].parent])

    return closure({name}, tasks, builds_on)


def _held_up_by(state: RunState, names: set[str]) -> list[str]:
    """The tasks that did not succeed only because these had failed."""
    failed = {name for name in names if state.tasks[name].status == "failed"}
    waited = with_those_that_waited(state, failed)
    return [
        name
        for name, one in state.tasks.items()
        if name not in names and (one.status == "skipped" or one.task.for_each)
        if name in waited or one.code == "not_replayed"
    ]


def _rewrite(run: EndedRun, names: set[str]) -> Rewrite:
    """The rewrite that resets the branch to just before these tasks' first commit.

    Their own commits are still in `waiting`. The caller saves and removes them.
    """
    earlier = run.state.rewrite
    if not (earlier and earlier.repairing in names):
        require_no_rewrite(run.state)
    run.require_no_correction(excepted=names)
    theirs = [commit for commit in run.commits if commit.task_of(run.id) in names]
    _require_removable(run, names, theirs)
    later = run.commits[run.commits.index(theirs[0]) :] if theirs else []
    if any(len(commit.parents) > 1 for commit in later):
        cause = f"The branch {run.state.start.branch} has a merge commit after that work."
        raise InputError(cause, f"Run `agentflow rebase {run.id}` first.", code="cannot_drop")
    files = {path for one in theirs for path in run.repo.changed_files(one.parents[0], one.id)}
    waiting = [
        replay
        for commit in later
        for replay in (run.replay_of(commit), *_same_changes(run, commit, files))
    ]
    return Rewrite(
        tip=later[0].parents[0] if later else run.tip,
        waiting=waiting + (earlier.waiting if earlier else []),
        dropped=sorted({*names, *(earlier.dropped if earlier else ())}),
    )


def _same_changes(run: EndedRun, commit: Commit, files: set[str]) -> list[Replay]:
    """Commits for the tasks that made none, because their change was on the branch already.

    The dropped task may be the one that had made that change.
    """
    repo, replays = run.repo, []
    for name, one in run.state.tasks.items():
        if one.commit != commit.id or commit.task_of(run.id) == name or not one.branch:
            continue
        work = last_position(run.checkpoint(one.branch).records)
        if work.commit and work.base and files & {*repo.changed_files(work.base, work.commit)}:
            text = commit_message(one.task, "", pushed=bool(run.context.settings.remote))
            text = close_only(text, requested_issues(run.state.start, run.context.spec))
            message = task_message(text, run.id, name)
            own = repo.commit_tree(repo.tree(work.commit), [work.base], message)
            repo.save_commit(f"{run.id}-{name}", own)
            replays.append(Replay(own, name))
    return replays


def _require_removable(run: EndedRun, names: set[str], commits: list[Commit]) -> None:
    repo, head, cure = run.repo, run.repo.head(), run.follow_up("Take it out")
    for name in sorted(names):
        own = [commit for commit in commits if commit.task_of(run.id) == name]
        merged = run.state.tasks[name].commit
        if merged and not own and not repo.contains(run.tip, merged):
            cause = f"The branch has been rewritten, and holds no commit of {name} alone."
            raise InputError(cause, cure, code="cannot_drop")
        is_squashed = own and cherry_pick(repo, own[0], head, adjacent=False).commit == head
        if is_squashed or (merged and _has_commit_of(run, head, name)):
            cause = f"The work of {name} is on your own branch, where a drop would leave it."
            raise InputError(cause, cure, code="cannot_drop")


def _has_commit_of(run: EndedRun, head: str, name: str) -> bool:
    trailers = (f"Agentflow-Run: {run.id}$", f"Agentflow-Task: {name}$")
    search = ("rev-list", "-1", "--all-match", *(f"--grep={line}" for line in trailers))
    first_base = run.stored.start().base
    return bool(run.repo.git.run(*search, head, f"^{first_base}", "--").line)
