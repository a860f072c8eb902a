"""Recognises definitions and imports in lines of any language, where there is no file to parse."""

import re
from collections import Counter

# The name that a line defines or assigns, after its indentation.
_NAME = re.compile(
    rb"(?:(?:export|default|async|pub|def|class|function|fn|func|const|let|var) +)+([\w$.]+)"
    rb"""|["']?(?!(?:else|try|finally|except)\b)([\w$@./-]+)["']? *[:=](?![:=])"""
)
# An import on one line, in Python, JavaScript or Rust: what precedes its names, they, and the rest.
_NAMED_IMPORT = re.compile(
    rb"^(from [\w.]+ import |(?:import|export|const|use|pub use) [\w:, ]*\{ ?)"
    rb"(\w+(?: \w+)*(?:, \w+(?: \w+)*)*)( ?\}(?:;| from .*| = require.*)|\r?)$",
    re.M,
)
_PLAIN_IMPORT = re.compile(rb"import [\w.]+;?\s*")


def defined_names(added: bytes) -> set[bytes]:
    """What the least indented of these lines define."""
    outer = min(indents(added), default=0)
    matches = (_NAME.match(line[outer:]) for line in added.splitlines())
    return {match[1] or match[2] for match in matches if match}


def is_import(line: bytes) -> bool:
    return bool(_NAMED_IMPORT.match(line) or _PLAIN_IMPORT.fullmatch(line))


def indents(text: bytes) -> list[int]:
    return [len(line) - len(line.lstrip()) for line in text.splitlines() if line.strip()]


def join_imports(texts: list[bytes]) -> list[bytes]:
    """Give all three versions each import in full, where neither side has taken a name from it."""
    tip, base, work = map(_imports, texts)
    joined = {
        key: _union(tip[key], work[key])
        for key in tip.keys() & base.keys() & work.keys()
        if {*base[key]} <= {*tip[key]} & {*work[key]}
    }

    def in_full(match: re.Match[bytes]) -> bytes:
        names = joined.get((match[1], match[3]))
        return match[1] + b", ".join(names) + match[3] if names else match[0]

    return [_NAMED_IMPORT.sub(in_full, text) for text in texts]


def _imports(text: bytes) -> dict[tuple[bytes, bytes], list[bytes]]:
    """The names of each import. A module that is imported on two lines is left out."""
    found = _NAMED_IMPORT.findall(text)
    counts = Counter((start, end) for start, _, end in found)
    return {(a, z): names.split(b", ") for a, names, z in found if counts[a, z] == 1}


def _union(one: list[bytes], other: list[bytes]) -> list[bytes]:
    """It is sorted in the way that both are, if there is one."""
    if {*other} <= {*one} or {*one} <= {*other}:
        return max(one, other, key=len)
    names = list(dict.fromkeys([*one, *other]))
    for order in (bytes, bytes.lower):
        if one == sorted(one, key=order) and other == sorted(other, key=order):
            return sorted(names, key=order)
    return names
