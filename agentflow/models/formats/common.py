"""Helpers for the rules that all three APIs have for a conversation's history."""

import hashlib
import re
from typing import Any

from agentflow.core.messages import Image, ToolCall

Json = dict[str, Any]

# Several providers refuse a message that has no content.
EMPTY_CONTENT = "(empty)"


def not_empty(text: str) -> str:
    return text if text.strip() else EMPTY_CONTENT


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def function(call: ToolCall) -> dict[str, str]:
    return {"name": call.name or "unnamed", "arguments": call.arguments if call.parsed() else "{}"}


def portable_id(call_id: str, max_length: int = 64) -> str:
    """An id that another provider gave may be too long, or have characters that are refused."""
    if len(call_id) <= max_length and re.fullmatch(r"[A-Za-z0-9_-]+", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:24]
