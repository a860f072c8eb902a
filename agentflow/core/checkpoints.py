from dataclasses import dataclass, field


@dataclass(frozen=True)
class Saved:
    """Where the copies are. It is plain data, so that a checkpoint can hold it."""

    commit: str | None = None
    ref: str | None = None
    in_commit: list[str] = field(default_factory=list)
    folder: str | None = None  # Relative to `Repository.saved_folder`.
    in_folder: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return sorted([*self.in_commit, *self.in_folder])
