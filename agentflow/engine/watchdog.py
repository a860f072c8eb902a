"""Halts a run that reaches its time limit, or that makes no progress."""

import asyncio
import time

from agentflow.core import events as ev
from agentflow.core.errors import LimitReached, RunHalted
from agentflow.engine.slots import Slots
from agentflow.store.journal import Journal
from agentflow.store.runs import POLL_SECONDS

IDLE_MINUTES = 10


class Watchdog:
    def __init__(
        self,
        journal: Journal,
        minutes: float | None,
        idle_minutes: float = IDLE_MINUTES,
        slots: Slots | None = None,
    ) -> None:
        self._slots = slots
        self._minutes = minutes
        self._idle_minutes = idle_minutes
        self._started = self._progressed = time.monotonic()
        self._waits = 0  # Tools, checks and questions, which all have time limits of their own.
        journal.listeners.append(self._on_event)

    async def run(self) -> None:
        while True:
            now, limit = time.monotonic(), self._minutes
            if limit and now - self._started > limit * 60:
                raise LimitReached("time", f"It reached its time limit of {limit:g} minutes.")
            if self._slots and self._slots.taken_by_other_runs:
                self._progressed = now
            idle = not self._waits and now - self._progressed > self._idle_minutes * 60
            if idle and limit is None:
                cause = f"It made no progress for {self._idle_minutes:g} minutes."
                raise RunHalted(cause, "With --timeout 0 it waits for ever.", code="no_progress")
            await asyncio.sleep(POLL_SECONDS)

    def _on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolStarted | ev.CheckStarted | ev.ApprovalAsked):
            self._waits += 1
        elif isinstance(event, ev.ToolFinished | ev.CheckFinished | ev.ApprovalAnswered):
            self._waits = max(self._waits - 1, 0)
        if not isinstance(event, ev.Remark | ev.ModelStarted):
            self._progressed = time.monotonic()
