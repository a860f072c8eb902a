"""What passes between the supervisor and whoever does a task, on this machine or another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from agentflow.core.agent import RunInfo
from agentflow.core.events import Event, NoticeKind
from agentflow.core.outcomes import CheckResult, Outcome
from agentflow.core.plan import Task

Record = dict[str, Any]  # One line of an attempt's checkpoint.
Suspects = dict[str, list[str]]  # For each command, the tests that a task may have made fail.


@dataclass(frozen=True, kw_only=True)
class TaskRequest:
    """Take one attempt at a task from its checkpoint to a delivery."""

    key: str  # Names the attempt's worktree and checkpoint.
    task: Task
    role: str  # Empty for the built-in worker with no role.
    branch: str | None  # None, like `tip`, for a task that runs in place.
    tip: str | None
    briefing: RunInfo
    checkpoint: Sequence[Record]


@dataclass(frozen=True)
class TaskResult:
    """Work that has passed its own check and its review."""

    outcome: Outcome
    commit: str | None
    changed: list[str]
    repairs: int
    suspects: Suspects = field(default_factory=dict)  # They failed its own check, and then passed.


@dataclass(frozen=True)
class CheckRequest:
    """Run a command on what a fresh clone of the commit would hold after its set-up."""

    commit: str
    command: str
    only: tuple[str, ...] = ()  # Tests or their files. A runner that cannot choose runs them all.


@dataclass(frozen=True)
class Rejection:
    """Why work goes back to its worker."""

    reason: str
    evidence: str = ""
    of_new_tasks: bool = False  # The tasks that it asked for are at fault, and are forgotten.
    suspects: Suspects = field(default_factory=dict)
    code: str = field(default="rejected", kw_only=True)  # As an error's code.


@dataclass(frozen=True)
class SyncRequest:
    """What a worker tells the run before a model call."""

    heard: int  # How much of the scratchpad it has had.
    base: str | None  # The commit of the run's branch that its worktree has merged.
    seen: list[str] = field(default_factory=list)  # Files read since the last update.
    files: dict[str, str | None] = field(default_factory=dict)  # Changed since then, as now.
    # It makes no further call, unless the user has spoken. Its other notices are to be kept.
    finished: bool = False


@dataclass(frozen=True)
class Notice:
    kind: NoticeKind
    text: str


@dataclass(frozen=True)
class SyncResponse:
    notices: list[Notice]
    heard: int
    tip: str | None


class EngineClient(Protocol):
    """An attempt's way back to the supervisor."""

    def emit(self, event: Event) -> None: ...

    async def approve(self, subject: str) -> bool: ...

    async def exchange(self, update: SyncRequest) -> SyncResponse: ...

    async def save(self, record: Record) -> None: ...


class Executor(Protocol):
    """Runs agents and checks."""

    async def produce(self, order: TaskRequest, link: EngineClient) -> TaskResult:
        """Raise TaskFailed, with the work so far on the order's branch, or RunHalted."""

    async def release(self, key: str, *, keep: bool) -> None:
        """End the attempt's processes, and unless `keep` remove its worktree."""

    def worktree(self, key: str) -> str | None:
        """Where on this machine the attempt's files are, or will be."""

    async def check(self, request: CheckRequest) -> CheckResult: ...

    async def close(self) -> None: ...
