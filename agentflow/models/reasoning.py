"""Decides which of a conversation's reasoning may go back to a model.

A reply's `provider_data` has these keys, each only where it applies:

- `model` and `api`: where the reply came from.
- `reasoning`: the fields of a chat completion's message, under the provider's own names.
- `call_extras`: by the id of a call, the signature that Gemini gave with it.
- `parts`: the blocks of Messages, or the items of Responses, in their order.
- `prefix`: a digest of all that came before the reply, to which Claude binds its thinking.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, TypedDict

from agentflow.core.messages import Message, ModelRequest, ToolCall


class Part(TypedDict):
    """Text and calls are in the message itself, so a part only holds their place."""

    kind: Literal["reasoning", "text", "call"]
    fields: dict[str, Any]  # In the provider's format.
    length: int  # Of its text.


def new_part(kind: Literal["reasoning", "text", "call"], **fields: Any) -> Part:
    return {"kind": kind, "fields": fields, "length": 0}


class ReasoningFilter:
    def __init__(self, model: str) -> None:
        self._model = model
        self._refused: set[str] = set()
        self._refusals: Counter[str | None] = Counter()  # By task.

    def apply(self, request: ModelRequest, api: str) -> tuple[ModelRequest, dict[str, str]]:
        """The request without what the model would refuse, and the origin of a reply to it."""
        origin = {"model": self._model, "api": api}
        # A gateway may give Claude any name. DeepSeek copies its API, and wants all thinking back.
        name = self._model.lower()
        bound = "claude" in name or (api == "messages" and "deepseek" not in name)
        prefix = _digest([vars(tool) for tool in request.tools]) if bound else None
        # A second refusal in one conversation shows that the server never takes any back.
        takes_none = any(count > 1 for count in self._refusals.values())
        messages = []
        for message in request.messages:
            if data := message.provider_data:
                if (data.get("model"), data.get("api", "chat")) != (self._model, api) or takes_none:
                    data = None
                elif data.get("prefix") != prefix:
                    data = without_signed(data)
                if data and self._refused and _digest(data) in self._refused:
                    data = None
                if data is not message.provider_data:
                    message = replace(message, provider_data=data)
            messages.append(message)
            prefix = prefix and _digest([prefix, vars(message)])
        sent = replace(request, messages=tuple(messages))
        return sent, {**origin, "prefix": prefix} if prefix else origin

    def refuse(self, sent: ModelRequest) -> bool:
        """Leave this request's reasoning out from now on. Return whether it had any."""
        digests = {_digest(one.provider_data) for one in sent.messages if one.provider_data}
        self._refused |= digests
        self._refusals[sent.task] += bool(digests)
        return bool(digests)


def without_signed(data: dict[str, Any]) -> dict[str, Any]:
    """What can still be sent when a signature no longer holds."""
    plain = {k: v for k, v in data.get("reasoning", {}).items() if k == "reasoning_content"}
    # An item's id refers to the reasoning that came with it.
    parts = [
        {**part, "fields": {k: v for k, v in part["fields"].items() if k != "id"}}
        for part in data.get("parts", ())
        if part["kind"] != "reasoning"
    ]
    return {**data, "reasoning": plain, "call_extras": {}, "parts": parts}


def in_order(message: Message) -> Iterator[tuple[dict[str, Any], str | ToolCall | None]]:
    """Each part's fields, with its text or its call, or with None if it is reasoning."""
    parts: list[Part] = (message.provider_data or {}).get("parts", [])
    text, calls = message.text, list(message.calls)
    # Redaction or a middleware may have changed the text. It then goes in one piece.
    unchanged = sum(part["length"] for part in parts) == len(text)
    if not any(part["kind"] == "text" for part in parts):
        first_call = next((i for i, part in enumerate(parts) if part["kind"] == "call"), len(parts))
        parts = [*parts[:first_call], new_part("text"), *parts[first_call:]]
    for part in parts:
        if part["kind"] == "reasoning":
            yield part["fields"], None
        elif part["kind"] == "call" and calls:
            yield part["fields"], calls.pop(0)
        elif part["kind"] == "text":
            length = part["length"] if unchanged else len(text)
            piece, text = text[:length], text[length:]
            if piece.strip():
                yield part["fields"], piece
    yield from (({}, call) for call in calls)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=vars).encode()).hexdigest()[:32]
