"""Tells new files that a tool produced from new files that somebody wrote."""

import re
from collections.abc import Callable
from enum import Enum
from functools import cache
from pathlib import Path

from agentflow.ecosystems.generated import Trait, has_marker, has_trait, is_cache
from agentflow.ecosystems.registry import ecosystems


class Origin(Enum):
    WRITTEN = "written"
    PRODUCED = "produced"
    GUESSED = "guessed"  # It was probably produced. Code that leaves it out must report that.


class Artifacts:
    """Judges the untracked paths of one folder, as it is now."""

    def __init__(self, root: Path, tracked: Callable[[str], bool]) -> None:
        self._root = root
        self._tracked = tracked
        self.origin = cache(self._origin)

    def _origin(self, path: str) -> tuple[Origin, str]:
        """Where `path` came from, and the path or the folder above it that decides this."""
        parent, _, name = path.rpartition("/")
        if parent and (above := self.origin(parent))[0] is not Origin.WRITTEN:
            return above
        if is_cache(name):
            return Origin.PRODUCED, path
        origin = self._apparent_origin(path)
        if origin is not Origin.WRITTEN and (self._unignored(parent, name) or self._tracked(path)):
            return Origin.WRITTEN, path
        return origin, path

    def _apparent_origin(self, path: str) -> Origin:
        place = self._root / path
        if has_trait(place.name, Trait.OUTPUT) or has_trait(f"/{path}", Trait.OUTPUT):
            return Origin.PRODUCED
        if not place.is_dir():
            return Origin.GUESSED if has_trait(place.name, Trait.LIKELY_OUTPUT) else Origin.WRITTEN
        if has_marker(place, Trait.OUTPUT):
            return Origin.PRODUCED
        return Origin.GUESSED if _looks_like_output(place) else Origin.WRITTEN

    def _unignored(self, parent: str, name: str) -> bool:
        return _contains(self._root / parent / ".gitignore", rf"(?m)^!/?{re.escape(name)}/?\s*$")


def _looks_like_output(folder: Path) -> bool:
    return any(ecosystem.is_output_folder(folder) for ecosystem in ecosystems()) or any(
        _contains(folder.parent / name, words)
        for ecosystem in ecosystems()
        for name, words in ecosystem.output_folders.get(folder.name, {}).items()
    )


def _contains(file: Path, pattern: str) -> bool:
    return file.is_file() and bool(re.search(pattern, file.read_text("utf-8-sig", "replace")))
