"""Writes the journal of a live run."""

import asyncio
import time
from collections.abc import Callable

from agentflow.core import events as ev
from agentflow.core.report import build_report
from agentflow.core.secrets import Secrets
from agentflow.core.state import replay
from agentflow.store.codec import decode, encode
from agentflow.store.lines import append_line, replace_text
from agentflow.store.report_cache import save_report, stamp
from agentflow.store.runs import StoredRun


class Journal:
    """Stores each event, folds it into `state`, and then tells the listeners."""

    def __init__(self, run: StoredRun, secrets: Secrets) -> None:
        self.run = run
        self.listeners: list[ev.Emit] = []
        self._secrets = secrets
        events, self._size, _ = run.read_journal()
        self.state = replay(events)
        self._seq = events[-1].seq
        self._ended = asyncio.Event()
        run.report_file.unlink(missing_ok=True)

    @staticmethod
    def begin(run: StoredRun, start: ev.RunStarted) -> None:
        """Write the first event. From then on the run exists."""
        start.seq, start.time = 1, time.time()
        replace_text(run.journal_file, encode(start) + "\n")
        replace_text(run.start_file, encode(start) + "\n")

    def emit(self, event: ev.Event) -> None:
        event.seq, event.time = self._seq + 1, time.time()
        line = encode(event)
        if (redacted := self._secrets.redact_json(line)) != line:
            line, event = redacted, decode(redacted)
        self._size = append_line(self.run.journal_file, line, self._size)
        self._seq += 1
        self.state.apply(event)
        if isinstance(event, ev.RunFinished):
            save_report(
                self.run.report_file, build_report(self.state), stamp(self.run.journal_file)
            )
        if isinstance(event, ev.TaskFinished | ev.ApprovalAnswered):
            self._ended.set()
            self._ended.clear()
        for listener in self.listeners:
            listener(event)

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """`condition` is asked again each time that a task ends or a question is answered."""
        while not condition():
            await self._ended.wait()
