"""Anthropic's Messages API."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from agentflow.core.messages import Message, ModelRequest, ToolCall
from agentflow.models.formats.common import EMPTY_CONTENT, Json, function, not_empty, portable_id
from agentflow.models.options import RequestOptions
from agentflow.models.prices import Tokens
from agentflow.models.reasoning import in_order, new_part
from agentflow.models.stream import StreamAccumulator

_CACHE = {"type": "ephemeral"}
# Up to version 4.5, Claude's thinking is set as a number of tokens.
_TAKES_BUDGET = re.compile(r"claude-(3|[a-z]+-4(-[0-5])?(?!-?\d\b))")
_THINKING_TOKENS = {"low": 2048, "medium": 8192, "high": 16_000}
_LEAST_THINKING = 1024


def request_body(
    request: ModelRequest, options: RequestOptions, model: str, *, automatic_cache: bool
) -> Json:
    """`automatic_cache` says that the server can mark the newest message for its cache itself."""
    messages, system = list(request.messages), None
    if messages[0].role == "system":
        # A mark here lets all workers share the cached tools and system message.
        system = [{**_text(messages.pop(0).text), "cache_control": _CACHE}]
    turns = _turns(messages)
    if not automatic_cache:
        turns[-1]["content"][-1]["cache_control"] = _CACHE
    tools = [
        {"name": spec.name, "description": spec.description, "input_schema": spec.parameters}
        for spec in request.tools
    ]
    body = {
        "model": model,
        "system": system,
        "messages": turns,
        "tools": tools or None,
        "stream": True,
        "max_tokens": options.max_tokens,
        "cache_control": _CACHE if automatic_cache else None,
    }
    return options.complete(body | _thinking(options, model))


def _thinking(options: RequestOptions, model: str) -> Json:
    if not options.effort:
        return {}
    if not _TAKES_BUDGET.search(model):
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": options.effort}}
    budget = min(_THINKING_TOKENS[options.effort], (options.max_tokens or 0) // 2)
    enough = budget >= _LEAST_THINKING
    return {"thinking": {"type": "enabled", "budget_tokens": budget}} if enough else {}


def _turns(messages: list[Message]) -> list[Json]:
    """All that comes between two replies is one turn of the user's."""
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += _blocks(message)
    return turns


def _blocks(message: Message) -> list[Json]:
    if message.role == "assistant":
        blocks = list(_reply_blocks(message))
        said = blocks and blocks[-1]["type"] in ("text", "tool_use")
        return blocks if said else [*blocks, _text(EMPTY_CONTENT)]
    content = [_text(message.text)]
    for image in message.images:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        content.append({"type": "image", "source": source})
    if message.role != "tool":
        return content
    return [
        {"type": "tool_result", "tool_use_id": portable_id(message.call_id), "content": content}
    ]


def _reply_blocks(message: Message) -> Iterator[Json]:
    for fields, content in in_order(message):
        if isinstance(content, ToolCall):
            name, call_id = function(content)["name"], portable_id(content.id)
            yield {"type": "tool_use", "id": call_id, "name": name, "input": content.parsed() or {}}
        else:
            yield dict(fields) if content is None else _text(content)


def _text(text: str) -> Json:
    return {"type": "text", "text": not_empty(text)}


def add_event(reply: StreamAccumulator, event: Json) -> None:
    match event:
        case {"type": "message_start", "message": message}:
            _add_usage(reply, message.get("usage"))
        case {"type": "content_block_start", "index": index, "content_block": block}:
            _add_block(reply, index, block)
        case {"type": "content_block_delta", "index": index, "delta": delta}:
            _add_delta(reply, index, delta)
        case {"type": "message_delta", "delta": delta}:
            _finish(reply, delta.get("stop_reason"), event.get("usage"))
        case {"type": "message", "content": blocks}:
            for index, block in enumerate(blocks):
                _add_block(reply, index, block)
            _finish(reply, event.get("stop_reason"), event.get("usage"))


def _add_block(reply: StreamAccumulator, index: int, block: Json) -> None:
    if block["type"] == "text":
        reply.add_text(block["text"], reply.parts.setdefault(index, new_part("text")))
    elif block["type"] == "tool_use":
        reply.parts[index] = new_part("call")
        arguments = json.dumps(block["input"]) if block.get("input") else None
        reply.add_to_call(index, block["id"], block["name"], arguments)
    elif block["type"] in ("thinking", "redacted_thinking"):
        reply.parts[index] = new_part("reasoning", **block)


def _add_delta(reply: StreamAccumulator, index: int, delta: Json) -> None:
    if not (part := reply.parts.get(index)):
        return
    if delta["type"] == "text_delta":
        reply.add_text(delta["text"], part)
    elif delta["type"] == "input_json_delta":
        reply.add_to_call(index, None, None, delta["partial_json"])
    elif delta["type"] in ("thinking_delta", "signature_delta"):
        name = delta["type"].removesuffix("_delta")
        part["fields"][name] = (part["fields"].get(name) or "") + delta[name]
        reply.size += len(delta.get("thinking", ""))


def _finish(reply: StreamAccumulator, reason: str | None, usage: Json | None) -> None:
    reply.finish = reason or reply.finish
    _add_usage(reply, usage)
    if reply.cut:  # Thinking that was cut has no signature, and would be refused.
        for index, part in list(reply.parts.items()):
            if part["fields"].get("type") == "thinking" and not part["fields"].get("signature"):
                del reply.parts[index]


def _add_usage(reply: StreamAccumulator, usage: Json | None) -> None:
    """The last event corrects the first one's counts, but may leave out those of the input."""
    if not usage:
        return
    before = reply.tokens or Tokens()
    given = {key: count for key, count in usage.items() if count is not None}
    output = given.get("output_tokens", 0)
    if not given.get("input_tokens") and reply.tokens:
        reply.tokens = replace(before, output=output)
        return
    read = given.get("cache_read_input_tokens", before.cache_read)
    written = given.get("cache_creation_input_tokens", before.cache_write)
    reply.tokens = Tokens(given.get("input_tokens", 0) + read + written, output, read, written)
