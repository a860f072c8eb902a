"""What an ecosystem is given when it is asked how to install or download packages."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from agentflow.ecosystems.files import ProjectFiles

URL = r"""["']?(https?://[^\s"']+)"""
MAX_SETTINGS_DEPTH = 3


@dataclass(frozen=True)
class InstallRequest:
    project: ProjectFiles
    search_path: str | None = None  # The user's PATH.
    task_files: Collection[str] = ()  # The files that the task lists.
    forced: bool = False  # A worker has asked for the install, and gets the development tools too.
    manifest_changed: bool = False  # A task has changed one, so the lock file may have to follow.
    probes: Collection[str] = ()  # What `Packages.probes` gave for all the checks so far.
    probe_failed: bool = False


@dataclass(frozen=True)
class DownloadRequest:
    project: ProjectFiles  # A worker may have changed this and `command`.
    command: str
    trusted_project: ProjectFiles  # Only this and `trusted_command` may name an index.
    trusted_command: str

    def uses(self, programs: str, *manifests: str) -> bool:
        return bool(re.search(rf"\b({programs})\b", self.command) or self.project.named(*manifests))


@dataclass(frozen=True)
class Download:
    """A command that fetches one package by name, and runs nothing of it."""

    command: str
    folder: str = "."


def settings_named(paths: Iterable[str], names: Iterable[str]) -> list[str]:
    """Those of the paths that end in one of the names, and lie near the top of the project."""
    endings = tuple(f"/{name}" for name in names)
    return [p for p in paths if p.count("/") <= MAX_SETTINGS_DEPTH and f"/{p}".endswith(endings)]
