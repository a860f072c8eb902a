"""Counts what an agent has used, from the several ways in which agents report it."""

from typing import Any

from acp import schema
from pydantic import ValidationError

from agentflow.core.messages import Usage


class UsageMeter:
    """Most agents count tokens only when a turn ends. Until then, each request is taken to have
    used the context that the agent reports, so that a budget can end a long turn.
    """

    def __init__(self, *, session_totals: bool) -> None:
        self.context = 0
        self.has_tokens = self.has_cost = False
        self.priced_tokens = 0  # Those of the turns that have ended, which `cost` covers.
        self._session_totals = session_totals
        self._new_context = False
        self._estimated = 0
        self._per_request = Usage()
        self._at_end = Usage()
        self._earlier_turns = Usage()
        self._taken = Usage()  # Of this turn.
        self.cost = self._cost_taken = 0.0  # Of the whole session.

    def continue_from(self, cost: float) -> None:
        """A session that is loaded had cost this much, which has been counted."""
        self.cost = self._cost_taken = cost

    def begin_turn(self) -> None:
        self.priced_tokens += self._taken.tokens
        self._estimated, self._new_context = 0, False
        self._per_request = self._at_end = self._taken = Usage()

    def update(self, update: schema.UsageUpdate | schema.SessionUpdateTokenUsage) -> None:
        if isinstance(update, schema.SessionUpdateTokenUsage):
            self._per_request += _tokens(update.usage)
            return
        self.context, self._new_context = update.used, True
        if update.cost and update.cost.currency == "USD":
            if update.cost.amount < self.cost and not self.has_cost:  # It counts anew after a load.
                self.continue_from(0)
            self.cost, self.has_cost = max(update.cost.amount, self.cost), True

    def end_turn(self, reported: Any) -> None:
        try:
            total = _tokens(schema.Usage.model_validate(reported))
        except ValidationError:
            return
        earlier, self._earlier_turns = self._earlier_turns, total
        self._at_end = _beyond(total, earlier) if self._session_totals else total

    @property
    def turn_tokens(self) -> int:
        return self._taken.tokens

    @property
    def untaken(self) -> Usage:
        estimated = Usage(0, self._estimated + self.context * self._new_context)
        counted = max(self._at_end, self._per_request, key=lambda usage: usage.tokens)
        new = _beyond(counted if counted.tokens else estimated, self._taken)
        cost = self.cost - self._cost_taken if self.has_cost else None
        return Usage(0, new.input_tokens, new.output_tokens, new.cached_tokens, cost)

    def take(self) -> Usage:
        """What is new since the last call, which marks the end of a request."""
        new = self.untaken
        self._estimated += self.context * self._new_context
        self._taken, self._cost_taken, self._new_context = self._taken + new, self.cost, False
        self.has_tokens |= bool(new.tokens)
        return new


def _tokens(usage: schema.Usage) -> Usage:
    """Agents agree on the total and the output, but not on whether input includes the cache."""
    output = min(usage.output_tokens or 0, usage.total_tokens)
    return Usage(0, usage.total_tokens - output, output, usage.cached_read_tokens or 0)


def _beyond(total: Usage, known: Usage) -> Usage:
    """An estimate counts all as input, so the split may be off, but the sum is right."""
    tokens = max(total.tokens - known.tokens, 0)
    output = min(max(total.output_tokens - known.output_tokens, 0), tokens)
    return Usage(0, tokens - output, output, max(total.cached_tokens - known.cached_tokens, 0))
