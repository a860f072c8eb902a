"""Merges two versions of a text that only add to it: whole lines, or names in an import."""

import re
import tempfile
from math import inf
from pathlib import Path
from typing import NamedTuple

from agentflow.ecosystems.source_lines import defined_names, indents, is_import, join_imports
from agentflow.git.command import ANY_STATUS, Git

_MARKER_SIZE = 37  # It is unusual, so that a heading's underline is not taken for a marker.
_CONFLICT = re.compile(
    rb"^<{37} [^\n]*\n(.*?)^\|{37} [^\n]*\n(.*?)^={37}\r?\n(.*?)^>{37} [^\n]*\n", re.M | re.S
)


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
        for file, text in zip(files, texts if prose else join_imports(texts), strict=True):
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


def _combine_prose(tip: bytes, old: bytes, work: bytes) -> bytes | None:
    if not old:
        return tip + work
    # The task added lines next to another task's, which then failed to merge. Keep only its own.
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


def _with_last_newline(text: bytes) -> bytes:
    """Without a final newline, appending a line would count as changing the last one."""
    if not text or text.endswith(b"\n"):
        return text
    return text + (b"\r\n" if b"\r\n" in text else b"\n")
