"""Merges changes to neighbouring lines, which git treats as a conflict.

Tasks often add their lines side by side. Without this, no task's commit could be taken out from
under the next one's.
"""

import re
from itertools import pairwise

from agentflow.ecosystems.manifests import is_lock_file
from agentflow.ecosystems.source_lines import indents
from agentflow.git.command import Git
from agentflow.git.hunks import Hunk, Lines, find_hunks
from agentflow.git.trees import (
    MARKED,
    Entry,
    MergedTree,
    read_entry,
    with_resolved,
    write_entry,
)


def merge_adjacent(git: Git, merged: MergedTree) -> MergedTree:
    resolved = {}
    for path, kind in merged.conflicts.items():
        base, ours, theirs = merged.versions.get(path, (None, None, None))
        if not (base and ours and theirs) or kind != MARKED or is_lock_file(path):
            continue
        mode = theirs.mode if ours.mode == base.mode else ours.mode
        if mode.startswith("100") and (text := _merge(git, base, ours, theirs)) is not None:
            resolved[path] = write_entry(git, mode, text)
    return with_resolved(git, merged, resolved)


def _merge(git: Git, *versions: Entry) -> bytes | None:
    """None if the file is binary, or both sides have changed a line or added at one place."""
    texts = [read_entry(git, version) for version in versions]
    if any(b"\0" in text for text in texts):
        return None
    base, *sides = (tuple(re.findall(rb"[^\n]*\n|[^\n]+", text)) for text in texts)
    found = {hunk for side in sides for hunk in find_hunks(git, base, side)}
    hunks = sorted(found, key=lambda hunk: (hunk.start, hunk.end))
    if any(one.end > other.start or one.start == other.end for one, other in pairwise(hunks)):
        return None
    if any(_continues(base[one.start : one.end], one, other) for one, other in pairwise(hunks)):
        return None
    lines = list(base)
    for hunk in reversed(hunks):
        lines[hunk.start : hunk.end] = hunk.added
    return b"".join(lines) if all(line.endswith(b"\n") for line in lines[:-1]) else None


def _continues(old: Lines, first: Hunk, second: Hunk) -> bool:
    """Whether `second` adds to the inside of a block that `first` removes, such as a function."""
    if first.end != second.start or first.added:
        return False
    removed, added = indents(b"".join(old)), indents(b"".join(second.added))
    return bool(removed and added and added[0] > min(removed))
