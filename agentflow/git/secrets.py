"""Keeps secrets, and the marker that stands for them, out of git objects."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from agentflow.core.secrets import REDACTED, Secret, Secrets
from agentflow.git.changes import Selection
from agentflow.git.repository import Repository
from agentflow.prompts import render
from agentflow.settings.secret_sources import committed_secrets

# A model may copy the marker without its brackets.
_MARKER = REDACTED.strip("[]").encode()


def withhold_secrets(repo: Repository, folder: Path, base: str, selection: Selection) -> None:
    """Leave out the folder's files that would add a secret or the marker to what `base` has."""

    @cache
    def is_committed(secret: Secret) -> bool:
        return bool(committed_secrets([secret], repo.paths.root, repo.environ, base))

    def objection(path: str, content: bytes | mmap.mmap) -> str | None:
        for secret in repo.secrets.hidden:
            found = secret.is_in(content) or secret.is_in(os.fsencode(path))
            # An encrypted file may keep the secrets that it had.
            if found and not (
                is_committed(secret) or secret.is_in(repo.cat_file(base, path) or b"")
            ):
                return render("git.holds_secret", source=secret.source)
        if content.find(_MARKER, 0) >= 0:
            before = repo.cat_file(base, path) or b""
            if content[:].count(_MARKER) > before.count(_MARKER):
                return render("git.holds_marker", marker=REDACTED)
        return None

    for path in selection.present:
        with _content(folder / path) as content:
            if reason := objection(path, content):
                selection.withhold(path, reason)


def secrets_held(files: Iterable[Path], secrets: Secrets) -> set[Secret]:
    held: set[Secret] = set()
    for file in files:
        with _content(file) as content:
            held.update(secret for secret in secrets.hidden if secret.is_in(content))
    return held


@contextmanager
def _content(file: Path) -> Iterator[bytes | mmap.mmap]:
    """What git would store for this path."""
    if file.is_symlink():
        yield bytes(file.readlink())
    elif not file.is_file() or not file.stat().st_size:
        yield b""
    else:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
            yield data
