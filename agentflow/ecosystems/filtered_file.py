"""For a user's settings file in which credentials cannot be recognised line by line."""

from collections.abc import Callable
from pathlib import Path, PosixPath
from typing import Any


def filtered_file(path: Path, keep: Callable[[str], str]) -> Path:
    """The same path, from which only what `keep` returns is read."""

    class FilteredFile(PosixPath):
        def read_text(self, *_: Any, **__: Any) -> str:
            return keep(path.read_text("utf-8-sig", "replace"))

    return FilteredFile(path)
