"""Where each value of a YAML text lies, and the splices that change one and nothing around it.

To load and dump the whole document would change its spacing, folding and nulls. So ruamel.yaml's
round trip only finds the values, and writes the new ones.
"""

import io
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events, tokens
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.scalarstring import (
    DoubleQuotedScalarString,
    LiteralScalarString,
    SingleQuotedScalarString,
)

_LINE_END = re.compile(r"\r\n|\n|\r")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_COLON = re.compile(r"\s*:")
_COMMENT = re.compile(r"[ \t]*(?<!\S)#[^\r\n]*")
_AFTER_ITEM = re.compile(r"([ \t]*,)?([ \t]*(?:#[^\r\n]*)?)(?=[\r\n])")
_BLOCK_HEADER = re.compile(r"([|>][0-9]?)\+?")
_AFTER_BLANK_LINE = re.compile(r"(\r\n|\n|\r)([ \t]*\1)\Z")
# Any other text is quoted, so that no version of YAML reads it as a number, a date or a boolean.
_PLAIN = re.compile(r"(?!(true|false|null|yes|no|on|off|y|n)\Z)[^\W\d][^:?]*", re.IGNORECASE)


@dataclass(frozen=True)
class Verbatim:
    """A number, a boolean or a null, to be written as the user spelt it."""

    text: str


