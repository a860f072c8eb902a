"""How a model is asked: on which API, with which headers, and with which of the user's options."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentflow.core.errors import InputError
from agentflow.models.providers import ModelEndpoint
from agentflow.models.quirks import quirks_of
from agentflow.settings.config import Config
from agentflow.settings.schema import HEADER_VARIABLE

# These refuse tools on chat completions. A model that is not listed is moved when it refuses.
_NEEDS_RESPONSES = re.compile(
    r"(openai\.)?(gpt-(5\.([6-9]|\d\d)|[6-9])|(gpt-5[\d.]*|o\d)-pro|(gpt-.*)?codex)"
)


@dataclass(frozen=True)
class RequestOptions:
    max_tokens: int | None
    effort: str | None
    temperature: float | None
    extra_body: Mapping[str, Any]

    def complete(self, body: Mapping[str, Any]) -> dict[str, Any]:
        """The body with the user's own fields, and without those that have no value."""
        whole = _merged({**body, "temperature": self.temperature}, self.extra_body)
        return {key: value for key, value in whole.items() if value is not None}


def choose_api(endpoint: ModelEndpoint, model: str) -> str:
    quirks = quirks_of(endpoint.provider)
    if quirks.serves_only_messages or (endpoint.cloud and "claude" in model):
        return "messages"
    needed = quirks.serves_responses and _NEEDS_RESPONSES.match(model)
    return "responses" if needed or (quirks.prefers_responses and endpoint.hosted) else "chat"


def request_headers(
    config: Config, endpoint: ModelEndpoint, api: str, given: Mapping[str, str]
) -> dict[str, str]:
    """The key, and then the user's own headers. A cloud's SDK adds its credentials itself."""

    def variable(match: re.Match[str]) -> str:
        value = (config.key(match[1]) or "").strip()
        if value and value.isascii() and value.isprintable():
            return value
        cause = f"A header needs {match[1]}, which is {'not plain text' if value else 'not set'}."
        raise InputError(cause, "Set it in the environment or in .env.", code="bad_header")

    quirks = quirks_of(endpoint.provider)
    headers = dict(quirks.headers)
    if (key := endpoint.key) and not endpoint.cloud:
        if api != "messages" or not quirks.serves_only_messages:
            headers["Authorization"] = f"Bearer {key}"
        if api == "messages":
            headers["X-Api-Key"] = key
        elif quirks.takes_api_key_header or endpoint.query:  # Only Azure's addresses have a query.
            headers["Api-Key"] = key
    filled = {name: HEADER_VARIABLE.sub(variable, value).strip() for name, value in given.items()}
    return headers | filled


def _merged(base: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in more.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both else value
    return merged
