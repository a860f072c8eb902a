"""Checks that runs can work in a checkout, and with the git that is installed."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.core.text import listing
from agentflow.git.command import ANY_STATUS, Git
from agentflow.settings.paths import Paths

_OLDEST_GIT = (2, 38)  # The first with `merge-tree --write-tree`.


def require_usable(git: Git, paths: Paths, environ: Mapping[str, str]) -> Path:
    """Raise InputError, or return the git folder that all the repository's worktrees share."""
    version = git.run("version", accept=ANY_STATUS).line or "one that does not run"
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        cause = f"agentflow needs git 2.38 or newer, and found {version}."
        raise InputError(cause, "Upgrade git.", code="git_too_old")
    command = ("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
    found = git.run(*command, accept=ANY_STATUS)
    if "not a git repository" in found.errors:
        cure = "Go to your project's folder, or run `git init` here."
        raise InputError(f"{git.folder} is not a git repository.", cure, code="not_a_repository")
    if not found.ok:
        raise InputError(f"git cannot work in {git.folder}: {found.errors}", code="git_failed")
    for folder in filter(None, [paths.projects, paths.worktree_home]):
        if folder.resolve().is_relative_to(paths.root):
            cause = f"The state folder {folder.parent} is inside the repository {paths.root}."
            cure = "Set AGENTFLOW_HOME to a folder outside it."
            raise InputError(cause, cure, code="state_in_repository")
    if not shutil.which("git-lfs", path=environ.get("PATH")) and (files := lfs_attributes(git)):
        cause = f"This repository uses Git LFS ({listing(files)}), and git-lfs is not on PATH."
        raise InputError(cause, "Install git-lfs.", code="git_lfs_missing")
    return Path(found.line.rpartition("\n")[2])


def lfs_attributes(git: Git) -> list[str]:
    """The files of HEAD that turn Git LFS on."""
    search = ("grep", "-lzE", "^[^#].*filter=lfs", "HEAD", "--", ":(glob)**/.gitattributes")
    return [name.removeprefix("HEAD:") for name in git.run(*search, accept=ANY_STATUS).fields]
