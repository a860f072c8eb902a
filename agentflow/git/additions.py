"""Merges two versions of a text that only add to it: whole lines, or names in an import."""

import re
import tempfile
from collections import Counter
from math import inf
from pathlib import Path
from typing import NamedTuple

from agentflow.git.command import ANY_STATUS, Git

_MARKER_SIZE = 37  # It is unusual, so that a heading's underline is not taken for a marker.
_CONFLICT = re.compile(
    rb"^<{37} [^\n]*\n(.*?)^\|{37} [^\n]*\n(.*?)^={37}\r?\n(.*?)^>{37} [^\n]*\n", re.M | re.S
)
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


class Combined(NamedTuple):
    text: bytes
    has_markers: bool  # Somewhere a side does more than add.


def keep_both(git: Git, tip: bytes, base: bytes, work: bytes, *, prose: bool) -> Combined | None:
    """The tip's additions come first. It is None for a binary file.

    Git's own `--union` would share lines that both additions have, such as a closing brace.
    """
    texts = [_with_last_newline(text) for text in (tip, base, work)]
    with tempfile.TemporaryDirectory(prefix="agentflow-") as folder:
        files = [Path(folder, name) for name in ("tip", "base", "work")]
        for file, text in zip(files, texts if prose else _join_imports(texts), strict=True):
            file.write_bytes(text)
        options = ("--stdout", "--diff3", f"--marker-size={_MARKER_SIZE}")
        marked = git.run("merge-file", *options, *map(str, files), accept=ANY_STATUS).data
    left = []

    def combine(conflict: re.Match[bytes]) -> bytes:
        first, old, second = conflict.groups()
        both = _combine_prose(first, old, second) if prose else _combine_code(first, old, second)
        if both is not None:
            return both
        left.append(conflict)
        end = b"\r\n" if conflict[0].endswith(b"\r\n") else b"\n"
        return end.join([b"<<<<<<< HEAD", second + b"=======", first + b">>>>>>> merged", b""])

    return Combined(_CONFLICT.sub(combine, marked), bool(left)) if marked else None


def defined_names(added: bytes) -> set[bytes]:
    """What the least indented of these lines define."""
    outer = min(indents(added), default=0)
    matches = (_NAME.match(line[outer:]) for line in added.splitlines())
    return {match[1] or match[2] for match in matches if match}


def is_import(line: bytes) -> bool:
    return bool(_NAMED_IMPORT.match(line) or _PLAIN_IMPORT.fullmatch(line))


def _combine_prose(tip: bytes, old: bytes, work: bytes) -> bytes | None:
    if not old:
        return tip + work
    # The work added its lines beside those of a candidate, which was then refused.
    before, found, after = (b"\n" + work).partition(b"\n" + old)
    return (before + b"\n")[1:] + after if found and not tip else None


def _combine_code(tip: bytes, old: bytes, work: bytes) -> bytes | None:
    # The later of two definitions would hide the other, and no test need notice.
    if old or defined_names(tip) & defined_names(work):
        return None
    imports = set(filter(is_import, tip.splitlines(keepends=True)))
    work = b"".join(line for line in work.splitlines(keepends=True) if line not in imports)
    # After a function, a method would become a part of that function.
    for first, second in ((tip, work), (work, tip)):
        if min(indents(first), default=inf) >= next(iter(indents(second)), 0):
            return first + second
    return None


def indents(text: bytes) -> list[int]:
    return [len(line) - len(line.lstrip()) for line in text.splitlines() if line.strip()]


def _with_last_newline(text: bytes) -> bytes:
    """Without one, to add a line at the end would be to change the last line too."""
    if not text or text.endswith(b"\n"):
        return text
    return text + (b"\r\n" if b"\r\n" in text else b"\n")


def _join_imports(texts: list[bytes]) -> list[bytes]:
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
