"""What an ecosystem is given when it is asked for a shell's variables and the user's settings."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agentflow.ecosystems.generated import Trait, has_marker

# Where, in a home folder, the tools that follow each system's custom keep their settings.
NATIVE_CONFIG = "Library/Application Support" if sys.platform == "darwin" else ".config"


@dataclass(frozen=True)
class UserEnvironment:
    variables: Mapping[str, str]

    @property
    def home(self) -> Path:
        return Path(self.variables.get("HOME") or Path.home()).resolve()

    @property
    def config(self) -> Path:
        return self.path("XDG_CONFIG_HOME", self.home / ".config")

    @property
    def native_config(self) -> Path:
        return self.home / NATIVE_CONFIG if sys.platform == "darwin" else self.config

    def path(self, variable: str, usual: Path) -> Path:
        return Path(self.variables.get(variable) or self.variables.get(variable.lower()) or usual)


@dataclass(frozen=True)
class WorktreeEnvironment:
    variables: Mapping[str, str]  # Those that the shell has so far.
    user: UserEnvironment
    checkout: Path
    folder: Path
    cache: Path
    interpreter: Path  # The one that runs agentflow's own scripts.
    sandboxed: bool

    def relocated(self, search_path: str) -> str:
        """A list such as PATH, with the checkout's folders replaced by the worktree's."""
        root, paths = self.checkout, map(Path, filter(None, search_path.split(":")))
        return ":".join(
            str(self.folder / path.relative_to(root) if belongs_to_checkout(path, root) else path)
            for path in paths
        )


def belongs_to_checkout(path: Path, root: Path) -> bool:
    """Whether a worktree has its own version of `path`. It has none of the user's environment."""
    return path.is_relative_to(root) and not any(
        has_marker(up, Trait.ENVIRONMENT) for up in (path, *path.parents) if root in up.parents
    )
