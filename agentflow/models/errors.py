"""Classifies providers' errors. They agree on little, so both status and wording are used."""

import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

MAX_ERROR_BYTES = 2**14  # No more of a body is read.


class ErrorKind(Enum):
    TRANSIENT = auto()
    UNREACHABLE = auto()
    RATE_LIMIT = auto()
    BAD_KEY = auto()
    NO_CREDIT = auto()
    UNKNOWN_MODEL = auto()
    NO_TOOLS = auto()
    REDIRECT = auto()
    OVERFLOW = auto()
    OUTPUT_LIMIT = auto()
    NEEDS_RESPONSES = auto()  # The model takes this request only on the Responses API.
    NO_EFFORT = auto()  # The model has no reasoning effort to set.
    BAD_REASONING = auto()  # The reasoning that was sent back is not accepted.
    BAD_CALL = auto()  # The server could not parse the model's call, and withheld the reply.
    REFUSED = auto()


_BY_WORDING = {
    ErrorKind.BAD_KEY: r"api key not valid|pass a valid api key|invalid.api.key"
    r"|authentication_error",
    ErrorKind.NO_CREDIT: r"insufficient_quota|credit balance|key limit exceeded|spend_limit_reached"
    r"|reached your specified (workspace )?api usage limits",
    ErrorKind.OVERFLOW: r"context.(length|size|window|limit)|maximum context|prompt is too long"
    r"|input is too long|exceeds the (maximum number of tokens|limit of)|reduce the length"
    r"|max_tokens must be at least 1",
    ErrorKind.OUTPUT_LIMIT: r"max_(completion_|output_)?tokens.{0,80}"
    r"(less than|at most|too large|[<>])",
    ErrorKind.NEEDS_RESPONSES: r"(use|only supported in) /?v1/responses|use the responses api"
    r"|not accessible via the /chat/completions",
    ErrorKind.NO_TOOLS: r"not support tool|support tool use|enable-auto-tool-choice"
    r"|requires --jinja",
    ErrorKind.UNKNOWN_MODEL: r"model_not_(found|supported)|model_decommissioned|not a valid model"
    r"|model identifier is invalid",
    ErrorKind.RATE_LIMIT: r"rate.limit|throttlingexception",
    ErrorKind.TRANSIENT: r"degraded",
    ErrorKind.REFUSED: r"flagged|content.(filter|policy)",
}
# These words are common, so they count only in a request that would otherwise just be refused.
_REFUSED_PART = {
    ErrorKind.BAD_REASONING: r"bound to a different conversation|signature|encrypted.content"
    r"|thinking.{0,60}blocks?\b|reasoning_(content|details)|type 'reasoning'|'reasoning' item"
    r"|property 'reasoning'",
    ErrorKind.NO_EFFORT: r"effort|adaptive thinking|not support thinking|thinking.level",
}
# The body may quote the model's call, in which any other wording can occur.
_BAD_CALL = re.compile(r"tool_use_failed|(error parsing|failed to parse) tool call")
_BY_STATUS = {
    401: ErrorKind.BAD_KEY,
    402: ErrorKind.NO_CREDIT,
    403: ErrorKind.BAD_KEY,
    404: ErrorKind.UNKNOWN_MODEL,
    405: ErrorKind.UNKNOWN_MODEL,
    408: ErrorKind.TRANSIENT,
    409: ErrorKind.TRANSIENT,
    410: ErrorKind.UNKNOWN_MODEL,
    413: ErrorKind.OVERFLOW,
}
_IMAGES = re.compile(r"\bimage(s|_url)?\b|support vision|multi-?modal|must be a string", re.I)
_NOT_ABOUT_IMAGES = (ErrorKind.RATE_LIMIT, ErrorKind.BAD_CALL)
_WINDOW = re.compile(
    r"(?:n_ctx\"|context (?:length|size|window)|tokens allowed|limit of|tokens >|\(tpm\): limit)"
    r"\D{0,12}(\d{3,})"
)
# One request is larger than a whole minute's allowance, so no wait would let it through.
_PAST_ALLOWANCE = re.compile(r"request too large for .{0,200}\(tpm\)")
_RETRY_DELAY = re.compile(r'"retrydelay":\s*"([\d.]+)s"')  # Gemini sends no Retry-After.


class ProviderError(Exception):
    """One request that failed."""

    def __init__(
        self,
        kind: ErrorKind,
        text: str,
        *,
        status: int = 0,
        size: int = 0,
        retry_after: float = 0,
        window: int | None = None,
    ) -> None:
        super().__init__(text)
        self.kind = kind
        self.status = status
        self.size = size  # Of the error's body, as far as that was read.
        self.retry_after = retry_after
        self.window = window
        self.blames_image = kind not in _NOT_ABOUT_IMAGES and bool(_IMAGES.search(text))


def parse_error(status: int, body: str, retry_after: str = "") -> ProviderError:
    """An error that came inside a 200 may carry a status of its own."""
    error = _error_object(body)
    if status < 300:
        code = str(error.get("status_code") or error.get("code") or error.get("status"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else status
    text = " ".join((_message(error) or re.sub(r"<[^<>]*>", " ", body)).split())
    wording = body.lower() if error or not body.lstrip().startswith("<") else ""
    window = _WINDOW.search(wording)
    if not retry_after and (delay := _RETRY_DELAY.search(wording)):
        retry_after = delay[1]
    return ProviderError(
        _classify(status, wording),
        f"HTTP {status}: {text or 'no reason given'}",
        status=status,
        size=len(body.encode(errors="replace")),
        retry_after=_parse_retry_after(retry_after),
        window=int(window[1]) if window else None,
    )


def _classify(status: int, wording: str) -> ErrorKind:
    if 300 <= status < 400:
        return ErrorKind.REDIRECT
    if _BAD_CALL.search(wording):
        return ErrorKind.BAD_CALL
    if _PAST_ALLOWANCE.search(wording):
        return ErrorKind.OVERFLOW
    if status == 429:
        no_credit = re.search(_BY_WORDING[ErrorKind.NO_CREDIT], wording)
        return ErrorKind.NO_CREDIT if no_credit else ErrorKind.RATE_LIMIT
    if status not in (401, 402, 413):
        for kind, pattern in _BY_WORDING.items():
            if re.search(pattern, wording):
                return kind
    if status in _BY_STATUS or not 400 <= status < 500:
        return _BY_STATUS.get(status, ErrorKind.TRANSIENT)
    parts = (kind for kind, pattern in _REFUSED_PART.items() if re.search(pattern, wording))
    return next(parts, ErrorKind.REFUSED)


def _message(error: dict[str, Any]) -> str:
    """OpenRouter's own message is "Provider returned error", and the cause is in `metadata.raw`."""
    message = str(error.get("message") or error.get("detail") or error.get("title") or "")
    match error:
        case {"metadata": {"raw": raw}} if raw:
            raw = raw if isinstance(raw, str) else json.dumps(raw)
            return f"{message}: {_error_object(raw).get('message') or raw}"
    return message


def _error_object(body: str) -> dict[str, Any]:
    try:
        data = json.loads(body)
    except ValueError:
        return {}
    if isinstance(data, list) and data:  # Gemini wraps its error in a list.
        data = data[0]
    if not isinstance(data, dict):
        return {}
    error = data.get("error") or data
    return error if isinstance(error, dict) else {"message": error, **data}


def _parse_retry_after(retry_after: str) -> float:
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0
