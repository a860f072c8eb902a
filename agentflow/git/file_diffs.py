"""A diff file by file, so that a change of any size can be counted whole and read in parts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from agentflow.git.command import Git

_DIFF = ("diff-tree", "-r", "--ignore-submodules=none")
_SECTION = re.compile(r"^diff --git ", re.MULTILINE)
_BLOBS = re.compile(r"^index (\w+)\.\.(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class FileDiff:
    path: str
    old_path: str
    modes: tuple[str, str]  # Before and after, like `blobs`. Zeros stand for no file.
    blobs: tuple[str, str]
    added: int
    removed: int
    binary: bool


def list_files(git: Git, before: str, after: str) -> list[FileDiff]:
    fields = iter(git.run(*_DIFF, "-M", "-z", "--raw", "--numstat", before, after, "--").fields)
    entries, counts = [], []
    for field in fields:
        if field.startswith(":"):
            old_mode, mode, old_blob, blob, status = field[1:].split()
            old_path = next(fields)
            path = next(fields) if status.startswith("R") else old_path
            entries.append((path, old_path, (old_mode, mode), (old_blob, blob)))
            continue
        added, removed, name = field.split("\t", 2)
        if not name:  # The two names of a renamed file follow.
            next(fields), next(fields)
        counts.append((0, 0, True) if added == "-" else (int(added), int(removed), False))
    return [FileDiff(*entry, *count) for entry, count in zip(entries, counts, strict=True)]


def read_hunks(
    git: Git, before: str, after: str, files: Sequence[FileDiff]
) -> dict[FileDiff, list[str]]:
    """Each file's lines of the patch, from its first `@@` on."""
    patch = b""
    # Among fewer paths, git could take a deleted and an added file for a rename.
    for renamed, option in ((True, "-M"), (False, "--no-renames")):
        alike = [file for file in files if (file.old_path != file.path) == renamed]
        if paths := {f":(literal){path}" for one in alike for path in (one.old_path, one.path)}:
            patch += git.run(*_DIFF, option, "-p", "--full-index", before, after, "--", *paths).data
    # A section is found by its blobs, since git quotes some names and repeats others.
    sections = defaultdict[tuple[str, ...], list[str]](list)
    for section in _SECTION.split(patch.decode(errors="replace")):
        header, found, hunks = section.partition("\n@@")
        if found and (blobs := _BLOBS.search(header)):
            sections[blobs.groups()] = f"@@{hunks}".removesuffix("\n").split("\n")

    def lines(file: FileDiff) -> list[str]:
        (old, new), none = file.blobs, "0" * len(file.blobs[0])
        if old == new:
            return []
        # A file that has become a link is one that is deleted, and one that is added.
        return sections[old, new] or sections[old, none] + sections[none, new]

    return {file: lines(file) for file in files}
