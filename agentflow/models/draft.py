"""A reply as it arrives."""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

from agentflow.core.messages import ToolCall
from agentflow.core.secrets import Secrets
from agentflow.models.prices import Tokens

SHOW_SECONDS = 0.25
# Some chat templates open the tag in the prompt, so that the reply only closes it.
_THINKING = re.compile(
    r"\A\s*<think>.*?(?:</think>\s*|\Z)|\A(?:(?!<think>).)*?^</think>$\s*", re.DOTALL | re.MULTILINE
)


@dataclass
class DraftCall:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Any = None  # Gemini's signature, which it wants back with the call.


@dataclass
class Draft:
    pieces: list[str] = field(default_factory=list)
    calls: list[DraftCall] = field(default_factory=list)
    reasoning: dict[str, Any] = field(default_factory=dict)  # In the provider's own fields.
    tokens: Tokens | None = None
    finish: str | None = None
    size: int = 0  # Characters so far, of every kind.

    @property
    def text(self) -> str:
        text = "".join(self.pieces)
        return _THINKING.sub("", text) if "think>" in text else text

    def add_to_call(
        self, index: int | None, id: str | None, name: str | None, arguments: str | None
    ) -> DraftCall:
        """Servers number calls from 0, from 1, all alike or not at all."""
        call = next((c for c in reversed(self.calls) if index in (None, c.index)), None)
        if call is None or (name and call.name and (id != call.id if id else index is None)):
            call = DraftCall(index)
            self.calls.append(call)
        call.id = call.id or id or ""
        call.name = call.name or name or ""
        call.arguments.append(arguments or "")
        self.size += len(arguments or "")
        return call

    def finished_calls(self, used_ids: set[str], *, cut: bool) -> tuple[ToolCall, ...]:
        calls = []
        for call in self.calls:
            if not call.id or call.id in used_ids:
                call.id = token_hex(5)[:9]  # The one length that Mistral's models take.
            used_ids.add(call.id)
            arguments = "".join(call.arguments) or ("" if cut else "{}")
            calls.append(ToolCall(call.id, call.name, arguments))
        return tuple(calls)


class LiveText:
    """Shows a draft's text a few times a second, without any part of a secret."""

    def __init__(self, draft: Draft, secrets: Secrets, show: Callable[[str], None]) -> None:
        self._draft = draft
        self._secrets = secrets
        self._show = show
        self._shown = ""
        self._timer: asyncio.TimerHandle | None = None

    def grew(self) -> None:
        if self._timer is None and self._draft.pieces:
            self._timer = asyncio.get_running_loop().call_later(SHOW_SECONDS, self.flush)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def rest(self, text: str) -> str:
        """What `text` has beyond what was shown."""
        return text[len(self._shown) :] if text.startswith(self._shown) else ""

    def flush(self) -> None:
        self._timer = None
        text = self._draft.text
        if "<think>".startswith(text.lstrip()):
            return
        if new := self.rest(self._secrets.redact(text[: self._safe_length(text)])):
            self._shown += new
            self._show(new)

    def _safe_length(self, text: str) -> int:
        """Leave out an ending that may be the start of a secret, and any secret that it splits."""
        end, values = len(text), self._secrets.values
        while (start := min((_split_at(text, end, value) for value in values), default=end)) < end:
            end = start
        return end


def _split_at(text: str, end: int, value: str) -> int:
    """Where `value` may begin so that it goes on past `end`. Otherwise `end`."""
    start = text.find(value[0], max(end - len(value) + 1, 0), end)
    while start >= 0 and not value.startswith(text[start : start + len(value)]):
        start = text.find(value[0], start + 1, end)
    return end if start < 0 else start
