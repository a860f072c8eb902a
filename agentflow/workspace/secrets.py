"""Keeps secrets out of git objects."""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

from agentflow.core.secrets import Secrets
from agentflow.workspace.changes import Selection
from agentflow.workspace.git import Git


def withhold_keys(git: Git, base: str, selection: Selection, secrets: Secrets) -> None:
    """Leave out files that hold a key. A value that `base` already has is no secret from git."""
    published: dict[bytes, bool] = {}
    keys = [os.fsencode(value) for value in secrets.values]
    for path in [path for path, change in selection.kept.items() if keys and not change.deleted]:
        for key in _found_in(git.folder, path, keys):
            if key not in published:
                search = ("grep", "-qF", "-f", "-", base, "--")
                published[key] = git.run(*search, stdin=key, accept=(0, 1)).ok
            if not published[key]:
                del selection.kept[path]
                selection.left_out[path] = "holds one of your keys"
                break


def _found_in(root: Path, path: str, keys: Iterable[bytes]) -> list[bytes]:
    file = root / path
    name = os.fsencode(path)
    if file.is_symlink():
        return [key for key in keys if key in name or key in bytes(file.readlink())]
    if not file.is_file() or not file.stat().st_size:
        return [key for key in keys if key in name]
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as content:
        return [key for key in keys if key in name or content.find(key) >= 0]
