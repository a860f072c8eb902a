"""Named pipes, through which a command hands over more output than its shell would keep."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

MAX_BYTES = 32 * 2**20
CHUNK_BYTES = 2**16


@dataclass
class FifoBuffer:
    data: bytearray = field(default_factory=bytearray)
    truncated: bool = False  # The middle was dropped.


@contextmanager
def read_fifo(path: Path) -> Iterator[FifoBuffer]:
    """Make a pipe at `path`, and collect what any number of writers put in it."""
    os.mkfifo(path)
    # It is opened for writing too, so that the pipe does not end between two writers.
    pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    buffer = FifoBuffer()

    def drain() -> None:
        with suppress(BlockingIOError):
            # This empties a full pipe, but does not let an endless writer block the event loop.
            for _ in range(16):
                buffer.data += os.read(pipe, CHUNK_BYTES)
        if len(buffer.data) > MAX_BYTES:
            del buffer.data[CHUNK_BYTES:-CHUNK_BYTES]
            buffer.truncated = True

    loop = asyncio.get_running_loop()
    loop.add_reader(pipe, drain)
    try:
        yield buffer
        drain()
    finally:
        loop.remove_reader(pipe)
        os.close(pipe)
