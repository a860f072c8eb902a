"""A run's journal as server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path

from agentflow.core.events import Event
from agentflow.store.codec import decode_whole, encode
from agentflow.store.runs import POLL_SECONDS, StoredRun

_CHUNK_BYTES = 2**18


async def journal_events(run: StoredRun, after: int) -> AsyncIterator[bytes]:
    """A chunk is read only when the reader has taken the last, so a stalled one holds no more."""
    if after < 1:  # The journal's own first line may be damaged.
        yield _frames([await asyncio.to_thread(run.start)])
    offset = 0
    while True:
        live, before = run.live, offset
        events, offset = await asyncio.to_thread(_next_events, run.journal_file, offset)
        if chunk := _frames(event for event in events if event.seq > max(after, 1)):
            yield chunk
        if offset == before:
            if not live:
                return
            await asyncio.sleep(POLL_SECONDS)


def _next_events(path: Path, offset: int) -> tuple[list[Event], int]:
    data = b""
    with suppress(OSError), path.open("rb") as file:
        file.seek(offset)
        data = file.read(_CHUNK_BYTES) + file.readline()
    whole = data[: data.rfind(b"\n") + 1]
    return decode_whole(whole.splitlines()), offset + len(whole)


def _frames(events: Iterable[Event]) -> bytes:
    return "".join(f"id: {event.seq}\ndata: {encode(event)}\n\n" for event in events).encode()
