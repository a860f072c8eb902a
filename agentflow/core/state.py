"""A run as its events describe it, and the report that users and scripts read."""

from dataclasses import asdict, dataclass, field
from typing import Any

from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.messages import Usage
from agentflow.core.outcomes import ChangedTest
from agentflow.core.plan import SETTLED, Task, TaskStatus
from agentflow.core.text import headline

Report = dict[str, Any]

THINKING = "thinking"  # The action of a task that waits for its model.


@dataclass
class TaskState:
    task: Task
    status: TaskStatus = "pending"
    tries: int = 1
    summary: str = ""
    output: Any = None
    agent: str | None = None
    branch: str | None = None
    worktree: str | None = None
    commit: str | None = None
    action: str = ""
    rounds: int = 0
    queued: ev.TaskQueued | None = None
    usage: Usage = field(default_factory=Usage)
    reviewed: bool = False  # The supervisor has seen how it ended, and planned again.
    started: float | None = None
    finished: float | None = None


@dataclass
class RunState:
    start: ev.RunStarted
    status: ev.RunStatus = "running"
    end: ev.RunFinished | None = None
    check: ev.CheckChosen | None = None
    tasks: dict[str, TaskState] = field(default_factory=dict)
    origins: set[str] = field(default_factory=set)
    notes: str = ""
    usage: Usage = field(default_factory=Usage)
    action: str = ""  # Of the supervisor or the merge queue.
    warnings: list[str] = field(default_factory=list)
    flagged_tests: dict[str, list[str]] = field(default_factory=dict)
    flagged_files: dict[str, dict[str, Any]] = field(default_factory=dict)
    changed_tests: dict[str, ChangedTest] = field(default_factory=dict)
    approvals: dict[str, ev.ApprovalAsked] = field(default_factory=dict)
    answers: dict[str, ev.ApprovalAnswered] = field(default_factory=dict)
    updated: float = 0.0
    paused: float = 0.0  # Seconds before each resume, in which nobody worked on it.

    @property
    def plan(self) -> dict[str, Task]:
        return {name: state.task for name, state in self.tasks.items()}

    @property
    def pending_approvals(self) -> list[ev.ApprovalAsked]:
        return [asked for name, asked in self.approvals.items() if name not in self.answers]

    @property
    def declined(self) -> list[str]:
        refusals = [name for name, answer in self.answers.items() if answer.declined]
        return [self.approvals[name].subject for name in refusals]

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.RunResumed):
            self.paused += event.time - (self.updated or self.start.time)
        self.updated = event.time
        self._apply_to_run(event)
        self._apply_to_findings(event)
        task = self.tasks.get(event.task or "")
        if task:
            _apply_to_task(task, event)
        if (action := _action(event)) is not None:
            (task or self).action = action

    def interrupt(self) -> None:
        """Note that no process works on this run."""
        self.status = "interrupted"
        for state in self.tasks.values():
            if state.status == "running":
                state.status, state.action = "interrupted", ""

    def _apply_to_run(self, event: ev.Event) -> None:
        match event:
            case ev.RunResumed():
                self.interrupt()
                self.status, self.end = "running", None
            case ev.RunFinished():
                self.interrupt()
                self.status, self.end = event.status, event
            case ev.CheckChosen():
                self.check = event
            case ev.TasksAdded():
                self._add(event)
            case ev.ModelReplied():
                self.usage += event.usage
            case ev.ApprovalAsked():
                self.approvals[event.approval] = event
            case ev.ApprovalAnswered():
                self.answers[event.approval] = event

    def _apply_to_findings(self, event: ev.Event) -> None:
        match event:
            case ev.Remark(level="warning") if event.text not in self.warnings:
                self.warnings.append(event.text)
            case ev.TestsFlagged():
                known = self.flagged_tests.get(event.kind, [])
                self.flagged_tests[event.kind] = list(dict.fromkeys([*known, *event.tests]))
            case ev.TestsChanged():
                kept = self.changed_tests if event.task else {}
                self.changed_tests = kept | {one.test: one for one in event.tests}
            case ev.FilesFlagged(task=task, kind=kind, files=files, place=place):
                flagged = {"task": task, "kind": kind, "files": files, "place": place}
                self.flagged_files[event.key or str(flagged)] = flagged

    def _add(self, event: ev.TasksAdded) -> None:
        self.origins.add(event.origin)
        self.notes = event.notes or self.notes
        if event.origin.startswith("plan-"):
            for state in self.tasks.values():
                state.reviewed = state.status in SETTLED
        for task in event.tasks:
            before = self.tasks.get(task.id)
            self.tasks[task.id] = (
                TaskState(task, tries=before.tries + bool(before.started), usage=before.usage)
                if before
                else TaskState(task)
            )

    def report(self) -> Report:
        end = self.end or ev.RunFinished(status=self.status)
        return {
            "run": self.start.run,
            "status": self.status,
            "verified": end.verified,
            "base": self.start.base,
            "branch": self.start.branch,
            "tip": end.tip,
            "goal": self.start.goal,
            "answer": end.answer,
            "reason": end.reason,
            "check": self.check and {"command": self.check.command, "source": self.check.source},
            "files": [flagged for flagged in self.flagged_files.values() if flagged["files"]],
            "checks": end.checks,
            "caveats": end.caveats,
            "tests": self._tests_report(),
            "warnings": self.warnings,
            "approvals": [
                {"id": asked.approval, "task": asked.task, "subject": asked.subject}
                for asked in self.pending_approvals
            ],
            "declined": self.declined,
            "usage": asdict(self.usage),
            "started": self.start.time,
            "seconds": round(max(self.updated - self.start.time - self.paused, 0), 2),
            "tasks": [self._task_report(state) for state in self.tasks.values()],
        }

    def _tests_report(self) -> Report:
        changed = self.changed_tests.values()
        found = {
            "changed": [{**asdict(one), "files": list(one.files)} for one in changed],
            "removed": [one.test for one in changed if one.change == "removed"],
            "skipped": [one.test for one in changed if one.change == "skipped"],
        }
        return self.flagged_tests | {kind: tests for kind, tests in found.items() if tests}

    def _task_report(self, state: TaskState) -> Report:
        ended = state.finished or self.updated
        return {
            "id": state.task.id,
            "goal": state.task.goal,
            "needs": list(state.task.needs),
            "files": list(state.task.files),
            "parent": state.task.parent,
            "agent": state.agent or state.task.agent,
            "status": state.status,
            "summary": state.summary,
            "output": state.output,
            "branch": state.branch,
            "worktree": state.worktree,
            "commit": state.commit,
            "usage": asdict(state.usage),
            "seconds": round(ended - state.started, 2) if state.started else None,
        }


