"""The part of a repository that `git status`, `diff` and `log` need: no remote, hook or reflog."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from agentflow.sandbox.policy import Policy

_SHARED = ("HEAD", "objects", "refs", "packed-refs", "reftable", "shallow", "info", "lfs/objects")
_SETTINGS = {
    "core": "repositoryformatversion|filemode|ignorecase|symlinks|autocrlf|eol|precomposeunicode",
    "extensions": "objectformat|refstorage",
}
# Where the real settings can be denied but not replaced, git has to be told of the copy. It must
# not be told for the repositories that a project's own tests make.
_LAUNCHER = """#!/bin/sh
here=$(if [ "$1" = -C ]; then cd "$2" 2>/dev/null; fi; pwd -P)
while [ -n "$here" ] && [ ! -e "$here/.git" ]; do here=${{here%/*}}; done
for word; do case $word in init | clone) here= ;; esac; done
if [ "$here" = {folder} ]; then export GIT_COMMON_DIR={view}; else unset GIT_COMMON_DIR; fi
exec {git} "$@"
"""


def git_folders(folder: Path) -> tuple[Path, Path] | None:
    """A checkout's own git folder, and the one that it shares with the other worktrees."""
    own = folder / ".git"
    try:
        if own.is_file():
            own = folder / own.read_text().removeprefix("gitdir:").strip()
        pointer = own / "commondir"
        common = own / pointer.read_text().strip() if pointer.exists() else own
    except (OSError, ValueError):
        return None
    return (own.resolve(), common.resolve()) if (common / "config").is_file() else None


def object_folders(common: Path) -> list[Path]:
    """The repository's objects, and those that it borrows after `git clone --reference`."""
    folders = [(common / "objects").resolve()]
    for folder in folders:
        with suppress(OSError):
            for line in os.fsdecode((folder / "info/alternates").read_bytes()).splitlines():
                borrowed = folder / line
                if (borrowed / "pack").is_dir() and borrowed.resolve() not in map(
                    Path.resolve, folders
                ):
                    folders.append(borrowed)
    return folders


def allow_git(policy: Policy, folder: Path, root: Path, view: Path) -> bool:
    """Open the repository of `root` for reading, if `folder` is one of its checkouts."""
    ours, users = git_folders(folder), git_folders(root)
    # A command may have rewritten the worktree's `.git` file, to name any other folder.
    if not ours or not users or users[1] != ours[1] or not ours[0].is_relative_to(users[1]):
        return False
    own, common = ours
    policy.set("read", [folder / ".git"])
    policy.set("none", [common])
    policy.set("read", [*(common / name for name in _SHARED), *object_folders(common)])
    policy.set("read", [own / "index" if own == common else own])
    view.mkdir()
    (view / "config").write_text(_plain_settings((common / "config").read_text(errors="replace")))
    policy.replacements[common / "config"] = view / "config"
    for name in _SHARED:
        if (common / name).exists() and "/" not in name:
            (view / name).symlink_to(common / name)
    return True


def write_launcher(path: Path, git: str, folder: Path, view: Path) -> None:
    words = {"git": git, "folder": folder, "view": view}
    path.parent.mkdir()
    path.write_text(_LAUNCHER.format_map({key: shlex.quote(str(words[key])) for key in words}))
    path.chmod(0o755)


def _plain_settings(text: str) -> str:
    lines = []
    for section, names in _SETTINGS.items():
        lines += [f"[{section}]", *re.findall(rf"(?im)^\s*((?:{names})\s*=\s*\w+)", text)]
    return "\n".join(lines) + "\n"
