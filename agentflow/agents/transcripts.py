"""Reads an external agent's final message, and what it used, from what it printed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agentflow.core.messages import Usage

_AIDER_REPLY = re.compile(r"^LLM RESPONSE .*\n((?:ASSISTANT .*\n)*)", re.M)
_AIDER_TOKENS = re.compile(r"^Tokens: ([\d.]+k?) sent.*?([\d.]+k?)\s+received", re.M | re.S)
_AIDER_COST = re.compile(r"Cost:\s+\$([\d.]+)\s+message")
# A file's name, and then its new text in a fence.
_EDIT_BLOCK = re.compile(r"^([\w./-]+)\n(`{3,}).*?^\2$", re.M | re.S)


@dataclass
class Transcript:
    text: str = ""
    usage: Usage = field(default_factory=Usage)
    error: str | None = None  # Some exit with 0 when their model could not be reached.


def codex(output: str) -> Transcript:
    found = Transcript()
    for event in _objects(output):
        match event:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                found.text = text
            case {"type": "turn.completed", "usage": dict(used)}:
                counts = _counts(used, "input_tokens", "output_tokens", "cached_input_tokens")
                found.usage += Usage(1, *counts)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                found.error = message
    return found


def opencode(output: str) -> Transcript:
    found = Transcript()
    for event in _objects(output):
        match event:
            case {"type": "text", "part": {"text": str(text)}}:
                found.text = text
            case {"type": "step_finish", "part": {"tokens": dict(used)} as part}:
                fresh, written, thought = _counts(used, "input", "output", "reasoning")
                read, stored = (used.get("cache", {}).get(kind, 0) for kind in ("read", "write"))
                cost = part.get("cost") or None
                found.usage += Usage(1, fresh + read + stored, written + thought, read, cost)
            case {"type": "error", "error": error}:
                found.error = json.dumps(error, ensure_ascii=False)
    return found


def aider(output: str) -> Transcript:
    """`output` ends with its log of the model's replies. It rounds counts from 1,000 up."""
    replies = "".join(_AIDER_REPLY.findall(output))
    text = re.sub(r"(?m)^ASSISTANT ", "", replies)
    usage = Usage(cost=sum(map(float, _AIDER_COST.findall(output))) or None)
    for counts in _AIDER_TOKENS.findall(output):
        sent, received = (round(float(count.replace("k", "e3"))) for count in counts)
        usage += Usage(1, sent, received)
    return Transcript(_EDIT_BLOCK.sub(r"Edited \1.", text), usage, None if replies else "")


def claude(output: str) -> Transcript:
    for event in _objects(output):
        if event.get("type") == "result":
            used, text = event.get("usage", {}), event.get("result", "")
            fresh, written, read = _counts(
                used, "input_tokens", "output_tokens", "cache_read_input_tokens"
            )
            sent = fresh + read + used.get("cache_creation_input_tokens", 0)
            usage = Usage(
                event.get("num_turns", 1), sent, written, read, event.get("total_cost_usd")
            )
            return Transcript(text, usage, text if event.get("is_error") else None)
    return Transcript(error="")


def gemini(output: str) -> Transcript:
    for event in _objects(output):
        usage = Usage()
        for model in event.get("stats", {}).get("models", {}).values():
            used, requests = model.get("tokens", {}), model.get("api", {}).get("totalRequests", 1)
            sent, written, read = _counts(used, "prompt", "candidates", "cached")
            usage += Usage(requests, sent, written + (used.get("thoughts") or 0), read)
        error = json.dumps(event["error"], ensure_ascii=False) if event.get("error") else None
        return Transcript(event.get("response") or "", usage, error)
    return Transcript(error="")


def _objects(output: str) -> Iterator[dict[str, Any]]:
    """Each JSON object that begins a line, or that is in a list which is all the output."""
    with suppress(ValueError):
        if isinstance(whole := json.loads(output), list):
            yield from (one for one in whole if isinstance(one, dict))
            return
    for start in re.finditer(r"^\{", output, re.M):
        with suppress(ValueError):
            yield json.JSONDecoder().raw_decode(output, start.start())[0]


def _counts(used: dict[str, Any], first: str, second: str, third: str) -> tuple[int, int, int]:
    return used.get(first) or 0, used.get(second) or 0, used.get(third) or 0
