"""Lines of a check's output that point to the setup, and not to the code under test."""

import re
from collections import Counter
from collections.abc import Iterator

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.registry import any_of, ecosystems

_TESTS = [ecosystem.tests for ecosystem in ecosystems()]
NO_SERVICE = any_of(
    ["[Cc]onnection refused|ECONNREFUSED|ould not connect", *(one.no_service for one in _TESTS)]
)
_NO_VARIABLE = any_of((one.missing_variable for one in _TESTS), re.S)
_CODE_ERROR = any_of([r"Assertion\w*", *(one.code_errors for one in _TESTS)]).pattern
_ANY_ERROR = any_of([r"\w+(?:Error|Exception)", *(one.setup_errors for one in _TESTS)]).pattern
# An error that is neither a failed assertion nor one that wrong or unfinished code usually raises.
UNUSUAL_ERROR = re.compile(
    rf"^(?:E +| *)(?:\w+(?:\.|::))*(?!(?:{_CODE_ERROR})(?:Error|Exception))"
    rf"(?:{_ANY_ERROR})(?::|$)(?!.*(?i:todo|implemented))",
    re.M,
)
_MISSING = [
    re.compile(r": (\S+): (?:command )?not found$", re.M),
    *(re.compile(one.not_installed, re.M) for one in _TESTS if one.not_installed),
]
_LINE_CHARS = 400
_MAX_ERRORS = 5


def missing_names(output: str, files: ProjectFiles) -> Iterator[str]:
    """A missing part of one of the project's own packages is the code's fault."""
    own = {folder for path in files.files for folder in path.split("/")[:-1]}
    for pattern in _MISSING:
        for match in pattern.finditer(output):
            name = next(filter(None, match.groups()), "")
            package, *parts = re.split(r"[./]", name)
            if package and not (parts and package in own):
                yield name


def missing_variable(output: str) -> str | None:
    found = _NO_VARIABLE.search(output)
    return next(filter(None, found.groups())) if found else None


def commonest_errors(output: str) -> list[str]:
    """A long line is left out, since a secret in it could not be redacted once it was cut."""
    lines = Counter(line for line in output.splitlines() if len(line) <= _LINE_CHARS)
    patterns = (*_MISSING, NO_SERVICE, UNUSUAL_ERROR)
    errors = [line for line, _ in lines.most_common() if any(p.search(line) for p in patterns)]
    return errors[:_MAX_ERRORS]
