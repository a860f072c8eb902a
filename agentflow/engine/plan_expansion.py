"""How a plan grows while it runs: a flow's data, a task's parts, and workers' new tasks."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from agentflow.core.errors import PlanError, TaskFailed
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import MAX_PLAN_TASKS, MAX_SPAWN_DEPTH, Task
from agentflow.core.state import TaskState
from agentflow.core.templating import fill, fill_text, look_up, references
from agentflow.core.text import headline, listing
from agentflow.engine.context import RunContext
from agentflow.planner.plan_parser import free_id, parse_new_tasks


def filled(context: RunContext, task: Task) -> Task:
    """A flow's task with its references filled in. Tasks made during the run have none."""
    return _fill(task, _scope(context, task)) if context.spec.tasks and not task.parent else task


def known_goal(context: RunContext, task: Task) -> str:
    """The goal, with the references filled in that are known before the task starts."""
    if context.spec.tasks and not task.parent:
        for scope in (_scope(context, task), {"inputs": context.spec.inputs}):
            with suppress(TaskFailed):
                return fill_text(task.goal, scope)
    return task.goal


def for_each_parts(context: RunContext, task: Task) -> Iterator[Task]:
    assert task.for_each
    scope = _scope(context, task)
    items = look_up(task.for_each, scope)
    if not isinstance(items, list):
        raise TaskFailed(f"{task.for_each} is not a list.", code="bad_reference")
    part = replace(task, for_each=None, limit=None, approval=False)
    part = replace(part, input="{{ item }}") if task.input is None else part
    for item in items:
        yield _fill(part, {**scope, "item": item})


async def run_parts(
    context: RunContext, whole: Task, parts: Iterable[Task], origin: str
) -> list[TaskState]:
    """Add the parts to the plan as ID-1, ID-2 and so on, and wait until all have ended."""
    state = context.state
    if origin not in state.origins:
        added, taken = [], set(state.tasks)
        for number, part in zip(count(1), parts):
            taken.add(name := free_id(whole.id, taken, number))
            added.append(replace(part, id=name, parent=whole.id, depth=whole.depth))
            if len(taken) > MAX_PLAN_TASKS:
                cause = f"A plan holds at most {MAX_PLAN_TASKS:,} tasks."
                raise TaskFailed(cause, code="too_many_tasks")
        context.add_tasks(added, origin, by=whole.id)
    names = state.origins.get(origin, [])
    await context.journal.wait_until(lambda: all(state.tasks[n].settled for n in reversed(names)))
    return [state.tasks[name] for name in names]


def new_tasks(context: RunContext, parent: Task, outcome: Outcome) -> list[Task]:
    """Those of a worker's new tasks that the limits allow. The report names the others."""
    settings, plan = context.settings, context.state.plan
    made = sum(task.depth > 0 for task in plan.values()) if context.spec.tasks else len(plan)
    room, limit = max(settings.max_tasks - made, 0), f"--max-tasks is {settings.max_tasks}"
    if parent.depth >= MAX_SPAWN_DEPTH:
        room, limit = 0, f"new tasks nest at most {MAX_SPAWN_DEPTH} deep"
    try:
        tasks = parse_new_tasks(outcome.new_tasks[:room], settings, parent, plan)
    except PlanError:  # One of them needs one that there is no room for.
        tasks = []
    if dropped := outcome.new_tasks[len(tasks) :]:
        goals = [one if isinstance(one, str) else str(one.get("goal")) for one in dropped]
        named = listing([repr(headline(goal)) for goal in goals], 5)
        context.warn(f"Not done, as {limit}: {named}, asked for by {parent.id}.")
    return tasks


def _scope(context: RunContext, task: Task) -> dict[str, Any]:
    named = [*references([task.goal, task.input]), task.for_each or ""]
    wanted = (context.state.tasks.get(n.split(".")[1]) for n in named if n.startswith("tasks."))
    tasks = {one.task.id: one.outcome.value for one in wanted if one and one.settled}
    return {"inputs": context.spec.inputs, "tasks": tasks}


def _fill(task: Task, scope: Mapping[str, Any]) -> Task:
    return replace(task, goal=fill_text(task.goal, scope), input=fill(task.input, scope))
