"""Parses source files with tree-sitter."""

import importlib
import math
import time
from functools import cache
from posixpath import splitext

from tree_sitter import Language, Node, Parser

from agentflow.ecosystems.registry import ecosystem_of

_MAX_PARSE_SECONDS = 0.5


def grammar_of(path: str) -> str | None:
    return ecosystem_of(path).syntax.grammars.get(splitext(path)[1])


def parse(grammar: str, source: bytes) -> Node:
    """A grammar can take quadratic time, so the source ends early once the time is spent."""
    parser = Parser(_language(grammar))
    deadline = time.thread_time() + _MAX_PARSE_SECONDS

    def read(at: int, _: object) -> bytes:
        return source[at : at + 4096] if time.thread_time() < deadline else b""

    tree = parser.parse(read)
    deadline = math.inf  # Nodes get their text through `read` too.
    return tree.root_node


def text_of(node: Node) -> str:
    """Bytes that are not UTF-8 stay distinct, so that two texts compare as their bytes do."""
    return (node.text or b"").decode(errors="surrogateescape")


@cache
def _language(grammar: str) -> Language:
    package, function = grammar.split(".")
    return Language(getattr(importlib.import_module(f"tree_sitter_{package}"), function)())
