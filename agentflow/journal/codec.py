"""Events as lines of JSON."""

import json
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.messages import Image, Message, ToolCall, Usage
from agentflow.core.outcomes import Outcome
from agentflow.core.plan import Task

# Of all that a run stores: the journal, the request, and both kinds of checkpoint.
# Format 2 only adds fields to format 1, each with a default, so both are read in the same way.
FORMAT = 2

_TYPES = {kind.__name__: kind for kind in ev.Event.__subclasses__()}


def _fields(value: object) -> dict[str, Any]:
    if not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} cannot be stored as JSON")
    return vars(value)


def to_json(value: object) -> str:
    """JSON for plain data and dataclasses. It is ASCII, so that a lone surrogate can be stored."""
    return json.dumps(value, default=_fields, separators=(",", ":"))


def encode(event: ev.Event) -> str:
    return to_json({"type": type(event).__name__, **vars(event)})


def decode_task(fields: dict[str, Any]) -> Task:
    return Task(**{**fields, "needs": tuple(fields["needs"]), "files": tuple(fields["files"])})


def decode_message(fields: dict[str, Any]) -> Message:
    calls = tuple(ToolCall(**call) for call in fields["calls"])
    images = tuple(Image(**image) for image in fields["images"])
    return Message(**{**fields, "calls": calls, "images": images})


_NESTED: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "TasksAdded": ("tasks", lambda tasks: [decode_task(task) for task in tasks]),
    "ModelReplied": ("usage", lambda usage: Usage(**usage)),
    "TaskQueued": ("outcome", lambda outcome: Outcome(**outcome)),
    "CheckStarted": ("tasks", tuple),
    "CheckFinished": ("tasks", tuple),
}


def decode(line: str | bytes) -> ev.Event:
    fields = json.loads(line)
    kind = fields.pop("type")
    if kind == "RunStarted":
        require_format(fields["format"])
    if kind in _NESTED:
        name, build = _NESTED[kind]
        fields[name] = build(fields[name])
    return _TYPES[kind](**fields)


def require_format(found: int) -> None:
    if found > FORMAT:
        cause = f"This run is stored in format {found}, and this agentflow reads format {FORMAT}."
        raise InputError(cause, "Upgrade agentflow to open it.")
