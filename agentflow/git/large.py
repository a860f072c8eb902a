"""Which files are too large to go into git before it is known that they will stay."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

LARGE_BYTES = 5_000_000


def file_sizes(root: Path, paths: Iterable[str]) -> dict[str, int]:
    sizes = {}
    for path in paths:
        with suppress(OSError):
            sizes[path] = (root / path).lstat().st_size
    return sizes


def large_files(root: Path, paths: Iterable[str], spared: Iterable[str] = ()) -> set[str]:
    """The large files, and all the others if together they are large, as a dump in a folder is.

    Those in `spared` count only by their own size.
    """
    sizes = file_sizes(root, paths)
    large = {path for path, size in sizes.items() if size >= LARGE_BYTES}
    others = sizes.keys() - large - set(spared)
    return large | others if sum(sizes[path] for path in others) >= LARGE_BYTES else large


def large_names(root: Path, paths: Iterable[str]) -> list[str]:
    """Large files, and top folders whose other files are large together."""
    totals: dict[str, int] = {}
    for path, size in file_sizes(root, paths).items():
        top, slash, _ = path.partition("/")
        name = path if size >= LARGE_BYTES else top + slash
        totals[name] = totals.get(name, 0) + size
    return sorted(name for name, size in totals.items() if size >= LARGE_BYTES)
