"""Shows a run while it works, and asks for its approvals."""

import select
import sys
import termios
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.live import Live

from agentflow.cli.event_format import Level, format_event, print_event
from agentflow.cli.live_table import FRAMES_A_SECOND, LiveTable
from agentflow.cli.output import console, say, table, text
from agentflow.cli.streams import can_ask
from agentflow.core import events as ev
from agentflow.core.errors import InputError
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
        self._prompt = _ApprovalPrompt(run)
        self._animated = console(err).is_interactive and console(err).file.isatty()
        quiet = Level.NOTICE if self._animated else Level.PROGRESS
        self._level = Level.STEPS if verbose else quiet
        self._unprinted: list[ev.Event] = [self._state.start, *filter(None, [self._state.check])]
        self._live = Live(
            console=console(err),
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


class _ApprovalPrompt:
    """Asks the person at the terminal one question at a time, and never blocks."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self._open: ev.ApprovalAsked | None = None
        self._asked: set[str] = set()

    def next_question(self, pending: list[ev.ApprovalAsked]) -> ev.ApprovalAsked | None:
        return next((it for it in pending if it.approval not in self._asked and can_ask()), None)

    def ask(self, asked: ev.ApprovalAsked) -> None:
        self._open = asked
        self._asked.add(asked.approval)
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed earlier is no answer.
        say(("\n" + asked.subject, "bold"), err=True)
        say(("You can also answer in words, which approve nothing.", "dim"), err=True)
        question = f"Approve {asked.task or 'the plan'}? [y/N] "
        console(err=True).print(text((question, "bold yellow")), end="")

    def poll(self, pending: list[ev.ApprovalAsked]) -> bool:
        """Take the answer if one was typed. True while the question is still open."""
        if not self._open:
            return False
        if self._open not in pending:  # It was answered elsewhere, or has expired.
            say(err=True)
        elif can_ask() and select.select([sys.stdin], [], [], 0)[0]:
            with suppress(InputError):
                self._run.answer(sys.stdin.readline().strip() or "no", self._open.approval)
        else:
            return True
        self._open = None
        return False
