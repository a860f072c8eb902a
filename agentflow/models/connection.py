"""One model at one endpoint: its client, what is known of it, and a single request to it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from agentflow.core.messages import ModelLimits, ModelRequest, Usage
from agentflow.models.budget import BYTES_PER_TOKEN, MARGIN
from agentflow.models.draft import Draft
from agentflow.models.faults import Fault, Kind
from agentflow.models.limiter import Limiter
from agentflow.models.prices import Price, Tokens, find_price, listed_window
from agentflow.models.providers import Endpoint
from agentflow.models.servers import Served, ask_server, load_in_ollama
from agentflow.settings.config import Config
from agentflow.settings.schema import ModelSettings

if TYPE_CHECKING:
    from agentflow.models.clients.base import Client
    from agentflow.models.wire import Wire

CLIENTS = {
    "nvidia": "agentflow.models.clients.nvidia:NvidiaClient",
    "openai": "agentflow.models.clients.openai:OpenAiClient",
    "anthropic": "agentflow.models.clients.anthropic:AnthropicClient",
}
DEFAULT_OUTPUT = 16_384
SMALLEST_OUTPUT = 1024
MAX_REPLY_CHARS = 500_000
RAN_ON = "ran on"  # The finish reason of a reply that we broke off.


@dataclass
class Loaded:
    wire: Wire
    client: Client
    window: int | None
    max_output: int | None
    vision: bool | None


class ModelConnection:
    def __init__(
        self, config: Config, endpoint: Endpoint, model: str, limiter: Limiter, loader: Executor
    ) -> None:
        self.name = f"{endpoint.provider.name}:{model}"
        self.endpoint = endpoint
        self.limiter = limiter
        self.served = Served()
        self.refused_image = False
        self._model = model
        self._loader = loader
        self._settings = settings = config.settings
        self._given = settings.models.get(self.name) or settings.models.get(model, ModelSettings())
        windows = [self._given.context_window, settings.context_window]
        if config.sources.get("context_window") == "option":
            windows.reverse()
        self._given_window = windows[0] or windows[1]
        self._refused_output: int | None = None
        self._loading: Future[Loaded] | None = None
        self._loaded: Loaded | None = None
        self._preparing = asyncio.Lock()
        self._loading_in_ollama = asyncio.Lock()

    @cached_property
    def price(self) -> Price | None:
        return find_price(self.endpoint.provider, self._model, self._given)

    @property
    def reached(self) -> bool:
        return self._loaded is not None and self._loaded.wire.reached

    async def limits(self) -> ModelLimits:
        """The settings' word, else the server's, else the libraries' tables."""
        listed = await self._ready()
        window = self._given_window or self.served.window or listed.window
        if self.served.ollama:
            window = min(filter(None, [self._given_window, self.served.window]), default=None)
        # A model of which nothing is known is shown images until it refuses one.
        sight = [self._given.vision, self.served.vision, listed.vision, not self.refused_image]
        vision = next(sees for sees in sight if sees is not None)
        return ModelLimits(window, self._given.max_output or listed.max_output, vision)

    async def output_limit(self, prompt: int) -> int:
        """How long a reply may be. Raises an overflow where the server would cut the prompt."""
        if self.served.ollama:
            await self._guard_ollama(prompt)
        limits = await self.limits()
        most = self._given.max_output or min(limits.max_output or DEFAULT_OUTPUT, DEFAULT_OUTPUT)
        if self._refused_output:
            most = min(most, self._refused_output // 2)
        if window := limits.context_window:
            most = min(most, max(window - int(prompt * MARGIN), window // 10))
        return most

    def learn(self, fault: Fault, output_limit: int) -> bool:
        """Take in what a refusal says of the model. True if asking again may now work."""
        if fault.kind is Kind.OVERFLOW and fault.window:
            self.served = replace(self.served, window=fault.window)
        if fault.kind is Kind.OUTPUT_LIMIT and output_limit > SMALLEST_OUTPUT:
            self._refused_output = output_limit
            return True
        return False

    async def send(
        self,
        request: ModelRequest,
        most: int,
        draft: Draft,
        grew: Callable[[], None],
        *,
        hard: bool,
    ) -> None:
        """Fill the draft or raise a Fault. `hard` holds even a careless server to `most` tokens."""
        client = (await self._ready()).client
        # Unasked for, a limit does harm: some providers count all of it against the rate limit.
        stated = hard or client.needs_output_limit or self._given.max_output
        most_chars = most * BYTES_PER_TOKEN if hard else MAX_REPLY_CHARS
        patience = self._settings.request_timeout
        sent: float | None = await self.limiter.turn()
        stream = client.stream(request, most if stated else None, draft)
        try:
            async with aclosing(stream), asyncio.timeout(patience) as silence:
                async for _ in stream:
                    if sent is not None:
                        self.limiter.accepted(sent)
                        sent = None
                    silence.reschedule(asyncio.get_running_loop().time() + patience)
                    grew()
                    if draft.size > most_chars and not draft.finish:
                        draft.finish = RAN_ON
                        break
        except Fault as fault:
            if fault.kind is Kind.RATE_LIMIT and sent is None:
                fault.kind = Kind.PASSING  # The limiter took it as accepted, and would not slow.
            raise
        except TimeoutError:
            raise Fault(Kind.PASSING, f"nothing came for {patience:g} s") from None
        _judge_ending(draft, most if stated else None)

    def usage(self, draft: Draft, prompt: int) -> Usage:
        """As the server counted it, or else an estimate."""
        tokens = draft.tokens or Tokens(prompt, draft.size // BYTES_PER_TOKEN)
        cost = self.price(tokens) if self.price else None
        return Usage(1, tokens.input, tokens.output, tokens.cache_read, cost)

    async def close(self) -> None:
        if self._loading and self._loading.done() and not self._loading.exception():
            await self._loading.result().wire.close()

    def _load(self) -> Loaded:
        from agentflow.models.wire import Wire

        provider = self.endpoint.provider
        wire = Wire(self.endpoint)
        client: Client = resolve_name(CLIENTS[provider.client])(wire, self._model)
        profile = client.chat.profile or {}
        window = profile.get("max_input_tokens") or listed_window(provider, self._model)
        return Loaded(
            wire, client, window, profile.get("max_output_tokens"), profile.get("image_inputs")
        )

    async def _ready(self) -> Loaded:
        async with self._preparing:
            if self._loaded is None:
                self._loading = self._loading or self._loader.submit(self._load)
                loaded = await asyncio.shield(asyncio.wrap_future(self._loading))
                if not self.endpoint.hosted:
                    self.served = await ask_server(loaded.wire, self._model)
                self._loaded = loaded
            return self._loaded

    async def _guard_ollama(self, prompt: int) -> None:
        async with self._loading_in_ollama:
            if (window := self.served.window) is None:
                wire = (await self._ready()).wire
                window = await load_in_ollama(wire, self._model, self._settings.request_timeout)
                if not wire.reached:
                    raise Fault(Kind.UNREACHABLE, "Ollama does not answer")
                self.served = replace(self.served, window=window)
        if prompt > 0.9 * window:
            raise Fault(
                Kind.OVERFLOW,
                f"Ollama would silently cut about {prompt:,} tokens to its window of {window:,}. "
                "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH",
                window=window,
            )


def _judge_ending(draft: Draft, output_limit: int | None) -> None:
    if draft.finish in (None, "error", "failed"):
        raise Fault(Kind.PASSING, "the reply broke off")
    if draft.finish in ("content_filter", "refusal"):
        raise Fault(Kind.REFUSED, "the provider's content filter stopped the reply")
    if draft.tokens and draft.tokens.output == output_limit:
        draft.finish = "length"  # Some providers call that "stop".
