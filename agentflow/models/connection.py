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
from agentflow.models.options import RequestOptions, choose_api, request_headers
from agentflow.models.prices import Price, Tokens, find_price, listed_window
from agentflow.models.providers import ModelEndpoint
from agentflow.models.quirks import quirks_of
from agentflow.models.rate_limiter import RateLimiter
from agentflow.models.reasoning import ReasoningFilter
from agentflow.models.stream import TOO_LONG, StreamAccumulator
from agentflow.settings.config import Config
from agentflow.settings.schema import ModelSettings

if TYPE_CHECKING:
    from agentflow.models.clients.base import ModelClient
    from agentflow.models.http_client import HttpClient

CLIENTS = {
    "nvidia": "agentflow.models.clients.nvidia:NvidiaClient",
    "chat": "agentflow.models.clients.openai:ChatClient",
    "responses": "agentflow.models.clients.openai:ResponsesClient",
    "messages": "agentflow.models.clients.anthropic:AnthropicClient",
}
DEFAULT_OUTPUT = 16_384
HIGH_EFFORT_OUTPUT = 32_000  # Reasoning counts towards a reply's limit.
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
        self.model = model
        self._config = config
        self._loader = loader
        settings = config.settings
        self._timeout = settings.request_timeout
        known = settings.models
        self.settings = known.get(self.name) or known.get(model, ModelSettings())
        self._given_window = self.settings.context_window or settings.context_window
        if config.sources.get("context_window") == "option":
            self._given_window = settings.context_window or self._given_window
        self.effort = self.settings.effort or settings.effort
        if config.sources.get("effort") == "option":
            self.effort = settings.effort or self.effort
        self.api = self.settings.api or choose_api(endpoint, model)
        self.reasoning = ReasoningFilter(self.name)
        self._server = ServerCapabilities()
        self._must_query_server = not endpoint.hosted
        self._refused_output: int | None = None
        self._http: HttpClient | None = None
        self._clients: dict[str, ModelClient] = {}
        self._client_lock = asyncio.Lock()
        self._ollama_lock = asyncio.Lock()

    @cached_property
    def price(self) -> Price | None:
        return find_price(self.endpoint.provider, self.model, self.settings)

    @cached_property
    def headers(self) -> dict[str, str]:
        """Raise InputError if one of them needs a variable that is not set."""
        return request_headers(self._config, self.endpoint, self.api, self.settings.headers)

    @cached_property
    def _listed_window(self) -> int | None:
        return listed_window(self.endpoint.provider, self.model)

    @property
    def reached(self) -> bool:
        return self._http is not None and self._http.reached

    async def limits(self) -> ModelLimits:
        """The settings come first, then what the server reports, then the libraries' tables."""
        client, given, server = await self._get_client(self.api), self.settings, self._server
        window = self._given_window or server.window or client.window
        window = window or self._listed_window
        if server.ollama:  # No setting can enlarge the window that Ollama loaded the model with.
            window = min(filter(None, [self._given_window, server.window]), default=None)
        reports = [given.vision, server.vision, client.vision]
        # A model of which nothing is known is shown images until it refuses one.
        vision = next((it for it in reports if it is not None), not self.refused_image)
        return ModelLimits(window, given.max_output or client.max_output, vision)

    async def output_limit(self, prompt: int) -> int:
        """How many tokens a reply may have. Raise an overflow if Ollama would cut the prompt."""
        if self._server.ollama:
            await self._check_ollama_window(prompt)
        limits = await self.limits()
        default = HIGH_EFFORT_OUTPUT if self.effort == "high" else DEFAULT_OUTPUT
        limit = self.settings.max_output or min(limits.max_output or default, default)
        if self._refused_output:
            limit = min(limit, self._refused_output // 2)
        if window := limits.context_window:
            limit = min(limit, max(window - int(prompt * PROMPT_MARGIN), window // 10))
        return limit

    async def send(
        self,
        request: ModelRequest,
        api: str,
        max_tokens: int,
        reply: StreamAccumulator,
        on_chunk: Callable[[], None],
        *,
        enforce: bool,
    ) -> None:
        """Fill `reply` or raise ProviderError. `enforce` cuts off a reply past `max_tokens`."""
        client = await self._get_client(api)
        # A limit is sent only if needed, since some providers count all of it in their rate limit.
        needed = enforce or client.needs_output_limit or self.settings.max_output
        sent_limit = max_tokens if needed else None
        max_chars = max_tokens * BYTES_PER_TOKEN if enforce else MAX_REPLY_CHARS
        sent_at, accepted = await self.limiter.acquire(), False
        given = self.settings
        options = RequestOptions(sent_limit, self.effort, given.temperature, given.extra_body)
        stream = client.stream(request, options, reply)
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
            self._learn_request(error, api, options)
            raise
        except TimeoutError:
            cause = f"nothing came for {self._timeout:g} s"
            raise ProviderError(ErrorKind.TRANSIENT, cause) from None
        _check_finish_reason(reply, sent_limit)

    def usage(self, reply: StreamAccumulator, prompt: int) -> Usage:
        """The server's count of tokens, or an estimate if it gave none."""
        tokens = reply.tokens or Tokens(prompt, reply.size // BYTES_PER_TOKEN)
        tokens = replace(tokens, input=tokens.input or prompt)
        if reply.finish in (None, TOO_LONG):  # Any count is from before the reply's end.
            tokens = replace(tokens, output=max(tokens.output, reply.size // BYTES_PER_TOKEN))
        cost = self.price(tokens) if self.price else None
        return Usage(1, tokens.input, tokens.output, tokens.cache_read, cost)

    async def close(self) -> None:
        if self._http:
            await self._http.aclose()

    def _learn_limits(self, error: ProviderError, max_tokens: int) -> None:
        if error.kind is ErrorKind.OVERFLOW and error.window:
            self._server = replace(self._server, window=error.window)
        elif error.kind is ErrorKind.OUTPUT_LIMIT and max_tokens > MIN_OUTPUT:
            self._refused_output = max_tokens
        elif error.kind is ErrorKind.OUTPUT_LIMIT:  # A lower limit would be of no use.
            error.kind = ErrorKind.REFUSED

    def _learn_request(self, error: ProviderError, api: str, sent: RequestOptions) -> None:
        """Change later requests as the error asks. If nothing can be changed, it is a refusal."""
        if error.kind is ErrorKind.NEEDS_RESPONSES and api == "chat" and not self.settings.api:
            self.api = "responses"
        elif error.kind is ErrorKind.NO_EFFORT and sent.effort:
            self.effort = None
        elif error.kind in (ErrorKind.NEEDS_RESPONSES, ErrorKind.NO_EFFORT):
            error.kind = ErrorKind.REFUSED

    async def _get_client(self, api: str) -> ModelClient:
        async with self._client_lock:
            if api not in self._clients:
                loading = self._loader.submit(self._load_client, api)
                self._clients[api] = await asyncio.wrap_future(loading)
            client = self._clients[api]
            if self._must_query_server:
                self._server = await query_server(client.http, self.endpoint, self.model)
                self._must_query_server = False
            return client

    def _load_client(self, api: str) -> ModelClient:
        from agentflow.models.http_client import HttpClient

        self._http = self._http or HttpClient(self.endpoint.url, self.headers)
        kind = quirks_of(self.endpoint.provider).chat_client if api == "chat" else api
        client_class: type[ModelClient] = resolve_name(CLIENTS[kind])
        return client_class(self._http, self.endpoint, self.model)

    async def _check_ollama_window(self, prompt: int) -> None:
        async with self._ollama_lock:
            if (window := self._server.window) is None:
                http = (await self._get_client(self.api)).http
                window = await load_in_ollama(http, self.endpoint, self.model, self._timeout)
                if not http.reached:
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
    if reply.finish in (None, "error", "failed", "abort", "insufficient_system_resource"):
        raise ProviderError(ErrorKind.TRANSIENT, "the reply broke off")
    if reply.finish in ("content_filter", "refusal"):
        raise ProviderError(ErrorKind.REFUSED, "the provider's content filter stopped the reply")
    if reply.tokens and reply.tokens.output == output_limit:
        reply.finish = "length"  # Some providers report "stop" for a reply that they cut.
