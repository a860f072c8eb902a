"""What settings must know of a checkout before there is a `Repository`.

Most of it is read from the files that gitrepository-layout(5) describes, because every command
needs it, and starting git would add half to the time of `status`.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from agentflow.core.outcomes import CommandResult

ENCRYPTED_START = b"\0GITCRYPT\0"  # How git-crypt's cipher text begins.


def run_git(
    root: Path, environ: Mapping[str, str], *arguments: str, stdin: str = ""
) -> CommandResult:
    from agentflow.process import run_sync

    env = {k: v for k, v in environ.items() if not k.startswith("GIT_") or "CONFIG" in k}
    return run_sync(["git", "-c", "core.fsmonitor=", *arguments], cwd=root, env=env, input=stdin)


def encrypted_files(git_dir: Path) -> list[str]:
    """The pathspecs of git-crypt's files. Each named key has a filter of its own."""
    named = (key.name for key in git_dir.glob("git-crypt/keys/*") if key.name != "default")
    return [":(attr:filter=git-crypt)", *(f":(attr:filter=git-crypt-{name})" for name in named)]


def find_git_dir(root: Path) -> Path | None:
    """The checkout's own git folder. In a linked worktree or a submodule, `.git` names it."""
    entry = root / ".git"
    with suppress(OSError):
        found = entry if entry.is_dir() else _target(entry)
        if (found / "HEAD").exists():
            return found.resolve()
    return None


class RefFiles:
    """Refs that are stored as files. It finds none in a reftable repository."""

    def __init__(self, git_dir: Path) -> None:
        self._git_dir = self._folder = git_dir
        with suppress(OSError):
            self._folder = _target(git_dir / "commondir")

    def head(self) -> str | None:
        with suppress(OSError):
            head = os.fsdecode((self._git_dir / "HEAD").read_bytes()).strip()
            return self.get(head.removeprefix("ref: ")) if head.startswith("ref: ") else head
        return None

    def get(self, ref: str) -> str | None:
        try:
            return os.fsdecode((self._folder / ref).read_bytes()).strip()
        except OSError:
            return self._packed.get(ref)

    @cached_property
    def _packed(self) -> dict[str, str]:
        try:
            lines = os.fsdecode((self._folder / "packed-refs").read_bytes()).split("\n")
        except OSError:
            return {}
        return {ref: commit for commit, _, ref in (line.partition(" ") for line in lines)}


def relink_worktrees(git_dir: Path) -> None:
    """Point our worktrees at a repository that has moved."""
    for entry, link in _our_worktrees(git_dir):
        with suppress(OSError):
            link.unlink(missing_ok=True)
            link.write_bytes(b"gitdir: " + bytes(entry) + b"\n")


def forget_foreign_worktrees(git_dir: Path) -> None:
    """Drop a copy's entries for the original's worktrees, which lock its branches."""
    for entry, link in _our_worktrees(git_dir):
        if not ((linked := find_git_dir(link.parent)) and linked.samefile(entry)):
            shutil.rmtree(entry, ignore_errors=True)


def _our_worktrees(git_dir: Path) -> list[tuple[Path, Path]]:
    """Each one's entry in the repository, and its `.git` file.

    The user may have a worktree with a name like ours, but has not locked it with our reason.
    """
    found = []
    for entry in git_dir.glob("worktrees/agentflow-*"):
        with suppress(OSError):
            if b"in use by agentflow" in (entry / "locked").read_bytes():
                found.append((entry, _target(entry / "gitdir")))
    return found


def _target(file: Path) -> Path:
    """The path that a file of git's holds."""
    return file.parent / os.fsdecode(file.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
