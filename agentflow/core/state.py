"""The one reducer: a run's state, as its events describe it."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from agentflow.core import events as ev
from agentflow.core.actions import action_of
from agentflow.core.messages import Usage
from agentflow.core.outcomes import ChangedTest, Outcome
from agentflow.core.plan import SETTLED, SUCCEEDED, Task, TaskStatus
from agentflow.core.pull_requests import Feedback, Head
from agentflow.core.reopening import Reopening, Rewrite

# Nearly all of a journal is these and the replies, so they take a short path through the reducer.
_STEPS = (ev.ModelStarted, ev.TextStreamed, ev.ToolStarted, ev.ToolFinished)
_AFTER_A_PAUSE = (
    ev.RunResumed,
    ev.RunReopened,
    ev.BranchPushed,
    ev.PullRequestOpened,
    ev.FeedbackAnswered,
)


@dataclass
class TaskState:
    """The state of one task. It is replaced if the task is added to the plan again."""

    task: Task
    added: int = 0  # The `seq` of the event that added it.
    status: TaskStatus = "pending"
    code: str | None = None
    tries: int = 1
    summary: str = ""
    output: Any = None
    agent: str | None = None
    branch: str | None = None
    worktree: str | None = None
    commit: str | None = None
    action: str = ""
    rounds: int = 0
    queued: ev.TaskQueued | None = None  # Set while its work is in the merge queue.
    usage: Usage = field(default_factory=Usage)
    reviewed: bool = False  # The supervisor has seen how it ended, and planned again.
    started: float | None = None  # On the run's clock, like `finished`.
    finished: float | None = None
    on_branch: bool = False  # It stays set while merged work is corrected, and if that fails.
    reopened: int = 0  # The `seq` of the event that last reopened it.
    reopening: Reopening | None = None
    unchanged: bool = False  # It was to be corrected, and its worker changed nothing.

    @property
    def settled(self) -> bool:
        return self.status in SETTLED

    @property
    def blocks_others(self) -> bool:
        """Whether, once it has ended, the tasks that need it must be skipped."""
        forgiven = self.status == "failed" and self.task.on_error == "continue"
        return self.status not in SUCCEEDED and not (forgiven or self.on_branch)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.summary, self.output)

    def seconds(self, now: float) -> float | None:
        if self.started is None:
            return None
        return (now if self.finished is None else self.finished) - self.started

    def apply(self, event: ev.Event, now: float) -> None:
        match event:
            case ev.TaskStarted():
                self.status, self.started = "running", now if self.started is None else self.started
                self.agent, self.branch, self.worktree = event.agent, event.branch, event.worktree
            case ev.RoundFinished():
                self.rounds = event.round
            case ev.TaskQueued():
                self.queued = event
            case ev.TaskSentBack():
                self.queued = None
            case ev.ModelReplied():
                self.usage += event.usage
            case ev.TaskFinished():
                self.status, self.code = event.status, event.code
                self.summary, self.output = event.summary, event.output
                self.unchanged = self.on_branch and event.status == "merged" and not event.commit
                self.commit = event.commit or (self.commit if self.on_branch else None)
                self.worktree = event.worktree
                self.on_branch |= event.status == "merged"
                if self.settled:
                    self.finished, self.queued = now, None
            # A task that is still `queued` merged just before an interruption. The scheduler
            # records that merge, so it is not recorded here.
            case ev.CommitReplayed() if not self.queued:
                self.commit, self.on_branch = event.tip, True
                if self.status == "pending":
                    self.status, self.finished = "merged", self.finished or now

    def reopen(self, reopening: Reopening, seq: int, now: float) -> None:
        # The time between its end and now does not count as work.
        if self.started is not None and self.finished is not None:
            self.started, self.finished = now - (self.finished - self.started), None
        self.status, self.code, self.reviewed, self.unchanged = "pending", None, False, False
        self.reopened, self.reopening, self.queued = seq, reopening, None
        self.commit = reopening.merged_as or self.commit


@dataclass
class RunState:
    start: ev.RunStarted
    status: ev.RunStatus = "running"
    end: ev.RunFinished | None = None
    check: ev.CheckChosen | None = None
    setup: ev.SetupDecided | None = None
    proposal: ev.PlanProposed | None = None  # The supervisor's latest plan.
    # The supervisor's answer. It is None while a review is due, and empty if there is to be none.
    review: str | None = None
    tasks: dict[str, TaskState] = field(default_factory=dict)
    origins: dict[str, list[str]] = field(default_factory=dict)  # The tasks that each step added.
    notes: str = ""
    notes_posted: list[ev.NotePosted] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    usage_by_model: dict[str, Usage] = field(default_factory=dict)
    action: str = ""  # What the supervisor or the merge queue is doing.
    warnings: list[str] = field(default_factory=list)
    outages: set[str] = field(default_factory=set)  # The warnings about waiting for a provider.
    flagged_tests: dict[str, list[str]] = field(default_factory=dict)
    flagged_files: dict[str, ev.FilesFlagged] = field(default_factory=dict)
    changed_tests: dict[str, ChangedTest] = field(default_factory=dict)
    corrected_tests: set[str] = field(default_factory=set)  # Those first changed by a correction.
    questions: dict[str, ev.ApprovalAsked] = field(default_factory=dict)
    answers: dict[str, ev.ApprovalAnswered] = field(default_factory=dict)
    assumptions: dict[tuple[str | None, str], str] = field(default_factory=dict)  # By question.
    additions_read: int = 0  # As of the supervisor's last decision.
    reopened: int = 0  # The `seq` of the last `retry`, `drop` or `rebase`.
    rewrite: Rewrite | None = None
    rewrite_name: str = ""
    published: ev.PullRequestOpened | None = None
    heads: list[Head] = field(default_factory=list)
    answered: set[str] = field(default_factory=set)  # The keys of feedback.
    updated: float = 0.0
    downtime: float = 0.0  # The seconds between each interruption and its resume.

    @property
    def plan(self) -> dict[str, Task]:
        return {name: state.task for name, state in self.tasks.items()}

    @property
    def pull_request(self) -> str | None:
        return self.published.address if self.published else self.start.pull_request

    @property
    def found_setup(self) -> str:
        return self.setup.setup if self.setup else ""

    @property
    def plans_run(self) -> list[int]:
        """The numbers of the supervisor's plans whose tasks were added."""
        return [int(origin[5:]) for origin in self.origins if origin.startswith("plan-")]

    @property
    def open_questions(self) -> list[ev.ApprovalAsked]:
        return [asked for name, asked in self.questions.items() if name not in self.answers]

    @property
    def refusals(self) -> list[tuple[ev.ApprovalAsked, ev.ApprovalAnswered]]:
        """What was not approved, and has not since been retried or dropped."""
        found = []
        for name, answer in self.answers.items():
            question, task = self.questions[name], self.tasks.get(answer.task or "")
            holds = not task or (answer.seq > task.reopened and task.status != "dropped")
            if answer.declined and holds and question.assumption is None:
                found.append((question, answer))
        return found

    @property
    def declined(self) -> list[str]:
        return [question.subject for question, _ in self.refusals]

    @property
    def unpriced_models(self) -> list[str]:
        """The models with no known price, which `usage.cost` leaves out."""
        used = self.usage_by_model.items()
        return [model for model, usage in used if usage.requests and usage.cost is None]

    @property
    def additions(self) -> list[str]:
        """What the user has added to the request."""
        return [note.text for note in self.notes_posted if note.to == ev.SUPERVISOR]

    @property
    def unread_additions(self) -> list[str]:
        return self.additions[self.additions_read :]

    @property
    def seconds(self) -> float:
        return self.clock(self.updated)

    def needs_of(self, task: Task) -> list[TaskState]:
        """The states of the tasks that it needs.

        A damaged journal may lack some. They are left out, since their plan has already ended.
        """
        return [self.tasks[name] for name in task.needs if name in self.tasks]

    def tasks_for(self, item: Feedback) -> list[str]:
        """The tasks whose id or goal mentions the label of this feedback."""
        label = re.compile(rf"\b{item.label}\b", re.I)
        return [name for name, task in self.plan.items() if label.search(f"{name} {task.goal}")]

    def whole_of(self, task: Task) -> TaskState | None:
        """The task that this one is a part of, through `for_each` or a fan-out.

        A task from `<new_tasks>` has a parent too, but it is one level deeper and is no part of it.
        """
        parent = self.tasks.get(task.parent or "")
        return parent if parent and parent.task.depth == task.depth else None

    def awaited_by(self, task: Task) -> list[TaskState]:
        """The needs that must end first. A repair during a drop or a rebase waits for none."""
        return [] if self.rewrite and self.rewrite.repairing == task.id else self.needs_of(task)

    def failed_needs(self, task: Task) -> list[str]:
        return [one.task.id for one in self.awaited_by(task) if one.settled and one.blocks_others]

    def is_obsolete(self, task: TaskState) -> bool:
        """Whether the task has been added again since, or started early on a need that failed."""
        if self.tasks[task.task.id] is not task:
            return True
        return not task.settled and bool(self.failed_needs(task.task))

    def clock(self, time: float) -> float:
        """The seconds of work up to `time`. The wait before a resume does not count."""
        return max(time - self.start.time - self.downtime, 0)

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, _AFTER_A_PAUSE):
            self.downtime += event.time - (self.updated or self.start.time)
        self.updated = event.time
        if isinstance(event, ev.ModelReplied):
            self.usage += event.usage
            before = self.usage_by_model.get(event.model)
            self.usage_by_model[event.model] = before + event.usage if before else event.usage
        elif not isinstance(event, _STEPS):
            self._apply_to_run(event)
            self._apply_to_questions(event)
            self._apply_to_rewrite(event)
            self._apply_to_findings(event)
            self._apply_to_pull_request(event)
        if task := self.tasks.get(event.task or ""):
            task.apply(event, self.seconds)
        if (action := action_of(event)) is not None:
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
            case ev.RunReopened():
                self.interrupt()
                self.status, self.end = "running", None
                self._reopen(event)
            case ev.RunFinished():
                self.interrupt()
                self.status, self.end = event.status, event
            case ev.CheckChosen():
                self.check = event
            case ev.SetupDecided():
                self.setup = event
            case ev.PlanProposed():
                self.proposal = event
                self.additions_read = max(self.additions_read, event.additions_read)
            case ev.ReviewFinished():
                self.additions_read = max(self.additions_read, event.additions_read)
                self.review = None if self.unread_additions else event.answer
            case ev.TasksAdded():
                self._add_tasks(event)

    def _apply_to_pull_request(self, event: ev.Event) -> None:
        match event:
            case ev.RunFinished(tip=str(tip)) if tip != self.start.base:
                self.heads.append(Head(tip, event.time, on_forge=False))
            case ev.RunReopened(pr_head=str(commit)):
                self.heads.append(Head(commit, event.time, on_forge=True, taken_in=True))
            case ev.BranchPushed():
                self.heads.append(Head(event.commit, event.time, on_forge=True))
            case ev.PullRequestOpened():
                self.published = event
                if pushed := event.commit or (self.end and self.end.tip):
                    self.heads.append(Head(pushed, event.time, on_forge=True))
            case ev.FeedbackAnswered():
                self.answered.update(event.keys)

    def _apply_to_questions(self, event: ev.Event) -> None:
        match event:
            case ev.NotePosted():
                self.notes_posted.append(event)
                self.review = None if event.to == ev.SUPERVISOR else self.review
            case ev.ApprovalAsked():
                self.questions[event.approval] = event
            case ev.ApprovalAnswered() if event.approval in self.questions:
                self.answers[event.approval] = event
                if not event.withdrawn:
                    self.assumptions.pop((event.task, self.questions[event.approval].subject), None)
            case ev.AssumptionMade():
                self.assumptions[event.task, event.question] = event.assumption

    def _reopen(self, event: ev.RunReopened) -> None:
        self.start = replace(self.start, base=event.base or self.start.base)
        self.reopened = event.seq
        if event.skips_review and not self.unread_additions:
            self.review = ""
        self.flagged_tests = {k: v for k, v in self.flagged_tests.items() if k == "flaky"}
        for state in self.tasks.values():
            state.reviewed = state.settled
        for reopening in event.tasks:
            if reopening.task in self.tasks:
                self.tasks[reopening.task].reopen(reopening, event.seq, self.seconds)
        for name in event.dropped.keys() & self.tasks.keys():
            self._drop(self.tasks[name], event.dropped[name])
        if event.rewrite:
            self.rewrite = replace(event.rewrite, waiting=[*event.rewrite.waiting])
            self.rewrite_name = event.rewrite_name
            for name in {one.task or "" for one in self.rewrite.waiting} & self.tasks.keys():
                state = self.tasks[name]
                if state.status in ("merged", "skipped"):
                    state.status, state.code = "pending", None
                state.commit, state.on_branch = None, False

    def _drop(self, state: TaskState, summary: str) -> None:
        name = state.task.id
        state.status, state.code, state.summary, state.output = "dropped", None, summary, None
        state.commit, state.queued, state.on_branch, state.unchanged = None, None, False, False
        state.finished = self.seconds if state.finished is None else state.finished
        self.assumptions = {k: v for k, v in self.assumptions.items() if k[0] != name}
        self.changed_tests = {k: v for k, v in self.changed_tests.items() if v.task != name}
        self.flagged_files = {k: v for k, v in self.flagged_files.items() if v.task != name}

    def _apply_to_rewrite(self, event: ev.Event) -> None:
        if isinstance(event, ev.CommitsReplaced):
            for name in event.commits.keys() & self.tasks.keys():
                self.tasks[name].commit = event.commits[name]
        if not (rewrite := self.rewrite):
            return
        match event:
            case ev.CommitReplayed():
                rewrite.tip, rewrite.waiting = event.tip, rewrite.waiting[1:]
            case ev.ReplayRefused(reopening=reopening):
                rewrite.repairing, rewrite.waiting = reopening.task, rewrite.waiting[1:]
                if event.adopted:
                    self.tasks[reopening.task] = TaskState(event.adopted, event.seq)
                self.tasks[reopening.task].reopen(reopening, event.seq, self.seconds)
            case ev.TaskFinished() if event.task == rewrite.repairing and event.status in SUCCEEDED:
                rewrite.tip, rewrite.repairing = event.commit or rewrite.tip, None
            case ev.RewriteFinished():
                self.rewrite = None

    def _apply_to_findings(self, event: ev.Event) -> None:
        match event:
            case ev.Remark(level="warning") if event.text not in self.warnings:
                self.warnings.append(event.text)
                if event.topic == "outage":
                    self.outages.add(event.text)
            case ev.TestsFlagged():
                known = self.flagged_tests.get(event.kind, [])
                self.flagged_tests[event.kind] = list(dict.fromkeys([*known, *event.tests]))
            case ev.TestsChanged():
                if (task := self.tasks.get(event.task or "")) and task.on_branch:
                    names = {test.test for test in event.tests}
                    self.corrected_tests |= names - self.changed_tests.keys()
                kept = self.changed_tests if event.task else {}
                self.changed_tests = kept | {test.test: test for test in event.tests}
            case ev.FilesFlagged():
                key = event.key or str((event.task, event.kind, event.files, event.place))
                self.flagged_files[key] = event

    def _add_tasks(self, event: ev.TasksAdded) -> None:
        self.origins[event.origin] = [task.id for task in event.tasks]
        self.notes = event.notes or self.notes
        if event.origin.startswith(("plan-", "redo:")):
            self.review = None
        if event.origin.startswith("plan-"):
            for state in self.tasks.values():
                state.reviewed = state.settled
        for task in event.tasks:
            before = self.tasks.get(task.id) or TaskState(task)
            tries = before.tries + (before.started is not None)
            self.tasks[task.id] = TaskState(task, event.seq, tries=tries, usage=before.usage)


def replay(events: list[ev.Event]) -> RunState:
    start, *rest = events
    assert isinstance(start, ev.RunStarted)
    state = RunState(start)
    for event in rest:
        state.apply(event)
    return state
