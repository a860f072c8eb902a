"""The client for Anthropic's Messages API."""

from typing import Any

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentflow.core.messages import Message, ToolSpec
from agentflow.models.clients.base import ChatClient
from agentflow.models.clients.history import EMPTY_CONTENT, content
from agentflow.models.clients.httpx_adapter import http_client
from agentflow.models.transport import PLACEHOLDER_KEY, PLACEHOLDER_URL

CACHE = {"type": "ephemeral"}


class AnthropicClient(ChatClient):
    needs_output_limit = True

    def create_chat(self, model: str) -> ChatAnthropic:
        options: dict[str, Any] = {
            "model": model,
            "base_url": PLACEHOLDER_URL,
            "api_key": PLACEHOLDER_KEY,
            "http_async_client": http_client(self.transport),
            "anthropic_proxy": None,
            "max_retries": 0,
            "stream_chunk_timeout": None,
            # This caches each conversation up to its newest message.
            "model_kwargs": {"cache_control": CACHE},
        }
        return ChatAnthropic(**options)

    def history(self, messages: tuple[Message, ...]) -> list[BaseMessage]:
        return [_convert(message, first=not index) for index, message in enumerate(messages)]

    def tool(self, spec: ToolSpec) -> dict[str, Any]:
        return {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}


def _convert(message: Message, *, first: bool) -> BaseMessage:
    if message.role == "system" and first:
        # A cache breakpoint here lets all workers share the cached tools and system message.
        return SystemMessage([{"type": "text", "text": message.text, "cache_control": CACHE}])
    if message.role == "tool":
        return ToolMessage(content(message.text, message.images), tool_call_id=message.call_id)
    if message.role != "assistant":
        return HumanMessage(content(message.text, message.images))
    blocks = list((message.provider_data or {}).get("reasoning", {}).get("thinking", []))
    if message.text.strip() or not message.calls:
        blocks.append({"type": "text", "text": message.text.strip() or EMPTY_CONTENT})
    blocks += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed() or {}}
        for call in message.calls
    ]
    return AIMessage(blocks)
