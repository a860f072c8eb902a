"""Reads the run's mail and keeps its time limit."""

import asyncio
import time

from agentflow.core import events as ev
from agentflow.core.errors import LimitReached, RunHalted
from agentflow.engine.context import RunContext
from agentflow.store.runs import POLL_SECONDS

IDLE_MINUTES = 10


class Watch:
    def __init__(self, context: RunContext, idle_minutes: float = IDLE_MINUTES) -> None:
        self._context = context
        self._idle_minutes = idle_minutes
        self._started = self._progressed = time.monotonic()
        self._waits = 0  # Tools, checks and approvals, which all have time limits of their own.
        context.journal.listeners.append(self._notice)

    async def keep(self) -> None:
        """Raise RunHalted when the run is to stop."""
        while True:
            self._read_mail()
            self._check_time()
            await asyncio.sleep(POLL_SECONDS)

    def _read_mail(self) -> None:
        stopped = False
        for letter in self._context.journal.run.commands.take():
            if letter.kind == "send":
                self._context.emit(ev.NotePosted(text=letter.text, to=letter.task))
            elif letter.kind == "approve":
                self._context.approvals.answer(letter.approval or "", letter.granted)
            else:
                stopped = True
        if stopped:
            raise RunHalted("It was stopped.")

    def _check_time(self) -> None:
        now, limit = time.monotonic(), self._context.settings.timeout
        if limit and now - self._started > limit * 60:
            raise LimitReached("time", f"It reached its time limit of {limit:g} minutes.")
        if limit is None and self._waits <= 0 and now - self._progressed > self._idle_minutes * 60:
            cause = f"It made no progress for {self._idle_minutes:g} minutes."
            raise RunHalted(cause, "With --timeout 0 it waits for ever.")

    def _notice(self, event: ev.Event) -> None:
        if isinstance(event, ev.ToolStarted | ev.CheckStarted | ev.ApprovalAsked):
            self._waits += 1
        elif isinstance(event, ev.ToolFinished | ev.CheckFinished | ev.ApprovalAnswered):
            self._waits = max(self._waits - 1, 0)
        if not isinstance(event, ev.Remark | ev.ModelStarted):
            self._progressed = time.monotonic()
