"""What a source file defines and imports, by tree-sitter.

Only the outer levels of a tree are visited, and without queries: compiling one for a large
grammar takes longer than mapping a small repository.
"""

import importlib
import math
import re
import sys
import time
from collections.abc import Iterator
from functools import cache
from posixpath import splitext
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

_GRAMMARS = {
    suffix: grammar
    for grammar, suffixes in {
        "python.language": ".py .pyi",
        "javascript.language": ".js .jsx .mjs .cjs",
        "typescript.language_typescript": ".ts .mts .cts",
        "typescript.language_tsx": ".tsx",
        "go.language": ".go",
        "rust.language": ".rs",
        "java.language": ".java",
        "c.language": ".c",
        "cpp.language": ".h .cc .cpp .cxx .hh .hpp",
        "c_sharp.language": ".cs",
        "ruby.language": ".rb",
    }.items()
    for suffix in suffixes.split()
}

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
_IMPORT = re.compile(
    r"import_(statement|from_statement|declaration)|use_declaration|mod_item|preproc_include"
    r"|export_statement|(lexical|variable)_declaration|call"
)
_QUOTED = r"""\s*["']([^"'\s]+)["']"""
_MAX_PARSE_SECONDS = 0.5


class Outline(NamedTuple):
    symbols: list[str]  # Such as "parse" and "Order(add, total)".
    imports: list[str]  # With "/" between their parts. Relative ones begin with ".".


def is_source(path: str) -> bool:
    return splitext(path)[1] in _GRAMMARS and not path.endswith(".min.js")


def outline(path: str, source: bytes) -> Outline:
    grammar = _GRAMMARS[splitext(path)[1]]
    members: dict[str, list[str]] = {}
    imports: list[str] = []
    for node in _outer(_parse(grammar, source)):
        if _IMPORT.fullmatch(node.type):
            imports += _imports(grammar.partition(".")[0], node)
        for name, inner in _definitions(node):
            members.setdefault(name, []).extend(inner)
    symbols = [
        f"{name}({', '.join(dict.fromkeys(inner))})" if inner else name
        for name, inner in members.items()
        if name and not name.startswith("_")
    ]
    return Outline(symbols, list(dict.fromkeys(imports)))


def parse(path: str, source: bytes) -> Node | None:
    """None for a language that has no grammar here."""
    grammar = _GRAMMARS.get(splitext(path)[1])
    return _parse(grammar, source) if grammar else None


def _parse(grammar: str, source: bytes) -> Node:
    """A grammar can take quadratic time, so the source ends early once the time is spent."""
    parser = Parser(_language(grammar))
    deadline = time.thread_time() + _MAX_PARSE_SECONDS

    def read(at: int, _: object) -> bytes:
        return source[at : at + 4096] if time.thread_time() < deadline else b""

    tree = parser.parse(read)
    deadline = math.inf  # Nodes get their text through `read` too.
    return tree.root_node


@cache
def _language(grammar: str) -> Language:
    package, function = grammar.split(".")
    return Language(getattr(importlib.import_module(f"tree_sitter_{package}"), function)())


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
    while inner and inner.type != "function_declarator":  # A prototype in C or C++.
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


def _imports(language: str, node: Node) -> list[str]:
    text = _text(node)
    match language:
        case "python":
            return _python_imports(re.sub(r"#.*|\s+as\s+\w+", "", text))
        case "rust":
            return _rust_imports(text)
        case "java":
            return [name.replace(".", "/") for name in re.findall(r"\w+(?:\.\w+)+", text)]
        case "ruby":
            found = re.match(rf"require(_relative)?\(?{_QUOTED}", text)
            return [("./" if found[1] else "") + found[2]] if found else []
        case "javascript" | "typescript":
            names = re.findall(rf"(?:\bfrom|^import|\brequire\(){_QUOTED}", text)
            # Any other name is a package's. "@/" and "~/" are the usual aliases of the top.
            return [re.sub(r"^[@~]/", "", n) for n in names if n.startswith((".", "@/", "~/"))]
        case _:
            return re.findall(r'["<]([\w./-]+)[">]', text)


def _python_imports(text: str) -> list[str]:
    found = re.match(r"(?s)(?:from\s*(\.*)([\w.]*)\s+)?import\b(.*)", text)
    if not found:
        return []
    dots, package, names = found.groups("")
    start = ["."] + [".."] * (len(dots) - 1) if dots else []
    return [
        "/".join([*start, *filter(None, f"{package}.{name}".split("."))])
        for name in re.findall(r"[\w.]+|\*", names)
        if dots or (package or name).partition(".")[0] not in sys.stdlib_module_names
    ]


def _rust_imports(text: str) -> list[str]:
    if module := re.fullmatch(r"(?:pub\S* )?mod (\w+);", text):
        return [f"./{module[1]}"]
    used = re.match(r"(?s)(?:pub\S* )?use (?:crate|super|self)::([\w:]*)(.*)", text)
    if not used:
        return []
    rests = re.findall(r"[{,]\s*([\w:]+)", used[2]) or [""]
    return [(used[1] + rest).strip(":").replace("::", "/") for rest in rests]
