"""Tasks, and the acyclic graph that they form."""

import graphlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from agentflow.core.errors import PlanError
from agentflow.core.text import listing

MAX_PLAN_TASKS = 10_000
MAX_GOAL_CHARS = 100_000
MAX_SPAWN_DEPTH = 3
# An id becomes part of a branch name, a folder name and a command line.
SAFE_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")

TaskStatus = Literal[
    "pending", "running", "merged", "answered", "failed", "skipped", "interrupted", "dropped"
]
SUCCEEDED: frozenset[TaskStatus] = frozenset({"merged", "answered"})
UNSUCCESSFUL: frozenset[TaskStatus] = frozenset({"failed", "skipped"})
SETTLED: frozenset[TaskStatus] = SUCCEEDED | UNSUCCESSFUL | {"dropped"}


@dataclass(frozen=True, kw_only=True)
class Task:
    """A goal and what it needs. Models set the first six fields; flows may set the rest."""

    id: str
    goal: str
    needs: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    check: str | None = None
    agent: str | None = None

    approval: bool = False
    in_place: bool = False
    attempts: int | list[str] | None = None  # A count, or a role for each.
    on_error: Literal["stop", "continue", "retry"] = "stop"
    retries: int = 2
    input: Any = None
    for_each: str | None = None
    limit: int | None = None

    parent: str | None = None
    depth: int = 0


# The fields of a task that a model sets. They are also those that a user is shown of a plan.
PLANNED_FIELDS = ("id", "goal", "needs", "files", "check", "agent")


def planned_fields(task: Task) -> dict[str, Any]:
    return {name: getattr(task, name) for name in PLANNED_FIELDS}


def matches(path: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names the path, a folder above it, or matches it as a glob."""
    for pattern in patterns:
        glob = pattern.removeprefix("./").rstrip("/")
        forms = (glob, f"{glob}/*", glob.replace("**/", ""))
        if path == glob or any(fnmatchcase(path, form) for form in forms):
            return True
    return False


def validate(tasks: Sequence[Task], earlier: Mapping[str, Task] | None = None) -> None:
    """Raise PlanError unless `tasks`, laid over the `earlier` ones, can all be run."""
    plan = {**(earlier or {}), **{task.id: task for task in tasks}}
    if len(plan) > MAX_PLAN_TASKS:
        raise PlanError(f"A plan holds at most {MAX_PLAN_TASKS:,} tasks.", code="too_many_tasks")
    # Ids that differ only in case are one branch on a case-insensitive disk.
    taken = {name.lower() for name in plan.keys() - {task.id for task in tasks}}
    for task in tasks:
        if task.id.lower() in taken:
            cause = f"Two tasks have the id {task.id!r}."
            raise PlanError(cause, "Rename one.", task=task.id, code="duplicate_task")
        taken.add(task.id.lower())
        _validate_task(task, plan)
    try:
        graphlib.TopologicalSorter({task.id: task.needs for task in plan.values()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        cause = f"The tasks form a cycle: {' -> '.join(cycle)}."
        raise PlanError(cause, "Remove one of these needs.", task=cycle[0], code="cycle") from None


def _validate_task(task: Task, known: Collection[str]) -> None:
    def refuse(code: str, cause: str, cure: str = "") -> PlanError:
        return PlanError(cause, cure, task=task.id, code=code)

    if not SAFE_ID.fullmatch(task.id):
        cure = "Use up to 64 letters, digits, '-' and '_', starting with a letter or digit."
        raise refuse(
            "bad_task_id", f"The task id {task.id[:80]!r} is not safe as a branch name.", cure
        )
    if not task.goal.strip():
        raise refuse("empty_task", f"Task {task.id!r} has no goal.")
    if len(task.goal) > MAX_GOAL_CHARS:
        cause = f"The goal of {task.id!r} is longer than {MAX_GOAL_CHARS:,} characters."
        raise refuse("task_too_long", cause)
    for need in task.needs:
        if need not in known:
            cause = f"Task {task.id!r} needs {need!r}, and there is no such task."
            raise refuse("unknown_task", cause)


def outline(tasks: Iterable[Task]) -> str:
    lines = []
    for task in tasks:
        after = f" (after {listing(task.needs)})" if task.needs else ""
        lines.append(f"- {task.id}{after}: {task.goal}")
    return "\n".join(lines)


def describe_plan(tasks: Iterable[Task], check: str | None, notes: str) -> str:
    """All that the user agrees to by approving a plan."""
    parts = []
    for task in tasks:
        details = {"files": ", ".join(task.files), "agent": task.agent, "check": task.check}
        lines = [outline([task]), *(f"{name}: {text}" for name, text in details.items() if text)]
        parts.append("\n".join(lines).replace("\n", "\n  "))
    parts += [f"{name}: {text}" for name, text in (("Check", check), ("Notes", notes)) if text]
    return "\n".join(parts)


def in_order(tasks: Iterable[Task]) -> list[Task]:
    """The tasks, each after those of them that it needs."""
    by_id = {task.id: task for task in tasks}
    order = graphlib.TopologicalSorter({task.id: task.needs for task in by_id.values()})
    return [by_id[name] for name in order.static_order() if name in by_id]


def ancestors(task: Task, plan: Mapping[str, Task]) -> set[str]:
    """The ids of all that the task needs, directly or not."""
    found: set[str] = set()
    waiting = list(task.needs)
    while waiting:
        if (name := waiting.pop()) not in found and name in plan:
            found.add(name)
            waiting += plan[name].needs
    return found


def longest_path(tasks: Iterable[Task]) -> list[str]:
    """The longest chain of needs, which bounds what more workers can gain."""
    paths: dict[str, list[str]] = {}
    for task in in_order(tasks):
        before = max((paths.get(need, []) for need in task.needs), key=len, default=[])
        paths[task.id] = [*before, task.id]
    return max(paths.values(), key=len, default=[])
