"""One run of a check, which each ecosystem can add to before it starts and read afterwards.

A test is named `FILE::TEST`. A result that stands for a whole file has the file's name.
"""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentflow.core.outcomes import TestResult
from agentflow.ecosystems.files import ProjectFiles

Results = dict[str, TestResult]
MAX_NAMES = 100  # Selecting more tests would not save time, and a variable's size is limited.


@dataclass
class CheckScript:
    command: str
    project: ProjectFiles
    folder: Path
    scratch: Path  # An empty folder for this run, which the command can write to.
    only: Sequence[str]  # The tests or files to run, or none for all. A runner may run more.
    wants_results: bool  # False if the user has named the command's own reports.
    lines: list[str] = field(default_factory=list)  # Shell lines that run before the command.
    # Files in `scratch` that any number of runners may write. After the run, each has all of that.
    collected: dict[str, bytes] = field(default_factory=dict)
    reports: list[Path] = field(default_factory=list)  # The command's own, after the run.
    exited_ok: bool = False  # After the run.

    def prepend(self, variable: str, value: str, separator: str = " ") -> None:
        """A variable reaches a runner however deep in the command it is started."""
        rest = f'"${{{variable}:+{separator}${variable}}}"'
        self.lines.append(f"export {variable}={shlex.quote(value)}{rest}")

    @property
    def selection(self) -> Sequence[str]:
        """`only`, or just its files if it is long, or nothing if there are too many of those."""
        names = self.only if len(self.only) <= MAX_NAMES else sorted(set(map(file_of, self.only)))
        return names if len(names) <= MAX_NAMES else ()

    def relative(self, path: str) -> str:
        return path.removeprefix("file://").removeprefix(f"{self.folder}/").removeprefix("./")


def file_of(test: str) -> str:
    return test.partition("::")[0]


def numbered(results: Iterable[tuple[str, TestResult]]) -> Results:
    """Keep apart the tests that share a name."""
    seen: Counter[str] = Counter()
    named = {}
    for name, result in results:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = result
    return named


def combine(reports: Iterable[Results]) -> Results:
    """A test that was run more than once counts as failed if it ever failed."""
    results = [each for report in reports for each in report.items()]
    order = ("skipped", "passed", "failed")
    worst = dict(sorted(results, key=lambda each: order.index(each[1].status)))
    return {name: worst[name] for name, _ in results}
