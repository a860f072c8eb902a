"""Python's doctests, which lie in the file that they test."""

import re
from collections import Counter
from collections.abc import Iterator

from tree_sitter import Node

from agentflow.ecosystems.parser import parse

GRAMMAR = "python.language"
_EXAMPLE = re.compile(rb"^[ \t]*>>>.*(?:\n(?![ \t]*(?:>>>|\r?$)).*)*", re.MULTILINE)
_DEFINITIONS = ("function_definition", "class_definition")


def with_old_doctests(new: bytes, old: bytes) -> bytes:
    """The new source, with the old docstring wherever an example was edited or removed."""
    before, after = _docstrings(old), _docstrings(new)
    for name in sorted(before.keys() & after.keys(), key=lambda name: -after[name].start_byte):
        if not _examples(before[name]) <= _examples(now := after[name]):
            new = new[: now.start_byte] + _text(before[name]) + new[now.end_byte :]
    return new


def _docstrings(source: bytes) -> dict[bytes, Node]:
    """The key is the dotted name of the function or class, and is empty for the module."""
    root = parse(GRAMMAR, source)
    found = {}
    for name, body in [(b"", root), *_bodies(root, b"")]:
        first = next((node for node in body.named_children if node.type != "comment"), None)
        if first and first.type == "expression_statement" and first.children[0].type == "string":
            found[name] = first
    return found


def _bodies(parent: Node, prefix: bytes) -> Iterator[tuple[bytes, Node]]:
    for node in parent.named_children:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if node.type in _DEFINITIONS and name and body:
            yield prefix + _text(name), body
            yield from _bodies(body, prefix + _text(name) + b".")
        elif node.type.endswith(("_statement", "_clause", "_definition", "block")):
            yield from _bodies(node, prefix)


def _examples(docstring: Node) -> Counter[tuple[bytes, ...]]:
    text = _text(docstring).lstrip(b"r").strip(b"\"'")
    return Counter(tuple(example.split()) for example in _EXAMPLE.findall(text))


def _text(node: Node) -> bytes:
    return node.text or b""
