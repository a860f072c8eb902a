"""Keeps secrets out of text that is stored, shown or sent to a model."""

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from mmap import mmap

# It is put together here so that no source file holds it, not even this one.
REDACTED = f"[hidden-secret-{0x7C41E9:x}]"
MIN_SECRET_CHARS = 8
# Local servers take any key, such as "anything", which is an ordinary word or number elsewhere.
_WORD_OR_NUMBER = re.compile(r"[a-z]{,12}|\d{,12}")
# A shorter value may be part of an unrelated word by chance.
_UNIQUE_CHARS = 16
# An escape sequence or a colour code ends in a letter, but no word goes on after it.
_ESCAPE = re.compile(r"(\\[nrt]|\[[\d;]*m|%[0-9A-F]{2})\Z")
_CONTEXT_CHARS = 16
_FIELD_NAME = re.compile(r"[a-z_]+")
_REFERENCE = re.compile(r"\[secret-sha256-[0-9a-f]{32}\]")
# What we and test runners put where text is cut short.
_ELLIPSIS = re.compile(r"\n\[…|…\]\n|\[?…|\.\.\.+")
_MIN_FRAGMENT_CHARS = 6
# Manuals show the start that all keys of a kind share, as in "sk_live_...".
_COMMON_START = re.compile(r"eyJ[\w-]*\.|MI[GI]\w{,30}|([a-z]+\d*[-_])*")
_TOKEN = re.compile(r'(?=.*\d|.*[a-z][A-Z])[^\s:;"]{12,}')


@dataclass(frozen=True)
class Secret:
    value: str
    source: str = "one of your keys"
    own: bool = False  # It is agentflow's, so it stays secret even if the repository holds it.
    prefix: str = ""  # An ordinary word is secret only after this text, such as `DB_PASSWORD=`.

    @cached_property
    def spellings(self) -> frozenset[str]:
        """As programs print it: plain, in a string literal, in a URL, and with Windows' lines."""
        value = self.value
        if self.prefix:
            return frozenset([self.prefix + value, json.dumps(self.prefix + value)[1:-1]])
        literals = (json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value))
        encoded = (quote(value, safe="", errors="replace"), value.replace("\n", "\r\n"))
        return frozenset([value, *encoded, *(literal[1:-1] for literal in literals)])

    @property
    def whole_word(self) -> bool:
        """Whether it counts only where it is not part of a longer word."""
        unique = MIN_SECRET_CHARS if self.own else _UNIQUE_CHARS
        return bool(self.prefix) or len(self.value) < unique

    def places(self, text: str) -> Iterator[tuple[int, int]]:
        for spelling in self.spellings:
            start = text.find(spelling)
            while start >= 0:
                end = start + len(spelling)
                if self._counts(text[max(start - _CONTEXT_CHARS, 0) : start], text[end : end + 1]):
                    yield start, end
                start = text.find(spelling, start + 1)

    def is_in(self, data: "bytes | mmap") -> bool:
        for spelling in map(os.fsencode, self.spellings):
            start = data.find(spelling, 0)
            while start >= 0:
                end = start + len(spelling)
                before, after = data[max(start - _CONTEXT_CHARS, 0) : start], data[end : end + 4]
                if self._counts(before.decode(errors="replace"), after.decode(errors="replace")):
                    return True
                start = data.find(spelling, start + 1)
        return False

    def _counts(self, before: str, after: str) -> bool:
        if not self.whole_word:
            return True
        goes_on = re.match(r"\w", before[-1:]) and not _ESCAPE.search(before)
        return not (goes_on or re.match(r"\w", after))


