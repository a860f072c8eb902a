"""Writes a plan as a flow file, for a person to edit and run."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from agentflow.core.errors import InputError
from agentflow.core.plan import Task
from agentflow.core.templating import references
from agentflow.flows.schema import TaskSpec
from agentflow.flows.tasks import MISSPELT_REFERENCE

_BRACES = "{{ inputs.braces }}"
# PyYAML leaves these unquoted, but our parser would not read them back: 1e3, tRue, rare line ends.
_NEEDS_QUOTES = re.compile(r"\A(-?\d\S*|true|false|null)\Z|[\x85\u2028\u2029]", re.IGNORECASE)


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, tuple):
            return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)
        if not isinstance(data, str):
            return super().represent_data(data)
        style = '"' if _NEEDS_QUOTES.search(data) else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


def to_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def save_flow(
    path: Path, goal: str, tasks: Sequence[Task], check: str | None, notes: str = ""
) -> None:
    flow: dict[str, Any] = {"goal": _escape_braces(goal)}
    flow |= {name: text for name, text in (("check", check), ("notes", notes)) if text}
    if any(_escape_braces(text) != text for text in (goal, *(task.goal for task in tasks))):
        flow["inputs"] = {"braces": {"default": "{{"}}
    flow["tasks"] = [_fields(task) for task in tasks]
    try:
        path.write_text(to_yaml(flow), encoding="utf-8")
    except OSError as error:
        cause = f"{path} cannot be written: {error.strerror}."
        raise InputError(cause, code="cannot_write") from None


def _fields(task: Task) -> dict[str, Any]:
    blank = Task(id="", goal="")
    names = (name for name in TaskSpec.model_fields if name != "command")
    fields = {name: getattr(task, name) for name in names}
    fields["goal"] = _escape_braces(task.goal)
    return {name: value for name, value in fields.items() if value != getattr(blank, name)}


def _escape_braces(text: str) -> str:
    """A model's goal may quote a template's `{{ item }}`, which must not become a reference."""
    is_mistakable = references(text) or MISSPELT_REFERENCE.search(text)
    return text.replace("{{", _BRACES) if is_mistakable else text
