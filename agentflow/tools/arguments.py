"""Tool parameters: declaring them, and checking what a model sends for them.

A full JSON Schema validator would be slow to import. This catches the mistakes that models often
make, and leaves the rest of a schema to the tool.
"""

import json
from contextlib import suppress
from typing import Any, NoReturn

from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolSpec
from agentflow.core.text import headline, listing

_TYPE_NAMES = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


def declare(
    name: str,
    description: str,
    required: dict[str, str] | None = None,
    optional: dict[str, str] | None = None,
) -> ToolSpec:
    """The spec of a built-in tool, from its parameters' names and types."""
    types = (required or {}) | (optional or {})
    parameters = {
        "type": "object",
        "properties": {key: {"type": kind} for key, kind in types.items()},
        "required": list(required or ()),
        "additionalProperties": False,
    }
    return ToolSpec(name, description, parameters)


def parse_arguments(text: str, schema: dict[str, Any]) -> dict[str, Any]:
    try:
        value = _parse(text) if text.strip() else None
    except (ValueError, RecursionError) as error:
        cause = f"The arguments are not valid JSON ({error}), so nothing was run."
        raise ToolError(cause, "Send the whole call again.", code="invalid_json") from None
    arguments = {} if value is None else _coerce(value, ["object"], "The arguments")
    return _validate_object(arguments, schema, "")


def _parse(text: str) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a number")

    return json.loads(text, parse_constant=refuse)


def _validate(value: Any, schema: Any, where: str) -> Any:
    if not isinstance(schema, dict):
        return value
    if types := _allowed_types(schema):
        value = _coerce(value, types, f"`{where}`")
    if isinstance(choices := schema.get("enum"), list) and value not in choices:
        allowed = listing(list(map(json.dumps, choices)), 30)
        raise ToolError(f"`{where}` must be one of {allowed}.", code="bad_arguments")
    if isinstance(value, dict):
        return _validate_object(value, schema, f"{where}.")
    if isinstance(value, list):
        items = schema.get("items")
        return [_validate(item, items, f"{where}[{index}]") for index, item in enumerate(value)]
    return value


def _validate_object(given: dict[str, Any], schema: dict[str, Any], prefix: str) -> dict[str, Any]:
    properties = schema.get("properties") or {}
    required = names if isinstance(names := schema.get("required"), list) else []
    given = {
        key: value
        for key, value in given.items()
        if value is not None or key in required or "null" in _allowed_types(properties.get(key))
    }
    problems = [f"`{prefix}{key}` is missing." for key in required if key not in given]
    if schema.get("additionalProperties") is False and "patternProperties" not in schema:
        problems += [f"`{prefix}{key}` is unknown." for key in given if key not in properties]
    if problems:
        takes = [key if key in required else f"{key}?" for key in properties]
        cure = f"Parameters: {', '.join(takes) or 'none'}."
        raise ToolError(" ".join(problems), cure, code="bad_arguments")
    return {
        key: _validate(value, properties.get(key), prefix + key) for key, value in given.items()
    }


def _allowed_types(schema: Any) -> list[str]:
    """The list is empty if any type is allowed, or if the schema uses keywords such as `$ref`."""
    if not isinstance(schema, dict):
        return []
    if options := schema.get("anyOf") or schema.get("oneOf"):
        each = [_allowed_types(option) for option in options]
        return [name for names in each for name in names] if all(each) else []
    types = schema.get("type") or []
    return [types] if isinstance(types, str) else list(types)


def _coerce(value: Any, types: list[str], subject: str) -> Any:
    """Convert the value to one of `types` where that is unambiguous: "5" to 5, or 5 to "5"."""
    candidates = [value]
    if isinstance(value, str) and "string" not in types:
        with suppress(ValueError, RecursionError):
            candidates.append(_parse(value.lower() if value in ("True", "False") else value))
    if isinstance(last := candidates[-1], float) and last.is_integer():
        candidates.append(int(last))
    if type(value) is int:
        candidates.append(str(value))
    for candidate in candidates:
        if any(name in types for name in _TYPE_NAMES[type(candidate)]):
            return candidate
    cause = f"{subject} must be of type {' or '.join(types)}, not {headline(json.dumps(value))}."
    raise ToolError(cause, code="bad_arguments")
