"""A run in words: for the supervisor's review, and for the user."""

from dataclasses import asdict

from agentflow.core.events import SUPERVISOR
from agentflow.core.evidence import TEST_FLAGS, describe_changed_tests, describe_counts, group_cases
from agentflow.core.outcomes import CheckResult
from agentflow.core.state import RunState, TaskState
from agentflow.core.text import clip, headline, listing
from agentflow.engine.diff_excerpt import fit_diff
from agentflow.engine.questions import answers_in_words, said_to_supervisor
from agentflow.engine.verdict import Verdict
from agentflow.prompts import render, render_sections

_OUTPUT_CHARS = 4_000
_DIFF_CHARS = 40_000


def outcomes(state: RunState, verdict: Verdict, changes: str, diff: str, room: int) -> str:
    """The facts that the supervisor reviews, in about `room` characters."""
    diff = fit_diff(diff, min(room // 2, _DIFF_CHARS))
    each = max((room - len(diff)) // len(state.tasks), 200)
    assumed = [f"- {question} Assumed: {text}" for (_, question), text in state.assumptions.items()]
    failing = [
        f"The check of {name}:\n{clip(result.output, _OUTPUT_CHARS)}"
        for name, result in verdict.own_checks.items()
        if not result.passed
    ]
    passing = [name for name, result in verdict.own_checks.items() if result.passed]
    flagged = [
        f"{TEST_FLAGS[kind]}: {listing(group_cases(tests))}"
        for kind, tests in verdict.tests.items()
    ]
    changed = describe_changed_tests(map(asdict, verdict.changed_tests), most=30)
    checks = [_check(*each, verdict) for each in verdict.checks.items()]
    return render_sections(
        "outcomes",
        tasks="\n\n".join(_task(task, each) for task in state.tasks.values()),
        changes=clip(changes, _OUTPUT_CHARS) if verdict.changed else "No file was changed.",
        diff=diff,
        user_messages=clip(user_said(state), _OUTPUT_CHARS),
        assumptions=clip("\n".join(assumed), _OUTPUT_CHARS),
        checks="\n\n".join(checks) or "None was run.",
        changed_tests="\n".join(changed),
        caveats="\n".join(verdict.caveats),
        passing=listing(passing, 50),
        failing="\n\n".join(failing),
        flagged_tests="\n".join(flagged),
        warnings="\n".join(text for text in state.warnings if text not in state.outages),
        declined="\n".join(map(headline, state.declined)),
        problems="\n".join(verdict.problems),
    )


def plain_answer(state: RunState) -> str:
    """The summaries of the tasks that no other needs, for when no supervisor writes an answer."""
    kept = [one for one in state.tasks.values() if one.status != "dropped"]
    needed = {need for one in kept if not one.reopened for need in one.task.needs}
    last = [one for one in kept if one.summary and (one.reopened or one.task.id not in needed)]
    # A part is left out if an agent split the task, since that agent's summary covers it.
    last = [one for one in last if not (whole := state.whole_of(one.task)) or whole.task.for_each]
    if len(last) == 1:
        return last[0].summary
    return "\n\n".join(f"**{one.task.id}**: {one.summary}" for one in last)


def user_said(state: RunState) -> str:
    """All that the user has told the supervisor and the workers since the request."""
    notes = (note for note in state.notes_posted if note.to not in (None, SUPERVISOR))
    sent = [f"To {note.to}: {note.text}" for note in notes]
    corrections = [
        f"To {name}: {one.reopening.rejection.evidence}"
        for name, one in state.tasks.items()
        if one.reopening and one.reopening.rejection
        if one.reopening.rejection.code == "correction"
    ]
    lines = [*answers_in_words(state, supervisors=False), *sent, *corrections]
    return "\n".join([said_to_supervisor(state), *(f"- {line}" for line in lines)]).strip()


def _task(state: TaskState, room: int) -> str:
    heading = f"## {state.task.id} ({state.status}): {headline(state.task.goal)}"
    lines = [heading, clip(state.summary, room)]
    if state.status == "failed" and state.branch:
        lines.append(render("planner.retry_hint", branch=state.branch))
    if state.status == "dropped":
        lines[1] = render("planner.dropped")
    return "\n".join(lines)


def _check(command: str, result: CheckResult, verdict: Verdict) -> str:
    if result.no_tests:
        return f"`{command}` found no tests."
    counts = describe_counts(result.counts)
    if result.passed:
        return f"`{command}` passes ({counts})."
    excused = set(result.failing or [command]) <= set(verdict.tests.get("already_failing", ()))
    old = " These failures were there before the run." if excused else ""
    return f"`{command}` fails ({counts}).{old}\n{clip(result.output, _OUTPUT_CHARS)}"
