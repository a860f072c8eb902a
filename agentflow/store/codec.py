"""What a run stores, as JSON. Pydantic decodes it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from typing import Any, TypeVar, cast

from agentflow.core import events as ev
from agentflow.core.checkpoints import CheckpointRecord
from agentflow.core.errors import InputError

FORMAT = 7  # The version of all that a run stores. `migrations.py` reads the earlier ones.

T = TypeVar("T")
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


def decode_record(fields: object) -> CheckpointRecord:
    return validate(cast(type[CheckpointRecord], CheckpointRecord), fields)


def decode(line: str | bytes) -> ev.Event:
    """Raise ValueError if the line is no event."""
    fields = json.loads(line)
    kind = _TYPES.get(str(fields.get("type"))) if isinstance(fields, dict) else None
    if not kind:
        raise ValueError("not an event")
    if kind is ev.RunStarted and isinstance(fields.get("format"), int):
        require_format(fields["format"])
    event: ev.Event = _adapter(cast(type, kind)).validator.validate_python(fields)
    return event


def decode_whole(lines: Iterable[bytes]) -> list[ev.Event]:
    """The events of those lines that are not damaged."""
    events = []
    for line in lines:
        with suppress(ValueError):
            events.append(decode(line))
    return events


def validate(kind: type[T], fields: object) -> T:
    """A dataclass from its JSON data. Raise ValueError if that has another shape."""
    return cast(T, _adapter(cast(type, kind)).validate_python(fields))


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter  # It is slow to import, and cached reports do without it.

    return TypeAdapter(kind)


def require_format(found: int) -> None:
    if found > FORMAT:
        cause = f"This run is stored in format {found}, and this agentflow reads format {FORMAT}."
        raise InputError(cause, "Upgrade agentflow to open it.", code="newer_format")
