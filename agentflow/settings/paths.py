"""Where agentflow keeps things. Light to import: `status` needs nothing else from settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from agentflow.settings.identity import identify


@dataclass(frozen=True)
class Paths:
    root: Path  # The checkout's top folder, or the given folder if it is in no repository.
    user_settings: Path
    data: Path
    cache: Path
    project: Path  # This repository's part of `data`.
    first_root: Path  # Where the checkout was when its state began. It may have moved since.

    @property
    def runs(self) -> Path:
        return self.project / "runs"

    @property
    def worktrees(self) -> Path:
        return self.project / "worktrees"


def locate(folder: Path, environ: Mapping[str, str]) -> Paths:
    """Find the folders for the repository that holds `folder`.

    None of them is made. The repository's git folder gets an id, by which they follow it.
    """
    folder = folder.resolve()
    root = next((up for up in (folder, *folder.parents) if (up / ".git").exists()), folder)
    if home := environ.get("AGENTFLOW_HOME"):
        settings = data = Path(home).expanduser().resolve()
        cache = data / "cache"
    else:
        settings = platformdirs.user_config_path("agentflow")
        data = platformdirs.user_data_path("agentflow")
        cache = platformdirs.user_cache_path("agentflow")
    identity = identify(root, data)
    project = data / "projects" / identity.project
    return Paths(root, settings, data, cache, project, Path(identity.first_root))


def bundled(name: str) -> Path:
    """A file that the wheel has inside the package, and a source checkout beside it."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).exists() else package.parent / name
