"""Starts programs, with bounded output, so that none outlives agentflow.

They are children of a reaper (`sandbox/scripts/reaper.py`) in another session. So Ctrl-C reaches
only us, and the reaper is left to end them if we are killed.
"""

import asyncio
import atexit
import contextlib
import marshal
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from agentflow.core.outcomes import CommandResult
from agentflow.core.secrets import Secrets

SCRIPTS = Path(__file__).resolve().parent / "sandbox" / "scripts"
MAX_OUTPUT_BYTES = 2 * 2**20
MAX_DATA_BYTES = 16 * 2**20  # Standard output that is kept apart, to be parsed.
LOST = 137  # The status of a program whose monitor was killed.
_CHUNK_BYTES = 2**16
_LINGER_SECONDS = 0.2
_STOP_SECONDS = 10
_POLL_SECONDS = 0.05
# A socket's path holds 103 bytes on macOS. We add 32 to this, and `multiprocessing` as many again.
_MAX_TEMPORARY_BYTES = 32
# Nothing is written to this pipe. It closes once we and all the programs that we ran have exited.
_ALL_ENDED, STILL_RUNNING = os.pipe()


@cache
def interpreter() -> Path:
    """The Python that runs our scripts: ours, outside any virtual environment."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def script(name: str, *arguments: object) -> list[str]:
    return [str(interpreter()), "-IS", str(SCRIPTS / f"{name}.py"), *map(str, arguments)]


def script_environment() -> dict[str, str]:
    """Our scripts get only LD_LIBRARY_PATH, without which some builds of Python cannot start."""
    folders = [path for path in os.getenv("LD_LIBRARY_PATH", "").split(":") if path[:1] == "/"]
    return {"LD_LIBRARY_PATH": ":".join(folders)} if folders else {}


def with_parent_lifetime(argv: Sequence[str], *, lasting: Path = Path("/")) -> list[str]:
    """Wrap an argv so that its process tree ends when we exit, or when `lasting` is deleted."""
    return script("reaper", "watch", os.getpid(), lasting, *argv)


class BoundedOutput:
    """The head and the tail of a stream."""

    def __init__(self, limit: int = MAX_OUTPUT_BYTES) -> None:
        self.size = 0
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]

    def text(self, secrets: Secrets) -> str:
        missing = self.size - len(self._head) - len(self._tail)
        if not missing:
            return secrets.redact((self._head + self._tail).decode(errors="replace"))
        head = secrets.redact(self._head.decode(errors="replace"))
        tail = secrets.redact(self._tail.decode(errors="replace"))
        # The cut may have gone through a key, whose halves would not be recognised.
        margin = max(map(len, secrets.values), default=0)
        return f"{head[: -margin or None]}\n[… about {missing:,} bytes left out …]\n{tail[margin:]}"


class Reaper:
    """Our end of the socket on which a reaper takes requests. It exits when this is closed."""

    def __init__(self) -> None:
        self.control, self.far_end = socket.socketpair()

    @property
    def alive(self) -> bool:
        """A reaper never writes to its socket, so the socket is readable only after it exits."""
        try:
            self.control.recv(1, socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        self.control.close()
        self.far_end.close()


def _short_temporary_folder() -> Path:
    """The user's temporary folder, or /tmp if its path is too long for sockets, as on macOS."""
    usual, short = Path(tempfile.gettempdir()).resolve(), Path("/tmp").resolve()
    is_long = len(bytes(usual)) > _MAX_TEMPORARY_BYTES
    return short if is_long and os.access(short, os.W_OK | os.X_OK) else usual


class _HostReaper(Reaper):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(prefix="agentflow-", dir=_short_temporary_folder()))
        with self.far_end:
            self.process = subprocess.Popen(
                script("reaper", "serve", self.folder),
                stdin=self.far_end.fileno(),
                stdout=STILL_RUNNING,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env=script_environment(),
                start_new_session=True,
            )
        atexit.register(self.close)

    def close(self) -> None:
        super().close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_STOP_SECONDS)


_host: _HostReaper | None = None
_host_lock = threading.Lock()


def _host_reaper() -> _HostReaper:
    global _host
    with _host_lock:
        if _host is None or not _host.alive:
            _host = _HostReaper()
        return _host


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """A private folder that is removed even if we are killed."""
    folder = _host_reaper().folder
    return tempfile.TemporaryDirectory(prefix="", dir=folder, ignore_cleanup_errors=True)


