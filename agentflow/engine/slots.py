"""The limit on how many workers work at once."""

import asyncio
from contextlib import nullcontext


class Slots:
    """One run's use of the `free` slots, which other runs may share."""

    def __init__(self, free: asyncio.Semaphore) -> None:
        self.free = free
        self.held = 0
        # New tasks wait here, so that a repair need not queue behind all of them.
        self.entrance = asyncio.Lock()

    @property
    def taken_by_other_runs(self) -> bool:
        return self.free.locked() and not self.held


class Slot:
    """One attempt's worker slot. It can be given back during a wait, and taken again."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._held = self._has_started = False

    async def take(self) -> None:
        if not self._held:
            async with nullcontext() if self._has_started else self._slots.entrance:
                await self._slots.free.acquire()
            self._held = self._has_started = True
            self._slots.held += 1

    def give_back(self) -> None:
        if self._held:
            self._held = False
            self._slots.held -= 1
            self._slots.free.release()
