"""Accumulates a streamed reply, and shows its text as it arrives."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

from agentflow.core.messages import Message, ToolCall
from agentflow.core.secrets import Secrets
from agentflow.core.text import clip
from agentflow.models.prices import Tokens
from agentflow.models.reasoning import Part

SHOW_SECONDS = 0.25
TOO_LONG = "too long"  # The finish reason that we give to a reply that we stopped reading.
_CUT = (
    *(TOO_LONG, "length", "max_tokens", "max_output_tokens"),
    *("model_length", "model_context_window_exceeded"),
)
_KEPT_CHARS_IF_TOO_LONG = 4000
# Some chat templates open the tag in the prompt, so that the reply only closes it.
_THINKING = re.compile(
    r"\A\s*<think>.*?(?:</think>\s*|\Z)|\A(?:(?!<think>).)*?^</think>$\s*", re.DOTALL | re.MULTILINE
)


@dataclass
class PartialCall:
    index: int | str | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Any = None  # Gemini's signature, which it wants back with the call.


@dataclass
class StreamAccumulator:
    pieces: list[str] = field(default_factory=list)
    calls: list[PartialCall] = field(default_factory=list)
    reasoning: dict[str, Any] = field(default_factory=dict)  # In the provider's own fields.
    parts: dict[int | str, Part] = field(default_factory=dict)  # Of an API that orders them.
    tokens: Tokens | None = None
    finish: str | None = None
    size: int = 0  # Characters so far, of every kind.

    @property
    def text(self) -> str:
        text = "".join(self.pieces)
        return _THINKING.sub("", text) if "think>" in text else text

    @property
    def cut(self) -> bool:
        return self.finish in _CUT

    def add_text(self, text: str, part: Part | None = None) -> None:
        if text:
            self.pieces.append(text)
            self.size += len(text)
            if part:
                part["length"] += len(text)

    def add_to_call(
        self, index: int | str | None, id: str | None, name: str | None, arguments: str | None
    ) -> PartialCall:
        """Servers number calls from 0 or from 1, give all the same index, or give none."""
        call = next((c for c in reversed(self.calls) if index in (None, c.index)), None)
        if call is None or (name and call.name and (id != call.id if id else index is None)):
            call = PartialCall(index)
            self.calls.append(call)
        call.id = call.id or id or ""
        call.name = call.name or name or ""
        call.arguments.append(arguments or "")
        self.size += len(arguments or "")
        return call

    def to_message(self, used_ids: set[str]) -> Message:
        """Each call gets an id that is not in `used_ids`, which are those of the conversation."""
        text, calls = self.text, []
        for call in self.calls:
            if not call.id or call.id in used_ids:
                call.id = token_hex(5)[:9]  # The one length that Mistral's models take.
            used_ids.add(call.id)
            arguments = "".join(call.arguments) or ("" if self.cut else "{}")
            if self.finish == TOO_LONG and call is self.calls[-1]:
                arguments = arguments[:_KEPT_CHARS_IF_TOO_LONG]
            calls.append(ToolCall(call.id, call.name, arguments))
        if self.finish == TOO_LONG:  # In full, it would fill the window of every later request.
            text = clip(text, _KEPT_CHARS_IF_TOO_LONG)
        extras = {call.id: call.extra for call in self.calls if call.extra}
        data = {"reasoning": self.reasoning, "call_extras": extras, "parts": [*self.parts.values()]}
        kept = {key: value for key, value in data.items() if value and self.finish != TOO_LONG}
        return Message("assistant", text, tuple(calls), provider_data=kept or None)


class LiveText:
    """Shows a reply's text a few times a second, without any part of a secret."""

    def __init__(
        self, reply: StreamAccumulator, secrets: Secrets, show: Callable[[str], None]
    ) -> None:
        self._reply = reply
        self._secrets = secrets
        self._show = show
        self._shown = ""
        self._timer: asyncio.TimerHandle | None = None

    def update(self) -> None:
        if self._timer is None and self._reply.pieces:
            self._timer = asyncio.get_running_loop().call_later(SHOW_SECONDS, self.flush)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def unshown(self, text: str) -> str:
        return text[len(self._shown) :] if text.startswith(self._shown) else ""

    def flush(self) -> None:
        self._timer = None
        text = self._reply.text
        if "<think>".startswith(text.lstrip()):
            return
        if new := self.unshown(self._secrets.redact(text[: self._safe_length(text)])):
            self._shown += new
            self._show(new)

    def _safe_length(self, text: str) -> int:
        """Hold back an ending that may be the start of a secret, and any secret overlapping it."""
        end, values = len(text), self._secrets.values
        while (start := min((_split_at(text, end, value) for value in values), default=end)) < end:
            end = start
        return end


def _split_at(text: str, end: int, value: str) -> int:
    """The first index at which `value` could begin and run past `end`, or else `end`."""
    start = text.find(value[0], max(end - len(value) + 1, 0), end)
    while start >= 0 and not value.startswith(text[start : start + len(value)]):
        start = text.find(value[0], start + 1, end)
    return end if start < 0 else start
