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
    kind: Literal["deploy"] = "deploy"


@dataclass(frozen=True)
class RunFlow:
    """Start a flow's tasks as written, or give `task` to the team that the file describes."""

    flow: str
    inputs: dict[str, Any] = field(default_factory=dict)
    task: str | None = None
    images: tuple[str, ...] = ()
    kind: Literal["run"] = "run"


@dataclass(frozen=True)
class Resume:
    """Go on with an interrupted run, by default the newest."""

    run: str | None = None
    kind: Literal["resume"] = "resume"


@dataclass(frozen=True)
class Stop:
    """Save the run's work, and interrupt it."""

    kind: Literal["stop"] = "stop"


@dataclass(frozen=True)
class Send:
    """Give a task's worker the user's words at its next model call."""

    task: str
    text: str
    kind: Literal["send"] = "send"


@dataclass(frozen=True)
class Answer:
    """A yes, a no, or words. Words approve nothing: they go to whoever asked."""

    granted: bool = False
    text: str = ""
    approval: str | None = None  # The question's id. By default, the oldest that waits.
    kind: Literal["approve"] = "approve"  # Stored runs have it under this name.


StartCommand = Deploy | RunFlow | Resume  # `Project.start` takes these.
ControlCommand = Stop | Send | Answer  # Sent by `StoredRun.submit` to `engine/control.py`.
