"""File system helpers that treat a symbolic link as git does: as a file, never followed."""

import os
import shutil
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not path.is_symlink()  # noqa: PTH112


def stays_inside(root: Path, path: str) -> bool:
    """Whether the path stays below `root`, with no link among its folders."""
    name = Path(path)
    plain = bool(name.parts) and not name.is_absolute() and {"..", ".git"}.isdisjoint(name.parts)
    return plain and os.path.realpath(root / name.parent) == str(root.resolve() / name.parent)


def is_under(path: str, entries: Container[str]) -> bool:
    """Whether the path, or a folder above it, is one of `entries`."""
    return path in entries or any(str(up) in entries for up in PurePosixPath(path).parents)


def is_file(root: Path, path: str) -> bool:
    """Whether it is a file or a link, and inside `root`."""
    file = root / path
    return (os.path.islink(file) or os.path.isfile(file)) and stays_inside(root, path)  # noqa: PTH113, PTH114


def is_unreadable(root: Path, path: str) -> bool:
    file = root / path
    return not os.access(file, os.R_OK) and is_file(root, path) and not file.is_symlink()


def is_readable_file(root: Path, path: str) -> bool:
    return is_file(root, path) and not is_unreadable(root, path)


def files_under(root: Path, folder: str) -> Iterator[str]:
    """Files and links at any depth, relative to `root`, without git's own."""
    for entry in (root / folder).iterdir():
        if entry.name == ".git":
            continue
        if is_folder(entry):
            yield from files_under(root, f"{folder}/{entry.name}")
        elif entry.is_symlink() or entry.is_file():
            yield f"{folder}/{entry.name}"


def signature(file: Path) -> list[int]:
    """The size, time and mode, which change when the file is written. Empty if it is missing."""
    with suppress(OSError):
        found = file.lstat()
        return [found.st_size, found.st_mtime_ns, found.st_mode]
    return []


def filesystem_time(folder: Path) -> int:
    """The time that a file written now would get. It lags the system's clock by a tick."""
    os.utime(folder)
    return folder.stat().st_mtime_ns


def changed_after(file: Path, time: int) -> bool:
    """This uses ctime, which no tool can set back. For a missing file, its folder's counts."""
    for place in (file, *file.parents):
        with suppress(OSError):
            return place.lstat().st_ctime_ns > time
    return False


def delete(path: Path) -> None:
    """Remove a file, a link or a folder, if it is there."""
    if not is_folder(path):
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # Some tools, Go among them, leave read-only folders.
        path.chmod(stat.S_IRWXU)
        for child in path.iterdir():
            delete(child)
        path.rmdir()


def delete_with_parents(path: Path) -> None:
    """Remove it, and the folders that this leaves empty."""
    delete(path)
    with suppress(OSError):
        os.removedirs(path.parent)
