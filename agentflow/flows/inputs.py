"""Checks the values of `--inputs` against what a flow declares."""

from collections.abc import Mapping
from typing import Any

from agentflow.flows.schema import InputSpec
from agentflow.settings.document import Document, suggest

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "number": (int, float),
    "integer": (int,),
    "boolean": (bool,),
    "list": (list, tuple),
    "object": (dict,),
}


def bind_inputs(
    document: Document, declared: Mapping[str, InputSpec], given: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Merge the given values with the defaults. If `given` is None, check only the defaults."""
    values = dict(given or {})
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
        has_default = "default" in spec.model_fields_set
        required = not has_default if spec.required is None else spec.required
        cure = f"""Give it as --inputs '{{"{name}": …}}'. {spec.description}"""
        if values.get(name) is None:
            if required and given is not None:
                cause = f"The input {name!r} is required."
                raise document.error(where, cause, cure, code="missing_input")
            values[name] = spec.default
        elif not _has_type(values[name], spec):
            cause = f"The input {name!r} must be of type {spec.type}."
            raise document.error(where, cause, cure, code="wrong_input_type")
    return values


def _has_type(value: Any, spec: InputSpec) -> bool:
    return value is None or spec.type is None or type(value) in _TYPES[spec.type]
