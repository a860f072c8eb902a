"""Lines of a check's output that point to the set-up, and not to the code under test."""

import re
from collections import Counter
from collections.abc import Iterator

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.registry import ecosystems

NO_SERVICE = re.compile(r"[Cc]onnection refused|ECONNREFUSED|ould not connect|KeyError: '[A-Z_]+'")
NO_VARIABLE = re.compile(r"KeyError: '([A-Z][A-Z\d]*(?:_[A-Z\d]+)+)'")
# It leaves out assertions, and what code raises that is wrong or still to be written.
UNUSUAL_ERROR = re.compile(
    r"^(?:E +| *)(?:\w+(?:\.|::))*"
    r"(?!(?:Assertion\w*|NotImplemented|Attribute|Name|NoMethod|Type|Reference|Index|ZeroDivision"
    r"|Import|ModuleNotFound|Argument|UnsupportedOperation|NullPointer|\w+Element)"
    r"(?:Error|Exception))"
    r"(?:\w+(?:Error|Exception)|Improperly\w+|Error: E[A-Z]{4,})(?::|$)(?!.*(?i:todo|implemented))",
    re.M,
)
_MISSING = [
    re.compile(r": (\S+): (?:command )?not found$", re.M),
    *(re.compile(one.tests.not_installed or "(?!)", re.M) for one in ecosystems()),
]
_LINE_CHARS = 400


def missing_names(output: str, files: ProjectFiles) -> Iterator[str]:
    """A missing part of one of the project's own packages is the code's fault."""
    own = {folder for path in files.files for folder in path.split("/")[:-1]}
    for pattern in _MISSING:
        for match in pattern.finditer(output):
            name = next(filter(None, match.groups()), "")
            package, *parts = re.split(r"[./]", name)
            if package and not (parts and package in own):
                yield name


def commonest_errors(output: str, most: int = 5) -> list[str]:
    """A long line is left out, since a secret in it could not be redacted once it was cut."""
    lines = Counter(line for line in output.splitlines() if len(line) <= _LINE_CHARS)
    patterns = (*_MISSING, NO_SERVICE, UNUSUAL_ERROR)
    errors = [line for line, _ in lines.most_common() if any(p.search(line) for p in patterns)]
    return errors[:most]
