"""Shows a run while it works, and asks its questions."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from rich.live import Live

from agentflow.cli.event_format import Level, format_event, print_event
from agentflow.cli.live_table import FRAMES_A_SECOND, LiveTable
from agentflow.cli.output import console, table
from agentflow.cli.prompt import QuestionPrompt
from agentflow.cli.streams import can_ask
from agentflow.core import events as ev
from agentflow.store.runs import StoredRun


@contextmanager
def watching(run: StoredRun, *, verbose: bool, err: bool) -> Iterator[ev.Emit]:
    """Yield the listener to pass to the run. A thread draws, so a slow reader delays no work."""
    view = _RunView(run, verbose, err)
    thread = threading.Thread(target=view.show, daemon=True)
    thread.start()
    try:
        yield view.incoming.append
    finally:
        view.ended.set()
        thread.join()


class _RunView:
    def __init__(self, run: StoredRun, verbose: bool, err: bool) -> None:
        self.incoming: deque[ev.Event] = deque()
        self.ended = threading.Event()
        self._err = err
        self._state = run.state()
        self._table = LiveTable(self._state)
        self._prompt = QuestionPrompt(run, self._state)
        self._animated = console(err).is_interactive and console(err).file.isatty()
        quiet = Level.NOTICE if self._animated else Level.PROGRESS
        self._level = Level.STEPS if verbose else quiet
        self._unprinted: list[ev.Event] = [self._state.start, *filter(None, [self._state.check])]
        self._live = self._new_live()

    def _new_live(self) -> Live:
        return Live(
            console=console(self._err),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def show(self) -> None:
        try:
            self._update()
            while not self.ended.wait(1 / FRAMES_A_SECOND):
                self._update()
        finally:
            self._live.stop()
        self._prompt.poll([])
        self._take_events()
        self._print_events()

    def _update(self) -> None:
        """While a question is on the screen, nothing is drawn over it."""
        self._take_events()
        pending = self._state.open_questions if self._state.status == "running" else []
        if self._prompt.poll(pending):
            return
        self._print_events()
        if asked := self._prompt.next_question(pending):
            self._live.stop()
            # The old one remembers its height, and would erase as many lines of the question.
            self._live = self._new_live()
            self._prompt.ask(asked)
        elif self._animated:
            self._live.update(self._table.frame(time.time(), console(self._err).height))
            self._live.start()
            self._live.refresh()

    def _take_events(self) -> None:
        for _ in range(len(self.incoming)):
            self._unprinted.append(self.incoming.popleft())
            self._table.apply(self._unprinted[-1])

    def _print_events(self) -> None:
        events, self._unprinted = self._unprinted, []
        if can_ask():  # The prompt shows each question, so it needs no line.
            events = [event for event in events if not isinstance(event, ev.ApprovalAsked)]
        if self._animated:
            lines = [line for event in events for line in format_event(event, self._level)]
            table((((f"{it.who:<9}", "dim"), (it.text, it.style)) for it in lines), err=self._err)
        else:
            for event in events:
                print_event(event, self._state.start.time, self._level, err=self._err)
