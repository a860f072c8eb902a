"""A conversation with a model, in no provider's format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Image:
    media_type: str
    base64: str


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # As the model wrote them: they may not be JSON.

    def parsed(self) -> dict[str, Any] | None:
        """The arguments, if they are a JSON object. Providers refuse a history with any other."""
        try:
            arguments = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return None
        return arguments if isinstance(arguments, dict) else None


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    images: tuple[Image, ...] = ()
    # What a provider wants back with its own reply, such as reasoning or a signature.
    provider_data: dict[str, Any] | None = None


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class ToolResult:
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()
    code: str | None = None  # The error's code, if the call raised one.


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None  # US dollars, where the price is known.

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            sum(costs) if costs else None,
        )


@dataclass(frozen=True)
class ModelRequest:
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    task: str | None = None  # None for the supervisor.


@dataclass(frozen=True)
class Reply:
    message: Message
    usage: Usage
    model: str
    cut: bool = False  # It ended at the output limit, so its last call must not run.
    rejected: str | None = None  # Why the server withheld a call that it could not parse.


@dataclass(frozen=True)
class ModelLimits:
    context_window: int | None = None
    max_output: int | None = None
    vision: bool = False
    max_result: int | None = None  # Characters of a tool's result that reach the model uncut.


def unanswered_calls(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls that have no result yet, if the conversation ends in a reply or its results."""
    answered: set[str] = set()
    for message in reversed(messages):
        if message.role != "tool":
            return [call for call in message.calls if call.id not in answered]
        answered.add(message.call_id)
    return []
