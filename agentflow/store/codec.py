"""Events as lines of JSON."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any, TypeVar

from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.messages import Image, Message, ToolCall
from agentflow.core.plan import Task

# Of all that a run stores: the journal, the request, and both kinds of checkpoint.
# Format 2 only adds fields to format 1, each with a default, so both are read in the same way.
FORMAT = 3

T = TypeVar("T")
_adapters: dict[type, Any] = {}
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


def decode(line: str | bytes) -> ev.Event:
    """Raise ValueError if the line is no event."""
    match fields := json.loads(line):
        case {"type": "RunStarted", "format": int(found)}:
            require_format(found)
    match fields:
        case {"type": str(kind)} if kind in _TYPES:
            return validate(_TYPES[kind], fields)
    raise ValueError("not an event")


def decode_whole(lines: Iterable[bytes]) -> list[ev.Event]:
    """The events of those lines that are not damaged."""
    events = []
    for line in lines:
        with suppress(ValueError):
            events.append(decode(line))
    return events


def validate(kind: type[T], fields: object) -> T:
    """A dataclass from its JSON data. Raise ValueError if that has another shape."""
    if kind not in _adapters:
        from pydantic import TypeAdapter  # Slow to import, and cached reports do without it.

        _adapters[kind] = TypeAdapter(kind)
    value: T = _adapters[kind].validate_python(fields)
    return value


def require_format(found: int) -> None:
    if found > FORMAT:
        cause = f"This run is stored in format {found}, and this agentflow reads format {FORMAT}."
        raise InputError(cause, "Upgrade agentflow to open it.")
