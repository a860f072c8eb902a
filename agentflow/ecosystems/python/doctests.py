"""Python's doctests, which lie in the file that they test."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from agentflow.ecosystems.doctests import with_old_examples
from agentflow.ecosystems.parser import parse

GRAMMAR = "python.language"
_EXAMPLE = re.compile(rb"^[ \t]*>>>.*(?:\n(?![ \t]*(?:>>>|\r?$)).*)*", re.MULTILINE)
_DEFINITIONS = ("function_definition", "class_definition")


def with_old_doctests(new: bytes, old: bytes) -> bytes:
    return with_old_examples(new, old, _docstrings, _examples)


def _examples(docstring: bytes) -> list[bytes]:
    return _EXAMPLE.findall(docstring.lstrip(b"r").strip(b"\"'"))


def _docstrings(source: bytes) -> dict[bytes, slice]:
    """The key is the dotted name of the function or class, and is empty for the module."""
    root = parse(GRAMMAR, source)
    found = {}
    for name, body in [(b"", root), *_bodies(root, b"")]:
        first = next((node for node in body.named_children if node.type != "comment"), None)
        if first and first.type == "expression_statement" and first.children[0].type == "string":
            found[name] = slice(first.start_byte, first.end_byte)
    return found


def _bodies(parent: Node, prefix: bytes) -> Iterator[tuple[bytes, Node]]:
    for node in parent.named_children:
        name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
        if node.type in _DEFINITIONS and name and body:
            yield prefix + _text(name), body
            yield from _bodies(body, prefix + _text(name) + b".")
        elif node.type.endswith(("_statement", "_clause", "_definition", "block")):
            yield from _bodies(node, prefix)


def _text(node: Node) -> bytes:
    return node.text or b""
