"""Checks the values of `--inputs` against what a flow declares."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agentflow.core.errors import InputError
from agentflow.core.templating import references
from agentflow.flows.schema import FlowFile, InputSpec, InputType
from agentflow.settings.document import Document, Where, suggest
from agentflow.settings.layers import without_notes
from agentflow.settings.syntax import parse_json
from agentflow.settings.validation import validate

_TYPES: dict[InputType, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "list": (list, tuple),
    "object": (dict,),
}
_LIKE_A_VERSION = re.compile(r"[0-9]+\.[0-9]+0")


def read_flow_file(document: Document) -> FlowFile:
    """Unless its input asks for a number, a default of 3.10 does not become 3.1."""
    file = validate(FlowFile, without_notes(document))
    for name, spec in file.inputs.items():
        if spec.default is not None and spec.type not in ("number", "integer"):
            spec.default = _as_spelt(spec.default, document, ("inputs", name, "default"))
    return file


def input_specs(file: FlowFile) -> dict[str, InputSpec]:
    """What to ask a person for. Where the file gives no type, a default or a use may imply one."""
    used: dict[str, InputType | None] = {}
    for task in file.tasks:
        each = (task.for_each or "").strip("{} ")
        for reference in [*references([file.goal, task.goal, task.input]), each]:
            match reference.split("."):
                case ["inputs", name]:
                    used[name] = "list" if reference == each else used.get(name)
                case ["inputs", name, key, *_]:
                    used[name] = "list" if key.isdecimal() else "object"

    def completed(name: str, spec: InputSpec) -> InputSpec:
        of_default = (kind for kind, types in _TYPES.items() if type(spec.default) in types)
        kind = spec.type or used.get(name) or next(of_default, None)
        return spec.model_copy(update={"type": kind, "required": _is_required(spec)})

    specs = file.inputs or dict.fromkeys(used, InputSpec())
    return {name: completed(name, spec) for name, spec in specs.items()}


def bind_inputs(
    document: Document, file: FlowFile, given: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Merge the given values with the defaults. If `given` is None, check only the defaults."""
    values, declared = dict(given or {}), file.inputs
    for name, spec in input_specs(file).items():
        if isinstance(values.get(name), str) and spec.type not in (None, "string"):
            is_declared = name in declared and declared[name].type is not None
            values[name] = _from_text(values[name], spec, is_declared=is_declared)
    for name in values:
        if declared and name not in declared:
            cause, cure = f"The flow has no input {name!r}.", suggest(name, declared)
            raise document.error(("inputs",), cause, cure, code="unknown_input")
    for name, spec in declared.items():
        where = ("inputs", name)
        if not _has_type(spec.default, spec):
            cause = f"The default of {name!r} is not of type {spec.type}."
            cure = "Change it, or the type."
            raise document.error((*where, "default"), cause, cure, code="wrong_input_type")
        if values.get(name) is None:
            if _is_required(spec) and given is not None:
                cause = f"The input {name!r} is required."
                cure = f"""Give it to `agentflow run` as --inputs '{{"{name}": …}}'."""
                cure = f"{cure} {spec.description}"
                raise document.error(where, cause, cure, code="missing_input")
            values[name] = spec.default
        elif not _has_type(values[name], spec):
            cause = f"The input {name!r} must be of type {spec.type}."
            raise document.error(where, cause, spec.description, code="wrong_input_type")
    return values


def _from_text(text: str, spec: InputSpec, *, is_declared: bool) -> Any:
    """A form has only text. Unless the file asks for a number, 3.10 does not become 3.1."""
    with suppress(InputError):
        document = parse_json(text, "The input")
        is_nested = isinstance(document.data, list | dict)
        value = _as_spelt(document.data, document, ()) if is_nested else document.data
        is_exact = is_nested or json.dumps(value) == text
        if value is not None and _has_type(value, spec) and (is_declared or is_exact):
            return value
    return text


def _as_spelt(value: Any, document: Document, where: Where) -> Any:
    """The value, in which a number such as 3.10 becomes text so that it keeps its last zero."""
    if isinstance(value, dict):
        return {key: _as_spelt(part, document, (*where, key)) for key, part in value.items()}
    if isinstance(value, list):
        return [_as_spelt(part, document, (*where, n)) for n, part in enumerate(value)]
    spelt = document.spelling.get(where, "")
    return spelt if isinstance(value, float) and _LIKE_A_VERSION.fullmatch(spelt) else value


def _is_required(spec: InputSpec) -> bool:
    return "default" not in spec.model_fields_set if spec.required is None else spec.required


def _has_type(value: Any, spec: InputSpec) -> bool:
    return value is None or spec.type is None or type(value) in _TYPES[spec.type]
