"""The results of commands, checks and agents."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

TestStatus = Literal["passed", "failed", "skipped"]
# Tests that failed once with a task's work, by command. They are repeated, in case of a random bug.
Suspects = dict[str, list[str]]
CONFLICT_CODES = ("conflict", "lock_conflict")  # Of a Rejection.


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
    setup_error: str | None = None  # What the setup printed, if it failed.
    setup_commands: tuple[str, ...] = ()  # Those that have run in its worktree.
    patch: str = ""  # What the pre-commit hook changed, or the setup in lock files, in base64.
    message: str = ""  # The commit message, as the commit-msg hook left it.

    @property
    def failing(self) -> list[str]:
        return [name for name, test in (self.tests or {}).items() if test.status == "failed"]

    @property
    def passing(self) -> list[str]:
        return [name for name, test in (self.tests or {}).items() if test.status == "passed"]

    @property
    def green(self) -> bool:
        """Having no tests is no failure, though some runners exit with one."""
        return self.passed or self.no_tests

    @property
    def counts(self) -> dict[str, int] | None:
        if self.tests is None:
            return None
        found = Counter(test.status for test in self.tests.values())
        return {status: found[status] for status in get_args(TestStatus)}

    @property
    def some_test_passed(self) -> bool:
        return bool(self.passing)

    @property
    def shows_a_pass(self) -> bool:
        return self.passed if self.tests is None else self.some_test_passed


@dataclass(frozen=True)
class ChangedTest:
    """A test that a change no longer passes in its old form, or a new one that does not run."""

    test: str
    change: Literal["fails", "removed", "skipped", "added_skipped"]
    files: tuple[str, ...] = ()  # A task that lists all of these may change it.
    task: str | None = None
    reason: str = ""


@dataclass(frozen=True)
class Outcome:
    """How an agent ended its turn. An agent that cannot finish raises TaskFailed."""

    summary: str
    output: Any = None  # JSON for the tasks that need this one.
    new_tasks: list[Any] = field(default_factory=list)  # As the agent wrote them.
    tests_changed: str = ""  # Why tests that were there had to change or go.
    commit_message: str = ""

    @property
    def value(self) -> Any:
        """What `tasks.ID` stands for in a flow."""
        return self.summary if self.output is None else self.output


@dataclass(frozen=True)
class Rejection:
    """Why work goes back to its worker."""

    reason: str
    evidence: str = ""
    of_new_tasks: bool = False  # Its `<new_tasks>` are at fault, and are dropped.
    # In the files that the worker gets for its repair, a conflict in which both sides only added
    # lines is already resolved by keeping both.
    keeps_additions: bool = field(default=False, kw_only=True)
    suspects: Suspects = field(default_factory=dict)
    code: str = field(default="rejected", kw_only=True)  # As an error's code.
    # If it reopens a task that had ended, the `seq` of that event. Repairs are then counted anew.
    reopened: int = field(default=0, kw_only=True)
    after_merge: bool = field(default=False, kw_only=True)  # The task's work has merged before.
