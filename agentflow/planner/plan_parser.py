"""Tasks as models propose them, in a plan or in a `<new_tasks>` marker."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from agentflow.core.errors import PlanError
from agentflow.core.messages import ToolSpec
from agentflow.core.plan import SUCCEEDED, Task, validate
from agentflow.core.secrets import REDACTED, Secrets
from agentflow.core.state import TaskState
from agentflow.core.text import listing
from agentflow.prompts import render
from agentflow.settings.schema import Settings

_MAX_STEM = 56
_NOT_IN_A_COMMAND = re.compile(r"[\x00\ud800-\udfff]")


def submit_plan_spec(roles: list[str]) -> ToolSpec:
    text, texts = {"type": "string"}, {"type": "array", "items": {"type": "string"}}
    task = {
        "id": {**text, "description": render("planner.id")},
        "goal": text,
        "needs": {**texts, "description": render("planner.needs")},
        "files": texts,
        "check": text,
        **({"agent": {**text, "enum": roles}} if roles else {}),
    }
    items = {"type": "object", "properties": task, "required": ["id", "goal"]}
    properties = {
        "tasks": {"type": "array", "items": items},
        "check": {**text, "description": render("planner.check")},
        "notes": {**text, "description": render("planner.notes")},
    }
    parameters = {"type": "object", "properties": properties, "required": ["tasks"]}
    return ToolSpec("submit_plan", render("planner.submit_plan"), parameters)


def parse_plan(
    proposed: Sequence[Any], settings: Settings, earlier: Mapping[str, TaskState]
) -> list[Task]:
    """The supervisor's tasks. The id of an `earlier` task that did not succeed retries it."""
    tasks = _parse(proposed, settings, "task", earlier)
    ids = {task.id for task in tasks}
    if not tasks:
        raise PlanError("The plan has no tasks.")
    again = {name: one for name, one in earlier.items() if name in ids}
    if done := [name for name, one in again.items() if one.status in SUCCEEDED or one.on_branch]:
        cause = f"Already done: {listing(done)}."
        raise PlanError(cause, "Give further work a new id.", code="duplicate_task")
    if len(ids | earlier.keys()) > settings.max_tasks:
        room = max(settings.max_tasks - len(earlier), 0)
        raise PlanError(f"The run has room for {room} new tasks.", code="too_many_tasks")
    validate(tasks, {name: state.task for name, state in earlier.items()})
    for task in tasks:
        for need in set(task.needs) - ids:
            if earlier[need].status == "dropped":
                cause = f"{task.id!r} needs {need!r}, which the user has dropped."
                raise PlanError(cause, code="need_failed")
            if earlier[need].status == "failed":
                cause = f"{task.id!r} needs {need!r}, which failed."
                raise PlanError(cause, "Retry that too.", code="need_failed")
    return tasks


def parse_new_tasks(
    proposed: Sequence[Any], settings: Settings, parent: Task, plan: Mapping[str, Task]
) -> list[Task]:
    """A worker's new tasks. They need it, and an id that is taken is changed."""
    tasks = _parse(proposed, settings, parent.id, plan)
    taken, renamed = {*plan, *(task.id for task in tasks)}, {}
    known = {name.lower() for name in plan}
    for task in tasks:
        if task.id.lower() in known:
            renamed[task.id] = free_id(task.id, taken)
            taken.add(renamed[task.id])
    added = [
        replace(
            task,
            id=renamed.get(task.id, task.id),
            needs=tuple(dict.fromkeys([parent.id, *(renamed.get(n, n) for n in task.needs)])),
            parent=parent.id,
            depth=parent.depth + 1,
            in_place=parent.in_place,
        )
        for task in tasks
    ]
    role = settings.agents.get(parent.agent or settings.agent or "")
    if parent.in_place and not (role and role.command):
        # Tasks in place have no sandbox, so a model may not give them another role or a check.
        added = [replace(task, agent=parent.agent, check=None) for task in added]
    validate(added, plan)
    return added


def parse_check(command: str | None) -> str | None:
    if command and _NOT_IN_A_COMMAND.search(command):
        raise PlanError(f"The check {command[:80]!r} holds a character that no shell takes.")
    return command or None


def free_id(stem: str, taken: Collection[str], start: int = 1) -> str:
    names = (f"{stem[:_MAX_STEM]}-{number}" for number in count(start))
    return next(name for name in names if name not in taken)


def _parse(
    proposed: Sequence[Any], settings: Settings, stem: str, known: Collection[str]
) -> list[Task]:
    if len(proposed) > settings.max_tasks:
        raise PlanError(f"A run has at most {settings.max_tasks} tasks.", code="too_many_tasks")
    entries = [entry if isinstance(entry, dict) else {"goal": entry} for entry in proposed]
    taken = {*known, *(str(entry.get("id")) for entry in entries)}
    tasks = []
    for entry in entries:
        name = free_id(stem, taken) if entry.get("id") in (None, "") else str(entry["id"])
        taken.add(name)
        agent = _text(entry, "agent", name) if settings.agents else None
        if agent and agent not in settings.agents:
            cure = f"Choose from {listing(list(settings.agents), 50)}, or name none."
            raise PlanError(f"There is no agent {agent!r}.", cure, task=name, code="unknown_role")
        tasks.append(
            Task(
                id=name,
                goal=_text(entry, "goal", name) or "",
                needs=_names(entry.get("needs")),
                files=tuple(path.removeprefix("./") for path in _names(entry.get("files"))),
                check=parse_check(_text(entry, "check", name)),
                agent=agent,
            )
        )
    return tasks


def _text(entry: Mapping[str, Any], key: str, task: str) -> str | None:
    value = entry.get(key)
    if value is not None and not isinstance(value, str):
        raise PlanError(f"The {key} of task {task!r} must be a string.", task=task)
    return (value or "").strip() or None


def _names(value: Any) -> tuple[str, ...]:
    listed = value if isinstance(value, list) else [value] if value else []
    return tuple(dict.fromkeys(str(name).strip() for name in listed if name != ""))


def refuse_secret_checks(checks: Iterable[str | None], secrets: Secrets) -> None:
    """A plan is stored with its secrets hidden, so such a check would not run as it was written."""
    for check in filter(None, checks):
        if REDACTED in (shown := secrets.redact(check)):
            cure = "Have it read the value from the environment, or from its file."
            raise PlanError(f"The check `{shown}` holds a secret.", cure, code="secret_in_check")
