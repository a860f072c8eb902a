"""Copies the files that `.worktreeinclude` lists into a worktree."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.ecosystems.generated import in_dependency
from agentflow.git.repository import Repository
from agentflow.settings.env_files import file_secrets, read_assignments
from agentflow.settings.files import MAX_FILE_CHARS
from agentflow.settings.pipes import file_content
from agentflow.settings.secret_values import VariableAssignment


def copy_in(repo: Repository, folder: Path, paths: Iterable[str]) -> None:
    """Copy files from the main checkout, except where there is one already."""
    root, known = folder.resolve(), repo.secrets.hidden
    for path in paths:
        source, copy = repo.paths.root / path, folder / path
        if not os.path.lexists(source) or not copy.resolve().is_relative_to(root):
            continue
        # The user may have changed the file since the run began.
        assignments = read_assignments(repo.paths.root, path)
        repo.secrets.extend(file_secrets(path, assignments))
        if os.path.lexists(copy):
            repo.secrets.extend(file_secrets(path, _earlier_values(folder, path, assignments)))
            continue
        copy.parent.mkdir(parents=True, exist_ok=True)
        if assignments or source.is_fifo() or _holds_own_key(repo, path):
            text = repo.secrets.redact_own(os.fsdecode(file_content(source)))
            copy.touch(mode=source.stat().st_mode & 0o100 | 0o600)
            copy.write_bytes(os.fsencode(text))
        else:
            shutil.copy2(source, copy, follow_symlinks=False)
    if repo.secrets.hidden != known:
        repo.exempt_committed_secrets("HEAD")


def _holds_own_key(repo: Repository, path: str) -> bool:
    file = repo.paths.root / path
    if in_dependency(path) or file.is_symlink() or file.stat().st_size > MAX_FILE_CHARS:
        return False
    data = file.read_bytes()
    return any(secret.own and secret.is_in(data) for secret in repo.secrets.hidden)


def _earlier_values(
    folder: Path, path: str, assignments: list[VariableAssignment]
) -> list[VariableAssignment]:
    """What a resumed task's copy has for the user's variables. Any others are the worker's."""
    names = {assignment.name for assignment in assignments}
    with suppress(InputError):
        found = read_assignments(folder, path)
        # Runs of format 1 wrote this in the place of a key, and ordinary code holds it too.
        return [old for old in found if old.name in names and old.value != "[redacted]"]
    return []
