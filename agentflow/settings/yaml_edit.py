"""Edits a user's YAML until our reader gives the wanted data, one small splice at a time.

An edit of an anchored value also changes its aliases. They then differ from what is wanted too, so
later steps give them their old values back.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, Literal

from ruamel.yaml.error import YAMLError

from agentflow.core.errors import InputError
from agentflow.settings.document import Document, Where, dotted
from agentflow.settings.syntax import parse_yaml
from agentflow.settings.yaml_source import Node, Verbatim, YamlSource

BOM = "\ufeff"
_MOST_STEPS_AT_ONE_PLACE = 50

Difference = tuple[Literal["add", "remove", "replace"], Where]


def read_source(text: str, name: str) -> Document:
    """Read a file's exact text as `read_document` would read the file."""
    return parse_yaml(text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n"), name)


def edit_yaml(
    text: str,
    name: str,
    wanted: dict[str, Any],
    renames: Mapping[str, Mapping[str, str]] | None = None,
) -> str:
    """`renames` has, for a top-level mapping, the new names of keys that are to keep their place.

    A key that a mapping inherits, and is not to have, becomes null.
    """
    if (read_source(text, name).data or {}) == wanted:
        return text
    body = text.removeprefix(BOM)
    is_unended = bool(body) and not body.endswith(("\n", "\r"))
    newline = "\r\n" if "\r\n" in body else "\r" if "\r" in body else "\n"
    editor = _Editor(name, deepcopy(wanted))
    try:
        ended = _with_line_end(body, newline, name) if is_unended else body
        edited = editor.run(ended, renames or {})
    except (InputError, YAMLError):
        place = f"`{dotted(editor.where)}`" if editor.where else "This file"
        cause = f"{name}: {place} is written in a way that cannot be edited safely."
        raise InputError(cause, "Make this change in an editor.", code="cannot_write") from None
    if is_unended:
        same = next((n for n, char in enumerate(body) if char != ended[n]), len(body))
        has_same_end = edited.endswith(ended[same:])
        old_end, new_end = (body[same:], ended[same:]) if has_same_end else ("", newline)
        shorter = edited.removesuffix(new_end) + old_end
        # The last line end may now be part of a `|` block.
        edited = shorter if read_source(shorter, name).data == editor.wanted else edited
    return BOM * text.startswith(BOM) + edited


def _with_line_end(text: str, newline: str, name: str) -> str:
    ended = text + newline
    is_same = read_source(ended, name).data == read_source(text, name).data
    return ended if is_same else YamlSource(ended).chomp_last_block()


class _Editor:
    def __init__(self, name: str, wanted: dict[str, Any]) -> None:
        self.name, self.wanted = name, wanted
        self.where: Where = ()

    def run(self, text: str, renames: Mapping[str, Mapping[str, str]]) -> str:
        self.text = text
        self._comments_to_keep = Counter(YamlSource(text).comments())
        for key, names in renames.items():
            source = YamlSource(self.text)
            if mapping := source.root.child(key):
                self.text = source.rename(mapping, names)
        self._spelling = read_source(self.text, self.name).spelling
        steps: Counter[Where] = Counter()
        while ((data := read_source(self.text, self.name).data) or {}) != self.wanted:
            action, self.where = _difference(data, self.wanted)
            steps[self.where] += 1
            if steps[self.where] > _MOST_STEPS_AT_ONE_PLACE:
                raise InputError("The edits do not settle.")
            self.text = self._step(YamlSource(self.text), data, action, self.where)
        if self._comments_to_keep - Counter(YamlSource(self.text).comments()):
            raise InputError("A comment would be lost.")
        return self.text

    def _step(self, source: YamlSource, data: Any, action: str, where: Where) -> str:
        node = source.root
        for depth, step in enumerate(where):
            here, is_last = where[:depth], depth == len(where) - 1
            if node.kind == "alias":
                if isinstance(step, str):
                    return source.inherit(node)
                return source.replace(node, self._value(here))
            if is_last and action == "add":
                return self._add(source, node, where)
            if child := node.child(step):
                node = child
            elif not (is_last and action == "remove"):  # It is inherited.
                return self._add(source, node, (*here, step))
            elif isinstance(_at(data, where), dict | None):
                return _remove(source, node.child("<<"))
            else:
                _at(self.wanted, here)[step] = None
                return self._add(source, node, where)
        if action == "remove":
            self._comments_to_keep -= Counter(source.comments(node))
            return _remove(source, node)
        value = self._value(where)
        return _detached(source, node, lambda fresh, same: fresh.replace(same, value))

    def _add(self, source: YamlSource, node: Node, where: Where) -> str:
        is_bare = not (node.children or node.anchor or "#" in source.text[node.start : node.end])
        if node.parent and is_bare:  # `{}` may become a block.
            return source.replace(node, self._value(where[:-1]))
        value = self._value(where)
        return source.add(node, {where[-1]: value} if isinstance(where[-1], str) else [value])

    def _value(self, where: Where) -> Any:
        """The wanted value. It keeps its spelling, since in `env` that is the value."""
        value = _at(self.wanted, where)
        if isinstance(value, dict):
            return {key: self._value((*where, key)) for key in value}
        if isinstance(value, list):
            return [self._value((*where, index)) for index in range(len(value))]
        spelt = self._spelling.get(where)
        is_same = spelt is not None and repr(read_source(spelt, self.name).data) == repr(value)
        return Verbatim(self._spelling[where]) if is_same else value


def _remove(source: YamlSource, node: Node | None) -> str:
    assert node and node.parent
    if node.parent.children == [node] and node.parent.anchor:  # That anchor goes with it.
        return _detached(source, node.parent, lambda fresh, same: fresh.remove(same.children[0]))
    return _detached(source, node, YamlSource.remove)


def _detached(source: YamlSource, node: Node, change: Callable[[YamlSource, Node], str]) -> str:
    """Take out the aliases that the change would leave with no anchor, and then make it."""
    position = [*source.root.walk()].index(node)
    while alias := _last_alias_into(source, node):
        holder = alias.parent if alias.parent and not alias.key else alias
        can_go = holder.key and holder.key.text == "<<" and not source.comments(alias)
        source = YamlSource(source.remove(alias) if can_go else source.replace(alias, {}))
        node = [*source.root.walk()][position]
    return change(source, node)


def _last_alias_into(source: YamlSource, node: Node) -> Node | None:
    inside, anchors, found = set(node.walk()), {}, None
    for one in source.root.walk():
        if one.kind != "alias":
            anchors[one.anchor] = one
        elif one not in inside and anchors.get(one.anchor) in inside:
            found = one
    return found


def _at(data: Any, where: Where) -> Any:
    for step in where:
        data = data[step]
    return data


def _difference(old: Any, new: Any, where: Where = ()) -> Difference:
    """The first step from `old` towards `new`, which must differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        if added := [key for key in new if key not in old]:
            return "add", (*where, added[0])
        key = next(key for key in old if key not in new or old[key] != new[key])
        if key not in new:
            return "remove", (*where, key)
        return _difference(old[key], new[key], (*where, key))
    if not (isinstance(old, list) and isinstance(new, list)):
        return "replace", where
    at = next(n for n in range(len(old) + 1) if old[n : n + 1] != new[n : n + 1])
    if at == len(old):
        return "add", (*where, at)
    # The comment on a tool is about that tool, so no other takes its place.
    if at == len(new) or where[-1:] == ("tools",):
        return "remove", (*where, at)
    if new[at] in old[at + 1 :] and old[at] not in new[at:]:
        return "remove", (*where, at)
    return _difference(old[at], new[at], (*where, at))