def base_and_branch(report: Report) -> tuple[str, str]:
    if not report["branch"]:
        raise InputError(f"Run {report['run']} worked in place, so it has no branch.")
    return report["base"], report["branch"]


def _apply_to_task(state: TaskState, event: ev.Event) -> None:
    match event:
        case ev.TaskStarted():
            state.status, state.started = "running", state.started or event.time
            state.agent, state.branch, state.worktree = event.agent, event.branch, event.worktree
        case ev.RoundFinished():
            state.rounds = event.round
        case ev.TaskQueued():
            state.queued = event
        case ev.ModelReplied():
            state.usage += event.usage
        case ev.TaskFinished():
            state.status, state.summary, state.output = event.status, event.summary, event.output
            state.commit, state.worktree = event.commit, event.worktree
            state.finished = event.time if event.status in SETTLED else None


def _action(event: ev.Event) -> str | None:
    """What the event's task is doing now, in a few words, or None if the event does not say."""
    match event:
        case ev.ModelStarted():
            return THINKING
        case ev.ToolStarted():
            return f"{event.name} {event.brief}".strip()
        case ev.CheckStarted():
            return f"{'installing' if event.kind == 'setup' else 'checking'}: {event.command}"
        case ev.TaskQueued():
            return "in the merge queue"
        case ev.TaskSentBack():
            return f"repairing: {event.reason}"
        case ev.ApprovalAsked():
            return f"waiting for approval: {headline(event.subject)}"
        case ev.TaskFinished() | ev.CheckFinished() | ev.TasksAdded() | ev.RunFinished():
            return ""
    return None
