"""How a flow's task names data: `inputs.NAME`, `tasks.ID` and `item`, with dots to go deeper."""

import json
import re
from collections.abc import Mapping
from typing import Any

from agentflow.core.errors import TaskFailed

_REFERENCE = re.compile(r"\{\{\s*((?:inputs|tasks|item)(?:\.[\w-]+)*)\s*\}\}")


def references(value: Any) -> list[str]:
    """Each `{{ reference }}` in a text, or anywhere in JSON."""
    if isinstance(value, str):
        return _REFERENCE.findall(value)
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [name for part in parts for name in references(part)]


def look_up(reference: str, scope: Mapping[str, Any]) -> Any:
    value: Any = scope
    for key in reference.split("."):
        if isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        elif isinstance(value, Mapping) and key in value:
            value = value[key]
        else:
            raise TaskFailed(f"There is no {key!r} in {reference!r}.", code="bad_reference")
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def fill_text(text: str, scope: Mapping[str, Any]) -> str:
    """Fill in the references whose first word is in `scope`. What is filled in stays text."""

    def replace(match: re.Match[str]) -> str:
        if match[1].partition(".")[0] not in scope:
            return match[0]
        return as_text(look_up(match[1], scope))

    return _REFERENCE.sub(replace, text)


def fill(value: Any, scope: Mapping[str, Any]) -> Any:
    """Fill in JSON. A string that is one reference and nothing else becomes that value."""
    if isinstance(value, dict):
        return {key: fill(part, scope) for key, part in value.items()}
    if isinstance(value, list):
        return [fill(part, scope) for part in value]
    if not isinstance(value, str):
        return value
    whole = _REFERENCE.fullmatch(value)
    return look_up(whole[1], scope) if whole else fill_text(value, scope)
