"""A plan that has not run: for `--dry-run` and `validate`."""

from collections.abc import Sequence
from typing import Any

from agentflow.cli.format import count
from agentflow.cli.output import say, table
from agentflow.core.plan import Task, in_order, longest_path, planned_fields


def plan_as_json(tasks: Sequence[Task]) -> dict[str, Any]:
    return {"tasks": [{**planned_fields(task), "status": "pending"} for task in tasks]}


def show_plan(tasks: Sequence[Task], check: str | None = None, notes: str = "") -> None:
    for task in in_order(tasks):
        _show_task(task)
    path = longest_path(tasks)
    facts = {
        "Longest path": f"{' → '.join(path)}  ({len(path)} of {count(len(tasks), 'task')})",
        "Check": check,
        "Notes": notes,
    }
    table(((label, "dim"), fact) for label, fact in facts.items() if fact)


def _show_task(task: Task) -> None:
    details = {
        "goal": task.goal.strip(),
        "needs": ", ".join(task.needs),
        "files": ", ".join(task.files),
        "agent": task.agent,
        "check": task.check,
    }
    say(("● ", "cyan"), (task.id, "bold"))
    table(((f"  {label:<5}", "dim"), detail) for label, detail in details.items() if detail)
    say()
