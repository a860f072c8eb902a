"""Which tasks a `retry` takes up, and what their workers are told."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from agentflow.core.errors import NO_TESTS_RAN, InputError
from agentflow.core.events import RunReopened
from agentflow.core.outcomes import Rejection
from agentflow.core.plan import MAX_GOAL_CHARS, SUCCEEDED, UNSUCCESSFUL
from agentflow.core.reopening import Reopening
from agentflow.core.state import RunState, TaskState
from agentflow.core.text import clip
from agentflow.engine.reopen.ended_run import EndedRun, closure, require_no_rewrite
from agentflow.git.recovery import checkpoint_failed_work
from agentflow.prompts import render

_SUMMARY_CHARS = 3_000


def retry(run: EndedRun, names: Sequence[str], text: str | Mapping[str, str] | None) -> RunReopened:
    """`text` is for all of the tasks, or is given by task."""
    state = run.state
    if isinstance(text, Mapping):
        words = {name: _checked(text.get(name)) for name in state.tasks}
    else:
        words = dict.fromkeys(state.tasks, _checked(text))
    named = [run.task(name) for name in dict.fromkeys(names)]
    corrected = [one for one in named if one.status in SUCCEEDED and words[one.task.id]]
    for one in named:
        if one not in corrected and one.status not in UNSUCCESSFUL:
            raise _cannot_retry(run, one)
    unsuccessful = set(_unsuccessful(state))
    failed = {name for name in unsuccessful if state.tasks[name].status == "failed"}
    hinted = unsuccessful.intersection(names) if named else failed or unsuccessful
    chosen = unsuccessful
    if named and not state.rewrite:
        chosen = with_those_that_waited(state, _with_needs(state, hinted))
    is_set_up_failure = bool(state.end and state.end.code in NO_TESTS_RAN)
    if not (chosen or corrected or is_set_up_failure):
        cause = f"Run {run.id} has no failed or skipped task."
        raise InputError(cause, _what_else(run), code="nothing_to_retry")
    tasks = [_correction(run, one, words[one.task.id]) for one in corrected]
    for name, one in state.tasks.items():
        if name in chosen:
            tasks.append(_another_try(run, one, words[name] if name in hinted else ""))
    return RunReopened(tasks=tasks, skips_review=not (run.awaits_review or is_set_up_failure))


def with_those_that_waited(state: RunState, names: set[str]) -> set[str]:
    """These tasks, those that were skipped for them, and those that they are parts of."""
    tasks = _unsuccessful(state)

    def has_waited(name: str, chosen: set[str]) -> bool:
        one = tasks[name]
        needs_one = one.status == "skipped" and not chosen.isdisjoint(one.task.needs)
        is_whole = any(state.whole_of(state.tasks[part].task) is one for part in chosen)
        return needs_one or is_whole or (bool(chosen) and one.code == "fail_fast")

    return closure(names, tasks, has_waited)


def _with_needs(state: RunState, names: set[str]) -> set[str]:
    """These tasks, and the unsuccessful ones that they need or are made of."""
    tasks = _unsuccessful(state)

    def is_needed(name: str, chosen: set[str]) -> bool:
        whole = state.whole_of(tasks[name].task)
        is_part = whole is not None and whole.task.id in chosen
        return is_part or any(name in tasks[one].task.needs for one in chosen)

    return closure(names, tasks, is_needed)


def _unsuccessful(state: RunState) -> dict[str, TaskState]:
    return {name: one for name, one in state.tasks.items() if one.status in UNSUCCESSFUL}


def _another_try(run: EndedRun, state: TaskState, hint: str) -> Reopening:
    earlier = state.reopening or Reopening(task=state.task.id)
    if state.status == "skipped" and state.on_branch:  # Its correction was cancelled.
        return earlier
    failure = clip(state.summary, _SUMMARY_CHARS) if state.status == "failed" else ""
    said = [
        failure and render("reopen.failure", summary=failure),
        hint and render("agent.user_message", text=hint),
    ]
    rejection, attempt = None, None
    if evidence := "\n\n".join(filter(None, said)):
        rejection = Rejection("the user asks for another try", evidence, code="retry")
    if state.branch:
        attempt = run.state.start.attempt_of(state.branch)
        checkpoint_failed_work(run.repo, run.state, state, run.checkpoint(state.branch))
    return replace(
        earlier, rejection=rejection, attempt=attempt, commit=None, base=None, merged_as=None
    )


def _correction(run: EndedRun, state: TaskState, text: str) -> Reopening:
    task = state.task
    if task.for_each:
        cause = f"{task.id} has no worker of its own."
        raise InputError(cause, "Name one of its parts.", code="nothing_to_retry")
    reason = "the user asks for a correction"
    rejection = Rejection(reason, text, code="correction", after_merge=True)
    if not state.branch:
        return Reopening(task=task.id, rejection=rejection)
    require_no_rewrite(run.state)
    own = [commit.id for commit in run.commits if commit.task_of(run.id) == task.id]
    return Reopening(
        task=task.id,
        rejection=rejection,
        attempt=run.state.start.attempt_of(state.branch),
        commit=run.tip,
        base=run.tip,
        merged_as=own[-1] if own else None,
    )


def _checked(text: str | None) -> str:
    if text is not None and not text.strip():
        raise InputError("The message is empty.", code="empty_message")
    if len(text or "") > MAX_GOAL_CHARS:
        cause = f"The message is longer than {MAX_GOAL_CHARS:,} characters."
        raise InputError(cause, code="task_too_long")
    return (text or "").strip()


def _cannot_retry(run: EndedRun, state: TaskState) -> InputError:
    name = state.task.id
    if state.status in SUCCEEDED:
        cure = f'To correct it, say how: `agentflow retry {run.id} {name} -t "TEXT"`.'
        return InputError(f"{name} has succeeded.", cure, code="nothing_to_retry")
    cure = run.follow_up("Do it") if state.settled else f"Run `agentflow resume {run.id}`."
    return InputError(f"{name} is {state.status}.", cure, code="nothing_to_retry")


def _what_else(run: EndedRun) -> str:
    if run.state.status == "interrupted":
        return f"`agentflow resume {run.id}` goes on with it."
    if not run.state.tasks:
        return run.follow_up("Ask for something else")
    return f'To correct a task, name it: `agentflow retry {run.id} TASK -t "TEXT"`.'
