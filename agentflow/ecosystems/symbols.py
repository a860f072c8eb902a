"""What a source file defines and imports, by tree-sitter.

Only the outer levels of a tree are visited, and without queries: compiling one for a large
grammar takes longer than mapping a small repository.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tree_sitter import Node

from agentflow.ecosystems.parser import grammar_of, parse
from agentflow.ecosystems.registry import ecosystem_of

# The grammars name their nodes alike, so one set of patterns serves them all.
_TYPE = re.compile(
    r"class|(abstract_)?(class|interface|struct|record|trait)_(definition|declaration|specifier|item)"
    r"|impl_item"
)
_DEFINITION = re.compile(
    r"(singleton_)?method|type_(spec|alias)|(function|method)_signature(_item)?|(generator_)?"
    r"(function|method|enum|type|type_alias|macro)_(definition|declaration|specifier|item)"
)
_WRAPPER = re.compile(
    r"module|block|body_statement|declaration_list|decorated_definition|(if|try)_statement"
    r"|(template|namespace|type|ambient)_declaration|namespace_definition|linkage_specification"
    r"|preproc_(if|ifdef|else)|export_statement"
)


class Outline(NamedTuple):
    symbols: list[str]  # Such as "parse" and "Order(add, total)".
    imports: list[str]  # As `Syntax.read_imports` gives them.


def is_source(path: str) -> bool:
    unreadable = ecosystem_of(path).syntax.unreadable_suffixes
    return bool(grammar_of(path)) and not path.endswith(unreadable)


def outline(path: str, source: bytes) -> Outline:
    syntax, grammar = ecosystem_of(path).syntax, grammar_of(path)
    assert grammar
    members: dict[str, list[str]] = {}
    imports: list[str] = []
    for node in _outer(parse(grammar, source)):
        if node.type in syntax.import_nodes:
            imports += syntax.read_imports(_text(node))
        for name, inner in _definitions(node):
            members.setdefault(name, []).extend(inner)
    symbols = [
        f"{name}({', '.join(dict.fromkeys(inner))})" if inner else name
        for name, inner in members.items()
        if name and not name.startswith("_")
    ]
    return Outline(symbols, list(dict.fromkeys(imports)))


def _outer(node: Node, depth: int = 12) -> Iterator[Node]:
    for child in node.named_children:
        yield child
        if depth and _WRAPPER.fullmatch(child.type):
            yield from _outer(child, depth - 1)


def _definitions(node: Node) -> Iterator[tuple[str, list[str]]]:
    if _TYPE.fullmatch(node.type):
        if body := node.child_by_field_name("body"):
            names = (_name(each) for each in _outer(body) if _is_callable(each))
            yield _name(node), [name for name in names if name[:1].isalpha()]
    elif receiver := node.type == "method_declaration" and node.child_by_field_name("receiver"):
        owner = re.search(r"(\w+)(\[.*)?\W*$", _text(receiver))
        yield owner[1] if owner else "", [_name(node)]
    elif _is_callable(node):
        yield _name(node), []
    elif node.type == "lexical_declaration":
        exported = node.parent is not None and node.parent.type == "export_statement"
        for variable in node.named_children:
            value = variable.child_by_field_name("value")
            if exported or (value and "function" in value.type):
                yield _name(variable), []


def _is_callable(node: Node) -> bool:
    if node.type not in ("declaration", "field_declaration"):
        return bool(_DEFINITION.fullmatch(node.type))
    inner: Node | None = node
    while inner and inner.type != "function_declarator":  # A prototype.
        inner = inner.child_by_field_name("declarator")
    return inner is not None


def _name(node: Node) -> str:
    while inner := node.child_by_field_name("declarator"):
        node = inner
    if "identifier" not in node.type:
        named = node.child_by_field_name("type" if node.type == "impl_item" else "name")
        if named is None:
            return ""
        node = named
    name = re.match(r"[\w:$?!]{1,80}", _text(node))
    return name[0] if name else ""


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