class Secrets:
    """Threads share one, so a change replaces its collections and never edits them."""

    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.hidden: tuple[Secret, ...] = ()
        self._known: dict[Secret, bool] = {}  # Whether each is still hidden.
        self._tokens = ""
        self._lock = threading.Lock()
        for key in keys:
            self.add(key)

    @property
    def values(self) -> list[str]:
        """Every spelling of all that is hidden, the longest first."""
        spellings = {spelling for secret in self.hidden for spelling in secret.spellings}
        return sorted(spellings, key=len, reverse=True)

    def add(self, key: str) -> None:
        """Hide a key that agentflow itself uses."""
        if len(key) >= MIN_SECRET_CHARS and not _WORD_OR_NUMBER.fullmatch(key):
            self.extend([Secret(key, own=True)])

    def extend(self, secrets: Iterable[Secret]) -> None:
        new = [secret for secret in secrets if secret.prefix or secret.value not in REDACTED]
        with self._lock:
            self._replace(self._known | {s: True for s in new if s not in self._known})

    def exempt(self, secrets: Iterable[Secret]) -> None:
        """Stop hiding values that are no secret after all."""
        with self._lock:
            self._replace(self._known | dict.fromkeys(secrets, False))

    def _replace(self, known: dict[Secret, bool]) -> None:
        public = {(secret.prefix, secret.value) for secret, hidden in known.items() if not hidden}
        self._known = known
        self.hidden = tuple(s for s in known if s.own or (s.prefix, s.value) not in public)
        tokens = (_COMMON_START.sub("", secret.value, count=1) for secret in self.hidden)
        self._tokens = "\0".join(filter(_TOKEN.fullmatch, tokens))

    def redact(self, text: str) -> str:
        return _hide(text, [*_values_in(text, self.hidden), *self._fragments(text)])

    def redact_own(self, text: str) -> str:
        """Hide agentflow's own keys, and leave the project's values."""
        return _hide(text, _values_in(text, (secret for secret in self.hidden if secret.own)))

    def redact_json(self, document: str) -> str:
        """Redact the strings of a JSON document. A model's messages are sealed instead."""
        if not self.hidden:
            return document
        data = json.loads(document)
        redacted = self._redact_data(data)
        return document if redacted == data else json.dumps(redacted, separators=(",", ":"))

    def _redact_data(self, data: Any, *, sealing: bool = False) -> Any:
        if isinstance(data, str):
            return self.seal(data) if sealing else self.redact(data)
        # Comprehensions would take two frames for each level, too many for deeply nested output.
        if isinstance(data, list):
            items = []
            for item in data:
                items.append(self._redact_data(item, sealing=sealing))
            return items
        if not isinstance(data, dict) or data.keys() == {"media_type", "base64"}:
            return data
        sealing = sealing or (data.get("role") == "assistant" and "calls" in data)
        fields = {}
        for key, value in data.items():
            # A key is either the name of a field, or data such as a path or the id of a test.
            name = key if _FIELD_NAME.fullmatch(key) else self.redact(key)
            fields[name] = self._redact_data(value, sealing=sealing)
        return fields

    def seal(self, text: str) -> str:
        """Replace each secret with a reference, which `unseal` turns back into the same text."""
        places = [place for secret in self.hidden for place in secret.places(text)]
        pieces, done = [], 0
        for start, end in sorted(places, key=lambda place: (place[0], -place[1])):
            if start >= done:
                pieces += [text[done:start], _reference(text[start:end])]
                done = end
        return "".join(pieces) + text[done:]

    def unseal(self, text: str) -> str:
        """A secret that is no longer known here becomes the marker."""
        if not _REFERENCE.search(text):
            return text
        known = {_reference(one): one for secret in self._known for one in secret.spellings}
        return _REFERENCE.sub(lambda found: known.get(found[0], REDACTED), text)

    def _fragments(self, text: str) -> Iterator[tuple[int, int]]:
        """The parts of tokens that are left on either side of a cut."""
        tokens = self._tokens
        if not tokens or ("…" not in text and "..." not in text):
            return
        for cut in _ELLIPSIS.finditer(text):
            start, end = cut.span()
            while start and text[start - 1 : cut.start()] in tokens:
                start -= 1
            while end < len(text) and text[cut.end() : end + 1] in tokens:
                end += 1
            sides = ((start, cut.start()), (cut.end(), end))
            yield from (side for side in sides if side[1] - side[0] >= _MIN_FRAGMENT_CHARS)


def _values_in(text: str, secrets: Iterable[Secret]) -> Iterator[tuple[int, int]]:
    for secret in secrets:
        for start, end in secret.places(text):
            yield (end - len(secret.value) if secret.prefix else start), end


def _hide(text: str, places: Iterable[tuple[int, int]]) -> str:
    """Places that overlap become one marker. Line ends stay, so that line numbers hold."""
    merged: list[list[int]] = []
    for start, end in sorted(places):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    pieces, done = [], 0
    for start, end in merged:
        pieces += [text[done:start], re.sub(r"[^\r\n]+", REDACTED, text[start:end])]
        done = end
    return "".join(pieces) + text[done:]


def _reference(spelling: str) -> str:
    from hashlib import sha256

    return f"[secret-sha256-{sha256(spelling.encode(errors='replace')).hexdigest()[:32]}]"
