"""What the three clients share: accumulating LangChain's chunks into a reply."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.utils._merge import merge_lists

from agentflow.core.messages import Message, ModelRequest, ToolSpec
from agentflow.models.clients.history import chat_history
from agentflow.models.errors import ErrorKind, ProviderError, parse_error
from agentflow.models.prices import Tokens, listed_window
from agentflow.models.providers import ModelEndpoint
from agentflow.models.stream import StreamAccumulator
from agentflow.models.transport import HttpTransport

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


class ChatClient(ABC):
    needs_output_limit = False

    def __init__(self, endpoint: ModelEndpoint, model: str) -> None:
        self.transport = HttpTransport(endpoint)
        self.provider = endpoint.provider
        self.chat = self.create_chat(model)
        self.profile = self.chat.profile or {}
        self.window = self.profile.get("max_input_tokens") or listed_window(self.provider, model)

    @abstractmethod
    def create_chat(self, model: str) -> BaseChatModel: ...

    def history(self, messages: tuple[Message, ...]) -> list[BaseMessage]:
        return chat_history(messages)

    def tool(self, spec: ToolSpec) -> dict[str, Any]:
        return {"type": "function", "function": vars(spec)}

    async def stream(
        self, request: ModelRequest, output_limit: int | None, reply: StreamAccumulator
    ) -> AsyncGenerator[None, None]:
        """Fill `reply`, and yield each time that it grows. Every failure is a ProviderError."""
        options: dict[str, Any] = {"max_tokens": output_limit} if output_limit else {}
        if request.tools:
            options["tools"] = [self.tool(spec) for spec in request.tools]
        # `astream` would keep every chunk, and "repair" a truncated call so that it runs.
        chunks = self.chat._astream(self.history(request.messages), **options)
        try:
            async with aclosing(cast("AsyncGenerator[Any, None]", chunks)):
                async for chunk in chunks:
                    _add_chunk(reply, chunk)
                    yield
        except Exception as error:
            raise _as_provider_error(error) from None


def _add_chunk(reply: StreamAccumulator, chunk: ChatGenerationChunk) -> None:
    message = chunk.message
    if chunk.text:
        reply.pieces.append(chunk.text)
    reply.size += len(chunk.text) or 1
    metadata = {**message.response_metadata, **(chunk.generation_info or {})}
    reply.finish = _finish_reason(metadata) or reply.finish
    _add_reasoning(reply, message)
    if not isinstance(message, AIMessageChunk):
        return
    extras = message.additional_kwargs.get("call_extras", {})
    for position, part in enumerate(message.tool_call_chunks):
        call = reply.add_to_call(part["index"], part["id"], part["name"], part["args"])
        call.extra = extras.get(position) or call.extra
    if (usage := message.usage_metadata) and usage["input_tokens"]:
        cache = usage.get("input_token_details", {})
        read = cache.get("cache_read") or 0
        written: Any = cache.get("cache_creation") or cache.get("ephemeral_5m_input_tokens") or 0
        reply.tokens = Tokens(usage["input_tokens"], usage["output_tokens"], read, written)


def _finish_reason(metadata: dict[str, Any]) -> str | None:
    """Anthropic, chat completions and OpenAI's Responses API each use another field."""
    return (
        metadata.get("stop_reason")
        or metadata.get("finish_reason")
        or (metadata.get("incomplete_details") or {}).get("reason")
        or metadata.get("status")
    )


def _add_reasoning(reply: StreamAccumulator, message: BaseMessage) -> None:
    extras = message.additional_kwargs
    found = {name: extras.get(name) for name in extras.get("_reasoning_api_fields", ())}
    found["thinking"] = [
        block
        for block in (message.content if isinstance(message.content, list) else [])
        if isinstance(block, dict) and block.get("type") in ("thinking", "redacted_thinking")
    ]
    for name, more in found.items():
        if isinstance(more, str):
            reply.reasoning[name] = reply.reasoning.get(name, "") + more
            reply.size += len(more)
        elif more:
            reply.reasoning[name] = merge_lists(reply.reasoning.get(name), more)
            reply.size += sum(len(block.get("thinking") or "") for block in more)


def _as_provider_error(error: BaseException) -> ProviderError:
    """The libraries wrap our errors in theirs, and raise almost anything on a broken stream."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ProviderError):
            return cause
        cause = cause.__cause__
    if hasattr(error, "body"):
        return parse_error(200, str(error))
    return ProviderError(
        ErrorKind.TRANSIENT, f"the reply broke off ({type(error).__name__}: {error})"
    )