@dataclass(eq=False)
class Node:
    kind: str  # "mapping", "list", "scalar" or "alias".
    start: int
    end: int
    anchor: str | None  # An alias has the one that it names.
    text: str = ""
    style: str | None = None
    flow: bool = False
    parent: "Node | None" = None
    key: "Node | None" = None
    children: list["Node"] = field(default_factory=list)

    def child(self, step: str | int) -> "Node | None":
        if self.kind == "list":
            return self.children[int(step)]
        return next((one for one in self.children if one.key and one.key.text == step), None)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class YamlSource:
    """The text must end with a line end. Each change returns the new text."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._newline = found[0] if (found := _LINE_END.search(text)) else "\n"
        # Our reader takes a tab between words, as the standard does, and this parser does not.
        spaced = text.replace("\t", " ")
        self._dashes, self._commas, self._comments = _scan(spaced)
        stream = iter(YAML().parse(spaced))
        first = next((event for event in stream if isinstance(event, events.NodeEvent)), None)
        self.root = self._read(first, stream) if first else Node("scalar", 0, 0, None)
        nested = [node for node in self.root.walk() if node.key and node.children and not node.flow]
        steps = {
            node.kind: self._column(node.children[0]) - self._column(node)
            for node in reversed(nested)
        }
        self._indent = min(max(steps.get("mapping", 2), 2), 8)
        self._dash_indent = steps.get("list", self._indent)

    def _read(self, event: Any, stream: Iterator[Any]) -> Node:
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, events.AliasEvent):
            return Node("alias", start, end, event.anchor)
        if isinstance(event, events.ScalarEvent):
            if event.style in ("|", ">") and event.value.endswith("\n\n"):
                end -= len(self._newline)  # The blank lines of a `|+` block are part of its value.
            else:
                end = start + len(self.text[start:end].rstrip(" \t\r\n"))
            return Node("scalar", start, end, event.anchor, event.value, event.style)
        kind = "mapping" if isinstance(event, events.MappingStartEvent) else "list"
        node = Node(kind, start, end, event.anchor, flow=bool(event.flow_style))
        while not isinstance(event := next(stream), events.CollectionEndEvent):
            key = self._read(event, stream) if kind == "mapping" else None
            child = self._read(next(stream) if key else event, stream)
            child.parent, child.key = node, key
            if key and child.start == child.end:
                end = self._after_key(key)
                # Between brackets, a colon needs its space before a comma.
                child.start = child.end = end + (node.flow and self.text[end - 1 : end + 1] == ": ")
            node.children.append(child)
        node.end = event.end_mark.index if node.flow else node.children[-1].end
        return node

    def comments(self, node: Node | None = None) -> list[str]:
        """All of them, or those that go when this entry is removed."""
        start, end = self._extent(node) if node else (0, len(self.text))
        return [self.text[a:b].strip() for a, b in self._comments_in(start, end)]

    def replace(self, node: Node, value: Any) -> str:
        if not node.parent:  # The file has nothing but comments.
            return self.text + self._dump(_styled(value), 0) + self._newline
        in_flow = node.parent.flow
        value = _styled(value, node.style, block=not (in_flow or self._is_followed(node)))
        if in_flow:
            written = self._dump_flow({"k": value}).removeprefix("k: ")
            if node.key and node.start == node.end:
                return self._splice(node.key.end, node.end, f": {written}")
            return self._splice(node.start, node.end, written)
        holder = {"k": value} if node.key else [value]
        written = self._dump(holder, self._column(node))
        return self._set_block(node, written.removeprefix("k:" if node.key else "-"))

    def inherit(self, alias: Node) -> str:
        """Turn the alias of a mapping into a merge, beside which other keys can stand."""
        merge = f"<<: *{alias.anchor}"
        if not alias.key or (alias.parent and alias.parent.flow):
            return self._splice(alias.start, alias.end, f"{{{merge}}}")
        margin = " " * (self._column(alias) + self._indent)
        return self._set_block(alias, self._newline + margin + merge)

    def add(self, node: Node, entry: dict[str, Any] | list[Any]) -> str:
        """Append to a mapping or a list."""
        if not node.children:
            written = self._dump_flow(_styled(entry, block=False))
            return self._splice(node.end - 1, node.end - 1, written)
        last = node.children[-1]
        column, start = self._column(last), self._entry_start(last)
        margin = " " * column
        if node.flow:
            on_own_line = self._starts_line(last)
            gap = self._newline + margin if on_own_line else " "
            written = self._dump_flow(_styled(entry, last.style, block=False))
            if on_own_line and (after := _AFTER_ITEM.match(self.text, last.end)):
                comma, comment = after.groups("")
                return self._splice(last.end, after.end(), f",{comment}{gap}{written}{comma}")
            return self._splice(last.end, last.end, f",{gap}{written}")
        is_spaced = node.children[1:] and _AFTER_BLANK_LINE.search(self.text, 0, start - column)
        gap = self._newline * (2 if is_spaced else 1)
        end = self._entry_end(last)
        styled = _styled(entry) if isinstance(entry, dict) else [_styled(entry[0])]
        return self._splice(end, end, gap + margin + self._dump(styled, column))

    def remove(self, node: Node) -> str:
        parent = node.parent
        assert parent
        if parent.flow:
            return self._remove_from_flow(node, parent)
        empty: Any = {} if node.key else []
        start, end = self._extent(node)
        if not self._starts_line(node):  # It follows a dash.
            if len(parent.children) == 1:
                return self.replace(parent, empty)
            return self._splice(start, self._entry_start(parent.children[1]), "")
        line_start = start - self._column(node)
        blank = _AFTER_BLANK_LINE.search(self.text, 0, line_start)
        text = self._splice(blank.start(2) if blank else line_start, self._next_line(end), "")
        if len(parent.children) > 1 or not parent.parent:
            return text
        rest = YamlSource(text)
        return rest.replace([*rest.root.walk()][[*self.root.walk()].index(parent)], empty)

    def _remove_from_flow(self, node: Node, parent: Node) -> str:
        start, end = self._extent(node)
        index = parent.children.index(node)
        before = parent.children[index - 1].end if index else start
        after = self._entry_start(one[0]) if (one := parent.children[index + 1 :]) else parent.end
        commas = [at for at in self._commas if before <= at < start or node.end <= at < after]
        if self._has_own_lines(node):
            start, end = start - self._column(node), self._next_line(end)
        elif index and not self._comments_in(before, start):
            return self._splice(before, end, "")
        elif one and not self._comments_in(end, after):
            return self._splice(start, after, "")
        # One comma goes with it: the one after it, or else the one before.
        gone = {*range(start, end), *commas[-1:]}
        return "".join(char for at, char in enumerate(self.text) if at not in gone)

    def chomp_last_block(self) -> str:
        """Give the `|` or `>` block that ends the text a `-`, so that it has no last line end."""
        start = [*self.root.walk()][-1].start
        return self.text[:start] + _BLOCK_HEADER.sub(r"\1-", self.text[start:], count=1)

    def rename(self, mapping: Node, names: Mapping[str, str]) -> str:
        text = self.text
        for key in (child.key for child in reversed(mapping.children)):
            if key and names.get(key.text, key.text) != key.text:
                written = self._dump_flow([_styled(names[key.text], key.style, block=False)])
                text = text[: key.start] + written + text[key.end :]
        return text

    def _set_block(self, node: Node, written: str) -> str:
        """Replace what follows a key or a dash. The comment of that line stays on it."""
        start = self._after_key(node.key) if node.key else self._entry_start(node) + 1
        first, *rest = written.split(self._newline)
        if self._comments_in(start, node.start) and (node.flow or not node.children):
            start, first = node.start, first.lstrip()  # The value stays below those comments.
        elif first and (gap := self.text[start : node.start]) and not gap.strip(" \t"):
            first = gap + first.lstrip()
        end = self._line_end(node.end)
        comment = "".join(self.text[a:b] for a, b in self._comments_in(start, end)[:1])
        return self._splice(start, end, self._newline.join([first + comment, *rest]))

    def _comments_in(self, start: int, end: int) -> list[tuple[int, int]]:
        return [span for span in self._comments if start < span[1] <= end]

    def _extent(self, node: Node) -> tuple[int, int]:
        """Where an entry lies, with its own comments."""
        start = self._entry_start(node)
        if not (node.parent and node.parent.flow):
            return start, self._entry_end(node)
        return start, self._line_end(node.end) if self._has_own_lines(node) else node.end

    def _starts_line(self, node: Node) -> bool:
        start = self._entry_start(node)
        return not self.text[start - self._column(node) : start].strip()

    def _has_own_lines(self, item: Node) -> bool:
        return self._starts_line(item) and bool(_AFTER_ITEM.match(self.text, item.end))

    def _after_key(self, key: Node) -> int:
        return colon.end() if (colon := _COLON.match(self.text, key.end)) else key.end

    def _entry_start(self, node: Node) -> int:
        if node.key or not node.parent or node.parent.flow:
            return (node.key or node).start
        return self._dashes[bisect_left(self._dashes, node.start) - 1]

    def _column(self, node: Node) -> int:
        start = self._entry_start(node)
        return start - max(self.text.rfind(end, 0, start) for end in "\r\n") - 1

    def _line_end(self, index: int) -> int:
        rest = _REST_OF_LINE.match(self.text, index)
        assert rest
        return rest.end()

    def _next_line(self, index: int) -> int:
        line_end = _LINE_END.search(self.text, index)
        assert line_end
        return line_end.end()

    def _entry_end(self, node: Node) -> int:
        """The comments below an entry belong to it, if they are indented further."""
        deeper = re.compile(rf"(\s*[\r\n] {{{self._column(node) + 1},}}#[^\r\n]*)*")
        comments = deeper.match(self.text, self._line_end(node.end))
        assert comments
        return comments.end()

    def _is_followed(self, node: Node) -> bool:
        """Whether a comment follows that would become a line of a `|` block."""
        return self._entry_end(node) > self._line_end(node.end)

    def _splice(self, start: int, end: int, text: str) -> str:
        return self.text[:start] + text + self.text[end:]

    def _dump(self, data: Any, column: int) -> str:
        """Every line but the first is indented to the column."""
        yaml, output = YAML(), io.StringIO()
        yaml.width = 2**30
        dash = self._dash_indent if isinstance(data, dict) else 0
        yaml.indent(mapping=self._indent, sequence=dash + 2, offset=dash)
        yaml.representer.add_representer(type(None), _write_null)
        yaml.representer.add_representer(Verbatim, _write_verbatim)
        yaml.dump(data, output)
        first, *rest = output.getvalue().removesuffix("\n").split("\n")
        return self._newline.join([first, *(line and " " * column + line for line in rest)])

    def _dump_flow(self, entries: dict[str, Any] | list[Any]) -> str:
        """The entries as they stand between brackets."""
        holder = CommentedMap(entries) if isinstance(entries, dict) else CommentedSeq(entries)
        holder.fa.set_flow_style()
        return self._dump(holder, 0)[1:-1]


def _scan(text: str) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    """Where the lists' dashes, the commas and the comments are. Only the scanner can tell."""
    dashes, commas, masked = [], [], list(text)
    for token in YAML().scan(text):
        start, end = token.start_mark.index, token.end_mark.index
        if isinstance(token, tokens.BlockEntryToken):
            dashes.append(start)
        elif isinstance(token, tokens.FlowEntryToken):
            commas.append(start)
        elif isinstance(token, tokens.ScalarToken):
            if token.style in ("|", ">") and (line_end := _LINE_END.search(text, start)):
                start = line_end.end()  # The line of the `|` may have a comment.
            masked[start:end] = re.sub(r"[^\r\n]", "x", text[start:end])
    return dashes, commas, [comment.span() for comment in _COMMENT.finditer("".join(masked))]


def _write_verbatim(representer: Any, value: Verbatim) -> Any:
    tag = YAML().resolver.resolve(ScalarNode, value.text, (True, False))
    return representer.represent_scalar(tag, value.text)


def _write_null(representer: Any, _: None) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:null", "null")


def _styled(value: Any, style: str | None = None, *, block: bool = True) -> Any:
    """The value in the types that tell ruamel.yaml how to write it. `style` is the old quote."""
    if isinstance(value, dict):
        return {_styled(k, block=False): _styled(v, block=block) for k, v in value.items()}
    if isinstance(value, list):
        items = CommentedSeq(_styled(item, style, block=block) for item in value)
        if all(isinstance(item, str) and len(item.split()) == 1 for item in value):
            items.fa.set_flow_style()
        return items
    if not isinstance(value, str):
        return value
    is_lines = value.replace("\n", "").isprintable() and value.removesuffix("\n") == value.strip()
    if block and is_lines and value.strip() and ("\n" in value or style in ("|", ">")):
        return LiteralScalarString(value)
    if style == '"' or not value.isprintable():
        return DoubleQuotedScalarString(value)
    return value if style != "'" and _PLAIN.fullmatch(value) else SingleQuotedScalarString(value)
