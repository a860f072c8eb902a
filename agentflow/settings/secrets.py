"""Which settings and exported variables hold a secret, going by their names and shapes."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from agentflow.core.secrets import MIN_SECRET_CHARS
from agentflow.settings.document import Where

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTHORIZATION|[_-](PASS|PWD|PAT)"
    r"|(API|ACCESS|SECRET|PRIVATE)[_-]?KEY)([_-](\d+|BASE))?$",
    re.IGNORECASE,
)
_LOGIN_HEADER = re.compile(r"(auth|cookie)$", re.IGNORECASE)
_PARAMETER = re.compile(r"(?:[?&]|^--)([\w-]+)=([^&#\s]+)")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@|https?://([^/\s:@]{20,})@")
# Redacting a placeholder such as "postgres" or a path would garble the code that models read.
_ORDINARY = re.compile(r"[a-z]{0,12}|(?:~|\.*)(?:/[\w.-]+){2,}/?|\$[A-Z_]+|.*\$\{.*")


def named_secrets(sources: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """The secrets in variables or settings, each named after the place where it stands."""
    found: dict[str, str] = {}
    previous = ""

    def note(where: Where, text: str) -> str:
        nonlocal previous
        # A word of a command is labelled by the option before it.
        label = previous if isinstance(where[-1], int) and previous[:2] == "--" else str(where[-1])
        if "headers" in where and _LOGIN_HEADER.search(label):
            label = "Authorization"
        previous = text
        name = re.sub(r"\W", "_", "_".join(map(str, where))).upper()
        for index, secret in enumerate(secrets_in(label, text)):
            if len(secret) >= MIN_SECRET_CHARS:
                found[f"{name}_{index}" if index else name] = secret
        return text

    for source in sources:
        map_texts(dict(source), note)
    return found


def secrets_in(name: str, value: str) -> Iterator[str]:
    """The secret parts of a value, going by its name and its shape."""
    found = [match[1] or match[2] for match in _URL_PASSWORD.finditer(value)]
    for label, text in [(name, value.strip()), *_PARAMETER.findall(value)]:
        # Not every key is a secret: think of SORT_KEY=created_at.
        is_key = label.upper().endswith("KEY") and re.search(r"\d|.{24}", text)
        if is_key or _SECRET_NAME.search(label):
            found.append(text.removeprefix("Bearer "))
    return (secret for secret in found if not _ORDINARY.fullmatch(secret))


def map_texts(value: Any, change: Callable[[Where, str], str], where: Where = ()) -> Any:
    if isinstance(value, dict):
        return {key: map_texts(part, change, (*where, key)) for key, part in value.items()}
    if isinstance(value, list):
        return [map_texts(part, change, (*where, index)) for index, part in enumerate(value)]
    return change(where, value) if isinstance(value, str) else value
