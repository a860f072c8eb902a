"""Records when a worker stopped and what it left, so that later changes count as the user's.

A stop file holds the time and the output of `git status`. It is empty while the worker is at work,
and a watcher process keeps its modification time fresh. If agentflow is killed, the watcher fills
it. If the watcher is killed too, that modification time is all that is known.
"""

import fcntl
import json
import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from agentflow.git import changes
from agentflow.git.command import Git, os_errors_halt_run
from agentflow.git.files import filesystem_time
from agentflow.git.worktree_paths import WorktreePaths
from agentflow.process import start_watcher

if TYPE_CHECKING:
    from subprocess import Popen

_WATCHER = Path(__file__).with_name("stop_watcher.py")
_HEARTBEAT_MARGIN_NS = 10**9


@dataclass(frozen=True)
class WorkerStop:
    time: int  # In nanoseconds, by the file system's clock.
    status: changes.Status | None = None


def read_stop(paths: WorktreePaths) -> WorkerStop | None:
    if not paths.stop_file.exists():
        return None
    with paths.stop_file.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # The watcher of a killed run may still be at work.
        with suppress(ValueError, KeyError):
            time, *records = os.fsdecode(file.read()).split("\0")[:-1]
            return WorkerStop(int(time), changes.Status.from_headers(records).with_entries(records))
        return WorkerStop(os.fstat(file.fileno()).st_mtime_ns + _HEARTBEAT_MARGIN_NS)


class StopRecorder:
    def __init__(self) -> None:
        self._watcher: Popen[bytes] | None = None
        self._lock = threading.Lock()

    @os_errors_halt_run()
    def watch(self, paths: WorktreePaths, git: Git) -> None:
        paths.stop_file.write_bytes(b"")
        with self._lock:
            self._watcher = self._watcher or start_watcher(_WATCHER)
        self._send(paths, (git.command(changes.STATUS), {**os.environ, **git.env}))

    def unwatch(self, paths: WorktreePaths) -> None:
        self._send(paths, None)

    def close(self) -> None:
        if watcher := self._watcher:
            with watcher:
                watcher.kill()

    def _send(self, paths: WorktreePaths, command: object) -> None:
        if self._watcher and self._watcher.stdin:
            with self._lock, suppress(BrokenPipeError):
                line = json.dumps([str(paths.stop_file), command]) + "\n"
                self._watcher.stdin.write(line.encode())


@os_errors_halt_run()
def record_stop(paths: WorktreePaths, git: Git) -> None:
    """Call this once the worker's commands have ended."""
    status = git.run(*changes.STATUS).data
    paths.stop_file.write_bytes(b"%d\0%s" % (filesystem_time(paths.top.parent), status))
