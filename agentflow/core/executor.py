"""What passes between the engine and an executor, on this machine or another."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from agentflow.core.agent import RunInfo
from agentflow.core.checkpoints import CheckpointRecord
from agentflow.core.commands import Answer
from agentflow.core.events import Event, NoticeKind
from agentflow.core.outcomes import CheckResult, Outcome, Suspects
from agentflow.core.plan import Task
from agentflow.core.state import TaskState


@dataclass(frozen=True, kw_only=True)
class TaskRequest:
    """Go on with one attempt at a task, from its checkpoint until it has a result."""

    key: str  # Names the attempt's worktree and checkpoint.
    task: Task
    role: str  # Empty for the built-in agent with no role.
    branch: str | None  # None, like `tip`, for a task that runs in place.
    tip: str | None
    run_info: RunInfo
    checkpoint: Sequence[CheckpointRecord]


@dataclass(frozen=True)
class TaskResult:
    """Work that has passed its own check and its review, and is not merged yet."""

    outcome: Outcome
    commit: str | None
    changed: list[str]
    repairs: int
    # Tests that failed in the task's own check, and passed later.
    suspects: Suspects = field(default_factory=dict)
    base: str | None = None  # The commit that `changed` is counted from. It may never merge.


@dataclass(frozen=True)
class HookRequest:
    """What one of the user's hooks needs beside a commit."""

    branch: str
    archive: str  # Its files that are not committed, as a compressed tar file in base64.
    message: str | None = None  # For the commit-msg hook.


@dataclass(frozen=True)
class CheckRequest:
    """Run a command on what a fresh clone of the commit would hold after its setup."""

    commit: str
    command: str
    only: tuple[str, ...] = ()  # Tests or their files. A runner that cannot choose runs them all.
    setup: str = ""  # The setup command that the `setup` conversation has found, or is trying.
    trial: bool = False  # The worktree is made anew, and the setup must leave nothing to commit.
    hook: HookRequest | None = None  # The command is then the hook's path.
    lock_files: tuple[str, ...] = ()  # What the setup changes in these comes back as a patch.


@dataclass(frozen=True)
class SyncRequest:
    """What a worker tells the run before a model call."""

    notes_read: int
    base: str | None  # The commit of the run's branch that its worktree has merged.
    seen: list[str] = field(default_factory=list)  # The files read since the last request.
    files: dict[str, str | None] = field(default_factory=dict)  # The text of those changed since.
    # Set when the agent has given its last reply. Only a message from the user makes it go on, so
    # other notices are held back.
    finished: bool = False


@dataclass(frozen=True)
class Notice:
    kind: NoticeKind
    text: str


@dataclass(frozen=True)
class SyncResponse:
    notices: list[Notice]
    notes_read: int
    tip: str | None
    setup: str = ""  # As in RunInfo. It may be found after the task has started.


class EngineClient(Protocol):
    """What an executor can ask of the engine while it runs one attempt."""

    def emit(self, event: Event) -> None: ...

    async def ask_user(self, subject: str, assumption: str | None = None) -> Answer: ...

    async def sync(self, request: SyncRequest) -> SyncResponse: ...

    async def save(self, record: CheckpointRecord) -> None: ...

    async def run_parts(self, parts: Sequence[Task], name: str) -> list[TaskState]: ...


class SpareChecker(Protocol):
    """Runs checks in a worktree of its own, beside those of `Executor.check`."""

    async def prepare(self, request: CheckRequest) -> None:
        """Make its worktree and run the setup there, unless that is done."""

    async def check(self, request: CheckRequest) -> CheckResult: ...


class Executor(Protocol):
    """Runs agents and checks."""

    def open(self, run: str, base: str | None) -> None:
        """Begin work for a run. The constructor only checks the settings, and starts nothing."""

    async def run_task(self, request: TaskRequest, engine: EngineClient) -> TaskResult:
        """Raise TaskFailed, with the work so far on the request's branch, or RunHalted."""

    async def release(self, key: str, *, keep: bool) -> None:
        """End the attempt's processes, and unless `keep` remove its worktree."""

    def worktree(self, key: str) -> str | None:
        """Where on this machine the attempt's files are, or will be."""

    async def check(self, request: CheckRequest) -> CheckResult: ...

    def spare_checkers(self) -> Sequence[SpareChecker]:
        """The checkers for running checks in parallel. Empty if two could disturb each other."""

    async def close(self) -> None: ...
