"""Shows runs while they work, and asks their questions."""

import signal
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.live import Live
from rich.text import Text

from agentflow.cli.event_format import Level, format_event, print_event
from agentflow.cli.live_table import FRAMES_A_SECOND, LiveTable
from agentflow.cli.output import console, say, table, text
from agentflow.cli.prompt import QuestionPrompt
from agentflow.cli.streams import can_ask
from agentflow.core import events as ev
from agentflow.core.state import RunState
from agentflow.core.text import headline
from agentflow.store.runs import StoredRun


@contextmanager
def watching(runs: Sequence[StoredRun], *, verbose: bool, err: bool) -> Iterator[list[ev.Emit]]:
    """Yield a listener to pass to each run. A thread draws, so a slow reader delays no work."""
    watched = [_WatchedRun(run, labelled=len(runs) > 1) for run in runs]
    view = _View(watched, verbose, err)
    thread = threading.Thread(target=view.show, daemon=True)
    thread.start()
    try:
        yield [run.incoming.append for run in watched]
    finally:
        view.ended.set()
        thread.join()


@contextmanager
def stopped_by_signals(runs: Sequence[StoredRun]) -> Iterator[None]:
    def stop(*_: object) -> None:
        for run in runs:
            run.stop_if_live()

    # A signal that is ignored, as under nohup, stays so.
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def label(state: RunState) -> str:
    """What tells a run from the others that were started with it."""
    return f"#{state.start.issue.number}" if state.start.issue else state.start.run


class _WatchedRun:
    def __init__(self, run: StoredRun, *, labelled: bool) -> None:
        self.incoming: deque[ev.Event] = deque()
        self.state = run.state()
        self.label = f"{label(self.state):<5} " if labelled else ""
        self.table = LiveTable(self.state)
        self.prompt = QuestionPrompt(run, self.state)
        self.unprinted: list[ev.Event] = [self.state.start, *filter(None, [self.state.check])]

    @property
    def pending(self) -> list[ev.ApprovalAsked]:
        return self.state.open_questions if self.state.status == "running" else []

    def take_events(self) -> None:
        for _ in range(len(self.incoming)):
            self.unprinted.append(self.incoming.popleft())
            self.table.apply(self.unprinted[-1])


class _View:
    def __init__(self, runs: list[_WatchedRun], verbose: bool, err: bool) -> None:
        self.ended = threading.Event()
        self._runs = runs
        self._err = err
        self._animated = console(err).is_interactive and console(err).file.isatty()
        quiet = Level.NOTICE if self._animated else Level.PROGRESS
        self._level = Level.STEPS if verbose else quiet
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
        for run in self._runs:
            run.prompt.poll([])
            run.take_events()
            self._print_events(run)

    def _update(self) -> None:
        """While a question is on the screen, nothing is drawn over it."""
        for run in self._runs:
            run.take_events()
        if any(run.prompt.poll(run.pending) for run in self._runs):
            return
        for run in self._runs:
            self._print_events(run)
        for run in self._runs:
            if asked := run.prompt.next_question(run.pending):
                self._live.stop()
                # The old one remembers its height, and would erase as many lines of the question.
                self._live = self._new_live()
                if run.label:
                    say((f"\n{run.label}{headline(run.state.start.goal)}", "cyan"), err=True)
                run.prompt.ask(asked)
                return
        if self._animated:
            self._live.update(self._frame(time.time(), console(self._err).height))
            self._live.start()
            self._live.refresh()

    def _frame(self, now: float, height: int) -> Text:
        if len(self._runs) == 1:
            return self._runs[0].table.frame(now, height)
        # Where not all fit, those that have ended make room.
        runs = sorted(self._runs, key=lambda run: run.state.status != "running")[: height - 2]
        each = (height - 2) // max(len(runs), 1)
        frames = (run.table.brief_frame(now, each, run.label) for run in self._runs if run in runs)
        return Text("\n", no_wrap=True, overflow="ellipsis").join([text(), *frames])

    def _print_events(self, run: _WatchedRun) -> None:
        events, run.unprinted = run.unprinted, []
        if can_ask():  # The prompt shows each question, so it needs no line.
            events = [event for event in events if not isinstance(event, ev.ApprovalAsked)]
        if self._animated:
            lines = [line for event in events for line in format_event(event, self._level)]
            rows = (((f"{run.label}{it.who:<9}", "dim"), (it.text, it.style)) for it in lines)
            table(rows, err=self._err)
        else:
            for event in events:
                started = run.state.start.time
                print_event(event, started, self._level, err=self._err, label=run.label)
