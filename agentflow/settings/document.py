"""Data from a user's file, which remembers its lines so that every message can name one."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from agentflow.core.errors import InputError
from agentflow.core.text import listing

Where = tuple[str | int, ...]  # The keys and indexes that lead to a value.


@dataclass
class Document:
    name: str
    data: Any = None
    lines: dict[Where, int] = field(default_factory=dict)
    # Numbers and booleans as they were typed: as a word of a command, 1.10 is not 1.1.
    spelling: dict[Where, str] = field(default_factory=dict)

    def error(
        self, where: Where, cause: str, cure: str = "", *, code: str | None = None
    ) -> InputError:
        """An error at the line of that value, or else of the nearest value that contains it."""
        while where and where not in self.lines:
            where = where[:-1]
        return error_at(self.name, self.lines.get(where), cause, cure, code=code)


def error_at(
    name: str, line: int | None, cause: str, cure: str = "", *, code: str | None = None
) -> InputError:
    return InputError(f"{name}:{line}: {cause}" if line else f"{name}: {cause}", cure, code=code)


def dotted(where: Where) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in where)
    return "".join(steps).removeprefix(".")


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_case = {name.lower(): name for name in known}
    found = difflib.get_close_matches(word[:100].lower(), by_case, 1, cutoff)
    return by_case[found[0]] if found else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The cure for a name that is not among the known ones."""
    names = list(known)
    if match := closest(word, names):
        return f"Did you mean {match!r}?"
    return f"Choose from: {listing(names, 40)}." if names else "Remove it."
