"""What a command, a check and an agent leave behind."""

from dataclasses import dataclass, field
from typing import Any, Literal

TestStatus = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class CommandResult:
    code: int | None  # None if it was ended at its time limit, or is still running.
    output: str  # Standard output and error, interleaved, with the middle of a flood left out.
    seconds: float = 0.0
    errors: str = ""  # Standard error, only if it was asked for apart.

    @property
    def ok(self) -> bool:
        return self.code == 0


@dataclass(frozen=True)
class TestResult:
    status: TestStatus
    file: str | None = None
    whole: bool = False  # It stands for a file or package whose tests could not all be run.


@dataclass(frozen=True)
class CheckResult:
    passed: bool
    output: str
    seconds: float = 0.0
    tests: dict[str, TestResult] | None = None  # None where only the exit status is known.
    no_tests: bool = False
    timed_out: bool = False
    partial: bool = False  # The runner stopped early, so more tests may exist than `tests` has.
    setup_failed: bool = False

    @property
    def failing(self) -> list[str]:
        return [name for name, test in (self.tests or {}).items() if test.status == "failed"]


@dataclass(frozen=True)
class Outcome:
    """An agent's last word on a task. An agent that cannot finish raises TaskFailed."""

    summary: str
    output: Any = None  # JSON for the tasks that need this one.
    new_tasks: list[Any] = field(default_factory=list)  # As the agent wrote them.
