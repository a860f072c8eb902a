"""Copies the files that `.worktreeinclude` lists into a worktree."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from agentflow.workspace.repository import Repository

_OUR_KEY = re.compile(r"(?m)^\W*(export\s+)?(AGENTFLOW_\w+|\w+_API_KEY|(GH|GITHUB)_TOKEN)\b.*")


def copy_in(repo: Repository, folder: Path, paths: Iterable[str]) -> None:
    """Copy files from the main checkout, except where there is one already."""
    root = folder.resolve()
    for path in paths:
        source, copy = repo.paths.root / path, folder / path
        if os.path.lexists(copy) or not copy.resolve().is_relative_to(root):
            continue
        if not os.path.lexists(source):
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path == ".env" and source.is_file():
            text = os.fsdecode(source.read_bytes())
            text = _OUR_KEY.sub(lambda line: repo.secrets.redact(line[0]), text)
            copy.touch(mode=0o600)
            copy.write_bytes(os.fsencode(text))
        else:
            shutil.copy2(source, copy, follow_symlinks=False)
