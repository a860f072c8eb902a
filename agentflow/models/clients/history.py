"""Converts our messages to LangChain's."""

import weakref
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from agentflow.core.messages import Image, Message, ToolCall
from agentflow.prompts import render

# Several providers refuse a message that has no content.
EMPTY_CONTENT = "(empty)"
_converted: dict[int, BaseMessage] = {}  # Keyed by the id() of our message, while it lives.


def chat_history(messages: tuple[Message, ...]) -> list[BaseMessage]:
    """Tools' images go in an added user message, since no other role can hold one in this API."""
    history: list[BaseMessage] = []
    images: list[Image] = []
    for position, message in enumerate(messages, 1):
        history.append(_convert_once(message))
        if message.role == "tool":
            images += message.images
            if images and (position == len(messages) or messages[position].role != "tool"):
                history.append(HumanMessage(content(render("models.tool_images"), (*images,))))
                images = []
    return history


def content(text: str, images: tuple[Image, ...]) -> str | list[str | dict[str, Any]]:
    text = text if text.strip() else EMPTY_CONTENT
    if not images:
        return text
    urls = [f"data:{image.media_type};base64,{image.base64}" for image in images]
    return [
        {"type": "text", "text": text},
        *({"type": "image_url", "image_url": {"url": url}} for url in urls),
    ]


def _convert_once(message: Message) -> BaseMessage:
    """Every request repeats the conversation, and LangChain's messages are slow to make."""
    if message.images:  # ChatNVIDIA rewrites messages with images in place.
        return _convert(message)
    if id(message) not in _converted:
        _converted[id(message)] = _convert(message)
        weakref.finalize(message, _converted.pop, id(message))
    return _converted[id(message)]


def _convert(message: Message) -> BaseMessage:
    if message.role == "system":
        return SystemMessage(message.text)
    if message.role == "user":
        return HumanMessage(content(message.text, message.images))
    if message.role == "assistant":
        return _assistant(message)
    return ToolMessage(message.text or EMPTY_CONTENT, tool_call_id=message.call_id)


def _assistant(message: Message) -> AIMessage:
    data = message.provider_data or {}
    reasoning = data.get("reasoning", {})
    reply = AIMessage(message.text or ("" if message.calls else EMPTY_CONTENT))
    # Given to the constructor, the calls would be parsed, and then serialised again by the client.
    reply.additional_kwargs = {**reasoning, "_reasoning_api_fields": list(reasoning)}
    if message.calls:
        extras = data.get("call_extras", {})
        reply.additional_kwargs["tool_calls"] = [_call(call, extras) for call in message.calls]
    return reply


def _call(call: ToolCall, extras: dict[str, Any]) -> dict[str, Any]:
    arguments = call.arguments if call.parsed() else "{}"
    function = {"name": call.name or "unnamed", "arguments": arguments}
    extra = {"extra_content": extras[call.id]} if call.id in extras else {}
    return {"id": call.id, "type": "function", "function": function, **extra}
