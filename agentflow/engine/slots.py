"""The limit on how many workers work at once."""

import asyncio
from contextlib import nullcontext


class Slots:
    def __init__(self, count: int) -> None:
        self.free = asyncio.Semaphore(count)
        # New tasks wait here, so that a repair need not queue behind all of them.
        self.entrance = asyncio.Lock()


class Slot:
    """One attempt's hold on the limit. It may let go while it waits for something else."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._held = self._has_started = False

    async def take(self) -> None:
        if not self._held:
            async with nullcontext() if self._has_started else self._slots.entrance:
                await self._slots.free.acquire()
            self._held = self._has_started = True

    def give_back(self) -> None:
        if self._held:
            self._held = False
            self._slots.free.release()
