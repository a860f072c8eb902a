"""Paces the requests to an endpoint whose rate limit is not known."""

import asyncio
from time import monotonic

SHORTEST_PAUSE = 0.1
LONGEST_PAUSE = 5.0
NO_PAUSE = 0.001


class RateLimiter:
    """Delays nothing until a 429. Then it spaces requests out, and less as they are accepted.

    Pauses are a fraction of how long the refusals last, so little of the allowance is lost,
    whether it is counted by the second or the minute, in requests or in tokens.
    """

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._pause = 0.0
        self._last_sent = 0.0
        self._not_before = 0.0
        self._refused_since: float | None = None
        self._usual_refusal = 0.0

    @property
    def refused_for(self) -> float:
        """Seconds for which every request has been refused."""
        return 0 if self._refused_since is None else monotonic() - self._refused_since

    async def acquire(self) -> float:
        """Wait until a request may be sent. Pass the time that this returns to `accepted`."""
        async with self._queue:
            while (wait := max(self._last_sent + self._pause, self._not_before) - monotonic()) > 0:
                await asyncio.sleep(min(wait, SHORTEST_PAUSE))  # The pause may shrink meanwhile.
            self._last_sent = monotonic()
            return self._last_sent

    def refused(self, retry_after: float) -> None:
        if self._refused_since is None:
            self._refused_since = monotonic()
        overdue = self.refused_for - self._usual_refusal
        pause = max(SHORTEST_PAUSE, self._usual_refusal / 10, overdue / 4)
        self._pause = min(pause, LONGEST_PAUSE)
        self._not_before = max(self._not_before, monotonic() + retry_after)

    def accepted(self, sent: float) -> None:
        if self._refused_since is not None:
            if sent < self._refused_since:
                return  # It was sent before the refusals began, so it does not show their end.
            self._usual_refusal = max(sent - self._refused_since, self._usual_refusal / 2)
            self._refused_since = None
        self._pause = min(self._pause, SHORTEST_PAUSE) / 2 if self._pause > NO_PAUSE else 0
