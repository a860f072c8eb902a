"""Reads a `.env` that a password manager serves through a named pipe."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from agentflow.settings.files import MAX_FILE_CHARS

WAIT_SECONDS = 10  # The password manager may first ask the user.
# Each read may ask the user again, and some pipes are written only once.
_served: dict[Path, bytes | None] = {}
_lock = threading.Lock()


def read_pipe(path: Path) -> bytes | None:
    """What the pipe gave when this process first read it. None if nothing came in time."""
    with _lock:
        if path not in _served:
            _served[path] = None
            with suppress(OSError):
                _served[path] = _read_in_time(path)
        return _served[path]


def file_content(path: Path) -> bytes:
    """A file's content, or what a pipe has already given. It never opens a pipe."""
    return (_served.get(path) or b"") if path.is_fifo() else path.read_bytes()


def _read_in_time(path: Path) -> bytes | None:
    data, deadline = b"", time.monotonic() + WAIT_SECONDS
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        while time.monotonic() < deadline and len(data) <= MAX_FILE_CHARS:
            # This is None while the writer is silent, and empty if there is no writer.
            if chunk := pipe.read(MAX_FILE_CHARS):
                data += chunk
            elif data and chunk is not None:
                return data
            else:
                time.sleep(0.01)
    return None
