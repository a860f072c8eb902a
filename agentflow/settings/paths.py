"""Where agentflow keeps things. Light to import: `status` needs nothing else from settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import platformdirs

from agentflow.settings.identity import Identity, identify


@dataclass(frozen=True)
class Paths:
    root: Path  # The checkout's top folder, or the given folder if it is in no repository.
    user_settings: Path
    data: Path
    cache: Path
    fixed: Identity | None = None  # For state that is not the checkout's own.
    worktree_home: Path | None = None  # For worktrees, if the path of `data` would not do.

    @cached_property
    def identity(self) -> Identity:
        """It is lazy because it writes an id to the git folder, which some commands must not."""
        return self.fixed or identify(self.root, self.data)

    @property
    def projects(self) -> Path:
        return self.data / "projects"

    @property
    def project(self) -> Path:
        """This repository's part of `data`."""
        return self.projects / self.identity.project

    @property
    def first_root(self) -> Path:
        """Where the checkout was when its state began. It may have moved since."""
        return Path(self.identity.first_root)

    def with_project(self, project: Path) -> "Paths":
        """These paths, with the state kept in the absolute folder `project`."""
        return replace(self, fixed=replace(self.identity, project=str(project)))

    @property
    def runs(self) -> Path:
        return self.project / "runs"

    @property
    def worktrees(self) -> Path:
        """Where a new run has its worktrees."""
        if self.worktree_home and not self.fixed:
            return self.worktree_home / self.identity.project
        return self.project / "worktrees"

    @property
    def all_worktrees(self) -> list[Path]:
        """A stored run may have them in its state folder, though a new one would not."""
        return [self.worktrees, self.project / "worktrees"]

    def worktrees_of(self, run: str) -> Path:
        used = (folder / run for folder in self.all_worktrees if (folder / run).exists())
        return next(used, self.worktrees / run)


def locate(folder: Path, environ: Mapping[str, str]) -> Paths:
    """Find the folders for the repository that holds `folder`. None of them is made."""
    folder = folder.resolve()
    root = next((up for up in (folder, *folder.parents) if (up / ".git").exists()), folder)
    if home := environ.get("AGENTFLOW_HOME"):
        settings = data = Path(home).expanduser().resolve()
        return Paths(root, settings, data, data / "cache")
    settings = platformdirs.user_config_path("agentflow")
    data = platformdirs.user_data_path("agentflow")
    cache = platformdirs.user_cache_path("agentflow")
    return Paths(root, settings, data, cache, worktree_home=_worktree_home(data))


def _worktree_home(data: Path) -> Path | None:
    """Many builds break on a space in their path, and macOS has `data` in Application Support.

    The folders for caches and temporary files will not do, since systems empty them.
    """
    if " " not in str(data):
        return None
    plain = (Path.home() / ".local/share/agentflow/worktrees").resolve()
    return None if " " in str(plain) else plain


def bundled(name: str) -> Path:
    """A file that the wheel has inside the package, and a source checkout beside it."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).exists() else package.parent / name
