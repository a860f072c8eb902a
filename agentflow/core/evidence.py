"""What the tests show, described in the same way for the user and for the supervisor's review."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from agentflow.core.text import headline, listing

TEST_FLAGS = {
    "rewritten": "Failing before this run, and passing only because the test was changed",
    "already_failing": "Failing before this run",
    "flaky": "Flaky",
    "removed": "Removed",
    "skipped": "Newly skipped",
    "proving": "Tests that pass with the change and fail without it",
}
_CHANGES = {
    "fails": "Changed tests, which fail in their old form",
    "removed": "Removed tests",
    "skipped": "Newly skipped tests",
    "added_skipped": "New tests that are skipped or expected to fail",
}
_REASON_CHARS = 600
_ERROR = re.compile(r"^E\s|error|fatal|not found|no such|cannot|refused|denied", re.I)


def describe_counts(counts: Mapping[str, int] | None) -> str:
    if counts is None:
        return "only its exit status is known"
    return ", ".join(f"{count} {status}" for status, count in counts.items())


def group_cases(tests: Iterable[str]) -> list[str]:
    """One entry for each parametrised test, so that its cases do not crowd out other tests."""
    names = list(tests)
    functions = [re.sub(r"(?s)(::\w+)\[.*\]$", r"\1", name) for name in names]
    cases = Counter(functions)
    entries = (
        name if cases[function] == 1 else f"{function} ({cases[function]} cases)"
        for name, function in zip(names, functions, strict=True)
    )
    return list(dict.fromkeys(entries))


def describe_changed_tests(tests: Iterable[Mapping[str, Any]], most: int = 50) -> list[str]:
    """One line for each kind of change and reason."""
    groups = defaultdict(list)
    for test in tests:
        groups[test["change"], test["task"], test["reason"]].append(test["test"])
    lines = []
    for (change, task, reason), names in groups.items():
        said = headline(" ".join(reason.split()), _REASON_CHARS)
        unsaid = "" if change == "added_skipped" else " No reason was given."  # That needs none.
        why = f" Reason, from {task}: {said}" if said else unsaid
        lines.append(f"{_CHANGES[change]} ({len(names)}): {listing(names, most)}.{why}")
    return lines


def main_error(output: str) -> str:
    """The lines that most likely name the cause. A compiler has it first, and a traceback last."""
    lines = (line.strip() for line in output.splitlines())
    lines = (line for line in lines if re.search(r"\w", line) and not re.match(r"[=_!]{3}", line))
    plain = list(dict.fromkeys(lines))
    errors = list(filter(_ERROR.search, plain))
    chosen = {*errors[:1], *errors[-2:], *plain[-1:]}
    shown = " / ".join(headline(line, 200) for line in plain if line in chosen)
    return f"{shown.rstrip('.')}." if shown else "It printed nothing."
