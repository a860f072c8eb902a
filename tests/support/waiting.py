"""Tests wait on conditions, never for a fixed time."""

import time

WAIT_SECONDS = 120


def until(condition, what="it", pause=0.05):
    """Wait for `condition()` to give something true, and return that."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(pause)
    return found
