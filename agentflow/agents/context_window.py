"""Keeps a conversation inside its model's context window."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from agentflow.core.errors import ContextOverflow, TaskFailed
from agentflow.core.events import Emit, HistoryCompacted
from agentflow.core.messages import Message, ModelRequest, Reply, ToolSpec
from agentflow.core.protocols import Model
from agentflow.core.text import clip
from agentflow.prompts import render
from agentflow.tools.toolbox import MAX_RESULT_CHARS

OPENING = 2  # The system message and the task, which are always kept.
FULL = 0.8
RECENT = 0.25
MAX_OVERFLOWS = 4
_IMAGE_CHARS = 4_000
_SUMMARY_CHARS = 8_000


@dataclass
class ContextWindow:
    model: Model
    summariser: Model
    task: str | None
    emit: Emit
    tokens: int | None  # None until the settings, the provider or an overflow tell.
    chars_per_token: float = 3.5
    max_result: int | None = None

    @classmethod
    async def of(
        cls, model: Model, summariser: Model, task: str | None, emit: Emit
    ) -> "ContextWindow":
        limits = await model.limits()
        return cls(
            model, summariser, task, emit, limits.context_window, max_result=limits.max_result
        )

    @property
    def result_chars(self) -> int:
        """The most that a tool may return, so that its result is among the turns that are kept."""
        return self.share(RECENT * 0.8, self.max_result or MAX_RESULT_CHARS)

    def share(self, fraction: float, most: int = MAX_RESULT_CHARS) -> int:
        """The characters that fill this fraction of the window, and no more than `most`."""
        if self.tokens is None:
            return most
        return min(int(self.tokens * fraction * self.chars_per_token), most)

    async def reply(self, messages: list[Message], tools: Sequence[ToolSpec]) -> Reply:
        """Ask the model, first shortening `messages` in place if they need it."""
        fixed = sum(len(tool.description) + len(json.dumps(tool.parameters)) for tool in tools)
        for _ in range(MAX_OVERFLOWS):
            if self.tokens and fixed + _size(messages) > self.tokens * FULL * self.chars_per_token:
                await self._compact(messages)
            chars = fixed + _size(messages)
            try:
                request = ModelRequest(tuple(messages), tuple(tools), self.task)
                reply = await self.model.reply(request)
            except ContextOverflow as overflow:
                # It did not fit, so the window is no larger than our own measure of it.
                self.tokens = int(min(overflow.window or chars, chars / self.chars_per_token))
                if len(messages) <= OPENING:
                    break
            else:
                if reply.usage.input_tokens:
                    self.chars_per_token = min(max(chars / reply.usage.input_tokens, 1), 4)
                return reply
        cause = f"The task does not fit in the context window of {self.model.name}."
        cure = "Shorten it, or choose a model with a larger window."
        raise TaskFailed(cause, cure, code="context_overflow")

    async def _compact(self, messages: list[Message]) -> None:
        recent = _recent_from(messages, self.share(RECENT))
        if recent > OPENING:
            summary = await self._summarise(messages[OPENING - 1 : recent])
            messages[OPENING:recent] = [Message("user", render("compacted", summary=summary))]
            self.emit(HistoryCompacted(task=self.task, messages=recent - OPENING))

    async def _summarise(self, messages: Sequence[Message]) -> str:
        other = await ContextWindow.of(self.summariser, self.summariser, self.task, self.emit)
        room = min(window.share(0.5, 400_000) for window in (self, other))
        most = self.share(0.1, _SUMMARY_CHARS)
        transcript = "\n\n".join(map(_as_text, messages))
        prompt = render("summarise", transcript=clip(transcript, room), words=most // 8)
        try:
            reply = await self.summariser.reply(
                ModelRequest((Message("user", prompt),), task=self.task)
            )
        except ContextOverflow:
            return clip(transcript, most)
        return clip(reply.message.text.strip() or transcript, most)


def _size(messages: Sequence[Message]) -> int:
    return sum(
        len(message.text)
        + sum(len(call.name) + len(call.arguments) + 60 for call in message.calls)
        + len(message.images) * _IMAGE_CHARS
        + 30
        for message in messages
    )


def _recent_from(messages: Sequence[Message], room: int) -> int:
    """Where the turns that fit in `room` begin. A call is never parted from its result."""
    start = len(messages)
    for index in range(len(messages) - 1, OPENING - 1, -1):
        room -= _size(messages[index : index + 1])
        if room < 0:
            break
        if messages[index].role != "tool":
            start = index
    return start


def _as_text(message: Message) -> str:
    calls = [f"calls {call.name} {clip(call.arguments, 600)}" for call in message.calls]
    text = clip(message.text, 1_500 if message.role == "tool" else 2 * _SUMMARY_CHARS)
    return "\n".join([f"[{message.role}] {text}", *calls])
