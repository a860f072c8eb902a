"""A run as server-sent events: its journal for scripts, and its state for the page."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentflow.core.commands import Answer
from agentflow.core.events import Event, RunStarted
from agentflow.core.report import build_report, task_report
from agentflow.core.state import RunState, TaskState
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


async def state_updates(run: StoredRun, start: RunStarted, after: int) -> AsyncIterator[bytes]:
    """Each message has the `events` past `after`, and what has changed of the `run` and `tasks`."""
    tracker = _StateTracker(run, RunState(start))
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


class _StateTracker:
    """Folds the journal once for a connection, and remembers what that connection was sent."""

    def __init__(self, run: StoredRun, state: RunState) -> None:
        self.has_changed = True
        self._run = run
        self._state = state
        self._sent_fields: dict[str, str] = {}
        self._sent_tasks: dict[str, TaskState] = {}

    def apply(self, events: list[Event], after: int) -> list[dict[str, Any]]:
        """Return the events past `after`, each with its time on the run's clock as `at`."""
        self.has_changed |= bool(events)
        timed = []
        for event in events:
            self._state.apply(event)
            if event.seq > after:
                at = self._state.seconds
                timed.append({"type": type(event).__name__, **vars(event), "at": at})
        return timed

    def changes(self, live: bool) -> dict[str, Any]:
        state, self.has_changed = self._state, False
        if not live and state.status == "running":
            state.interrupt()
        fields = self._run_fields(live)
        before, self._sent_fields = self._sent_fields, {k: to_json(v) for k, v in fields.items()}
        tasks = {name: t for name, t in state.tasks.items() if t != self._sent_tasks.get(name)}
        self._sent_tasks |= {name: copy(task) for name, task in tasks.items()}
        return {
            "run": {k: v for k, v in fields.items() if self._sent_fields[k] != before.get(k)},
            "tasks": [_task_fields(task, state.seconds) for task in tasks.values()],
        }

    def _run_fields(self, live: bool) -> dict[str, Any]:
        state, report = self._state, build_report(replace(self._state, tasks={}))
        self._run.verify([report])
        # An interrupted run keeps its answers in the queue until it is resumed.
        queued = [] if live else self._run.commands.waiting()
        return {name: value for name, value in report.items() if name != "tasks"} | {
            "model": state.start.model,
            "follows": state.start.follows,
            "action": state.action,
            "downtime": state.downtime,
            "answered": [one.approval for one in queued if isinstance(one, Answer)],
        }


def _task_fields(task: TaskState, now: float) -> dict[str, Any]:
    return {
        **task_report(task, now),
        "output": None,  # It may be large, and the page does not show it.
        "action": task.action,
        "rounds": task.rounds,
        "queued": task.queued is not None,
        "started": task.started,
        "finished": task.finished,
    }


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
