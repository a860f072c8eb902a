"""The run's limits on tokens and cost. A request reserves its worst case before it is sent."""

import asyncio
import json
from bisect import bisect_left
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from agentflow.core.errors import LimitReached
from agentflow.core.messages import ModelRequest, Usage
from agentflow.models.prices import Price, Tokens
from agentflow.settings.schema import Settings

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1600
MESSAGE_TOKENS = 8
# Code and data take more tokens than the estimate, which is about right for prose.
PROMPT_MARGIN = 1.5
MIN_REPLY_TOKENS = 128


def estimate_tokens(request: ModelRequest) -> int:
    texts = [json.dumps(vars(tool)) for tool in request.tools]
    fixed = 0
    for message in request.messages:
        texts += [message.text, *(call.name + call.arguments for call in message.calls)]
        texts.append(str(message.provider_data or ""))
        fixed += MESSAGE_TOKENS + IMAGE_TOKENS * len(message.images)
    return fixed + len("".join(texts).encode(errors="replace")) // BYTES_PER_TOKEN


def worst_case(prompt: int, reply: int, price: Price | None) -> Usage:
    most = int(prompt * PROMPT_MARGIN)
    cost = price(Tokens(most, reply, cache_write=most)) if price else None
    return Usage(0, most, reply, cost=cost)


class RunBudget:
    def __init__(self, settings: Settings, spent: Usage) -> None:
        self.spent = spent
        self.limited = settings.max_tokens is not None or settings.max_cost is not None
        self._max_tokens = settings.max_tokens
        self._max_cost = settings.max_cost
        self._reserved: list[Usage] = []
        self._queue = asyncio.Lock()
        self._released = asyncio.Event()

    @asynccontextmanager
    async def reserve(self, prompt: int, output: int, price: Price | None) -> AsyncIterator[int]:
        """Yield how many tokens the reply may have. Add its usage to `spent` inside the block."""
        if not self.limited:
            yield output
            return
        worst = partial(worst_case, prompt, price=price)
        async with self._queue:
            while self._reserved and self._limit_error(worst(output)):
                self._released.clear()
                await self._released.wait()
            if error := self._limit_error(worst(output)):
                # Nothing else is reserved now, so allow the longest reply that still fits.
                output = bisect_left(
                    range(1, output), True, key=lambda reply: bool(self._limit_error(worst(reply)))
                )
                if output < MIN_REPLY_TOKENS:
                    raise self._limit_error(worst(MIN_REPLY_TOKENS)) or error
            reservation = worst(output)
            self._reserved.append(reservation)
        try:
            yield output
        finally:
            self._reserved.remove(reservation)
            self._released.set()

    def require_room(self, used: Usage) -> None:
        """For requests that an external agent has made, and that are not in `spent` yet."""
        if error := self._error_for(self.spent + used):
            raise error

    def _limit_error(self, reservation: Usage) -> LimitReached | None:
        """The error to raise if this reservation would exceed a limit."""
        return self._error_for(sum(self._reserved, self.spent + reservation))

    def _error_for(self, total: Usage) -> LimitReached | None:
        if self._max_tokens is not None and total.tokens > self._max_tokens:
            option, used = "--max-tokens", f"{self.spent.tokens:,} of {self._max_tokens:,} tokens"
        elif self._max_cost is not None and (total.cost or 0) > self._max_cost:
            option, used = "--max-cost", f"${self.spent.cost or 0:.4f} of ${self._max_cost:g}"
        else:
            return None
        cause = f"The budget does not cover another request: {used} spent."
        return LimitReached("budget", cause, f"Resume with a higher {option}.")
