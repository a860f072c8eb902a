"""Keeps secrets, and the marker that stands for them, out of git objects."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from agentflow.core.secrets import REDACTED, Secret, Secrets
from agentflow.git.changes import Selection
from agentflow.git.command import Git

# A model may copy the marker without its brackets.
_MARKER = REDACTED.strip("[]").encode()
_HOLDS_MARKER = (
    f"holds {REDACTED}, which you were shown in the place of a secret and is not its value; "
    "put back what the file had there (see `git diff HEAD`), or read it from the environment"
)
_SECRET_CURE = "read it from the environment, use a made-up value, or delete the file"


def withhold_keys(git: Git, base: str, selection: Selection, secrets: Secrets) -> None:
    """Leave out the files that would add a secret or the marker to what `base` has."""

    @cache
    def is_committed(secret: Secret) -> bool:
        lines = (max(spelling.splitlines(), key=len) for spelling in secret.spellings)
        search = ("grep", "-qwF" if secret.whole_word else "-qF", "-f", "-", base, "--")
        return git.run(*search, stdin=os.fsencode("\n".join(lines)), accept=(0, 1)).ok

    def objection(path: str, content: bytes | mmap.mmap) -> str | None:
        for secret in secrets.hidden:
            found = secret.is_in(content) or secret.is_in(os.fsencode(path))
            if found and not is_committed(secret):
                return f"holds {secret.source}, which is secret; {_SECRET_CURE}"
        if content.find(_MARKER, 0) >= 0:
            before = git.run("cat-file", "blob", f"{base}:{path}", accept=(0, 128)).data
            if content[:].count(_MARKER) > before.count(_MARKER):
                return _HOLDS_MARKER
        return None

    for path in [path for path, change in selection.kept.items() if not change.deleted]:
        with _content(git.folder / path) as content:
            reason = objection(path, content)
        if reason:
            del selection.kept[path]
            selection.uncommittable[path] = reason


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