class Process:
    """A program and its descendants. Those that outlast it go on until `stop`."""

    def __init__(
        self, *, errors_apart: bool = False, on_output: Callable[[bytes], None] | None = None
    ) -> None:
        self.output = BoundedOutput(MAX_DATA_BYTES if errors_apart else MAX_OUTPUT_BYTES)
        self.errors = BoundedOutput() if errors_apart else None
        self.lost = False
        self._loop = asyncio.get_running_loop()
        self._started = time.monotonic()
        self._report = b""
        self._on_output = on_output or self.output.add
        self._pipes: dict[int, Callable[[bytes], None]] = {}
        # macOS may shut a socket that is closed while on its way to another process. So what we
        # send stays open here until the monitor says that it has arrived.
        self._sent = contextlib.ExitStack()
        self._reported, self._exited = asyncio.Event(), asyncio.Event()
        self._drained, self._gone = asyncio.Event(), asyncio.Event()
        self._gone.set()  # Until it starts, there is nothing to stop.

    async def start(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        reaper: Reaper | None = None,
        stdin: socket.socket | None = None,
    ) -> None:
        encoded = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        request = marshal.dumps((list(map(os.fsencode, argv)), encoded, bytes(cwd)))
        reaper = reaper or _host_reaper()
        self._monitor, far_end = socket.socketpair()
        self._gone.clear()
        self._monitor.setblocking(False)
        self._loop.add_reader(self._monitor, self._read_report)
        # If the reaper has died, the socket closes with no report, and the program is `lost`.
        with contextlib.suppress(ConnectionError):
            with contextlib.ExitStack() as sent:
                channel = sent.enter_context(far_end).fileno()
                source = os.dup(stdin.fileno()) if stdin else os.open(os.devnull, os.O_RDONLY)
                sent.callback(os.close, source)
                out = self._pipe(self._on_output, sent)
                errors = self._pipe(self.errors.add, sent) if self.errors else out
                socket.send_fds(reaper.control, [b"!"], [channel, source, out, errors])
                self._sent = sent.pop_all()
            self._hold_while_alive(reaper)
            await self._loop.sock_sendall(self._monitor, len(request).to_bytes(4) + request)

    async def pid(self) -> int:
        await self._reported.wait()
        return int(self._report.split()[0])

    @property
    def code(self) -> int | None:
        lines = self._report.split(b"\n")
        return int(lines[1]) if len(lines) > 2 else LOST if self.lost else None

    @property
    def gone(self) -> bool:
        return self._gone.is_set()

    async def wait(self, timeout: float | None) -> bool:
        """Whether the program ended in time. A child that holds its output delays this briefly."""
        if not await _wait_for(self._exited, timeout):
            return False
        await _wait_for(self._drained, _LINGER_SECONDS)
        return True

    async def stop(self) -> None:
        """End the whole process tree, with SIGTERM and then SIGKILL."""
        if self.gone:
            return
        self._sent.close()
        try:
            with contextlib.suppress(OSError):
                self._monitor.shutdown(socket.SHUT_WR)
            await _wait_for(self._gone, _STOP_SECONDS)
        finally:
            self._disconnect()

    def result(self, secrets: Secrets) -> CommandResult:
        errors = self.errors.text(secrets) if self.errors else ""
        seconds = time.monotonic() - self._started
        return CommandResult(self.code, self.output.text(secrets), seconds, errors)

    def _hold_while_alive(self, reaper: Reaper) -> None:
        if reaper.alive:
            timer = self._loop.call_later(_POLL_SECONDS, self._hold_while_alive, reaper)
            self._sent.callback(timer.cancel)
        else:
            self._sent.close()

    def _pipe(self, receive: Callable[[bytes], None], sent: contextlib.ExitStack) -> int:
        ours, theirs = os.pipe()
        sent.callback(os.close, theirs)
        os.set_blocking(ours, False)
        self._pipes[ours] = receive
        self._loop.add_reader(ours, self._read_pipe, ours)
        return theirs

    def _read_pipe(self, pipe: int) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(pipe, _CHUNK_BYTES):
                self._pipes[pipe](data)
            else:
                self._close_pipe(pipe)

    def _close_pipe(self, pipe: int) -> None:
        self._loop.remove_reader(pipe)
        os.close(pipe)
        del self._pipes[pipe]
        if not self._pipes:
            self._drained.set()

    def _read_report(self) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = self._monitor.recv(64)
        self._sent.close()
        self._report += data
        if b"\n" in self._report or not data:
            self._reported.set()
        if not data:
            self.lost = self.code is None
            self._disconnect()
        elif self.code is not None:
            self._exited.set()

    def _disconnect(self) -> None:
        if self.gone:
            return
        self._loop.remove_reader(self._monitor)
        self._monitor.close()
        for pipe in list(self._pipes):
            # Read only what a pipe can hold, since a writer that we could not end may go on.
            for _ in range(2**20 // _CHUNK_BYTES):
                if pipe in self._pipes:
                    self._read_pipe(pipe)
            if pipe in self._pipes:
                self._close_pipe(pipe)
        self._exited.set()
        self._gone.set()


async def _wait_for(event: asyncio.Event, timeout: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    return event.is_set()


def start_watcher(path: Path) -> "subprocess.Popen[bytes]":
    """Start a script that acts on our death. Its argument is the other end of `STILL_RUNNING`."""
    return subprocess.Popen(
        [interpreter(), "-IS", path, str(_ALL_ENDED)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=[_ALL_ENDED],
        bufsize=0,
        cwd="/",
        env=script_environment(),
        start_new_session=True,
    )


def run_detached(argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], input: str) -> bytes:
    """Start a program that outlives us, and read its output until that is closed."""
    return subprocess.run(
        argv,
        input=input.encode(),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=cwd,
        env=env,
        start_new_session=True,
    ).stdout


def run_sync(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str] | None = None,
    input: str | None = None,
    timeout: float | None = 60,
    errors_apart: bool = False,
) -> CommandResult:
    """Run a program to its end, with no event loop. `env` is its whole environment."""
    started = time.monotonic()
    code, errors = None, BoundedOutput()
    output = BoundedOutput(MAX_DATA_BYTES if errors_apart else MAX_OUTPUT_BYTES)
    with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as apart:
        with subprocess.Popen(
            with_parent_lifetime(argv),
            stdin=subprocess.PIPE,
            stdout=printed,
            stderr=apart if errors_apart else printed,
            cwd=cwd,
            env=env,
            start_new_session=True,
        ) as child:
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.communicate((input or "").encode(), timeout)
                    code = child.returncode
            finally:
                child.terminate()
        for file, kept in ((printed, output), (apart, errors)):
            file.seek(0)
            while data := file.read(_CHUNK_BYTES):
                kept.add(data)
    seconds = time.monotonic() - started
    return CommandResult(code, output.text(Secrets()), seconds, errors.text(Secrets()))
