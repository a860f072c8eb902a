"""Finds a checkout's state folder. The state follows a move, and a copy gets its own.

The git folder holds a marker with a random id, which names the state. A copy has the same marker,
so the marker also records its folder's inode, which a rename keeps, and its own time of writing,
which a move to another disk keeps.
"""

import fcntl
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from agentflow.settings.gitdir import (
    RefFiles,
    find_git_dir,
    forget_foreign_worktrees,
    relink_worktrees,
)

_MARKER = "agentflow-id"
_RUN_REFS = ("refs/heads/agentflow/", "refs/heads/agentflow-", "refs/agentflow/saved/")


@dataclass(frozen=True)
class Identity:
    """It is stored only once it differs from what the marker implies."""

    project: str  # The name of the state's folder.
    root: str  # Where the checkout was last seen.
    first_root: str


@dataclass(frozen=True)
class _Marker:
    id: str
    root: str
    inode: int
    written: int


def path_name(root: Path) -> str:
    """The state's name if the checkout can hold no marker, or if 0.1.0 stored the state."""
    return hashlib.sha256(bytes(root)).hexdigest()[:10]


def identify(root: Path, data: Path) -> Identity:
    by_path = Identity(path_name(root), str(root), str(root))
    if not (git_dir := find_git_dir(root)):
        return by_path
    if marker := _read_marker(git_dir):
        known = _identity_of(data, marker)
        if known.root == str(root) and (data / "projects" / known.project).exists():
            return known
    try:
        with _locked(git_dir):
            return _assign_identity(root, git_dir, data) or by_path
    except OSError:  # The git folder is read-only, say.
        return known if marker and known.root == str(root) else by_path


def _assign_identity(root: Path, git_dir: Path, data: Path) -> Identity | None:
    """Deal with a checkout that is new, moved or copied, or has no state yet."""
    marker = _read_marker(git_dir)
    if marker and (known := _identity_of(data, marker)).root != str(root):
        if (last := find_git_dir(Path(known.root))) and last.samefile(git_dir):
            # This is one folder under two names, or else a copy of a linked worktree.
            return known if root.samefile(known.root) else None
        if _has_moved(marker, git_dir, Path(known.root)):
            relink_worktrees(git_dir)
            return _save(data, marker, replace(known, root=str(root)))
        forget_foreign_worktrees(git_dir)
        marker = _write_marker(root, git_dir)
    is_new = marker is None
    marker = marker or _write_marker(root, git_dir)
    known = _identity_of(data, marker)
    if (data / "projects" / known.project).exists():
        return known
    if _is_orphaned(data, path_name(root)):
        return _save(data, marker, Identity(path_name(root), str(root), str(root)))
    if is_new and (former := _former_root(data, git_dir)):
        relink_worktrees(git_dir)
        return _save(data, marker, Identity(path_name(former), str(root), str(former)))
    if is_new:
        forget_foreign_worktrees(git_dir)
    return known


def _has_moved(marker: _Marker, git_dir: Path, last_root: Path) -> bool:
    """Whether this is the checkout that was at `last_root`, and not a copy of it."""

    def is_original(folder: Path | None) -> bool:
        return bool(folder and folder.stat().st_ino == marker.inode and holds_marker(folder))

    def holds_marker(folder: Path | None) -> bool:
        return bool(folder and _read_marker(folder) == marker)

    last = find_git_dir(last_root)
    if is_original(git_dir):
        return not is_original(last)
    if holds_marker(last) or int((git_dir / _MARKER).stat().st_mtime) != marker.written:
        return False
    # `cp -a` keeps the time too, and the original may have been renamed since.
    return not any(is_original(find_git_dir(other)) for other in last_root.parent.glob("*"))


def _former_root(data: Path, git_dir: Path) -> Path | None:
    """The old path of a checkout that moved before it had a marker, found by its runs' refs."""
    refs = RefFiles(git_dir)
    for journal in data.glob("projects/*/runs/*/journal.jsonl"):
        run, project = journal.parent.name, journal.parents[2].name
        if not _has_run_ref(refs, run):
            continue
        with suppress(OSError, ValueError, LookupError, TypeError), journal.open("rb") as file:
            folder = Path(json.loads(file.readline())["folder"])
            former = {path_name(up): up for up in (folder, *folder.parents)}[project]
            there = find_git_dir(former)
            if not (there and _has_run_ref(RefFiles(there), run)) and _is_orphaned(data, project):
                return former
    return None


def _has_run_ref(refs: RefFiles, run: str) -> bool:
    return any(refs.get(prefix + run) for prefix in _RUN_REFS)


def _is_orphaned(data: Path, project: str) -> bool:
    """Whether there is state of this name that no marker leads to."""
    identities = (_load(file) for file in data.glob("checkouts/*.json"))
    exists = (data / "projects" / project).exists()
    return exists and all(identity.project != project for identity in identities if identity)


def _identity_of(data: Path, marker: _Marker) -> Identity:
    stored = _load(data / "checkouts" / f"{marker.id}.json")
    return stored or Identity(marker.id, marker.root, marker.root)


def _load(file: Path) -> Identity | None:
    with suppress(OSError, ValueError, TypeError):
        return Identity(**json.loads(file.read_bytes()))
    return None


def _save(data: Path, marker: _Marker, identity: Identity) -> Identity:
    (data / "checkouts").mkdir(parents=True, exist_ok=True)
    draft = data / "checkouts" / f"{marker.id}.{os.getpid()}"
    draft.write_text(json.dumps(asdict(identity)))
    draft.replace(draft.with_suffix(".json"))
    return identity


def _read_marker(git_dir: Path) -> _Marker | None:
    with suppress(OSError, ValueError, TypeError):
        marker = _Marker(**json.loads((git_dir / _MARKER).read_bytes()))
        return marker if re.fullmatch("[0-9a-f]{16}", marker.id) else None
    return None


def _write_marker(root: Path, git_dir: Path) -> _Marker:
    # The time is well in the past, so that even a copy made at once has another. It is even,
    # because some disks keep no odd seconds.
    written = int(time.time()) // 2 * 2 - 60
    marker = _Marker(os.urandom(8).hex(), str(root), git_dir.stat().st_ino, written)
    draft = git_dir / f"{_MARKER}.new"
    draft.write_text(json.dumps(asdict(marker)))
    os.utime(draft, (written, written))
    draft.replace(git_dir / _MARKER)
    return marker


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
