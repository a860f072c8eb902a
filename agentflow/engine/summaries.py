"""A run in words: for the supervisor's review, for the user, and for a run that follows it."""

from dataclasses import asdict

from agentflow.core.evidence import TEST_FLAGS, describe_changed_tests, describe_counts
from agentflow.core.outcomes import CheckResult
from agentflow.core.report import Report
from agentflow.core.state import RunState, TaskState
from agentflow.core.text import clip, headline, listing
from agentflow.engine.diff_excerpt import fit_diff
from agentflow.engine.verdict import Verdict
from agentflow.prompts import render, render_sections

_OUTPUT_CHARS = 4_000
_DIFF_CHARS = 40_000
_EARLIER_SUMMARY_CHARS = 600
_EARLIER_ANSWER_CHARS = 12_000


def outcomes(state: RunState, verdict: Verdict, changes: str, diff: str, room: int) -> str:
    """The facts that the supervisor reviews, in about `room` characters."""
    diff = fit_diff(diff, min(room // 2, _DIFF_CHARS))
    each = max((room - len(diff)) // len(state.tasks), 200)
    sent = [f"- To {note.to}: {note.text}" for note in state.notes_posted if note.to]
    failing = [
        f"The check of {name}:\n{clip(result.output, _OUTPUT_CHARS)}"
        for name, result in verdict.own_checks.items()
        if not result.passed
    ]
    passing = [name for name, result in verdict.own_checks.items() if result.passed]
    flagged = [f"{TEST_FLAGS[kind]}: {listing(tests)}" for kind, tests in verdict.tests.items()]
    changed = describe_changed_tests(map(asdict, verdict.changed_tests), most=30)
    checks = [_check(*each, verdict) for each in verdict.checks.items()]
    return render_sections(
        "outcomes",
        tasks="\n\n".join(_task(task, each) for task in state.tasks.values()),
        changes=clip(changes, _OUTPUT_CHARS) if verdict.changed else "No file was changed.",
        diff=diff,
        user_messages=clip("\n".join(sent), _OUTPUT_CHARS),
        checks="\n\n".join(checks) or "None was run.",
        changed_tests="\n".join(changed),
        caveats="\n".join(verdict.caveats),
        passing=listing(passing, 50),
        failing="\n\n".join(failing),
        flagged_tests="\n".join(flagged),
        warnings="\n".join(state.warnings),
        declined="\n".join(map(headline, state.declined)),
        problems="\n".join(verdict.problems),
    )


def plain_answer(state: RunState) -> str:
    """The summaries of the tasks that no other needs, for when no supervisor writes an answer."""
    needed = {need for one in state.tasks.values() for need in one.task.needs}
    last = [one for name, one in state.tasks.items() if name not in needed and one.summary]
    # An agent that had parts of its task run has answered for them.
    last = [one for one in last if not (whole := state.whole_of(one.task)) or whole.task.for_each]
    if len(last) == 1:
        return last[0].summary
    return "\n\n".join(f"**{one.task.id}**: {one.summary}" for one in last)


def history(report: Report, before: str) -> str:
    """An ended run, for the supervisor of one that follows it."""
    tasks = [
        f"- {task['id']} ({task['status']}): {clip(task['summary'], _EARLIER_SUMMARY_CHARS)}"
        for task in report["tasks"]
    ]
    answer = clip(report["answer"] or report["reason"], _EARLIER_ANSWER_CHARS)
    told = [f"The user asked: {report['goal']}", *tasks, f"The run {report['status']}: {answer}"]
    return "\n".join([before, "", *told]).strip()


def _task(state: TaskState, room: int) -> str:
    heading = f"## {state.task.id} ({state.status}): {headline(state.task.goal)}"
    lines = [heading, clip(state.summary, room)]
    if state.status == "failed" and state.branch:
        lines.append(render("planner.retry_hint", branch=state.branch))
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
