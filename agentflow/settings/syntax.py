"""YAML and JSON text as a Document.

Both become one stream of tokens, so both get line numbers, limits and a check for repeated keys.
Plain YAML words are read as in JSON: `off`, `no` and `2027-01-04` stay text.
"""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

from agentflow.core.errors import InputError
from agentflow.settings.document import Document, Where, error_at

MAX_DEPTH = 50
MAX_VALUES = 200_000  # Keys and values, with every alias written out.
MAX_EXPANDED_CHARS = 20_000_000

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,300})(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?")
_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_JSON_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_JSON_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])")
_JSON_TOKEN = re.compile(rf'{_STRING}|[\n{{}}\[\]]|[^\s,:{{}}\[\]"]+')
_CUT_AT_HASH = re.compile(r" +#[0-9]")
_NO_BREAK_SPACE = re.compile(r"(?:^-?|:)\xa0")
_TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep."


class _Token(NamedTuple):
    kind: Literal["mapping", "list", "end", "text", "plain"]
    line: int
    text: str = ""


def parse_yaml(text: str, name: str) -> Document:
    return _DocumentBuilder(name, _YamlTokens(text, name).read()).build()


def parse_json(text: str, name: str) -> Document:
    """Comments and trailing commas are allowed, as editors write them."""
    for extra in (_JSON_COMMENT, _JSON_LAST_COMMA):
        text = extra.sub(lambda match: match[1] or "\n" * match[0].count("\n") or " ", text)
    try:
        json.loads(text if text.strip() else "null", parse_int=str)
    except json.JSONDecodeError as error:
        cause = f"This is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
        cure = "Check the commas and brackets, and put text in straight double quotes."
        raise error_at(name, error.lineno, cause, cure, code="bad_syntax") from None
    except RecursionError:
        raise error_at(name, None, _TOO_DEEP, code="input_too_large") from None
    return _DocumentBuilder(name, _json_tokens(text)).build()


def _json_tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _JSON_TOKEN.finditer(text):
        word = match[0]
        if word == "\n":
            line += 1
        elif word in "{[":
            yield _Token("mapping" if word == "{" else "list", line)
        elif word in "}]":
            yield _Token("end", line)
        elif word.startswith('"'):
            yield _Token("text", line, json.loads(word))
        else:
            yield _Token("plain", line, word)


class _YamlTokens:
    """The parser's events as tokens, with each alias replaced by what it stands for."""

    def __init__(self, text: str, name: str) -> None:
        self.text = text
        self.name = name
        self._error = partial(error_at, name, code="bad_syntax")
        self.given: list[_Token] = []
        self.anchors: dict[str, slice] = {}
        self.open: list[tuple[str | None, int]] = []

    def read(self) -> Iterator[_Token]:
        import yaml

        try:
            for event in yaml.parse(self.text, yaml.CSafeLoader):
                tokens = self._tokens(type(event).__name__, event)
                self.given += tokens
                yield from tokens
        except yaml.MarkedYAMLError as error:
            raise self._explain(error) from None
        except yaml.reader.ReaderError as error:
            line = self.text.encode().count(b"\n", 0, error.position) + 1
            raise self._error(line, "There is a control character.", "Remove it.") from None

    def _tokens(self, kind: str, event: Any) -> list[_Token]:
        line, here = event.start_mark.line + 1, len(self.given)
        if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
            cause = f"A value that starts with '!' is a YAML tag ({event.tag})."
            raise self._error(line, cause, "Put it in quotes.")
        if kind == "ScalarEvent":
            if event.anchor:
                self.anchors[event.anchor] = slice(here, here + 1)
            return [self._scalar(event, line)]
        if kind in ("MappingStartEvent", "SequenceStartEvent"):
            self.open.append((event.anchor, here))
            return [_Token("mapping" if kind == "MappingStartEvent" else "list", line)]
        if kind in ("MappingEndEvent", "SequenceEndEvent"):
            anchor, start = self.open.pop()
            if anchor:
                self.anchors[anchor] = slice(start, here + 1)
            return [_Token("end", line)]
        if kind != "AliasEvent":
            return []
        if event.anchor not in self.anchors:
            cause = f"The alias *{event.anchor} names no anchor above it."
            raise self._error(line, cause, "If it is a glob, put it in quotes.")
        return self.given[self.anchors[event.anchor]]

    def _scalar(self, event: Any, line: int) -> _Token:
        if event.style or event.tag:
            return _Token("text", line, event.value)
        if _NO_BREAK_SPACE.search(event.value):
            cause = "This has no-break spaces, as text copied from a web page may."
            raise self._error(line, cause, "Retype them.")
        if " " in event.value and _CUT_AT_HASH.match(self.text, event.end_mark.index):
            cause = "YAML reads this '#' as the start of a comment, which cuts the text short."
            raise self._error(event.end_mark.line + 1, cause, "Put the text in quotes.")
        return _Token("plain", line, event.value)

    def _explain(self, error: Any) -> InputError:
        if "nesting depth" in error.problem:  # The parser reads ahead, and has its own limit.
            line = error.problem_mark.line + 1
            return error_at(self.name, line, _TOO_DEEP, code="input_too_large")
        unclosed = "end of stream" in error.problem or "simple key" in (error.context or "")
        mark = error.context_mark if unclosed and error.context_mark else error.problem_mark
        row = "".join(self.text.split("\n")[mark.line : mark.line + 1])
        if re.match(r" *\t", row):
            return self._error(mark.line + 1, "This line is indented by a tab.", "Use spaces.")
        if row.startswith("```"):
            return self._error(mark.line + 1, "This is a Markdown fence.", "Remove it.")
        cure = "Check the indentation, and put quotes around text with ': ' or a leading symbol."
        if (start := error.context_mark) and start.line < mark.line:
            cure = f"The part that it belongs to starts on line {start.line + 1}. {cure}"
        return self._error(mark.line + 1, f"This is not valid YAML: {error.problem}.", cure)


