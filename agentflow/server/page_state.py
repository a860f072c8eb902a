"""What the page shows of a run's state, beyond the report."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.events import FLOW_ORIGIN, ApprovalAsked, Event, RunResumed
from agentflow.core.plan import Task, planned_fields
from agentflow.core.report import Report, build_report, task_report
from agentflow.core.state import RunState, TaskState
from agentflow.engine.follow_up import kept_names
from agentflow.engine.recovery import load_spec
from agentflow.engine.reopen.correct import takes_words
from agentflow.git.apply_plan import NothingToMerge, plan_merge, run_result
from agentflow.planner.edited_plan import plan_as_yaml
from agentflow.server.service import Service
from agentflow.settings.schema import Settings
from agentflow.settings.stored import storable
from agentflow.store.codec import to_json
from agentflow.store.runs import StoredRun
from agentflow.store.spec import RunSpec

_SHOWN_SETTINGS = (
    *("model", "count", "max_cost", "max_tokens", "timeout"),
    *("review_plan", "approval_timeout", "check", "setup"),
)


def follow_up_fields(service: Service, run: StoredRun) -> dict[str, Any]:
    """The settings that a follow-up would get. The files are read anew for it."""
    earlier, _ = load_spec(run, service.paths)
    config = service.project().follow_up_config(earlier)
    # A variable of the shell that started the run may not be one of this server's.
    is_from_shell = earlier.sources.get("model") == "environment"
    return {
        "settings": _shown_settings(storable(config)),
        "sandboxed": config.settings.sandbox.enabled,
        "kept": sorted(set(kept_names(config)) - {*_SHOWN_SETTINGS, "ask"}),
        "model": earlier.settings.get("model") if is_from_shell else None,
    }


class StateTracker:
    """Folds the journal once for a connection, and remembers what that connection was sent."""

    def __init__(self, run: StoredRun, service: Service) -> None:
        self.has_changed = True
        self._run = run
        self._service = service
        self._repository = cache(service.repository)
        self._state = RunState(run.start())
        self._spec: RunSpec | None = None
        self._sent_fields: dict[str, str] = {}
        self._sent_tasks: dict[str, TaskState] = {}

    def apply(self, events: list[Event], after: int) -> list[dict[str, Any]]:
        """Return the events past `after`, each with its time on the run's clock as `at`."""
        self.has_changed |= bool(events)
        timed = []
        for event in events:
            self._state.apply(event)
            if isinstance(event, RunResumed):  # A resume may bring other settings.
                self._spec = None
            if event.seq > after:
                at = self._state.seconds
                timed.append({"type": type(event).__name__, **vars(event), "at": at})
        return timed

    def changes(self, live: bool) -> dict[str, Any]:
        state, self.has_changed = self._state, False
        if not live and state.status == "running":
            state.interrupt()
        self._spec = self._spec or load_spec(self._run, self._service.paths)[0]
        fields = self._run_fields(self._spec, live)
        before, self._sent_fields = self._sent_fields, {k: to_json(v) for k, v in fields.items()}
        tasks = {name: t for name, t in state.tasks.items() if t != self._sent_tasks.get(name)}
        self._sent_tasks |= {name: copy(task) for name, task in tasks.items()}
        return {
            "run": {k: v for k, v in fields.items() if self._sent_fields[k] != before.get(k)},
            "tasks": [self._task_fields(task, self._spec) for task in tasks.values()],
        }

    def _run_fields(self, spec: RunSpec, live: bool) -> dict[str, Any]:
        # Only a run that has stopped is compared with git, for which its tasks are needed.
        state = self._state
        report = build_report(replace(state, tasks={}) if state.status == "running" else state)
        self._run.verify([report])
        return {name: value for name, value in report.items() if name != "tasks"} | {
            "model": state.start.model,
            "follows": state.start.follows,
            "confidential": bool(state.start.issue and state.start.issue.confidential),
            "is_flow": bool(spec.tasks),
            "action": state.action,
            "downtime": state.downtime,
            "unpriced": state.unpriced_models,
            "result": self._result(report),
            "rewrite": state.rewrite and {"repairing": state.rewrite.repairing},
            "settings": _shown_settings(spec.settings),
            "sandboxed": spec.settings.get("sandbox", {}).get("enabled", True),
            "questions": {
                one.approval: _question_fields(one, state, spec) for one in state.open_questions
            },
            "refusals": [
                {"subject": question.subject, "reason": answer.reason}
                for question, answer in state.refusals
            ],
            # An interrupted run keeps its answers in the queue until it is resumed.
            "answered": [] if live else sorted(self._run.queued_answers()),
        }

    def _result(self, report: Report) -> Literal["unapplied", "applied"] | None:
        """What `apply` would find on the branch, which holds the work of earlier runs too."""
        if report["status"] == "running" or not report["branch"] or self._state.rewrite:
            return None
        if report["stale"] == "gone":
            return "applied" if report["applied"] else None
        try:
            repo = self._repository()
            plan = plan_merge(repo, run_result(repo, self._service.runs, self._run))
        except AgentflowError:  # Apply gives the reason.
            return "unapplied"
        if isinstance(plan, NothingToMerge):
            return "applied" if plan.is_applied else None
        return "unapplied"

    def _task_fields(self, task: TaskState, spec: RunSpec) -> dict[str, Any]:
        unmerged = task.branch if task.status in ("failed", "interrupted") else None
        return {
            **task_report(task, self._state.seconds),
            "output": None,  # It may be large, and the page does not show it.
            "work": unmerged and self._repository().ref_of(unmerged),
            "takes_words": _takes_words(spec, task),
            "in_place": task.task.in_place,
            "on_branch": task.on_branch,
            "action": task.action,
            "rounds": task.rounds,
            "queued": task.queued is not None,
            "started": task.started,
            "finished": task.finished,
        }


def _takes_words(spec: RunSpec, task: TaskState) -> bool:
    try:
        return takes_words(Settings(agents=spec.settings.get("agents", {})), task)
    except (InputError, ValueError):  # The run's settings are damaged, and it must still show.
        return False


def _shown_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: stored.get(name, Settings.model_fields[name].default) for name in _SHOWN_SETTINGS}


def _question_fields(asked: ApprovalAsked, state: RunState, spec: RunSpec) -> dict[str, Any]:
    plan, proposal = None, state.proposal
    if asked.approval == FLOW_ORIGIN and spec.tasks:
        plan = _plan_fields(spec.tasks, None, spec.notes)
    elif proposal and asked.approval == proposal.origin:
        check = state.check.command if state.check else proposal.check
        plan = _plan_fields(proposal.tasks, check, proposal.notes)
        plan["yaml"] = plan_as_yaml(proposal)
    seconds = _shown_settings(spec.settings)["approval_timeout"]
    return {"deadline": asked.time + seconds, "plan": plan}


def _plan_fields(tasks: Sequence[Task], check: str | None, notes: str) -> dict[str, Any]:
    return {"tasks": [*map(planned_fields, tasks)], "check": check, "notes": notes}
