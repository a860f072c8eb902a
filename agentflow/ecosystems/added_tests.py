"""Whether an edit to a test file does nothing but add tests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from tree_sitter import Node

from agentflow.ecosystems.base import Syntax
from agentflow.ecosystems.parser import grammar_of, parse, text_of
from agentflow.ecosystems.registry import ecosystem_of

# These hold for all grammars, and for the conventions that most test frameworks share.
_IMPORT = re.compile(r"import_(statement|from_statement|declaration)|use_declaration")
_TEST_NAME = re.compile(r"(test|Test(?!Main$)|Example|Benchmark)\w*|\w+Test(s|Case)?", re.A)
_TEST_CALL = re.compile(r"(it|test|describe|suite|context)\b(?!\.(only|before|after))", re.A)
_WORD = re.compile(r""""[^"]*"|'[^']*'|[\w.]+|:""")
_RENAMES = {"as", ":"}


def only_adds_tests(path: str, old: bytes, new: bytes) -> bool:
    """Whether every old test is as it was, with nothing added that could affect it."""
    if not (grammar := grammar_of(path)):
        return False
    before, after = parse(grammar, old), parse(grammar, new)
    old_file = _OldFile(ecosystem_of(path).syntax, set(map(text_of, _identifiers(before))))
    return not after.has_error and old_file.extends(before, after)


@dataclass
class _OldFile:
    syntax: Syntax
    names: set[str]  # All that it uses.

    def extends(self, old: Node, new: Node) -> bool:
        if old.text == new.text:
            return True
        if self._is_import(old) and self._is_import(new):
            words, more = (set(_WORD.findall(text_of(node))) for node in (old, new))
            return words <= more and not (more - words) & (self.names | _RENAMES)
        assertion = self.syntax.assertion_comment
        if assertion and old.type == "function_declaration" and re.search(assertion, text_of(old)):
            return False
        if old.type != new.type or not old.children or "string" in old.type:
            return False
        waiting = [child for child in reversed(old.children) if "comment" not in child.type]
        for child in new.children:
            if waiting and self.extends(waiting[-1], child):
                waiting.pop()
            elif not self._is_harmless(child):
                return False
        return not waiting

    def _is_harmless(self, node: Node) -> bool:
        """Whether it is a comment, a test, or an import of names that the old file did not use."""
        if "comment" in node.type or (node.type == "attribute_item" and self._marks_test(node)):
            return True
        if _is_all(node, self.syntax.harmless_statement):
            return True
        if self._is_import(node):
            module = node.child_by_field_name("module_name")
            names = (n for n in _identifiers(node) if not module or n.start_byte > module.end_byte)
            bound = set(map(text_of, names)) - {"require"}
            return "*" not in text_of(node) and not bound & self.names
        if node.type == "expression_statement":
            return bool(_TEST_CALL.match(text_of(node)))
        definition = node.child_by_field_name("definition") or node
        name = definition.child_by_field_name("name")
        if not name or text_of(name) in self.names:
            return False
        if b"fixture" in (node.text or b"")[: name.start_byte - node.start_byte]:
            return False
        marked = any(self._marks_test(each) for each in (node, node.prev_sibling) if each)
        return marked or bool(_TEST_NAME.fullmatch(text_of(name)))

    def _is_import(self, node: Node) -> bool:
        return bool(_IMPORT.fullmatch(node.type)) or _is_all(node, self.syntax.import_call)

    def _marks_test(self, node: Node) -> bool:
        attribute = self.syntax.test_attribute
        return bool(attribute and re.match(attribute, text_of(node)))


def _is_all(node: Node, pattern: str) -> bool:
    return bool(pattern and re.fullmatch(pattern, text_of(node)))


def _identifiers(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        children = (current := waiting.pop()).children
        waiting += children
        if not children and "identifier" in current.type:
            yield current
