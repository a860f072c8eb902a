"""A project's files, in a commit or in a folder."""

import json
import os
import tomllib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from agentflow.ecosystems.generated import Trait, has_trait


@dataclass(frozen=True)
class ProjectFiles:
    """A file that is missing or malformed reads as empty."""

    files: Collection[str]
    read: Callable[[str], bytes | None]

    def text(self, *paths: str) -> str:
        found = (self.read(path) for path in paths if path in self.files)
        return "\n".join(data.decode("utf-8-sig", "replace") for data in found if data)

    def document(self, path: str) -> dict[str, Any]:
        """The content of a JSON or TOML file."""
        try:
            content = (json.loads if path.endswith(".json") else tomllib.loads)(self.text(path))
        except ValueError:
            return {}
        return content if isinstance(content, dict) else {}

    def named(self, *globs: str) -> list[str]:
        """The project's own files, in any folder, whose name matches."""
        return sorted(
            path
            for name, paths in self._by_name.items()
            if any(fnmatchcase(name, glob) for glob in globs)
            for path in paths
        )

    def locate(self, path: str) -> str | None:
        """The file that a runner calls `path`, though it may have run in a subfolder."""
        same_name = self._by_name.get(PurePosixPath(path).name, [])
        return min((f for f in same_name if f"/{f}".endswith(f"/{path}")), key=len, default=None)

    def inside(self, folder: str) -> "ProjectFiles":
        """The files as seen from a subfolder."""
        if not folder:
            return self
        below = {p.removeprefix(f"{folder}/") for p in self.files if p.startswith(f"{folder}/")}
        return ProjectFiles(below, lambda path: self.read(f"{folder}/{path}"))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for path in sorted(self.files):
            *folders, name = path.split("/")
            if all(map(_is_source_folder, folders)):
                index.setdefault(name, []).append(path)
        return index


def is_inside(path: str, folder: str) -> bool:
    """Whether the path is that folder or lies in it. The empty folder is the top."""
    return not folder or f"{path}/".startswith(f"{folder}/")


def table(document: Any, *keys: str) -> dict[str, Any]:
    """The mapping under these keys, or an empty one."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def replace_parts(text: str, parts: list[str], others: list[str]) -> str:
    """The text without `parts` and with `others` at its end, unless they differ only in spaces."""
    if "".join(parts).split() == "".join(others).split():
        return text
    text += "\n"
    for part in parts:
        text = text.replace(part, "")
    return "\n".join([text, *others])


def scan(folder: Path, depth: int | None = None) -> ProjectFiles:
    """The folder as it is now, down to `depth` subfolders."""

    def read(path: str) -> bytes | None:
        try:
            return (folder / path).read_bytes() if (folder / path).is_file() else None
        except OSError:
            return None

    return ProjectFiles(frozenset(_walk(folder, depth)), read)


def _is_source_folder(name: str) -> bool:
    return not name.startswith(".") and not has_trait(name, Trait.UNTESTED)


def _walk(folder: Path, depth: int | None) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        parts = Path(parent).relative_to(folder).parts
        folders[:] = filter(_is_source_folder, folders) if len(parts) != depth else []
        yield from ("/".join((*parts, name)) for name in names)
