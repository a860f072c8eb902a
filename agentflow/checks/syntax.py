"""What an edit did to the tests inside a source file."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from agentflow.git.symbols import parse

_IMPORT = re.compile(r"import_(statement|from_statement|declaration)|use_declaration")
_REQUIRE = re.compile(rb"(const|let|var)\s[\w\s{},:]+=\s*require\([^()]*\)[\w.]*;?")
_SUBMODULE = re.compile(rb"import \w+(\.\w+)+")
_TEST_NAME = re.compile(rb"(test|Test(?!Main$)|Example|Benchmark)\w*|\w+Test(s|Case)?")
_TEST_CALL = re.compile(rb"(it|test|describe|suite|context)\b(?!\.(only|before|after))")
_TEST_ATTRIBUTE = re.compile(rb"#\[(\w+::)?test\b|#\[cfg\(test\)\]|@Test\b")
_WORD = re.compile(rb""""[^"]*"|'[^']*'|[\w.]+|:""")
_RENAMES = {b"as", b":"}


def only_adds_tests(path: str, old: bytes, new: bytes) -> bool:
    """Whether every old test is as it was, with nothing added that could reach into it."""
    before, after = parse(path, old), parse(path, new)
    if not before or not after or after.has_error:
        return False
    leaves = (leaf for leaf in _leaves(before) if "identifier" in leaf.type)
    return _extends(before, after, {_text(leaf) for leaf in leaves})


def split_rust(source: bytes) -> tuple[bytes, bytes]:
    """Rust keeps unit tests in the file that they test. This gives its code, and its tests."""
    root = parse("file.rs", source)
    assert root
    code: list[bytes] = []
    tests: list[bytes] = []
    start, is_test = 0, False
    for node in root.children:
        is_test = is_test or bool(_TEST_ATTRIBUTE.match(_text(node)))
        if node.type != "attribute_item" and "comment" not in node.type:
            (tests if is_test else code).append(source[start : node.end_byte])
            start, is_test = node.end_byte, False
    return b"".join([*code, b"\n"]), b"".join([*tests, b"\n"]) if tests else b""


def _extends(old: Node, new: Node, used: set[bytes]) -> bool:
    if _text(old) == _text(new):
        return True
    if _is_import(old) and _is_import(new):
        words, more = (set(_WORD.findall(_text(node))) for node in (old, new))
        return words <= more and not (more - words) & (used | _RENAMES)
    if old.type == "function_declaration" and b"Output:" in _text(old):
        return False  # In one of Go's examples, a comment is the assertion.
    if old.type != new.type or not old.children or "string" in old.type:
        return False
    waiting = [child for child in reversed(old.children) if "comment" not in child.type]
    for child in new.children:
        if waiting and _extends(waiting[-1], child, used):
            waiting.pop()
        elif not _is_harmless(child, used):
            return False
    return not waiting


def _is_harmless(node: Node, used: set[bytes]) -> bool:
    """Whether it is a comment, a test, or an import of names that the old file did not use."""
    text = _text(node)
    if "comment" in node.type or (node.type == "attribute_item" and _TEST_ATTRIBUTE.match(text)):
        return True
    if _SUBMODULE.fullmatch(text):
        return True
    if _is_import(node):
        module = node.child_by_field_name("module_name")
        names = (leaf for leaf in _leaves(node) if "identifier" in leaf.type)
        bound = {_text(leaf) for leaf in names if not module or leaf.start_byte > module.end_byte}
        return b"*" not in text and not (bound - {b"require"}) & used
    if node.type == "expression_statement":
        return bool(_TEST_CALL.match(text))
    definition = node.child_by_field_name("definition") or node
    name = definition.child_by_field_name("name")
    if not name or _text(name) in used or b"fixture" in text[: name.start_byte - node.start_byte]:
        return False
    marked = (each for each in (node, node.prev_sibling) if each)
    return bool(_TEST_NAME.fullmatch(_text(name))) or any(
        _TEST_ATTRIBUTE.match(_text(each)) for each in marked
    )


def _is_import(node: Node) -> bool:
    return bool(_IMPORT.fullmatch(node.type) or _REQUIRE.fullmatch(_text(node)))


def _leaves(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        children = (current := waiting.pop()).children
        waiting += children
        if not children:
            yield current


def _text(node: Node) -> bytes:
    return node.text or b""
