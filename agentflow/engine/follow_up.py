"""What a follow-up keeps of the run before it: its settings, its request and how it went."""

from dataclasses import replace
from typing import Any

from agentflow.core.plan import describe_plan
from agentflow.core.state import RunState, TaskState
from agentflow.core.text import clip, headline
from agentflow.engine.gate import BY_SUPERVISOR
from agentflow.engine.summaries import user_said
from agentflow.git.repository import Repository
from agentflow.prompts import render
from agentflow.settings.config import Config
from agentflow.store.spec import RunSpec

_SUMMARY_CHARS = 600
_ANSWER_CHARS = 12_000
_ROLES = ("agent", "agents", "review")


def inherited_settings(earlier: RunSpec, *, new_team: bool) -> dict[str, Any]:
    """Those that an option, a team or a flow gave. The settings files are read anew."""

    def is_kept(name: str) -> bool:
        source = earlier.sources.get(name)
        # A flow's roles were written for its own tasks, and a new team brings its own settings.
        is_replaced = new_team or (bool(earlier.tasks) and name in _ROLES)
        return source == "option" or (source == "flow" and not is_replaced)

    return {name: value for name, value in earlier.settings.items() if is_kept(name)}


def kept_names(config: Config) -> list[str]:
    """The inherited settings that are in effect, since nothing has overridden them."""
    return [name for name, source in config.sources.items() if source == "stored"]


def following(spec: RunSpec, earlier: RunSpec, state: RunState, repo: Repository) -> RunSpec:
    """`spec`, with what its supervisor and workers must know of the `earlier` run."""
    kept = {name: earlier.sources[name] for name in inherited_settings(earlier, new_team=False)}
    return replace(
        spec,
        sources=kept | spec.sources,
        history="\n\n".join([earlier.history, _history(state, repo)]).strip(),
        earlier_goals=(*earlier.earlier_goals, earlier.goal),
    )


def _history(state: RunState, repo: Repository) -> str:
    lines = [f"The user asked: {state.start.goal}"]
    if said := user_said(state):
        lines.append(f"They then said:\n{said}")
    if state.notes:
        lines.append(f"The plan's notes: {state.notes}")
    lines += [_task(task, repo) for task in state.tasks.values()]
    if (plan := state.proposal) and plan.origin not in state.origins:
        answer = state.answers.get(plan.origin)
        how = "declined" if answer and answer.declined else "did not approve"
        described = describe_plan(plan.tasks, plan.check, plan.notes)
        lines.append(f"The user {how} this plan, so none of it was done:\n{described}")
    if state.check and state.check.source == BY_SUPERVISOR:
        lines.append(f"The plan's check was: {state.check.command}")
    end = state.end and (state.end.answer or state.end.reason)
    return "\n".join([*lines, f"The run {state.status}: {clip(end or '', _ANSWER_CHARS)}"])


def _task(state: TaskState, repo: Repository) -> str:
    is_dropped = state.status == "dropped"
    summary = render("planner.dropped") if is_dropped else clip(state.summary, _SUMMARY_CHARS)
    line = f"- {state.task.id} ({state.status}): {headline(state.task.goal, 200)}\n  {summary}"
    if state.status not in ("failed", "interrupted") or not state.branch:
        return line
    place = repo.ref_of(state.branch)
    return f"{line} {render('planner.failed_work', branch=place)}" if place else line
