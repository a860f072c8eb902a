"""Chat completions, with what each provider has added to them."""

import json
import re
from dataclasses import replace
from typing import Any

from agentflow.core.messages import Image, Message, ModelRequest, ToolSpec
from agentflow.models.errors import parse_error
from agentflow.models.formats.common import Json, data_url, function, not_empty, portable_id
from agentflow.models.http_client import DONE
from agentflow.models.options import RequestOptions
from agentflow.models.prices import Tokens
from agentflow.models.quirks import Quirks
from agentflow.models.stream import StreamAccumulator
from agentflow.prompts import render

ROUTE = "/chat/completions"
_ENDED = "ended"  # Our finish reason for a reply that ends properly and gives none.
# Gemini refuses these keywords. They only narrow the arguments, which the tool checks anyway.
_NOT_FOR_GEMINI = ("additionalProperties", "propertyNames", "exclusiveMinimum", "exclusiveMaximum")
# From version 3, Gemini wants a signature on each turn's first call. This is a placeholder.
_SIGNS_CALLS = re.compile(r"gemini-(?![12]\.)")
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def request_body(
    request: ModelRequest, options: RequestOptions, quirks: Quirks, model: str
) -> Json:
    messages = _history(request.messages)
    _adapt_history(messages, quirks, model.lower())
    body = {
        "model": model,
        "messages": messages,
        "tools": [_tool(spec, quirks) for spec in request.tools] or None,
        "stream": True,
        "stream_options": {"include_usage": True},
        quirks.limit_field: options.max_tokens,
    }
    if quirks.nests_effort and options.effort:
        return options.complete({**body, "reasoning": {"effort": options.effort}})
    return options.complete({**body, "reasoning_effort": options.effort})


def _history(messages: tuple[Message, ...]) -> list[Json]:
    """Tools' images go in an added user message, since no other role can hold one in this API."""
    history: list[Json] = []
    images: list[Image] = []
    for position, message in enumerate(messages, 1):
        if message.role == "assistant":
            history.append(_assistant(message))
        elif message.role != "tool":
            history.append(
                {"role": message.role, "content": _content(message.text, message.images)}
            )
        else:
            text = not_empty(message.text)
            history.append({"role": "tool", "content": text, "tool_call_id": message.call_id})
            images += message.images
            if images and (position == len(messages) or messages[position].role != "tool"):
                content = _content(render("models.tool_images"), (*images,))
                history.append({"role": "user", "content": content})
                images = []
    return history


def _content(text: str, images: tuple[Image, ...]) -> str | list[Json]:
    if not images:
        return not_empty(text)
    pictures = ({"type": "image_url", "image_url": {"url": data_url(one)}} for one in images)
    return [{"type": "text", "text": not_empty(text)}, *pictures]


def _assistant(message: Message) -> Json:
    data = message.provider_data or {}
    text = message.text or None if message.calls else not_empty(message.text)
    sent = {"role": "assistant", "content": text, **data.get("reasoning", {})}
    for call in message.calls:
        one = {"id": call.id, "type": "function", "function": function(call)}
        if extra := data.get("call_extras", {}).get(call.id):
            one["extra_content"] = extra
        sent.setdefault("tool_calls", []).append(one)
    return sent


def _adapt_history(messages: list[Json], quirks: Quirks, model: str) -> None:
    """Some providers refuse a turn that another model wrote, unless it looks like their own."""
    turns = [message for message in messages if message["role"] == "assistant"]
    needs_reasoning = quirks.needs_reasoning_content
    if needs_reasoning or (needs_reasoning is None and model.startswith("deepseek")):
        for turn in turns:
            turn.setdefault("reasoning_content", "")
    if quirks.has_gemini_rules and _SIGNS_CALLS.search(model):
        for turn in (turn for turn in turns if "tool_calls" in turn):
            turn["tool_calls"][0].setdefault("extra_content", _NO_SIGNATURE)
    if quirks.max_call_id:
        _shorten_ids(messages, quirks.max_call_id)
    if quirks.needs_cache_marks and "claude" in model:
        _mark_for_cache(messages)


def _shorten_ids(messages: list[Json], length: int) -> None:
    for message in messages:
        for call in message.get("tool_calls", ()):
            call["id"] = portable_id(call["id"], length)
        if "tool_call_id" in message:
            message["tool_call_id"] = portable_id(message["tool_call_id"], length)


