"""A model as the agents see it: one call, however many requests it takes."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from time import monotonic

from agentflow.core.events import Emit, ModelReplied, ModelStarted, Remark, TextStreamed
from agentflow.core.messages import Message, ModelLimits, ModelRequest, Reply, Usage
from agentflow.core.protocols import Middleware, wrapped
from agentflow.core.secrets import REDACTED, Secrets
from agentflow.core.text import headline
from agentflow.models.budget import BYTES_PER_TOKEN, RunBudget, estimate_tokens
from agentflow.models.connection import ModelConnection
from agentflow.models.errors import MAX_ERROR_BYTES, ErrorKind, ProviderError
from agentflow.models.reasoning import without_signed
from agentflow.models.retired import RetiredModels
from agentflow.models.retry import RetryPolicy
from agentflow.models.stream import LiveText, StreamAccumulator
from agentflow.prompts import render
from agentflow.settings.config import Config
from agentflow.settings.secrets import map_texts

WARNING_SECONDS = 60
# After these errors the connection has changed what it sends, so there is nothing to wait for.
_RETRIED_AT_ONCE = (ErrorKind.OUTPUT_LIMIT, ErrorKind.NEEDS_RESPONSES, ErrorKind.BAD_REASONING)


class ProviderModel:
    def __init__(
        self,
        connections: Sequence[ModelConnection],
        config: Config,
        emit: Emit,
        budget: RunBudget,
        middleware: Sequence[Middleware],
    ) -> None:
        self.connections = connections
        self.connection = connections[0]
        self._available = [*connections]
        self._gone: list[tuple[str, str, int]] = []
        self._retired = RetiredModels(config.paths.cache)
        self._secrets = config.secrets
        self._outage_timeout = config.settings.outage_timeout
        self._emit = emit
        self._budget = budget
        self._middleware = middleware
        self._last_reply = 0.0
        self._next_warning: dict[object, float] = {}

    @property
    def name(self) -> str:
        return self.connection.name

    async def limits(self) -> ModelLimits:
        return await self.connection.limits()

    async def reply(self, request: ModelRequest) -> Reply:
        started = monotonic()
        asked = False

        async def ask(request: ModelRequest) -> Reply:
            nonlocal asked
            asked = True
            began = monotonic()
            reply = await self._send_with_retries(self._redacted(request))
            self._emit_reply(reply, request.task, began)
            return reply

        call = wrapped(ask, [layer.model for layer in self._middleware])
        self._emit(ModelStarted(task=request.task, model=self.name))
        reply = await call(self._redacted(request) if self._middleware else request)
        if not asked:  # A middleware answered in the model's place.
            self._emit_reply(reply, request.task, started)
        return reply

    def _emit_reply(self, reply: Reply, task: str | None, began: float) -> None:
        text, seconds = self._secrets.redact(reply.message.text), monotonic() - began
        self._emit(
            ModelReplied(
                task=task, model=reply.model, text=text, usage=reply.usage, seconds=seconds
            )
        )

    def _redacted(self, request: ModelRequest) -> ModelRequest:
        secrets = self._secrets
        messages = tuple(_redact(message, secrets) for message in request.messages)
        # An MCP server may describe its tools with the address that it was given.
        tools = tuple(replace(t, description=secrets.redact(t.description)) for t in request.tools)
        return replace(request, messages=messages, tools=tools)

    async def _send_with_retries(self, request: ModelRequest) -> Reply:
        policies: dict[str, RetryPolicy] = defaultdict(partial(RetryPolicy, self._outage_timeout))
        spent: list[Usage] = []
        images_refused = False
        while True:
            connection = self.connection
            vision = (await connection.limits()).vision and not images_refused
            if not vision and _has_images(request):
                text = f"{connection.name} cannot see an image, so it is left out."
                self._warn_once("image", Remark(text=text, level="warning"), inf)
            adapted = _adapt(request, vision=vision)
            try:
                reply = await self._send(connection, adapted, spent)
            except ProviderError as error:
                error.args = (headline(self._secrets.redact(str(error)), 500),)
                if error.kind is ErrorKind.BAD_CALL:
                    message = Message("assistant", "")
                    reply = Reply(message, Usage(), connection.name, rejected=str(error))
                    break
                if error.blames_image and _has_images(adapted):
                    images_refused = connection.refused_image = True
                else:
                    await self._recover(connection, error, policies[connection.name])
            else:
                break
        self._last_reply = monotonic()
        while self._gone:  # Another model has replied, so the address itself was right.
            self._retired.add(*self._gone.pop())
        return replace(reply, usage=replace(sum(spent, Usage()), requests=1))

    async def _send(
        self, connection: ModelConnection, request: ModelRequest, spent: list[Usage]
    ) -> Reply:
        def show(text: str) -> None:
            self._emit(TextStreamed(task=request.task, text=text))

        reply, budget, api = StreamAccumulator(), self._budget, connection.api
        live = LiveText(reply, self._secrets, show)
        request, origin = connection.reasoning.apply(request, api)
        prompt = estimate_tokens(request)
        wanted = await connection.output_limit(prompt)
        async with budget.reserve(prompt, wanted, connection.price) as limit:
            try:
                await connection.send(
                    request, api, limit, reply, live.update, enforce=budget.limited
                )
            except ProviderError as error:
                if error.kind is ErrorKind.BAD_REASONING and not connection.reasoning.refuse(
                    request
                ):
                    error.kind = ErrorKind.REFUSED
                if error.kind is ErrorKind.BAD_CALL:  # The error quotes what the model wrote.
                    is_whole = error.size < MAX_ERROR_BYTES
                    reply.size += error.size if is_whole else limit * BYTES_PER_TOKEN
                raise
            finally:
                live.stop()
                if reply.size:  # A reply that broke off is paid for too.
                    spent.append(connection.usage(reply, prompt))
                    budget.spent += spent[-1]
        message = reply.to_message({c.id for message in request.messages for c in message.calls})
        if message.provider_data:
            message = replace(message, provider_data=message.provider_data | origin)
        return Reply(message, spent[-1], connection.name, cut=reply.cut)

    async def _recover(
        self, connection: ModelConnection, error: ProviderError, policy: RetryPolicy
    ) -> None:
        """Return when the request can be tried again. Raise if it cannot."""
        if error.kind is ErrorKind.NO_EFFORT:
            text = f"{connection.name} has no reasoning effort to set, so it is left out ({error})."
            self._warn_once("effort", Remark(text=text, level="warning"), inf)
        elif error.kind not in _RETRIED_AT_ONCE and not self._fall_back(connection, error, policy):
            delay = policy.next_delay(error, connection, self._last_reply)
            text = f"Waiting for {connection.name} ({error})."
            self._warn_once(error.kind, Remark(text=text, level="warning", topic="outage"))
            await asyncio.sleep(delay)

    def _fall_back(
        self, failed: ModelConnection, error: ProviderError, policy: RetryPolicy
    ) -> bool:
        """Move on to another default model, if this one is gone or has long been failing."""
        gone = error.kind is ErrorKind.UNKNOWN_MODEL
        if not (gone or policy.has_lasted(error, self._last_reply)):
            return False
        if failed is not self.connection:  # Another worker has moved on already.
            return True
        others = self._available[self._available.index(failed) + 1 :]
        if gone and len(self._available) > 1:
            self._gone.append((failed.endpoint.url, failed.model, error.status))
            self._available.remove(failed)
            others = others or self._available  # One that was only failing is worth waiting for.
        if others:
            self.connection = others[0]
            text = f"{failed.name} is not available ({error}). Using {self.name}."
            self._emit(Remark(text=text, level="warning"))
        return bool(others)

    def _warn_once(self, key: object, remark: Remark, interval: float = WARNING_SECONDS) -> None:
        """Many workers meet the same error at once, and the user needs to hear of it once."""
        if monotonic() >= self._next_warning.get(key, 0):
            self._next_warning[key] = monotonic() + interval
            self._emit(remark)


def _has_images(request: ModelRequest) -> bool:
    return any(message.images for message in request.messages)


def _adapt(request: ModelRequest, *, vision: bool) -> ModelRequest:
    """Leave out images that this model cannot see."""
    messages = []
    for message in request.messages:
        if not message.text.isascii():  # Providers refuse a request that has a lone surrogate.
            message = replace(message, text=message.text.encode(errors="replace").decode())
        if message.images and not vision:
            notices = f"\n{render('models.image_omitted')}" * len(message.images)
            message = replace(message, text=message.text + notices, images=())
        messages.append(message)
    return replace(request, messages=tuple(messages))


def _redact(message: Message, secrets: Secrets) -> Message:
    if message.role != "assistant":
        text = secrets.redact(message.text)
        return message if text == message.text else replace(message, text=text)

    def as_written(text: str) -> str:
        """Give a model its own text back unredacted, apart from agentflow's own keys."""
        return secrets.redact_own(secrets.unseal(text))

    data = map_texts(message.provider_data, lambda _, text: as_written(text))
    changed = data != message.provider_data
    if changed and str(data).count(REDACTED) > str(message.provider_data).count(REDACTED):
        data = without_signed(data)  # A signature does not hold for text with a marker in it.
    return replace(
        message,
        text=as_written(message.text),
        calls=tuple(replace(call, arguments=as_written(call.arguments)) for call in message.calls),
        provider_data=data,
    )
