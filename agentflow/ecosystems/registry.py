"""The list of ecosystems. To add one, write a module that defines `ECOSYSTEM` and name it here."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from posixpath import splitext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentflow.ecosystems.base import Ecosystem

# Checks and installs run in this order. A task runner follows the tools that can start it.
_MODULES = (
    "python",
    "node",
    "go",
    "rust",
    "jvm",
    "ruby",
    "dotnet",
    "cmake",
    "make",
    "other",  # It stays last, since it is the one for unknown files.
)


@cache
def ecosystems() -> list["Ecosystem"]:
    """They are imported on first use, because they use modules that ask this one."""
    return [import_module(f"agentflow.ecosystems.{name}").ECOSYSTEM for name in _MODULES]


def ecosystem_of(path: str) -> "Ecosystem":
    """The ecosystem of a source file. An unknown suffix gives `other`."""
    return _by_suffix().get(splitext(path)[1], ecosystems()[-1])


def is_code(path: str) -> bool:
    return splitext(path)[1] in ecosystem_of(path).suffixes


def any_of(patterns: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    """Join the ecosystems' regular expressions. An empty one matches nothing."""
    return re.compile("|".join(f"(?:{one})" for one in patterns if one) or "(?!)", flags)


@cache
def _by_suffix() -> dict[str, "Ecosystem"]:
    return {suffix: one for one in ecosystems() for suffix in (*one.suffixes, *one.syntax.grammars)}
