"""What a run stores of the issue and the pull request that it belongs to."""

import re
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
    confidential: bool = False


@dataclass(frozen=True, kw_only=True)
class Feedback:
    """A review thread, a comment or a failed check that a follow-up was given."""

    label: str  # What the request calls it, such as `comment-1`.
    keys: tuple[str, ...]  # One for each comment in it, or for the check. An edit gives a new one.
    address: str
    wants_answer: bool = True
    thread: str | None = None  # Where the answer goes. None is the pull request itself.
    path: str | None = None

    def paragraph_in(self, answer: str) -> str:
        """What the supervisor's answer says under this item's label."""
        start = r"^[-*#`\d. ]*{}[*`]*:[*`]*"
        following = start.format("(comment|check)-[0-9]+")
        pattern = rf"{start.format(self.label)}(.*?)(?={following}|\Z)"
        if not (found := re.search(pattern, answer, re.S | re.M | re.I)):
            return ""
        is_last = found.end() == len(answer)  # What follows the last item is about them all.
        return re.split(r"\n\n(?=[#\w])", found[1].strip())[0] if is_last else found[1].strip()


@dataclass(frozen=True)
class Head:
    """A commit that a run's result has contained, so that a push may replace it with no loss."""

    commit: str
    time: float
    on_forge: bool  # The pull request's branch was at this commit.
    taken_in: bool = False  # Someone else had moved it there.
