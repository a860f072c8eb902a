"""Append-only files of lines that stay readable after a kill or a full disk."""

import os
import stat
import threading
from contextlib import suppress
from pathlib import Path


def read_lines(path: Path, offset: int = 0, size: int | None = None) -> tuple[list[bytes], int]:
    """The whole lines from `offset` on, and the offset after them. A torn last line is left.

    With `size`, it stops at the first line end after that many bytes.
    """
    try:
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read() if size is None else file.read(size) + file.readline()
    except FileNotFoundError:
        return [], offset
    end = data.rfind(b"\n") + 1
    return data[:end].splitlines(), offset + end


def append_line(path: Path, line: str, size: int) -> int:
    """Write a line after the first `size` bytes, over any torn one, and return the new size."""
    data = line.encode() + b"\n"
    # A file object would double the system calls, and each of them hands over the GIL.
    file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        if os.lseek(file, 0, os.SEEK_END) != size:
            os.ftruncate(file, size)
        written = 0
        while written < len(data):
            written += os.pwrite(file, data[written:], size + written)
    finally:
        os.close(file)
    return size + written


def replace_text(path: Path, text: str) -> None:
    """Write a file so that a reader sees all of it or none. It keeps its mode and its owner."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    old = None
    with suppress(FileNotFoundError):
        old = path.stat()
    try:
        draft.touch(0o600 if old else 0o666)
        draft.write_text(text, encoding="utf-8")
        if old:
            draft.chmod(stat.S_IMODE(old.st_mode))
            with suppress(PermissionError):
                os.chown(draft, old.st_uid, old.st_gid)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