def _mark_for_cache(messages: list[Json]) -> None:
    """Claude caches only up to a mark. Mark the shared first message, and the newest one."""
    inputs = [message for message in messages if message["role"] != "assistant"]
    for message in inputs:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
    for message in inputs[:1] + inputs[-1:]:
        message["content"][0]["cache_control"] = {"type": "ephemeral"}


def _tool(spec: ToolSpec, quirks: Quirks) -> Json:
    if quirks.has_gemini_rules:
        spec = replace(spec, parameters=_for_gemini(spec.parameters))
    return {"type": "function", "function": vars(spec)}


def _for_gemini(schema: Any, *, names: bool = False) -> Any:
    """`names` says that this object's keys are the names of properties, and not keywords."""
    if isinstance(schema, list):
        return [_for_gemini(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _for_gemini(value, names=key == "properties" and not names)
        for key, value in schema.items()
        if names or key not in _NOT_FOR_GEMINI
    }


def normalised(chunk: Json) -> Json:
    """A chunk in the usual shape. A whole completion becomes one chunk."""
    if chunk is DONE:
        return {"choices": [{"delta": {}, "finish_reason": _ENDED}]}
    chunk["choices"] = chunk.get("choices") or []
    for choice in chunk["choices"]:
        if choice.get("error"):  # OpenRouter reports a failure of the model here.
            raise parse_error(200, json.dumps({"error": choice["error"]}))
        whole = not choice.get("delta")
        if whole and choice.get("message"):
            choice["finish_reason"] = choice.get("finish_reason") or _ENDED
        choice["delta"] = choice.get("delta") or choice.get("message") or {}
        for position, call in enumerate(choice["delta"].get("tool_calls") or []):
            call["index"] = position if whole else call.get("index")  # Gemini gives none.
            called = call["function"] = call.get("function") or {}
            if isinstance(called.get("arguments"), dict):
                called["arguments"] = json.dumps(called["arguments"])
    return chunk


def add_chunk(reply: StreamAccumulator, chunk: Json) -> None:
    for choice in chunk["choices"][:1]:
        delta = choice["delta"]
        content = delta.get("content") or delta.get("refusal") or ""
        if isinstance(content, list):  # Mistral's models give their thinking as a part of it.
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        reply.add_text(content)
        add_reasoning(reply, delta)
        for part in delta.get("tool_calls") or ():
            name, arguments = part["function"].get("name"), part["function"].get("arguments")
            call = reply.add_to_call(part["index"], part.get("id"), name, arguments)
            call.extra = part.get("extra_content") or call.extra
        set_finish(reply, choice.get("finish_reason"))
    usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage")
    if usage and (usage.get("prompt_tokens") or usage.get("completion_tokens")):
        cache = usage.get("prompt_tokens_details") or {}
        reply.tokens = replace(
            tokens(
                usage.get("prompt_tokens") or 0,
                usage.get("completion_tokens"),
                usage.get("total_tokens"),
            ),
            cache_read=cache.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0,
            cache_write=cache.get("cache_write_tokens") or 0,
        )


def set_finish(reply: StreamAccumulator, reason: str | None) -> None:
    if reason and not (reply.finish and reason == _ENDED):
        reply.finish = reason


def tokens(prompt: int, completion: int | None, total: int | None) -> Tokens:
    """Gemini counts thinking in the total alone, and charges for it as output."""
    return Tokens(prompt, max(completion or 0, (total or 0) - prompt))


def add_reasoning(reply: StreamAccumulator, delta: Json) -> None:
    texts = {name: delta.get(name) for name in ("reasoning_content", "reasoning")}
    texts = {name: text for name, text in texts.items() if text and isinstance(text, str)}
    for name, text in texts.items():
        reply.reasoning[name] = reply.reasoning.get(name, "") + text
    reply.size += max(map(len, map(str, texts.values())), default=0)
    for detail in delta.get("reasoning_details") or ():
        _add_detail(reply.reasoning.setdefault("reasoning_details", []), detail)
    if signature := delta.get("extra_content"):
        reply.reasoning["extra_content"] = signature


def _add_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams a block's text in pieces, and repeats its other fields with each."""
    name = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = details[-1] if details else {}
    same = all(last.get(key) == piece.get(key) for key in ("type", "index"))
    if not (name and same) or (last.get("signature") and piece.get(name)):
        details.append(piece)
        return
    text = (last.get(name) or "") + (piece.get(name) or "")
    last |= {key: value for key, value in piece.items() if value} | {name: text}
