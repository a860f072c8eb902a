"""How a plan grows while it runs: a flow's data and fan-outs, and workers' new tasks."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from agentflow.core.errors import PlanError, TaskFailed
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import MAX_PLAN_TASKS, MAX_SPAWN_DEPTH, Task
from agentflow.core.templating import fill, fill_text, look_up, references
from agentflow.core.text import headline, listing
from agentflow.engine.context import RunContext
from agentflow.planner.plan_parser import free_id, read_spawned
from agentflow.store.spec import RunSpec


def value(outcome: Outcome) -> Any:
    """What `tasks.ID` stands for."""
    return outcome.summary if outcome.output is None else outcome.output


def filled(task: Task, request: RunSpec, outcomes: Mapping[str, Outcome]) -> Task:
    """A flow's task with its references filled in. Tasks made during the run have none."""
    if not request.tasks or task.parent:
        return task
    return _fill(task, _scope(task, request, outcomes))


def goal(task: Task, request: RunSpec, outcomes: Mapping[str, Outcome]) -> str:
    """The goal as far as it is known before the task starts."""
    if request.tasks and not task.parent:
        scope = _scope(task, request, outcomes) if outcomes else {"inputs": request.inputs}
        with suppress(TaskFailed):
            return fill_text(task.goal, scope)
    return task.goal


def fan_out(
    task: Task, request: RunSpec, outcomes: Mapping[str, Outcome], taken: Collection[str]
) -> list[Task]:
    assert task.for_each
    scope = _scope(task, request, outcomes)
    items = look_up(task.for_each, scope)
    if not isinstance(items, list):
        raise TaskFailed(f"{task.for_each} is not a list.")
    if len(items) + len(taken) > MAX_PLAN_TASKS:
        raise TaskFailed(f"A plan holds at most {MAX_PLAN_TASKS:,} tasks.")
    each = replace(task, parent=task.id, for_each=None, limit=None, approval=False)
    each = replace(each, input="{{ item }}") if task.input is None else each
    parts, ids = [], set(taken)
    for number, item in enumerate(items, 1):
        ids.add(name := free_id(task.id, ids, number))
        parts.append(replace(_fill(each, {**scope, "item": item}), id=name))
    return parts


def is_part(task: Task, whole: Task) -> bool:
    return task.parent == whole.id and whole.for_each is not None


def spawn(parent: Task, outcome: Outcome, context: RunContext) -> list[Task]:
    """The new tasks that the limits allow. The report names any that they do not."""
    settings, plan = context.settings, context.state.plan
    made = sum(task.depth > 0 for task in plan.values()) if context.request.tasks else len(plan)
    room, limit = max(settings.max_tasks - made, 0), f"--max-tasks is {settings.max_tasks}"
    if parent.depth >= MAX_SPAWN_DEPTH:
        room, limit = 0, f"new tasks nest at most {MAX_SPAWN_DEPTH} deep"
    try:
        tasks = read_spawned(outcome.new_tasks[:room], settings, parent, plan)
    except PlanError:  # One of them needs one that there is no room for.
        tasks = []
    if dropped := outcome.new_tasks[len(tasks) :]:
        goals = [one if isinstance(one, str) else str(one.get("goal")) for one in dropped]
        named = listing([repr(headline(goal)) for goal in goals], 5)
        context.warn(f"Not done, as {limit}: {named}, asked for by {parent.id}.")
    return tasks


def _scope(task: Task, request: RunSpec, outcomes: Mapping[str, Outcome]) -> dict[str, Any]:
    named = [*references([task.goal, task.input]), task.for_each or ""]
    wanted = {name.split(".")[1] for name in named if name.startswith("tasks.")}
    tasks = {name: value(outcomes[name]) for name in wanted if name in outcomes}
    return {"inputs": request.inputs, "tasks": tasks}


def _fill(task: Task, scope: Mapping[str, Any]) -> Task:
    return replace(task, goal=fill_text(task.goal, scope), input=fill(task.input, scope))
