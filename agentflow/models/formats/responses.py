"""OpenAI's Responses API, used without any state on the server."""

import json
import re
from collections.abc import Iterator
from typing import Any

from agentflow.core.messages import Message, ModelRequest, ToolCall
from agentflow.models.errors import parse_error
from agentflow.models.formats.common import (
    EMPTY_CONTENT,
    Json,
    data_url,
    function,
    not_empty,
    portable_id,
)
from agentflow.models.options import RequestOptions
from agentflow.models.prices import Tokens
from agentflow.models.reasoning import in_order, new_part
from agentflow.models.stream import StreamAccumulator

ROUTE = "/responses"
_NO_REASONING = re.compile(r"gpt-[34]|chatgpt|.*-chat")  # These refuse to include any.
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ASSISTANT = {"type": "message", "role": "assistant"}


def request_body(request: ModelRequest, options: RequestOptions, model: str) -> Json:
    body = {
        "model": model,
        "input": [item for message in request.messages for item in _items(message)],
        # Strict tools, which are the default here, would make every optional argument required.
        "tools": [{"type": "function", **vars(t), "strict": False} for t in request.tools] or None,
        "stream": True,
        "store": False,
        "include": None if _NO_REASONING.match(model) else ["reasoning.encrypted_content"],
        "max_output_tokens": options.max_tokens,
        "reasoning": {"effort": options.effort} if options.effort else None,
    }
    return options.complete(body)


def _items(message: Message) -> list[Json]:
    if message.role == "assistant":
        items = list(_output_items(message))
        while items and items[-1]["type"] == "reasoning":  # It is refused if nothing follows it.
            items.pop()
        return items or [{**_ASSISTANT, "content": EMPTY_CONTENT}]
    content: str | list[Json] = not_empty(message.text)
    if message.images:
        pictures = ({"type": "input_image", "image_url": data_url(one)} for one in message.images)
        content = [{"type": "input_text", "text": content}, *pictures]
    if message.role == "tool":
        call_id = portable_id(message.call_id)
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    return [{"type": "message", "role": message.role, "content": content}]


def _output_items(message: Message) -> Iterator[Json]:
    parts = list(in_order(message))
    # The server stores nothing, so it cannot look up a reasoning item by its id.
    reasoning = [fields for fields, content in parts if content is None]
    whole = all(item.get("encrypted_content") or item.get("content") for item in reasoning)
    for fields, content in parts:
        if content is None:
            if whole:
                yield fields
            continue
        kept = {k: v for k, v in fields.items() if k != "id" or (reasoning and whole)}
        if isinstance(content, ToolCall):
            call_id = portable_id(content.id)
            yield {"type": "function_call", **kept, "call_id": call_id, **function(content)}
        elif "id" in kept:
            text = [{"type": "output_text", "text": content, "annotations": []}]
            yield {**_ASSISTANT, **kept, "status": "completed", "content": text}
        else:
            yield {**_ASSISTANT, **kept, "content": content}


def add_event(reply: StreamAccumulator, event: Json) -> None:
    kind, item = event.get("type", ""), event.get("item") or {}
    # llama.cpp gives no index, and no id for a call but that of its result.
    named = event.get("item_id") or item.get("id") or item.get("call_id", 0)
    index: Any = event.get("output_index", named)
    if kind in ("response.output_text.delta", "response.refusal.delta"):
        reply.add_text(event["delta"], reply.parts.setdefault(index, new_part("text")))
    elif kind == "response.function_call_arguments.delta":
        reply.add_to_call(index, None, None, event["delta"])
    elif kind.endswith(".delta"):
        reply.size += len(str(event.get("delta")))
    elif kind in ("response.output_item.added", "response.output_item.done"):
        _add_item(reply, index, item, done=kind.endswith("done"))
    elif kind in _LAST_EVENTS:
        _finish(reply, {"status": kind.removeprefix("response."), **event["response"]})
    elif event.get("object") == "response":
        _finish(reply, event)


def _add_item(reply: StreamAccumulator, index: int | str, item: Json, *, done: bool) -> None:
    """A finished item repeats its pieces, and some servers send nothing else."""
    named = {key: item[key] for key in ("id", "phase") if item.get(key)}
    if item["type"] == "reasoning":
        # Its encrypted content is whole only when it is done.
        whole = {key: value for key, value in item.items() if value is not None and key != "status"}
        reply.parts[index] = new_part("reasoning", **whole if done else {})
    elif item["type"] == "message":
        part = reply.parts.setdefault(index, new_part("text"))
        part["fields"] = named
        if done and not part["length"]:
            pieces = (one.get("text") or one.get("refusal") or "" for one in item["content"])
            reply.add_text("".join(pieces), part)
    elif item["type"] == "function_call":
        reply.parts[index] = new_part("call", **named)
        call = reply.add_to_call(index, None, item.get("name"), None)
        call.id = item.get("call_id") or call.id
        if done and item.get("arguments"):
            reply.size += len(item["arguments"]) - sum(map(len, call.arguments))
            call.arguments = [item["arguments"]]


def _finish(reply: StreamAccumulator, response: Json) -> None:
    if usage := response.get("usage"):
        cache = usage.get("input_tokens_details") or {}
        read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
        reply.tokens = Tokens(usage["input_tokens"], usage["output_tokens"], read, written)
    if response.get("error"):
        raise parse_error(200, json.dumps({"error": response["error"]}))
    for index, item in enumerate(response.get("output") or () if not reply.parts else ()):
        _add_item(reply, index, item, done=True)
    if response["status"] == "completed":
        reply.finish = "stop"
    elif response["status"] == "incomplete":
        reason = (response.get("incomplete_details") or {}).get("reason")
        reply.finish = reason if reason == "content_filter" else "length"
