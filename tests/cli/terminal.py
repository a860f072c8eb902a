"""The real command on a pseudo-terminal."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
import time
from contextlib import suppress

import psutil

from tests.support.cli import COMMAND


def _take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    def __init__(self, folder, *args, env=None):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        self.raw = b""
        self.process = subprocess.Popen(
            [*COMMAND, *map(str, args)],
            cwd=folder,
            env={**os.environ, "TERM": "xterm", "COLUMNS": "80", "LINES": "24", **(env or {})},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    @property
    def text(self):
        return re.sub(r"\x1b\[[\d;?]*[A-Za-z]|\r", "", self.raw.decode(errors="replace"))

    def _read(self):
        data = b""
        with suppress(OSError):
            data = os.read(self._ours, 65536)
        self.raw += data
        return data

    def expect(self, words):
        while words not in self.text:
            assert self._read(), f"{words!r} never came:\n{self.text}"

    def wait_until_reading(self):
        """Python misses a Ctrl-C that comes between the prompt of `input` and its read."""
        process = psutil.Process(self.process.pid)
        while process.status() not in (psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE):
            time.sleep(0.01)

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def finish(self):
        while self._read():
            pass
        return self.process.wait()
