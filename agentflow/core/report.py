"""The report: what users and scripts read of a run. It is plain JSON data."""

from dataclasses import asdict
from typing import Any, Literal, TypedDict, cast

from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.messages import Usage
from agentflow.core.plan import TaskStatus
from agentflow.core.state import RunState, TaskState
from agentflow.core.text import listing

Stale = Literal["changed", "gone", "unknown"]


class UsageReport(TypedDict):
    requests: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cost: float | None


class ChosenCheck(TypedDict):
    command: str
    source: str


class FileGroup(TypedDict):
    task: str | None
    kind: str
    files: list[str]
    place: str | None


class WaitingQuestion(TypedDict):
    id: str
    task: str | None
    subject: str
    assumption: str | None


class Assumption(TypedDict):
    task: str | None
    question: str
    assumption: str


class TaskReport(TypedDict):
    id: str
    goal: str
    needs: list[str]
    files: list[str]
    parent: str | None
    agent: str | None
    status: TaskStatus
    code: str | None
    summary: str
    output: Any
    branch: str | None
    worktree: str | None
    commit: str | None
    usage: UsageReport
    seconds: float | None


class Report(TypedDict):
    """`docs/commands.md` explains each field."""

    run: str
    status: ev.RunStatus
    verified: bool | None
    stale: Stale | None
    applied: bool
    issue: str | None
    pr: str | None
    base: str | None
    branch: str | None
    tip: str | None
    goal: str
    answer: str
    reason: str
    code: str | None
    check: ChosenCheck | None
    found_settings: dict[str, str]
    files: list[FileGroup]
    checks: list[dict[str, Any]]
    caveats: list[str]
    tests: dict[str, list[Any]]
    warnings: list[str]
    approvals: list[WaitingQuestion]
    assumptions: list[Assumption]
    declined: list[str]
    usage: UsageReport
    started: float
    seconds: float
    tasks: list[TaskReport]


def build_report(state: RunState) -> Report:
    start, check = state.start, state.check
    end = state.end or ev.RunFinished(status=state.status)
    return Report(
        run=start.run,
        status=state.status,
        verified=end.verified,
        stale=None,
        applied=False,
        issue=start.issue.address if start.issue else None,
        pr=state.pull_request,
        base=start.base,
        branch=start.branch,
        tip=end.tip,
        goal=start.goal,
        answer=end.answer,
        reason=end.reason,
        code=end.code,
        check=ChosenCheck(command=check.command, source=check.source) if check else None,
        found_settings=state.setup.settings if state.setup else {},
        files=[
            FileGroup(task=group.task, kind=group.kind, files=group.files, place=group.place)
            for group in state.flagged_files.values()
            if group.files
        ],
        checks=end.checks,
        caveats=end.caveats,
        tests=_tests(state),
        warnings=state.warnings,
        approvals=[
            WaitingQuestion(
                id=one.approval, task=one.task, subject=one.subject, assumption=one.assumption
            )
            for one in state.open_questions
        ],
        assumptions=[
            Assumption(task=task, question=question, assumption=assumption)
            for (task, question), assumption in state.assumptions.items()
        ],
        declined=state.declined,
        usage=_usage(state.usage),
        started=start.time,
        seconds=round(state.seconds, 2),
        tasks=[task_report(task, state.seconds) for task in state.tasks.values()],
    )


def task_report(state: TaskState, now: float) -> TaskReport:
    task, seconds = state.task, state.seconds(now)
    return TaskReport(
        id=task.id,
        goal=task.goal,
        needs=list(task.needs),
        files=list(task.files),
        parent=task.parent,
        agent=state.agent or task.agent,
        status=state.status,
        code=state.code,
        summary=state.summary,
        output=state.output,
        branch=state.branch,
        worktree=state.worktree,
        commit=state.commit,
        usage=_usage(state.usage),
        seconds=None if seconds is None else round(seconds, 2),
    )


def find_task(report: Report, name: str) -> TaskReport:
    tasks = {task["id"]: task for task in report["tasks"]}
    if name not in tasks:
        cure = f"Its tasks: {listing(list(tasks)) or 'none'}."
        raise InputError(f"Run {report['run']} has no task {name!r}.", cure, code="unknown_task")
    return tasks[name]


def base_and_branch(report: Report) -> tuple[str, str]:
    if not (report["base"] and report["branch"]):
        cause = f"Run {report['run']} worked in place, so it has no branch."
        raise InputError(cause, code="no_branch")
    return report["base"], report["branch"]


def _usage(usage: Usage) -> UsageReport:
    return cast(UsageReport, asdict(usage))


def _tests(state: RunState) -> dict[str, list[Any]]:
    changed = state.changed_tests.values()
    found: dict[str, list[Any]] = {
        "changed": [{**asdict(test), "files": list(test.files)} for test in changed],
        "removed": [test.test for test in changed if test.change == "removed"],
        "skipped": [test.test for test in changed if test.change == "skipped"],
    }
    return state.flagged_tests | {kind: tests for kind, tests in found.items() if tests}
