"""Collects the reports that test runners write for us, in a folder that the tests can change.

They are not named pipes, because on macOS a large write to one never wakes the event loop.
"""

import asyncio
import os
import stat
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agentflow.core.threads import in_thread
from agentflow.process import temporary_folder

MAX_BYTES = 32 * 2**20
_POLL_SECONDS = 0.02
_MOST_FILES = 2_000  # A check that floods the folder must not hold up the run.


class ReportFiles:
    """A runner writes to one of the names, or to that with a suffix of its own after a dot.

    A file is read only once it has been moved out of every sandbox's reach.
    """

    def __init__(self, folder: Path, names: Collection[str]) -> None:
        self._taken: dict[str, list[Path]] = {name: [] for name in names}
        self._kept = temporary_folder()
        # The command could put a link in the folder's place.
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        self._poll()

    async def read(self) -> dict[str, bytes]:
        """All that was written under each name, or nothing if that is too much."""
        self._timer.cancel()
        return await in_thread(self._read)

    def close(self) -> None:
        self._timer.cancel()
        os.close(self._folder)
        self._kept.cleanup()

    def _poll(self) -> None:
        """A later step of the check may overwrite, change or delete a report."""
        self._take_all()
        self._timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._poll)

    def _take(self, name: str, file: str) -> None:
        target = Path(self._kept.name, f"{len(self._taken[name])}.{name}")
        with suppress(OSError):
            os.rename(file, target, src_dir_fd=self._folder)
            self._taken[name].append(target)

    def _take_all(self) -> None:
        with suppress(OSError), os.scandir(self._folder) as entries:
            for file in [entry.name for entry in islice(entries, _MOST_FILES)]:
                for name in self._taken:
                    if f"{file}.".startswith(f"{name}."):
                        self._take(name, file)

    def _read(self) -> dict[str, bytes]:
        self._take_all()
        return {name: _joined(paths) for name, paths in self._taken.items()}


def _joined(paths: list[Path]) -> bytes:
    data = bytearray()
    for path in sorted(paths, key=lambda path: path.lstat().st_mtime_ns):
        if stat.S_ISREG(path.lstat().st_mode):
            with suppress(OSError), path.open("rb") as file:
                data += file.read(MAX_BYTES + 1 - len(data))
    return bytes(data) if len(data) <= MAX_BYTES else b""
