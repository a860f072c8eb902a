"""Defers the signals that end a process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def deferring_signals(on_signal: Callable[[], object] | None = None) -> Iterator[list[int]]:
    """Collect the signals that come during the block, and deliver the first when it ends."""
    received: list[int] = []

    def collect(number: int, _frame: object) -> None:
        received.append(number)
        if on_signal:
            on_signal()

    # Only the main thread can set handlers. A signal that is ignored, as under nohup, stays so.
    numbers = _ENDING if threading.current_thread() is threading.main_thread() else ()
    handled = [n for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, collect) for number in handled}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
