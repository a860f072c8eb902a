"""The records of an attempt's checkpoint. Each holds only what is new since the one before."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from agentflow.core.agent import Conversation
from agentflow.core.outcomes import Outcome, Rejection


@dataclass(frozen=True)
class Saved:
    """Where the copies of files that could not be committed are."""

    commit: str | None = None
    ref: str | None = None
    in_commit: list[str] = field(default_factory=list)
    folder: str | None = None  # Relative to `Repository.saved_folder`.
    in_folder: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return sorted([*self.in_commit, *self.in_folder])


@dataclass(kw_only=True)
class Position:
    """The state of an attempt's files, and how much it has been told."""

    commit: str | None = None
    base: str | None = None  # The commit of the run's branch that `commit` has merged.
    saved: Saved | None = None  # The work that `commit` lacks.
    large_commit: str | None = None  # The commit that added the large files at the end.
    moves: int = 0  # How often saved files have stayed behind on another machine.
    edited: bool = False  # Whether the user has edited the files.
    # Notices that the worker has not read, and that a resume could not compute again.
    unread: list[str] = field(default_factory=list)
    notes_read: int = 0

    @property
    def saved_commit(self) -> str | None:
        return self.saved.commit if self.saved else None


@dataclass(kw_only=True)
class FilesRecord(Position):
    """The files changed between two turns."""

    kind: Literal["position"] = "position"


@dataclass(kw_only=True)
class TurnRecord(Position):
    """A turn began."""

    request: str
    kind: Literal["turn"] = "turn"


@dataclass(kw_only=True)
class RoundRecord(Position):
    """A role's conversation grew."""

    role: str
    kept: int  # The messages here follow this many of the earlier ones.
    conversation: Conversation
    seen: list[str]
    outcomes: dict[str, Outcome]
    kind: Literal["round"] = "round"


@dataclass
class RejectionRecord:
    rejection: Rejection
    kind: Literal["rejection"] = "rejection"


CheckpointRecord = FilesRecord | TurnRecord | RoundRecord | RejectionRecord


def last_position(records: Sequence[CheckpointRecord]) -> Position:
    return next((one for one in reversed(records) if isinstance(one, Position)), Position())
