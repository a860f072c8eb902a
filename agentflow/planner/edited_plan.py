"""A plan as YAML, for the user to edit and to send back as their answer."""

from contextlib import suppress
from itertools import pairwise
from typing import Any

import yaml

from agentflow.core.errors import InputError
from agentflow.core.events import PlanProposed
from agentflow.core.plan import PLANNED_FIELDS, planned_fields
from agentflow.flows.save import to_yaml
from agentflow.settings.syntax import parse_yaml


def plan_as_yaml(plan: PlanProposed) -> str:
    tasks = [
        {key: value for key, value in planned_fields(task).items() if value} for task in plan.tasks
    ]
    fields = {"tasks": tasks, "check": plan.check, "notes": plan.notes}
    return to_yaml({key: value for key, value in fields.items() if value})


def parse_edited_plan(text: str) -> dict[str, Any] | None:
    """The arguments of `submit_plan`. None if the text has words that a model must read."""
    with suppress(InputError, yaml.YAMLError):
        match parse_yaml(text, "The plan").data:
            case {"tasks": list(tasks), **rest} if rest.keys() <= {"check", "notes"}:
                texts = {str(key): value for key, value in rest.items()}
                is_plan = all(
                    isinstance(one, dict) and one.keys() <= {*PLANNED_FIELDS} for one in tasks
                )
                is_plan &= all(isinstance(value, str | None) for value in texts.values())
                return {"tasks": tasks, **texts} if is_plan and not _has_comment(text) else None
    return None


def _has_comment(text: str) -> bool:
    pairs = pairwise(yaml.scan(text))
    return any("#" in text[one.end_mark.index : other.start_mark.index] for one, other in pairs)
