"""What a run can be told to do. The terminal, HTTP, MCP and Python all send these."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Deploy:
    """Start a run that the supervisor plans."""

    task: str
    team: str | None = None  # The path of a team's file.
    images: tuple[str, ...] = ()
    follows: str | None = None  # The run to go on from. The empty string means the newest.
    branch: str | None = None  # The name of the result's branch.
    issue: str | None = None  # Its number or address. `task` then adds to it, and may be empty.
    from_pr: bool = False  # Take the task from the feedback on the pull request of `follows`.
    inputs: dict[str, Any] = field(default_factory=dict)  # The values of the team's inputs.
    kind: Literal["deploy"] = "deploy"


@dataclass(frozen=True)
class RunFlow:
    """Start a flow's tasks as written, or give `task` to the team that the file describes."""

    flow: str
    inputs: dict[str, Any] = field(default_factory=dict)
    task: str | None = None
    images: tuple[str, ...] = ()
    branch: str | None = None
    kind: Literal["run"] = "run"


@dataclass(frozen=True)
class Resume:
    """Go on with an interrupted run, by default the newest."""

    run: str | None = None
    kind: Literal["resume"] = "resume"


@dataclass(frozen=True)
class Retry:
    """Take up failed and skipped tasks again, by default all. A merged one gets a correction."""

    run: str | None = None
    tasks: tuple[str, ...] = ()
    text: str | None = None
    kind: Literal["retry"] = "retry"


@dataclass(frozen=True)
class LineComment:
    path: str
    line: int
    code: str  # The line itself, since its number may differ in the worker's files.
    text: str
    side: Literal["old", "new"] = "new"  # "old" for a line that the change removes.
    task: str | None = None  # Set if the diff was that of one task.


@dataclass(frozen=True)
class Correct:
    """One retry, in which each comment goes to the worker that wrote its line."""

    run: str | None
    comments: tuple[LineComment, ...]
    kind: Literal["correct"] = "correct"


@dataclass(frozen=True)
class Drop:
    """Take a task, and those that need it, out of the plan and off the branch."""

    run: str | None
    task: str
    kind: Literal["drop"] = "drop"


@dataclass(frozen=True)
class Rebase:
    """Put the result's commits on another base, by default the user's HEAD."""

    run: str | None = None
    onto: str | None = None
    kind: Literal["rebase"] = "rebase"


@dataclass(frozen=True)
class TakeIn:
    """Join the result with what someone else has pushed to its pull request."""

    run: str | None
    theirs: str  # The pull request's last commit.
    known: str  # The last commit of it that the result includes, in this form or another.
    target: str  # The tip of the branch that it goes into.
    kind: Literal["take_in"] = "take_in"


@dataclass(frozen=True)
class Stop:
    """Save the run's work, and interrupt it."""

    kind: Literal["stop"] = "stop"


@dataclass(frozen=True)
class Send:
    """Give the user's words to a task's worker, or to `supervisor`, at its next model call."""

    task: str
    text: str
    kind: Literal["send"] = "send"

    @property
    def receipt(self) -> str:
        if self.task == "supervisor":
            return "Sent. The supervisor reads it when it next plans or reviews."
        return f"Sent. {self.task} gets it at its next model call."


@dataclass(frozen=True)
class Answer:
    """A yes, a no, or words. Words approve nothing: they go to whoever asked."""

    granted: bool = False
    text: str = ""
    approval: str | None = None  # The question's id. By default, the oldest that waits.
    kind: Literal["approve"] = "approve"  # Stored runs have it under this name.


ReopenCommand = Retry | Correct | Drop | Rebase | TakeIn  # Each becomes a `RunReopened`.
StartCommand = Deploy | RunFlow | Resume | ReopenCommand  # `Project.start` takes these.
ControlCommand = Stop | Send | Answer  # Sent by `StoredRun.submit` to `engine/control.py`.


def nothing_to_do(command: StartCommand, run: str) -> str:
    """What to tell the user where `Run.has_work` is false."""
    if isinstance(command, Rebase):
        return f"Nothing was done: run {run} is up to date with {command.onto or 'your branch'}."
    return f"Nothing was done: run {run} has ended. `retry` takes up tasks that failed."
