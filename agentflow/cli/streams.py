"""Standard streams that outlive their reader, and text that cannot drive a terminal."""

import errno
import io
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any, TextIO

_C0 = {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"}
_INVISIBLE = (*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_VISIBLE = _C0 | dict.fromkeys(_INVISIBLE, 0xFFFD)


def plain(text: str) -> str:
    """The text with its control characters made visible: an escape becomes ␛."""
    return text.replace("\r\n", "\n").translate(_VISIBLE)


class _OutputFile(io.FileIO):
    reader_gone = False

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # A closed pipe or terminal.
                raise
            self.reader_gone = True
            return len(data)


def ignore_broken_pipes() -> None:
    """From now on, what is written to a closed pipe or terminal is dropped."""

    def reopen(stream: TextIO | None) -> TextIO:
        if stream is None:  # It was closed before we started.
            return Path(os.devnull).open("w", encoding="utf-8")
        return _open(stream.fileno(), stream.encoding)

    sys.stdout, sys.stderr = reopen(sys.stdout), reopen(sys.stderr)


@cache
def reserve_stdout() -> TextIO:
    """From now on, what anyone else prints, such as a user's tool, goes to standard error."""
    sys.stdout.flush()
    reserved = _open(os.dup(sys.stdout.fileno()), "utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return reserved


def _open(descriptor: int, encoding: str) -> TextIO:
    buffer = io.BufferedWriter(_OutputFile(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, encoding, errors="replace", line_buffering=True)


def reader_gone() -> bool:
    file = getattr(sys.stdout.buffer, "raw", None)
    return isinstance(file, _OutputFile) and file.reader_gone


def can_ask() -> bool:
    """Whether a person can answer. A background job that read its terminal would be stopped."""
    try:
        return sys.stderr.isatty() and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
