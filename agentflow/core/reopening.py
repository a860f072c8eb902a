"""What `retry`, `drop` and `rebase` change in a run, as its journal stores it."""

from dataclasses import dataclass, field

from agentflow.core.outcomes import Rejection


@dataclass(frozen=True, kw_only=True)
class Reopening:
    """How a task that had ended goes on. Its conversation is kept."""

    task: str
    rejection: Rejection | None = None  # What its worker is told.
    attempt: str | None = None  # The key of the attempt that goes on, if one has begun.
    # These are set for a task whose work had merged. It goes on from `commit`, not its own files.
    commit: str | None = None
    base: str | None = None  # Where the changes of `commit` begin.
    merged_as: str | None = None  # Its last commit on the run's branch, if it has one there.
    original: str | None = None  # The commit that it repairs, whose author and message it keeps.


@dataclass(frozen=True)
class Replay:
    """A commit that was taken off the run's branch, and is to be merged again."""

    commit: str
    task: str | None  # None for a commit of the user's, or of an earlier run.


@dataclass(kw_only=True)
class Rewrite:
    """A drop, a rebase or a merge with others' pushed commits that is under way."""

    tip: str  # Where the run's branch is with all that has been merged again so far.
    waiting: list[Replay] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)  # Set only for a drop.
    repairing: str | None = None  # The task whose commit was refused. The rest wait for it.
