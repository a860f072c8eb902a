"""A model as the agents see it: one call, however many requests it takes."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from math import inf
from time import monotonic

from agentflow.core.events import Emit, ModelReplied, ModelStarted, Remark, TextStreamed
from agentflow.core.messages import Message, ModelLimits, ModelRequest, Reply, Usage
from agentflow.core.protocols import Middleware, wrapped
from agentflow.core.secrets import Secrets
from agentflow.core.text import clip, headline
from agentflow.models.budget import Budget, estimate_tokens
from agentflow.models.connection import RAN_ON, ModelConnection
from agentflow.models.draft import Draft, LiveText
from agentflow.models.faults import Fault, Kind
from agentflow.models.patience import Patience
from agentflow.settings.config import Config
from agentflow.settings.secrets import map_texts

CUT = (RAN_ON, "length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
KEPT_OF_ENDLESS_TEXT = 4000
REMARK_SECONDS = 60
UNSEEN = "\n[An image was left out here: this model cannot see it.]"


class ProviderModel:
    def __init__(
        self,
        links: Sequence[ModelConnection],
        config: Config,
        emit: Emit,
        budget: Budget,
        middleware: Sequence[Middleware],
    ) -> None:
        self.links = links
        self.link = links[0]
        self._secrets = config.secrets
        self._outage_timeout = config.settings.outage_timeout
        self._emit = emit
        self._budget = budget
        self._middleware = middleware
        self._last_reply = 0.0
        self._remarked: dict[str, float] = {}

    @property
    def name(self) -> str:
        return self.link.name

    async def limits(self) -> ModelLimits:
        return await self.link.limits()

    async def reply(self, request: ModelRequest) -> Reply:
        started = monotonic()
        asked = False

        async def ask(request: ModelRequest) -> Reply:
            nonlocal asked
            asked = True
            began = monotonic()
            reply = await self._persist(self._redacted(request))
            self._record(reply, request.task, began)
            return reply

        call = wrapped(ask, [layer.model for layer in self._middleware])
        self._emit(ModelStarted(task=request.task, model=self.name))
        reply = await call(self._redacted(request) if self._middleware else request)
        if not asked:
            self._record(reply, request.task, started)
        return reply

    def _record(self, reply: Reply, task: str | None, began: float) -> None:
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

    async def _persist(self, request: ModelRequest) -> Reply:
        patience = Patience(self._outage_timeout)
        spent: list[Usage] = []
        images_refused = False
        while True:
            link = self.link
            vision = (await link.limits()).vision and not images_refused
            if not vision and _has_images(request):
                text = f"{link.name} cannot see an image, so it is left out."
                self._say_once("image", Remark(text=text, level="warning"), inf)
            fitted = _fit(request, link.name, vision=vision)
            try:
                reply = await self._attempt(link, fitted, spent)
            except _AskAgain:
                continue
            except Fault as fault:
                fault.args = (headline(self._secrets.redact(str(fault)), 500),)
                if fault.blames_image and _has_images(fitted):
                    images_refused = link.refused_image = True
                elif not self._fall_back(link, fault):
                    pause = patience.pause(fault, link, self._last_reply)
                    text = f"Waiting for {link.name} ({fault})."
                    self._say_once(
                        fault.kind.name, Remark(text=text, level="warning", topic="outage")
                    )
                    await asyncio.sleep(pause)
            else:
                self._last_reply = monotonic()
                return replace(reply, usage=replace(sum(spent, Usage()), requests=1))

    async def _attempt(
        self, link: ModelConnection, request: ModelRequest, spent: list[Usage]
    ) -> Reply:
        draft = Draft()
        live = LiveText(
            draft,
            self._secrets,
            lambda text: self._emit(TextStreamed(task=request.task, text=text)),
        )
        prompt = estimate_tokens(request)
        wanted = await link.output_limit(prompt)
        async with self._budget.reserve(prompt, wanted, link.price) as most:
            try:
                await link.send(request, most, draft, live.grew, hard=self._budget.limited)
            except Fault as fault:
                if link.learn(fault, most):
                    raise _AskAgain from fault
                raise
            finally:
                live.stop()
                if draft.size:  # A reply that broke off is paid for too.
                    spent.append(link.usage(draft, prompt))
                    self._budget.spent += spent[-1]
        message = _message(draft, request, link.name)
        if draft.finish == RAN_ON:
            message = _shortened(message)
        return Reply(message, spent[-1], link.name, cut=draft.finish in CUT)

    def _fall_back(self, link: ModelConnection, fault: Fault) -> bool:
        if fault.kind is not Kind.NO_MODEL or link is self.links[-1]:
            return False
        if link is self.link:  # Another worker may have moved on already.
            self.link = self.links[self.links.index(link) + 1]
            text = f"{link.name} is not available ({fault}). Using {self.name}."
            self._emit(Remark(text=text, level="warning"))
        return True

    def _say_once(self, trouble: str, remark: Remark, quiet: float = REMARK_SECONDS) -> None:
        """Many workers meet the same trouble at once, and the user needs to hear it once."""
        if monotonic() >= self._remarked.get(trouble, 0):
            self._remarked[trouble] = monotonic() + quiet
            self._emit(remark)


class _AskAgain(Exception):
    """The request asked for more than the model allows, and the next will not."""


def _has_images(request: ModelRequest) -> bool:
    return any(message.images for message in request.messages)


def _fit(request: ModelRequest, model: str, *, vision: bool) -> ModelRequest:
    """Leave out images that this model cannot see, and what another model left for itself."""
    messages = []
    for message in request.messages:
        if not message.text.isascii():  # Providers refuse a request that has a lone surrogate.
            message = replace(message, text=message.text.encode(errors="replace").decode())
        if message.images and not vision:
            message = replace(message, text=message.text + UNSEEN * len(message.images), images=())
        if message.provider_data and message.provider_data.get("model") != model:
            message = replace(message, provider_data=None)
        messages.append(message)
    return replace(request, messages=tuple(messages))


def _message(draft: Draft, request: ModelRequest, model: str) -> Message:
    used_ids = {call.id for message in request.messages for call in message.calls}
    calls = draft.finished_calls(used_ids, cut=draft.finish in CUT)
    extras = {call.id: call.extra for call in draft.calls if call.extra}
    data = {"model": model, "reasoning": draft.reasoning, "call_extras": extras}
    # Providers want reasoning back only in the middle of a turn, that is, with calls.
    keep = calls and (draft.reasoning or extras)
    return Message("assistant", draft.text, calls, provider_data=data if keep else None)


def _shortened(message: Message) -> Message:
    """An endless reply would fill the window of every later request."""
    calls = list(message.calls)
    if calls:
        calls[-1] = replace(calls[-1], arguments=calls[-1].arguments[:KEPT_OF_ENDLESS_TEXT])
    return replace(message, text=clip(message.text, KEPT_OF_ENDLESS_TEXT), calls=tuple(calls))


def _redact(message: Message, secrets: Secrets) -> Message:
    if message.role != "assistant":
        text = secrets.redact(message.text)
        return message if text == message.text else replace(message, text=text)

    def as_written(text: str) -> str:
        """A model is shown its own words again, unless they are one of agentflow's keys."""
        return secrets.redact_own(secrets.unseal(text))

    return replace(
        message,
        text=as_written(message.text),
        calls=tuple(replace(call, arguments=as_written(call.arguments)) for call in message.calls),
        provider_data=map_texts(message.provider_data, lambda _, text: as_written(text)),
    )
