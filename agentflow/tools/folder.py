"""File access that is confined to one folder.

The file tools run outside the sandbox, while a command inside it may be swapping folders for
links. So a path is resolved and checked once, and then opened one part at a time from the top,
following no link: a swap in between makes the call fail, and cannot redirect it.
"""

import os
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from agentflow.core.errors import ToolError
from agentflow.ecosystems.generated import Trait, in_dependency, markers
from agentflow.tools.tree import (
    MAX_FILE_BYTES,
    File,
    PathNotFound,
    child,
    folders_above,
    name_within,
)

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Opening a FIFO would otherwise wait for a writer.
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

# Each .gitignore that applies, nearest first, with the length of its folder's path.
_Ignores = list[tuple[int, "GitIgnoreSpec"]]


class Folder:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def resolve(self, path: str) -> str:
        try:
            target = os.path.realpath(self._root / path)
        except (OSError, ValueError):
            raise ToolError(f"{path!r} is not a usable path.", code="unusable_path") from None
        return name_within(PurePosixPath(self._root), PurePosixPath(target), path)

    def load(self, name: str) -> File | list[str]:
        with self._parent(name) as (parent, leaf), _opened(parent, leaf) as descriptor:
            if stat.S_ISDIR(os.fstat(descriptor).st_mode):
                return [
                    entry.name + "/" * entry.is_dir(follow_symlinks=False)
                    for entry in _entries(descriptor)
                ]
            return _read(descriptor, name)

    def store(self, name: str, data: bytes, *, make_folders: bool = False) -> None:
        """Replace the file atomically, keeping its mode. Other hard links keep the old data."""
        temporary = f".agentflow-{uuid.uuid4().hex}"
        with self._parent(name, make=make_folders) as (parent, leaf):
            try:
                with os.fdopen(os.open(temporary, _CREATE, 0o666, dir_fd=parent), "wb") as stream:
                    with suppress(FileNotFoundError):
                        before = os.stat(leaf, dir_fd=parent, follow_symlinks=False)
                        if stat.S_ISREG(before.st_mode):
                            os.fchmod(stream.fileno(), before.st_mode & 0o777)
                    stream.write(data)
                os.replace(temporary, leaf, src_dir_fd=parent, dst_dir_fd=parent)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(temporary, dir_fd=parent)

    def walk(self, name: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, File]]:
        found = self.load(name)
        if isinstance(found, File):
            yield name, found
            return
        ignores: _Ignores = []
        for folder in folders_above(name):
            ignores = self._ignores(folder) + ignores
            if folder != "." and _ignored(f"{folder}/", ignores):
                ignores = []
        # A search that names an ignored folder is meant to look inside it.
        ignores = [] if _ignored(f"{name}/", ignores) else ignores
        yield from self._descend(name, ignores, wanted, top=True)

    def _descend(
        self, folder: str, ignores: _Ignores, wanted: Callable[[str], bool], *, top: bool = False
    ) -> Iterator[tuple[str, File]]:
        folders = []
        with suppress(ToolError), self._parent(f"{folder}/*") as (descriptor, _):
            entries = _entries(descriptor)
            names = {entry.name for entry in entries}
            if not top and not names.isdisjoint(markers(Trait.UNSEARCHED)):
                return
            if ".gitignore" in names:
                ignores = self._ignores(folder) + ignores
            for entry in entries:
                name = child(folder, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    if not in_dependency(entry.name) and not _ignored(f"{name}/", ignores):
                        folders.append(name)
                elif wanted(name) and not _ignored(name, ignores):
                    with suppress(OSError, ToolError), _opened(descriptor, entry.name) as opened:
                        yield name, _read(opened, name)
        for name in folders:
            yield from self._descend(name, ignores, wanted)

    def _ignores(self, folder: str) -> _Ignores:
        from pathspec import GitIgnoreSpec

        with suppress(ToolError):
            if isinstance(file := self.load(child(folder, ".gitignore")), File):
                patterns: list[Any] = []
                for line in file.text().splitlines():
                    with suppress(ValueError):  # Git also skips a malformed pattern.
                        patterns += GitIgnoreSpec.from_lines([line]).patterns
                return [(len(child(folder, "")), GitIgnoreSpec(patterns))]
        return []

    @contextmanager
    def _parent(self, name: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds `name`, and the name's last part."""
        *folders, leaf = name.split("/")
        try:
            with ExitStack() as stack:
                descriptor = stack.enter_context(_opened(None, str(self._root), os.O_DIRECTORY))
                for folder in folders:
                    if make:
                        with suppress(FileExistsError):
                            os.mkdir(folder, dir_fd=descriptor)
                    descriptor = stack.enter_context(_opened(descriptor, folder, os.O_DIRECTORY))
                yield descriptor, leaf
        except FileNotFoundError:
            raise PathNotFound(name) from None
        except OSError as error:
            raise ToolError(f"{name}: {error.strerror}.", code="file_error") from None


@contextmanager
def _opened(parent: int | None, entry: str, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(entry, _READ | flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _entries(descriptor: int) -> list[os.DirEntry[str]]:
    with os.scandir(descriptor) as entries:
        return sorted((e for e in entries if e.name.lower() != ".git"), key=lambda e: e.name)


def _read(descriptor: int, name: str) -> File:
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{name} is a pipe or a device, not a file.", code="not_a_file")
    return File(os.read(descriptor, min(status.st_size, MAX_FILE_BYTES)), status.st_size)


def _ignored(name: str, ignores: _Ignores) -> bool:
    for prefix, spec in ignores:
        if (verdict := spec.check_file(name[prefix:]).include) is not None:
            return verdict
    return False
