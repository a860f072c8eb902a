"""Checks a Document against a schema, and explains the first problem."""

import json
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from agentflow.core.errors import InputError
from agentflow.settings.document import Document, Where, closest, dotted, suggest

Schema = TypeVar("Schema", bound=BaseModel)

_EXPECTED = {
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
}
_ARGVS = ("command", "acp")
# What other tools call our keys.
_SYNONYMS = {
    "depends_on": "needs",
    "after": "needs",
    "roles": "agents",
    "role": "agent",
    "steps": "tasks",
    "workers": "count",
}


def validate(schema: type[Schema], document: Document, *, foreign: bool = False) -> Schema:
    """Values whose meaning is clear are corrected in the document. Others raise InputError.

    A `foreign` file may have keys that we do not know, unless they look like ours misspelt.
    """
    while True:
        try:
            return schema.model_validate({} if document.data is None else document.data)
        except ValidationError as error:
            # A misspelt key is also a missing one, and the first says more.
            problems = sorted(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        for problem in problems:
            where = problem["loc"]
            is_extra = foreign and problem["type"] == "extra_forbidden"
            if is_extra and not closest(str(where[-1]), _keys_at(schema, where[:-1]), cutoff=0.75):
                del _follow(document.data, where)[0][where[-1]]
            elif not _coerce(document, problem):
                raise _explain(schema, document, problem)


def _coerce(document: Document, problem: ErrorDetails) -> bool:
    where, kind, value = problem["loc"], problem["type"], problem["input"]
    holder, found = _follow(document.data, where)
    if not where or found != where or kind == "extra_forbidden":
        return False
    is_word = kind == "string_type" and {*where[-2:-1]} & {*_ARGVS, "env", "headers"}
    if is_word and not isinstance(value, dict | list):
        holder[where[-1]] = document.spelling.get(where, json.dumps(value))
    elif value is None and isinstance(holder, dict):
        if kind in ("model_type", "dict_type"):
            holder[where[-1]] = {}
        else:
            del holder[where[-1]]
    elif kind == "list_type" and isinstance(value, str) and where[-1] not in _ARGVS:
        holder[where[-1]] = [value]
    else:
        return False
    return True


def _follow(data: Any, where: Where) -> tuple[Any, Where]:
    """The part of `where` that exists in the data, and what holds its last value."""
    holder = None
    for depth, step in enumerate(where):
        is_key = isinstance(data, dict) and step in data
        if not (is_key or (isinstance(data, list) and isinstance(step, int))):
            return holder, where[:depth]
        holder, data = data, data[step]
    return holder, where


def _explain(schema: type[BaseModel], document: Document, problem: ErrorDetails) -> InputError:
    kind, value = problem["type"], problem["input"]
    where = _follow(document.data, problem["loc"])[1]
    name = f"`{dotted(where)}`" if where else "The file"
    if kind == "extra_forbidden":
        key = str(where[-1])
        inside = f" in `{dotted(where[:-1])}`" if where[1:] else ""
        cause = f"There is no key {key[:80]!r}{inside}."
        cure = _cure_for_key(key, _keys_at(schema, where[:-1]))
        return document.error(where, cause, cure, code="unknown_key")
    if kind == "missing":
        cause = f"{name} has no `{problem['loc'][-1]}`."
        return document.error(where, cause, "Add it.", code="missing_key")
    cause, cure = f"{name} {problem['msg'].removeprefix('Input ')}.", ""
    if kind in _EXPECTED:
        cause = f"{name} should be {_EXPECTED[kind]}, not {_kind_of(value)}."
    if kind == "string_type" and value is not None and not isinstance(value, list):
        cure = "If it is meant as text, put it in quotes."
    elif kind == "list_type" and where[-1] in _ARGVS:
        cure = "Give each word apart, as in [ruff, format, .], or a shell line as [sh, -c, LINE]."
    return document.error(where, cause, cure, code="bad_value")


def _cure_for_key(key: str, known: list[str]) -> str:
    if _SYNONYMS.get(key) in known:
        return f"Did you mean {_SYNONYMS[key]!r}?"
    if " " in key and key.replace(" ", "_") not in known:
        return "Inside { }, put quotes around text that has a comma. After a colon, put a space."
    return suggest(key, known)


def _kind_of(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"the number {value}"
    kinds = {str: "text", list: "a list", dict: "a mapping", type(None): "empty"}
    return kinds.get(type(value), type(value).__name__)


def _keys_at(schema: type[BaseModel], where: Where) -> list[str]:
    steps = iter(where)
    for step in steps:
        annotation = schema.model_fields[str(step)].annotation
        while not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
            parts = get_args(annotation)
            if type(None) in parts:
                annotation = parts[0]
            else:  # A list or a mapping, whose index or key is the next step.
                annotation = parts[-1]
                next(steps)
        schema = annotation
    return list(schema.model_fields)
