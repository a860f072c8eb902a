"""What earlier commands left in a folder, and which of it a later check may see."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.generated import Trait, has_marker, has_trait
from agentflow.ecosystems.registry import any_of, ecosystems
from agentflow.git.files import delete, is_folder

# Each path, with numbers that change whenever the file does. A folder has none.
Listing = dict[Path, tuple[int, ...]]

_PLAIN_INSTALL = any_of([r"cd +\S+", *(one.packages.plain_install for one in ecosystems())])
_PLAIN_STEP = re.compile(rf"(\w+=\S* +)*(?:{_PLAIN_INSTALL.pattern})")


def is_installed(path: Path) -> bool:
    return has_trait(path.name, Trait.INSTALLED) or has_marker(path, Trait.INSTALLED)


def list_files(paths: Iterable[Path]) -> Listing:
    """Everything at and below these paths, apart from installed dependencies and caches."""
    listing: Listing = {}
    for path in walk(paths):
        if not _is_kept(path):
            found = path.lstat()
            listing[path] = () if is_folder(path) else (found.st_ino, found.st_ctime_ns)
    return listing


def delete_others(paths: Iterable[Path], kept: Listing, *, keep_edits: bool = False) -> bool:
    """Delete what is new or changed since `kept`. Return whether all of `kept` is as it was."""
    now = list_files(paths)
    for path in sorted(now, reverse=True):
        stays = path in kept if keep_edits else now[path] == kept.get(path)
        if not stays and (now[path] or not any(path.iterdir())):
            delete(path)
    return kept.items() <= now.items()


def walk(paths: Iterable[Path]) -> Iterator[Path]:
    """Links are not followed, and installed dependencies and caches are not entered."""
    for path in filter(os.path.lexists, paths):
        yield path
        if is_folder(path) and not _is_kept(path):
            if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
                path.chmod(0o700)
            yield from walk(sorted(path.iterdir()))


def may_build(setup: str | None, project: ProjectFiles) -> bool:
    """Whether a setup may put something made from the source among the dependencies."""
    steps = filter(None, map(str.strip, re.split(r"&&|\|\||[;\n]", setup or "")))
    builds = (ecosystem.packages.builds_source(project) for ecosystem in ecosystems())
    return not all(map(_PLAIN_STEP.fullmatch, steps)) or any(builds)


def stale_outputs(path: Path) -> list[Path]:
    return [found for ecosystem in ecosystems() for found in ecosystem.stale_outputs(path)]


def _is_kept(path: Path) -> bool:
    if is_installed(path) or has_trait(path.name, Trait.REUSED):
        return True
    return any(ecosystem.is_build_cache(path) for ecosystem in ecosystems())
