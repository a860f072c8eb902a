"""What tokens cost, according to the settings or to the table that ships with genai-prices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agentflow.models.providers import Provider
from agentflow.models.quirks import quirks_of
from agentflow.settings.schema import ModelSettings


@dataclass(frozen=True)
class Tokens:
    input: int = 0  # Includes those read from and written to the provider's cache.
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


Price = Callable[[Tokens], float]  # In US dollars.


def find_price(provider: Provider, model: str, settings: ModelSettings) -> Price | None:
    def listed(tokens: Tokens) -> float:
        return float(_look_up(provider, model, tokens).total_price)

    input_price, output_price = settings.input_price, settings.output_price
    if input_price is None or output_price is None:
        if _look_up(provider, model, Tokens()) is None:
            return None
        if input_price is None and output_price is None:
            return listed
        # Where only one is given, the other is the table's rate for a short request.
        input_price = listed(Tokens(input=1000)) * 1000 if input_price is None else input_price
        output_price = listed(Tokens(output=1000)) * 1000 if output_price is None else output_price
    return lambda tokens: (tokens.input * input_price + tokens.output * output_price) / 1e6


def listed_window(provider: Provider, model: str) -> int | None:
    found = _look_up(provider, model, Tokens())
    return found.model.context_window if found else None


def _look_up(provider: Provider, model: str, tokens: Tokens) -> Any:
    """genai-prices' calculation for these tokens, or None if its table lacks the model."""
    if provider.price_list is None:
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=max(tokens.input, tokens.cache_read + tokens.cache_write),
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    try:
        name = model.removeprefix(quirks_of(provider).default_publisher)  # The table omits it.
        return calc_price(usage, name, provider_id=provider.price_list)
    except LookupError:
        return None
