"""What a run stores of the issue and the pull request that it belongs to."""

from dataclasses import dataclass
from typing import Literal

DraftReason = Literal["asked", "unverified"]


@dataclass(frozen=True, kw_only=True)
class IssueLink:
    address: str
    project: str  # Its repository's path on the forge, such as `team/shop`.
    number: int
    title: str
    author: str


@dataclass(frozen=True, kw_only=True)
class Feedback:
    """A review thread, a comment or a failed check that a follow-up was given."""

    label: str  # What the request calls it, such as `comment-1`.
    keys: tuple[str, ...]  # One for each comment in it, or for the check. An edit gives a new one.
    address: str
    wants_answer: bool = True
    thread: str | None = None  # Where the answer goes. None is the pull request itself.
    path: str | None = None


@dataclass(frozen=True)
class Head:
    """A commit that a run's work has included. A push may replace it, and nobody loses work."""

    commit: str
    time: float
    on_forge: bool  # The pull request's branch was at this commit.
