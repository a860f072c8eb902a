"""What the page shows of a run's state, beyond the report."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

from agentflow.core.events import ApprovalAsked, Event, RunResumed
from agentflow.core.plan import Task
from agentflow.core.report import build_report, task_report
from agentflow.core.state import RunState, TaskState
from agentflow.engine.follow_up import inherited_settings
from agentflow.engine.recovery import load_spec
from agentflow.planner.edited_plan import plan_as_yaml
from agentflow.server.service import Service
from agentflow.settings.schema import Settings
from agentflow.store.codec import to_json
from agentflow.store.runs import StoredRun
from agentflow.store.spec import RunSpec

_SHOWN_SETTINGS = ("model", "count", "max_cost", "max_tokens", "review_plan", "check", "setup")


class StateTracker:
    """Folds the journal once for a connection, and remembers what that connection was sent."""

    def __init__(self, run: StoredRun, service: Service) -> None:
        self.has_changed = True
        self._run = run
        self._paths = service.paths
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
        self._spec = self._spec or load_spec(self._run, self._paths)[0]
        fields = self._run_fields(self._spec, live)
        before, self._sent_fields = self._sent_fields, {k: to_json(v) for k, v in fields.items()}
        tasks = {name: t for name, t in state.tasks.items() if t != self._sent_tasks.get(name)}
        self._sent_tasks |= {name: copy(task) for name, task in tasks.items()}
        return {
            "run": {k: v for k, v in fields.items() if self._sent_fields[k] != before.get(k)},
            "tasks": [self._task_fields(task) for task in tasks.values()],
        }

    def _run_fields(self, spec: RunSpec, live: bool) -> dict[str, Any]:
        state, report = self._state, build_report(replace(self._state, tasks={}))
        self._run.verify([report])
        return {name: value for name, value in report.items() if name != "tasks"} | {
            "model": state.start.model,
            "follows": state.start.follows,
            "confidential": bool(state.start.issue and state.start.issue.confidential),
            "is_flow": bool(spec.tasks),
            "action": state.action,
            "downtime": state.downtime,
            "unpriced": state.unpriced_models,
            "rewriting": state.rewrite is not None,
            "settings": {name: _setting(spec, name) for name in _SHOWN_SETTINGS},
            "sandboxed": spec.settings.get("sandbox", {}).get("enabled", True),
            "inherited": sorted(inherited_settings(spec, new_team=False)),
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

    def _task_fields(self, task: TaskState) -> dict[str, Any]:
        unmerged = task.branch if task.status in ("failed", "interrupted") else None
        return {
            **task_report(task, self._state.seconds),
            "output": None,  # It may be large, and the page does not show it.
            "work": unmerged and self._repository().ref_of(unmerged),
            "has_worker": not task.task.for_each,
            "action": task.action,
            "rounds": task.rounds,
            "queued": task.queued is not None,
            "started": task.started,
            "finished": task.finished,
        }


def _setting(spec: RunSpec, name: str) -> Any:
    return spec.settings.get(name, Settings.model_fields[name].default)


def _question_fields(asked: ApprovalAsked, state: RunState, spec: RunSpec) -> dict[str, Any]:
    plan, proposal = None, state.proposal
    if asked.approval == "flow" and spec.tasks:
        plan = _plan_fields(spec.tasks, None, spec.notes)
    elif proposal and asked.approval == proposal.origin:
        check = state.check.command if state.check else proposal.check
        plan = _plan_fields(proposal.tasks, check, proposal.notes)
        plan["yaml"] = plan_as_yaml(proposal)
    return {"deadline": asked.time + _setting(spec, "approval_timeout"), "plan": plan}


def _plan_fields(tasks: Sequence[Task], check: str | None, notes: str) -> dict[str, Any]:
    shown = ("id", "goal", "needs", "files", "agent", "check")
    listed = [{name: getattr(task, name) for name in shown} for task in tasks]
    return {"tasks": listed, "check": check, "notes": notes}
