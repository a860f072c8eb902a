"""Stacks many changes that share no path, in four git processes however many they are."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from agentflow.git.merges import Merge
from agentflow.git.repository import Repository
from agentflow.git.trees import ABSENT, Entry

K = TypeVar("K")
Changes = dict[str, Entry]  # What each changed path holds now.
_REF = b"refs/agentflow/stacking"  # Fast-import needs a name. It is reset, and so never written.


class Squash(NamedTuple):
    base: str
    commit: str
    message: str


def squash_disjoint(repo: Repository, onto: str, squashes: Mapping[K, Squash]) -> dict[K, Merge]:
    """As `squash_merge` does for each in turn. Those that need a merge are left out."""
    bases = list(dict.fromkeys(one.base for one in squashes.values()))
    pairs = [*((onto, base) for base in bases), *((o.commit, o.base) for o in squashes.values())]
    diffs = _diffs(repo, pairs)
    # A deletion may be a part of a rename, which a merge would follow.
    since = {b: _Paths(d) for b, d in zip(bases, diffs, strict=False) if not _deletes(d)}
    chosen: dict[K, Changes] = {}
    stacked = _Paths({})
    for (key, squash), changes in zip(squashes.items(), diffs[len(bases) :], strict=True):
        is_plain = changes and squash.base in since and not _deletes(changes)
        if is_plain and not (since[squash.base].meets(changes) or stacked.meets(changes)):
            chosen[key] = changes
            stacked.add(changes)
    messages = [repo.commit_message(squashes[key].message) for key in chosen]
    made = _write_commits(repo, onto, list(zip(messages, chosen.values(), strict=True)))
    return dict(zip(chosen, made, strict=True))


class _Paths:
    """A set of changed files. A path `meets` it if it is in it, or above or below one in it."""

    def __init__(self, changes: Changes) -> None:
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self.add(changes)

    def add(self, changes: Changes) -> None:
        self._files.update(changes)
        self._folders.update(_folders(changes))

    def meets(self, changes: Changes) -> bool:
        apart = self._files.isdisjoint(changes) and self._folders.isdisjoint(changes)
        return not (apart and self._files.isdisjoint(_folders(changes)))


def _folders(changes: Changes) -> Iterator[str]:
    return (str(folder) for path in changes for folder in PurePosixPath(path).parents)


def _deletes(changes: Changes) -> bool:
    return any(entry.mode == ABSENT for entry in changes.values())


def _diffs(repo: Repository, pairs: Sequence[tuple[str, str]]) -> list[Changes]:
    """Each pair is a commit, and the one to compare it with."""
    options = ("--stdin", "--always", "-r", "-z", "--no-renames", "--ignore-submodules=none")
    stdin = "".join(f"{commit} {base}\n" for commit, base in pairs).encode()
    fields = iter(repo.git.run("diff-tree", *options, stdin=stdin).fields)
    diffs: list[Changes] = []
    for field in fields:
        if field.startswith(":"):
            _, mode, _, blob, _ = field.split()
            diffs[-1][next(fields)] = Entry(mode, blob)
        else:
            diffs.append({})
    return diffs


def _write_commits(
    repo: Repository, onto: str, commits: list[tuple[bytes, Changes]]
) -> list[Merge]:
    if not commits:
        return []
    who = tuple(repo.git.run("var", f"GIT_{role}_IDENT").data for role in ("AUTHOR", "COMMITTER"))
    script = [b"reset %s\nfrom %s\n" % (_REF, onto.encode())]
    for mark, (message, changes) in enumerate(commits, 1):
        script.append(b"commit %s\nmark :%d\n" % (_REF, mark) + b"author %scommitter %s" % who)
        script.append(b"data %d\n%s" % (len(message), message))
        for path, (mode, blob) in changes.items():
            quoted = re.sub(rb'["\\\n]', lambda found: b"\\%03o" % ord(found[0]), os.fsencode(path))
            script.append(b'M %s %s "%s"\n' % (mode.encode(), blob.encode(), quoted))
        script.append(b'\nget-mark :%d\nls :%d ""\n' % (mark, mark))
    script.append(b"reset %s\n" % _REF)
    # With macOS's default, fast-import would take Notes.md and notes.md for one file.
    git = repo.git.with_settings(["core.ignorecase=false"])
    printed = git.run("fast-import", "--quiet", stdin=b"".join(script)).data.decode()
    ids = re.findall(r"[0-9a-f]{40,}", printed)
    trees = dict(zip(ids[::2], ids[1::2], strict=True))
    repo.known_trees |= trees
    return [Merge(commit, tree, {}, []) for commit, tree in trees.items()]
