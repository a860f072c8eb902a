"""Turns `retry`, `drop` and `rebase` into the one event that reopens a run.

Bad input is refused here, before anything has changed.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from agentflow.core import events as ev
from agentflow.core.commands import Drop, Rebase, ReopenCommand, Retry
from agentflow.core.errors import InputError, RunHalted
from agentflow.core.outcomes import Rejection
from agentflow.core.plan import MAX_GOAL_CHARS, SUCCEEDED, UNSUCCESSFUL
from agentflow.core.reopening import Reopening, Replay, Rewrite
from agentflow.core.report import base_and_branch, build_report, find_task
from agentflow.core.state import RunState, TaskState
from agentflow.core.text import clip, listing
from agentflow.engine.context import RunContext
from agentflow.engine.start import base_commit
from agentflow.git.apply_plan import run_result
from agentflow.git.commits import Commit, list_commits
from agentflow.git.repository import UNCOMMITTED_TRAILER, Repository
from agentflow.git.stale_verdicts import open_runs
from agentflow.prompts import render
from agentflow.store.runs import StoredRun

_SUMMARY_CHARS = 3_000


@dataclass
class Reopener:
    context: RunContext
    run: StoredRun
    state: RunState

    def event_for(self, command: ReopenCommand) -> ev.RunReopened | None:
        """None if a rebase has nothing to do."""
        match command:
            case Retry():
                return self._retry(command)
            case Drop():
                return self._drop(command.task)
            case Rebase():
                return self._rebase(command.onto)

    def _retry(self, command: Retry) -> ev.RunReopened:
        state, text = self.state, (command.text or "").strip()
        if command.text is not None and not text:
            raise InputError("The message is empty.", code="empty_message")
        if len(text) > MAX_GOAL_CHARS:
            cause = f"The message is longer than {MAX_GOAL_CHARS:,} characters."
            raise InputError(cause, code="task_too_long")
        named = [self._find(name) for name in dict.fromkeys(command.tasks)]
        corrected = [one for one in named if one.status in SUCCEEDED and text]
        for one in named:
            if one not in corrected and one.status not in UNSUCCESSFUL:
                raise self._cannot_retry(one)
        unsuccessful = {name for name, one in state.tasks.items() if one.status in UNSUCCESSFUL}
        wanted = {one.task.id for one in named} & unsuccessful
        chosen = self._with_related(wanted) if named and not state.rewrite else unsuccessful
        is_set_up_failure = bool(state.end and state.end.code == "setup_failed")
        if not (chosen or corrected or is_set_up_failure):
            cause = f"Run {self.run.id} has no failed or skipped task."
            raise InputError(cause, self._what_else(), code="nothing_to_retry")
        if not named:
            failed = {name for name in chosen if state.tasks[name].status == "failed"}
            wanted = failed or chosen
        tasks = [self._correction(one, text) for one in corrected]
        tasks += [
            _retried(one, text if name in wanted else "")
            for name, one in state.tasks.items()
            if name in chosen
        ]
        return ev.RunReopened(tasks=tasks, review=None if is_set_up_failure else self._no_review)

    def _with_related(self, names: set[str]) -> set[str]:
        """These tasks, the unsuccessful ones that they wait for, and those that waited for them."""
        state = self.state
        tasks = {name: one for name, one in state.tasks.items() if one.status in UNSUCCESSFUL}

        def whole(name: str) -> str | None:
            return found.task.id if (found := state.whole_of(tasks[name].task)) else None

        def is_awaited(name: str, chosen: set[str]) -> bool:
            return whole(name) in chosen or any(name in tasks[one].task.needs for one in chosen)

        def has_waited(name: str, chosen: set[str]) -> bool:
            is_skipped = tasks[name].status == "skipped"
            needs_one = is_skipped and not chosen.isdisjoint(tasks[name].task.needs)
            return needs_one or name in map(whole, chosen)

        return _closure(_closure(names, tasks, is_awaited), tasks, has_waited)

    def _correction(self, state: TaskState, text: str) -> Reopening:
        task = state.task
        if task.for_each:
            cause = f"{task.id} has no worker of its own."
            raise InputError(cause, "Name one of its parts.", code="nothing_to_retry")
        reason = "the user asks for a correction"
        rejection = Rejection(reason, text, code="correction", after_merge=True)
        if task.in_place or not state.branch:
            return Reopening(task=task.id, rejection=rejection)
        self._require_no_rewrite()
        own = [commit.id for commit in self._commits if commit.task_of(self.run.id) == task.id]
        return Reopening(
            task=task.id,
            rejection=rejection,
            commit=self._tip,
            base=self._tip,
            attempt=self.state.start.attempt_of(state.branch),
            merged_as=own[-1] if own else None,
        )

    def _drop(self, name: str) -> ev.RunReopened:
        state, run = self.state, self.run.id
        if self._find(name).status == "dropped":
            raise InputError(f"{name} has been dropped already.", code="nothing_to_drop")
        tasks = {key: one.task for key, one in state.tasks.items() if one.status != "dropped"}

        def builds_on(key: str, chosen: set[str]) -> bool:
            return not chosen.isdisjoint([*tasks[key].needs, tasks[key].parent])

        names = _closure({name}, tasks, builds_on)
        if ran := [key for key in tasks if key in names and self._has_run_in_place(key)]:
            cause = f"{listing(ran)} ran in your own folder, so no branch holds that work."
            raise InputError(cause, "Undo it there.", code="cannot_drop")
        why = dict.fromkeys(names, f"Dropped, since it needs {name}.") | {name: "Dropped by you."}
        if not state.start.branch:
            return ev.RunReopened(dropped=why, review=self._no_review)
        if not (state.rewrite and state.rewrite.repairing in names):
            self._require_no_rewrite()
        self._require_no_correction(names)
        theirs = [commit for commit in self._commits if commit.task_of(run) in names]
        self._require_removable(names, theirs)
        later = self._commits[self._commits.index(theirs[0]) :] if theirs else []
        if any(len(commit.parents) > 1 for commit in later):
            cause = f"The branch {state.start.branch} has a merge commit after that of {name}."
            raise InputError(cause, f"Run `agentflow rebase {run}` first.", code="cannot_drop")
        waiting = [*self._replays(later), *(state.rewrite.waiting if state.rewrite else ())]
        places = {key: state.tasks[key].branch for key in names if state.tasks[key].started}
        for one in waiting:
            if one.task and one.task in names:
                places[one.task] = self._repo.save_commit(f"{run}-{one.task}", one.commit)
        why |= {key: f"{why[key]} Its work is in {at}." for key, at in places.items() if at}
        rewrite = Rewrite(
            tip=later[0].parents[0] if later else self._tip,
            waiting=[one for one in waiting if one.task not in names],
            dropped=sorted({*names, *(state.rewrite.dropped if state.rewrite else ())}),
        )
        # After a failed repair, the tasks that were skipped for it get their turn.
        skipped = [key for key, one in state.tasks.items() if one.code == "not_replayed"]
        again = [Reopening(task=key) for key in skipped if key not in names]
        return ev.RunReopened(tasks=again, dropped=why, rewrite=rewrite, review=self._no_review)

    def _require_removable(self, names: set[str], commits: list[Commit]) -> None:
        repo, run = self._repo, self.run.id
        head, owners = repo.head(), {commit.task_of(run) for commit in commits}
        for name in sorted(names - owners):
            if (commit := self.state.tasks[name].commit) and not repo.contains(self._tip, commit):
                cause = f"The branch has been rewritten, and holds no commit of {name} alone."
                raise InputError(cause, self._follow_up("Take it out"), code="cannot_drop")
        merged = [self.state.tasks[name].commit for name in names - owners]
        for commit in [*(commit.id for commit in commits), *filter(None, merged)]:
            if repo.contains(head, commit) and commit != self.state.start.base:
                cause = "That work is on your own branch already, where a drop would leave it."
                raise InputError(cause, self._follow_up("Take it out"), code="cannot_drop")

    def _rebase(self, onto: str | None) -> ev.RunReopened | None:
        repo, config = self._repo, self.context.config
        self._require_no_rewrite()
        self._require_no_correction(set())
        if onto is None:
            base = base_commit(repo, config, self.context.emit)
        elif not (base := repo.rev_parse(f"{onto}^{{commit}}") or ""):
            cure = "Name a branch, a tag or a commit of this repository."
            raise InputError(f"There is no commit {onto!r}.", cure, code="unknown_ref")
        first = run_result(repo, open_runs(config.paths, config.environ), self.run).base
        if not (repo.merge_base(base, self._tip) or repo.contains(self._tip, repo.empty_root())):
            cause = f"{onto or 'Your branch'} has no history in common with the run's."
            raise InputError(cause, "Name another with --onto.", code="unrelated_history")
        commits = list_commits(repo, self._tip, first, base)
        plain = [commit for commit in commits if len(commit.parents) == 1]
        start = plain[0].parents[0] if plain and plain == commits else None
        if not commits or (start and _is_same_base(repo, start, base)):
            return None
        repo.save_commit(self.run.id, self._tip)
        rewrite = Rewrite(tip=base, waiting=self._replays(plain))
        # The supervisor's answer still describes the work, and needs no new review.
        review = self.state.review if self.state.review is not None else self._no_review
        return ev.RunReopened(rewrite=rewrite, base=base, review=review)

    def _replays(self, commits: list[Commit]) -> list[Replay]:
        tasks = [commit.task_of(self.run.id) for commit in commits]
        own = [task if task in self.state.tasks else None for task in tasks]
        return [Replay(commit.id, task) for commit, task in zip(commits, own, strict=True)]

    def _find(self, name: str) -> TaskState:
        find_task(build_report(self.state), name)
        return self.state.tasks[name]

    def _has_run_in_place(self, name: str) -> bool:
        return self.state.tasks[name].task.in_place and self.state.tasks[name].status in SUCCEEDED

    def _cannot_retry(self, state: TaskState) -> InputError:
        name, run = state.task.id, self.run.id
        if state.status in SUCCEEDED:
            cure = f'To correct it, say how: `agentflow retry {run} {name} -t "TEXT"`.'
            return InputError(f"{name} has succeeded.", cure, code="nothing_to_retry")
        cure = self._follow_up("Do it") if state.settled else f"Run `agentflow resume {run}`."
        return InputError(f"{name} is {state.status}.", cure, code="nothing_to_retry")

    def _what_else(self) -> str:
        run = self.run.id
        if self.state.status == "interrupted":
            return f"`agentflow resume {run}` goes on with it."
        if not self.state.tasks:
            return self._follow_up("Ask for something else")
        return f'To correct a task, name it: `agentflow retry {run} TASK -t "TEXT"`.'

    def _follow_up(self, what: str) -> str:
        return f'{what} in a follow-up: `agentflow deploy --continue {self.run.id} -t "TEXT"`.'

    def _require_no_rewrite(self) -> None:
        if not (rewrite := self.state.rewrite):
            return
        run, name = self.run.id, rewrite.repairing
        cure = f"Finish it with `agentflow resume {run}`."
        if name and self.state.tasks[name].settled:
            cure = f"Finish it with `agentflow retry {run}`, or `agentflow drop {run} {name}`."
        cause = f"A {'drop' if rewrite.dropped else 'rebase'} of run {run} is unfinished."
        raise InputError(cause, cure, code="rewrite_unfinished")

    def _require_no_correction(self, excepted: set[str]) -> None:
        for name, one in self.state.tasks.items():
            if one.on_branch and not one.settled and name not in excepted:
                cure = f"Finish it with `agentflow resume {self.run.id}`."
                cause = f"The correction of {name} is unfinished."
                raise InputError(cause, cure, code="rewrite_unfinished")

    @property
    def _no_review(self) -> str | None:
        """Once a run has had its answer, the user directs it, and no supervisor plans further."""
        is_unreviewed = self.state.status == "interrupted" and self.state.review is None
        return None if is_unreviewed else ""

    @property
    def _repo(self) -> Repository:
        base_and_branch(build_report(self.state))
        assert self.context.repo
        return self.context.repo

    @cached_property
    def _tip(self) -> str:
        base, branch = base_and_branch(build_report(self.state))
        try:
            self._repo.require_not_checked_out(branch)
        except RunHalted as error:
            raise InputError(error.cause, "Switch to another first.", code=error.code) from None
        if (tip := self._repo.tip(branch)) or not self.state.tasks:
            return tip or base
        raise InputError(f"The branch {branch} is gone.", code="branch_gone")

    @cached_property
    def _commits(self) -> list[Commit]:
        return list_commits(self._repo, self._tip, str(self.state.start.base))


def _retried(state: TaskState, hint: str) -> Reopening:
    """It keeps the attempt that an earlier correction or repair has chosen."""
    earlier = state.reopening or Reopening(task=state.task.id)
    failure = clip(state.summary, _SUMMARY_CHARS) if state.status == "failed" else ""
    said = [
        failure and render("reopen.failure", summary=failure),
        hint and render("agent.user_message", text=hint),
    ]
    rejection = None
    if evidence := "\n\n".join(filter(None, said)):
        rejection = Rejection("the user asks for another try", evidence, code="retry")
    return replace(earlier, rejection=rejection, commit=None, base=None, merged_as=None)


def _closure(
    names: set[str], among: Iterable[str], belongs: Callable[[str, set[str]], bool]
) -> set[str]:
    while more := {name for name in among if name not in names and belongs(name, names)}:
        names = names | more
    return names


def _is_same_base(repo: Repository, old: str, new: str) -> bool:
    """A commit of the user's uncommitted changes gets a new id each time that it is made."""
    same_parents = repo.rev_parse(f"{old}^") == repo.rev_parse(f"{new}^")
    is_ours = UNCOMMITTED_TRAILER in repo.git.run("cat-file", "commit", new).line
    return old == new or (is_ours and same_parents and repo.tree(old) == repo.tree(new))
