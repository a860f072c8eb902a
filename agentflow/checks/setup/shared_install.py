"""Gives each worktree a copy of the base's dependencies, if that is quicker than installing."""

import asyncio
import os
import re
import shutil
import time
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from secrets import token_hex
from typing import IO

from agentflow.core.protocols import Shell
from agentflow.core.threads import in_thread
from agentflow.process import script
from agentflow.sandbox.shell import HOME_FOLDER, TOOLS_FOLDER

COPY = "copy of the base's install"  # It is shown in the place of a command.
NOT_COPIED = "The copy did not work here, so the setup runs instead."
_LIMIT_SECONDS = 600
_PLAIN_PATH = re.compile(r"[\w./@+-]+", re.A)  # Scripts and URLs would quote any other.


class SharedInstall:
    """The archives are made from a worktree that holds only the base. No sandbox can open them."""

    def __init__(self) -> None:
        self._key: Hashable = None  # The manifests and the commands of the install.
        self._began = 0.0
        self._ended = asyncio.Event()
        self._paths: Sequence[str] = ()
        self._origin: tuple[Path, Path] | None = None
        self._archives: list[IO[bytes]] = []
        self._files = ExitStack()
        self._reading = asyncio.Lock()
        self._unpacking = asyncio.Semaphore(2)  # Each takes an archive's room in a scratch folder.

    def begin(self, key: Hashable) -> None:
        """From now until `end`, a worktree that wants the same install waits for this one."""
        if self._key is None:
            self._key, self._began = key, time.monotonic()

    async def end(self, shell: Shell, paths: Sequence[str]) -> None:
        """`paths` are all that the install made in the shell's folder, if that can be copied."""
        if self._key is None or self._ended.is_set():
            return
        try:
            installed = time.monotonic()
            seconds = installed - self._began
            may_help = paths and _has_plain_paths(shell) and _is_worth_it(seconds, 0)
            if may_help and await self._pack(shell, paths):
                is_quicker = _is_worth_it(seconds, time.monotonic() - installed)
                self._origin = (shell.folder, shell.private) if is_quicker else None
        finally:
            self._ended.set()

    async def has_copy(self, key: Hashable, shell: Shell) -> bool:
        if key != self._key or not _has_plain_paths(shell):
            return False
        await self._ended.wait()
        is_in_the_way = any(os.path.lexists(shell.folder / path) for path in self._paths)
        return bool(self._origin) and not is_in_the_way

    async def copy_to(self, shell: Shell) -> bool:
        """The shell does the unpacking, so that a link cannot lead out of its sandbox."""
        assert self._origin
        made = [*(f"./{path}" for path in self._paths), str(shell.scratch / TOOLS_FOLDER)]
        moves = self._origin[0], shell.folder, self._origin[1], shell.private
        relocate = script("relocate", *moves, *made, _home(shell))
        with suppress(OSError):
            async with self._unpacking:
                if await self._unpack(shell) and await _run(shell, relocate):
                    return True
        self._origin = None
        await _run(shell, ["rm", "-rf", *made])
        return False

    def close(self) -> None:
        self._files.close()

    async def _pack(self, shell: Shell, paths: Sequence[str]) -> bool:
        self._paths = paths
        with suppress(OSError):
            (shell.scratch / TOOLS_FOLDER).mkdir(exist_ok=True)
            for folder, names in zip(_folders(shell), (paths, [TOOLS_FOLDER], [""]), strict=False):
                file = shell.scratch / f"{token_hex(8)}.tar"
                pack = ["tar", "-cf", str(file), "-C", str(folder), *(f"./{one}" for one in names)]
                try:
                    if not await _run(shell, pack):
                        return False
                    # Once unlinked, no command can reach the file, and it goes when we exit.
                    self._archives.append(self._files.enter_context(file.open("rb")))
                finally:
                    file.unlink(missing_ok=True)
            return True
        return False

    async def _unpack(self, shell: Shell) -> bool:
        await _run(shell, ["true"])  # The first command makes the shell's folders.
        for archive, folder in zip(self._archives, _folders(shell), strict=True):
            file = shell.scratch / f"{token_hex(8)}.tar"
            try:
                async with self._reading:
                    await in_thread(_write, archive, file)
                if not await _run(shell, ["tar", "-xof", str(file), "-C", str(folder)]):
                    return False
            finally:
                file.unlink(missing_ok=True)
        return True


def _write(archive: IO[bytes], file: Path) -> None:
    with file.open("xb") as copy:
        archive.seek(0)
        shutil.copyfileobj(archive, copy)


def _home(shell: Shell) -> Path:
    return shell.private / HOME_FOLDER


def _folders(shell: Shell) -> list[Path]:
    """Only a sandbox has a home of its own. A package may download a browser into it."""
    return [shell.folder, shell.scratch, *filter(Path.is_dir, [_home(shell)])]


def _has_plain_paths(shell: Shell) -> bool:
    return all(_PLAIN_PATH.fullmatch(str(place)) for place in (shell.folder, shell.private))


def _is_worth_it(install_seconds: float, pack_seconds: float) -> bool:
    """Estimate a copy at four times the packing, since it unpacks and then reads every file."""
    return install_seconds > 3 + 4 * pack_seconds


async def _run(shell: Shell, argv: Sequence[str]) -> bool:
    return (await shell.run(argv, timeout=_LIMIT_SECONDS)).ok
