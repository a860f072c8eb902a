"""A run as server-sent events: its journal for scripts, and its state for the page."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentflow.core.events import Event
from agentflow.server.page_state import StateTracker
from agentflow.store.codec import decode_whole, encode, to_json
from agentflow.store.lines import read_lines
from agentflow.store.runs import POLL_SECONDS, StoredRun

_CHUNK_BYTES = 2**18


async def journal_events(run: StoredRun, after: int) -> AsyncIterator[bytes]:
    if after < 1:
        yield _frames([await asyncio.to_thread(run.start)])
    async for events, _, _ in _follow(run):
        if frames := _frames(event for event in events if event.seq > after):
            yield frames


async def state_updates(run: StoredRun, tracker: StateTracker, after: int) -> AsyncIterator[bytes]:
    """Each message has the `events` past `after`, and what has changed of the `run` and `tasks`."""
    async for events, caught_up, live in _follow(run):
        update: dict[str, Any] = {"events": await asyncio.to_thread(tracker.apply, events, after)}
        # A state from the middle of the journal could show a question that is long answered.
        if caught_up and (tracker.has_changed or not live):
            update |= await asyncio.to_thread(tracker.changes, live)
        if any(update.values()):
            yield f"data: {_strict_json(update)}\n\n".encode()


def _strict_json(value: object) -> str:
    """A command's output may hold NaN, which Python reads and a browser does not."""
    text = to_json(value)
    if "NaN" in text or "Infinity" in text:
        return to_json(json.loads(text, parse_constant=lambda _: None))
    return text


async def _follow(run: StoredRun) -> AsyncIterator[tuple[list[Event], bool, bool]]:
    """Yield each chunk of events, whether it is the last so far, and whether the run is live.

    A chunk is read only when the client has taken the one before, so a stalled client holds little.
    The first event is left to `StoredRun.start`, which has a copy in case its line is damaged.
    """
    offset = 0
    while True:
        live, before = run.live, offset
        events, offset = await asyncio.to_thread(_read_chunk, run.journal_file, offset)
        caught_up = offset - before < _CHUNK_BYTES
        yield [event for event in events if event.seq > 1], caught_up, live
        if caught_up:
            if not live:
                return
            await asyncio.sleep(POLL_SECONDS)


def _read_chunk(path: Path, offset: int) -> tuple[list[Event], int]:
    lines: list[bytes] = []
    with suppress(OSError):
        lines, offset = read_lines(path, offset, _CHUNK_BYTES)
    return decode_whole(lines), offset


def _frames(events: Iterable[Event]) -> bytes:
    return "".join(f"id: {event.seq}\ndata: {encode(event)}\n\n" for event in events).encode()
