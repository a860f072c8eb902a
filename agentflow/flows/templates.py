"""The ready-made teams."""

from importlib.resources import files

from agentflow.core.errors import InputError
from agentflow.settings.document import suggest
from agentflow.settings.syntax import parse_yaml

_NAMES = ("feature", "bugfix", "coverage", "review", "migration", "docs")


def list_templates() -> dict[str, str]:
    """Each template's name and description."""
    return {name: parse_yaml(_read(name), name).data["description"] for name in _NAMES}


def template_text(name: str) -> str:
    if name not in _NAMES:
        cure = suggest(name, _NAMES)
        raise InputError(f"There is no template {name!r}.", cure, code="unknown_template")
    return _read(name)


def starter_text() -> str:
    """Settings for a repository that wants no team yet."""
    return _read("starter")


def _read(name: str) -> str:
    return (files("agentflow") / "templates" / f"{name}.yaml").read_text(encoding="utf-8")
