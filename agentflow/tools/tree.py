"""What the reading tools look at: the files of a folder or of a commit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Protocol

from agentflow.core.errors import ToolError

MAX_FILE_BYTES = 20_000_000
BOM = "\ufeff"


@dataclass(frozen=True)
class File:
    data: bytes  # No more than MAX_FILE_BYTES of it.
    size: int

    @property
    def whole(self) -> bool:
        return len(self.data) >= self.size

    @property
    def binary(self) -> bool:
        return b"\0" in self.data[:8000]

    def decode(self) -> tuple[str, str]:
        """The text, and the encoding that turns it back into the very same bytes."""
        try:
            return self.data.decode("utf-8", "strict" if self.whole else "replace"), "utf-8"
        except UnicodeDecodeError:
            return self.data.decode("latin-1"), "latin-1"

    def text(self) -> str:
        """The text that a model is shown, with no BOM and no CRLF."""
        return self.decode()[0].removeprefix(BOM).replace("\r\n", "\n")


class FileTree(Protocol):
    """A `name` is a path from the top, with no link and no `..` in it. The top is "."."""

    def resolve(self, path: str) -> str:
        """The name for a path that a model wrote. Refuse one that leads outside or into `.git`."""

    def load(self, name: str) -> File | list[str]:
        """A file, or a folder's entries with "/" after each subfolder. May raise ToolError."""

    def walk(self, name: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, File]]:
        """The wanted files at or under `name`, except ignored ones and dependencies."""


class PathNotFound(ToolError):
    def __init__(self, name: str) -> None:
        cure = "Read a folder to see what it holds."
        super().__init__(f"{name} does not exist.", cure, code="path_not_found")


def name_within(root: PurePosixPath, target: PurePosixPath, path: str) -> str:
    """The name of `target` under `root`. `path` is what the model wrote, for messages."""
    if path.startswith("~/") or not target.is_relative_to(root):
        cure = "Use a path relative to its top folder."
        raise ToolError(f"{path} is outside the project.", cure, code="outside_project")
    name = target.relative_to(root)
    # A file system that ignores case takes .GIT for .git.
    if any(part.lower() == ".git" for part in name.parts):
        cause = f"{path} is part of .git, which the file tools do not touch."
        raise ToolError(cause, code="inside_git_folder")
    return str(name)


def child(folder: str, entry: str) -> str:
    return entry if folder == "." else f"{folder}/{entry}"


def folders_above(name: str) -> list[str]:
    """The folders that contain `name`, outermost first."""
    return [str(folder) for folder in reversed(PurePosixPath(name).parents)]
