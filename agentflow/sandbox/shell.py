"""The shell that runs commands with no sandbox. `SandboxedShell` builds on it."""

import asyncio
import contextlib
import itertools
import os
import shutil
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from agentflow.core.errors import TaskFailed
from agentflow.core.network import HostFilter
from agentflow.core.outcomes import CommandResult
from agentflow.process import Process, temporary_folder, with_parent_lifetime
from agentflow.settings.config import Config

HOME_FOLDER = "home"  # In the private folder of a shell that has a sandbox.
TOOLS_FOLDER = "agentflow-tools"  # In the scratch folder. It is `$AGENTFLOW_TOOLS`.
_PORTS = range(20000, 30000)  # These lie below the ports that the kernel assigns.
_port_counter = itertools.count()
_STARTUP_WAITS = (0.5, 0.5, 0.5, 0.5)


def free_port() -> int:
    """A port that no other shell of this process has, and on which nothing listens now."""
    for _ in _PORTS:
        port = _PORTS[(os.getpid() * 389 + next(_port_counter)) % len(_PORTS)]
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            break
    return port


def shell_line(line: str) -> list[str]:
    return [shutil.which("bash", path=f"{os.defpath}:/usr/local/bin") or "/bin/sh", "-c", line]


class UnsandboxedShell:
    def __init__(
        self, config: Config, folder: Path, variables: Callable[[Path], dict[str, str]]
    ) -> None:
        self.folder = folder.resolve()
        self._config = config
        self._variables_for = variables
        self._private: TemporaryDirectory[str] | None = None
        self._processes: set[Process] = set()
        self._closed = False

    @property
    def scratch(self) -> Path:
        scratch = self.private / "tmp"
        scratch.mkdir(exist_ok=True)
        return scratch

    async def run(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None,
        network: HostFilter | None = None,
        env: Mapping[str, str] | None = None,
        errors_apart: bool = False,
        on_output: Callable[[bytes], None] | None = None,
    ) -> CommandResult:
        argv = shell_line(command) if isinstance(command, str) else command
        process = Process(errors_apart=errors_apart, on_output=on_output)
        finished = False
        try:
            async with self._launched(process, argv, env or {}, network):
                finished = await process.wait(timeout)
        finally:
            if not finished:
                await process.stop()
        result = await self._result(process)
        return result if finished else replace(result, code=None)

    async def start(self, command: str) -> CommandResult:
        process = Process()
        async with self._launched(process, shell_line(command), {}, network=None):
            for seconds in _STARTUP_WAITS:
                printed = process.output.size
                if await process.wait(seconds) or 0 < printed == process.output.size:
                    break
        return await self._result(process)

    async def wrap(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        readable: Sequence[Path] = (),
    ) -> tuple[list[str], dict[str, str]]:
        self._require_open()
        return self._with_shell_lifetime(self._in_folder(argv)), {
            **self._environment,
            **(env or {}),
        }

    async def stop_processes(self) -> None:
        await asyncio.gather(*(process.stop() for process in self._processes))
        self._processes.clear()

    async def close(self) -> None:
        self._closed = True
        await self.stop_processes()
        if self._private:
            await asyncio.to_thread(self._private.cleanup)

    @contextlib.asynccontextmanager
    async def _launched(
        self,
        process: Process,
        argv: Sequence[str],
        env: Mapping[str, str],
        network: HostFilter | None,
    ) -> AsyncIterator[None]:
        self._track(process)
        await process.start(argv, cwd=self.folder, env={**self._environment, **env})
        yield

    async def _result(self, process: Process) -> CommandResult:
        return process.result(self._config.secrets)

    @cached_property
    def _environment(self) -> dict[str, str]:
        variables, tools = self._variables_for(self.folder), self.scratch / TOOLS_FOLDER
        return {
            "PORT": str(free_port()),
            **variables,
            "PWD": str(self.folder),
            "AGENTFLOW_TOOLS": str(tools),
            "PATH": f"{tools}/bin:{variables.get('PATH', os.defpath)}",
        }

    @property
    def private(self) -> Path:
        self._require_open()
        self._private = self._private or temporary_folder()
        return Path(self._private.name)

    def _in_folder(self, argv: Sequence[str]) -> list[str]:
        return [*shell_line('cd "$1" && shift && exec "$@"'), "sh", str(self.folder), *argv]

    def _with_shell_lifetime(self, argv: Sequence[str]) -> list[str]:
        return with_parent_lifetime(argv, lasting=self.private)

    def _track(self, process: Process) -> None:
        self._require_open()
        self._processes = {other for other in self._processes if not other.gone} | {process}

    def _require_open(self) -> None:
        if self._closed:
            raise TaskFailed(f"The shell in {self.folder} is closed.", code="shell_closed")