class _DocumentBuilder:
    def __init__(self, name: str, tokens: Iterator[_Token]) -> None:
        self.document = Document(name)
        self._error = partial(error_at, name)
        self.tokens = self._limited(tokens)

    def build(self) -> Document:
        if first := next(self.tokens, None):
            self.document.data = self._value(first, ())
        for token in self.tokens:
            if token.kind != "plain" or token.text:
                cause = "A second document starts here."
                raise self._error(token.line, cause, "Remove the '---'.", code="bad_syntax")
        return self.document

    def _limited(self, tokens: Iterator[_Token]) -> Iterator[_Token]:
        values = chars = 0
        for token in tokens:
            values += token.kind != "end"
            chars += len(token.text)
            if values > MAX_VALUES or chars > MAX_EXPANDED_CHARS:
                limit = f"{MAX_VALUES:,} values or {MAX_EXPANDED_CHARS:,} characters"
                cause = f"With any aliases written out, this passes {limit}."
                raise self._error(token.line, cause, code="input_too_large")
            yield token

    def _children(self) -> Iterator[_Token]:
        while (token := next(self.tokens)).kind != "end":
            yield token

    def _value(self, token: _Token, where: Where) -> Any:
        if len(where) > MAX_DEPTH:
            raise self._error(token.line, _TOO_DEEP, code="input_too_large")
        self.document.lines.setdefault(where, token.line)
        if token.kind == "mapping":
            return self._mapping(where)
        if token.kind == "list":
            return [self._value(item, (*where, n)) for n, item in enumerate(self._children())]
        is_number = _NUMBER.fullmatch(token.text)
        if token.kind == "text" or not (is_number or token.text.lower() in _WORDS):
            return token.text
        self.document.spelling[where] = token.text
        return json.loads(token.text) if is_number else _WORDS[token.text.lower()]

    def _mapping(self, where: Where) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for key in self._children():
            if key.kind in ("mapping", "list"):
                cure = "Put quotes around a value that starts with '{{'."
                raise self._error(key.line, "A key must be text.", cure, code="bad_syntax")
            inside = (*where, key.text)
            if key.text in own:
                cause = f"{key.text!r} is given again, after line {self.document.lines[inside]}."
                raise self._error(key.line, cause, "Keep one of them.", code="duplicate_key")
            self.document.lines[inside] = key.line
            own[key.text] = self._value(next(self.tokens), inside)
        return self._inherit(own, where) if "<<" in own else own

    def _inherit(self, own: dict[str, Any], where: Where) -> dict[str, Any]:
        """Apply YAML's merge key, where a mapping's own keys win and then the earliest parent."""
        parents = own.pop("<<")
        is_list = isinstance(parents, list)
        for index, parent in enumerate(parents if is_list else [parents]):
            if not isinstance(parent, dict):
                cause = "'<<' takes a mapping or a list of them."
                raise self.document.error((*where, "<<"), cause, code="bad_syntax")
            source = (*where, "<<", index) if is_list else (*where, "<<")
            for key in parent.keys() - own.keys():
                self._copy_spelling(parent[key], (*source, key), (*where, key))
            own = {**parent, **own}
        return own

    def _copy_spelling(self, value: Any, source: Where, target: Where) -> None:
        if source in self.document.spelling:
            self.document.spelling[target] = self.document.spelling[source]
        elif isinstance(value, dict | list):
            for step, part in value.items() if isinstance(value, dict) else enumerate(value):
                self._copy_spelling(part, (*source, step), (*target, step))
