"""One model at one endpoint: its client, what is known of it, and a single request to it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from agentflow.core.messages import ModelLimits, ModelRequest, Usage
from agentflow.models.budget import BYTES_PER_TOKEN, PROMPT_MARGIN
from agentflow.models.capabilities import ServerCapabilities, load_in_ollama, query_server
from agentflow.models.errors import ErrorKind, ProviderError
from agentflow.models.prices import Price, Tokens, find_price
from agentflow.models.providers import ModelEndpoint
from agentflow.models.rate_limiter import RateLimiter
from agentflow.models.stream import TOO_LONG, StreamAccumulator
from agentflow.settings.config import Config
from agentflow.settings.schema import ModelSettings

if TYPE_CHECKING:
    from agentflow.models.clients.base import ChatClient

CLIENTS = {
    "nvidia": "agentflow.models.clients.nvidia:NvidiaClient",
    "openai": "agentflow.models.clients.openai:OpenAiClient",
    "anthropic": "agentflow.models.clients.anthropic:AnthropicClient",
}
DEFAULT_OUTPUT = 16_384
MIN_OUTPUT = 1024
MAX_REPLY_CHARS = 500_000


class ModelConnection:
    def __init__(
        self,
        config: Config,
        endpoint: ModelEndpoint,
        model: str,
        limiter: RateLimiter,
        loader: Executor,
    ) -> None:
        self.name = f"{endpoint.provider.name}:{model}"
        self.endpoint = endpoint
        self.limiter = limiter
        self.refused_image = False
        self._model = model
        self._loader = loader
        settings = config.settings
        self._timeout = settings.request_timeout
        self._given = settings.models.get(self.name) or settings.models.get(model, ModelSettings())
        self._given_window = self._given.context_window or settings.context_window
        if config.sources.get("context_window") == "option":
            self._given_window = settings.context_window or self._given_window
        self._server = ServerCapabilities()
        self._must_query_server = not endpoint.hosted
        self._refused_output: int | None = None
        self._client: ChatClient | None = None
        self._client_lock = asyncio.Lock()
        self._ollama_lock = asyncio.Lock()

    @cached_property
    def price(self) -> Price | None:
        return find_price(self.endpoint.provider, self._model, self._given)

    @property
    def reached(self) -> bool:
        return self._client is not None and self._client.transport.reached

    async def limits(self) -> ModelLimits:
        """The settings come first, then what the server reports, then the libraries' tables."""
        client, given, server = await self._get_client(), self._given, self._server
        window = self._given_window or server.window or client.window
        if server.ollama:  # No setting can enlarge the window that Ollama loaded the model with.
            window = min(filter(None, [self._given_window, server.window]), default=None)
        reports = [given.vision, server.vision, client.profile.get("image_inputs")]
        # A model of which nothing is known is shown images until it refuses one.
        vision = next((it for it in reports if it is not None), not self.refused_image)
        max_output = given.max_output or client.profile.get("max_output_tokens")
        return ModelLimits(window, max_output, vision)

    async def output_limit(self, prompt: int) -> int:
        """How many tokens a reply may have. Raise an overflow if Ollama would cut the prompt."""
        if self._server.ollama:
            await self._check_ollama_window(prompt)
        limits = await self.limits()
        limit = self._given.max_output or min(limits.max_output or DEFAULT_OUTPUT, DEFAULT_OUTPUT)
        if self._refused_output:
            limit = min(limit, self._refused_output // 2)
        if window := limits.context_window:
            limit = min(limit, max(window - int(prompt * PROMPT_MARGIN), window // 10))
        return limit

    async def send(
        self,
        request: ModelRequest,
        max_tokens: int,
        reply: StreamAccumulator,
        on_chunk: Callable[[], None],
        *,
        enforce: bool,
    ) -> None:
        """Fill `reply` or raise ProviderError. `enforce` cuts off a reply past `max_tokens`."""
        client = await self._get_client()
        # A limit is sent only if needed, since some providers count all of it in their rate limit.
        needed = enforce or client.needs_output_limit or self._given.max_output
        sent_limit = max_tokens if needed else None
        max_chars = max_tokens * BYTES_PER_TOKEN if enforce else MAX_REPLY_CHARS
        sent_at, accepted = await self.limiter.acquire(), False
        stream = client.stream(request, sent_limit, reply)
        try:
            async with aclosing(stream), asyncio.timeout(self._timeout) as idle:
                async for _ in stream:
                    if not accepted:
                        self.limiter.accepted(sent_at)
                        accepted = True
                    idle.reschedule(asyncio.get_running_loop().time() + self._timeout)
                    on_chunk()
                    if reply.size > max_chars and not reply.finish:
                        reply.finish = TOO_LONG
                        break
        except ProviderError as error:
            if error.kind is ErrorKind.RATE_LIMIT and accepted:
                # The limiter has counted this request as accepted, so it would not slow down.
                error.kind = ErrorKind.TRANSIENT
            self._learn_limits(error, max_tokens)
            raise
        except TimeoutError:
            cause = f"nothing came for {self._timeout:g} s"
            raise ProviderError(ErrorKind.TRANSIENT, cause) from None
        _check_finish_reason(reply, sent_limit)

    def usage(self, reply: StreamAccumulator, prompt: int) -> Usage:
        """The server's count of tokens, or an estimate if it gave none."""
        tokens = reply.tokens or Tokens(prompt, reply.size // BYTES_PER_TOKEN)
        cost = self.price(tokens) if self.price else None
        return Usage(1, tokens.input, tokens.output, tokens.cache_read, cost)

    async def close(self) -> None:
        if self._client:
            await self._client.transport.close()

    def _learn_limits(self, error: ProviderError, max_tokens: int) -> None:
        if error.kind is ErrorKind.OVERFLOW and error.window:
            self._server = replace(self._server, window=error.window)
        elif error.kind is ErrorKind.OUTPUT_LIMIT and max_tokens > MIN_OUTPUT:
            self._refused_output = max_tokens
        elif error.kind is ErrorKind.OUTPUT_LIMIT:  # A lower limit would be of no use.
            error.kind = ErrorKind.REFUSED

    async def _get_client(self) -> ChatClient:
        async with self._client_lock:
            if self._client is None:
                self._client = await asyncio.wrap_future(self._loader.submit(self._load_client))
            if self._must_query_server:
                self._server = await query_server(self._client.transport, self._model)
                self._must_query_server = False
            return self._client

    def _load_client(self) -> ChatClient:
        client_class: type[ChatClient] = resolve_name(CLIENTS[self.endpoint.provider.client])
        return client_class(self.endpoint, self._model)

    async def _check_ollama_window(self, prompt: int) -> None:
        async with self._ollama_lock:
            if (window := self._server.window) is None:
                transport = (await self._get_client()).transport
                window = await load_in_ollama(transport, self._model, self._timeout)
                if not transport.reached:
                    raise ProviderError(ErrorKind.UNREACHABLE, "Ollama does not answer")
                self._server = replace(self._server, window=window)
        if prompt > 0.9 * window:
            raise ProviderError(
                ErrorKind.OVERFLOW,
                f"Ollama would silently cut about {prompt:,} tokens to its window of {window:,}. "
                "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH",
                window=window,
            )


def _check_finish_reason(reply: StreamAccumulator, output_limit: int | None) -> None:
    if reply.finish in (None, "error", "failed"):
        raise ProviderError(ErrorKind.TRANSIENT, "the reply broke off")
    if reply.finish in ("content_filter", "refusal"):
        raise ProviderError(ErrorKind.REFUSED, "the provider's content filter stopped the reply")
    if reply.tokens and reply.tokens.output == output_limit:
        reply.finish = "length"  # Some providers report "stop" for a reply that they cut.
