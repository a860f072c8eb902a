"""Finds the user's commit hooks, and makes the repository in which they can run."""

import os
import shutil
from pathlib import Path

from agentflow.git.files import delete
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree

_SETTINGS = r"^(user\.(name|email)|hooks\..*|core\.(whitespace|autocrlf|eol|filemode|symlinks))$"
_SHORT_VALUE = 12  # Hooks keep switches in git's settings, but may keep a token there too.
_REFS = ("refs/heads", "refs/remotes", "refs/tags")


def find_hook(repo: Repository, name: str = "pre-commit") -> Path | None:
    hooks = repo.git.run("rev-parse", "--git-path", "hooks", as_user=True).line
    hook = (repo.paths.root / hooks).resolve() / name
    # husky installs a stub for every hook, whether or not the project has it.
    is_stub = hook.parent.name == "_" and not (hook.parent.parent / hook.name).exists()
    return hook if hook.is_file() and os.access(hook, os.X_OK) and not is_stub else None


def stage_last_commit(worktree: Worktree, branch: str) -> None:
    """Replace `.git` with a repository of its own, in which the last commit is only staged.

    A hook may stash and stage there, and needs no GIT_DIR, which its tests would inherit. Once it
    has run, it may have changed that repository's settings, so we never run git there again.
    """
    repo, folder = worktree.repo, worktree.path / ".git"
    delete(folder)
    git = repo.git.at(worktree.path, folder).with_env(GIT_DEFAULT_REF_FORMAT="files")
    hashes = repo.git.run("rev-parse", "--show-object-format").line
    git.run("init", "-q", "--template=", f"--object-format={hashes}", f"--initial-branch={branch}")
    for name in ("objects/info", "info", "hooks"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "objects/info/alternates").write_bytes(bytes(repo.common_dir / "objects") + b"\n")
    refs = repo.git.run("for-each-ref", "--format=%(objectname) %(refname)", *_REFS)
    (folder / "packed-refs").write_bytes(refs.data)
    for name in ("shallow", "info/exclude"):
        if (repo.common_dir / name).is_file():
            shutil.copyfile(repo.common_dir / name, folder / name)
    # The index knows that filtered files, such as those of Git LFS, are unchanged.
    for index in (worktree.paths.git_dir / "index", *worktree.paths.git_dir.glob("sharedindex.*")):
        shutil.copy2(index, folder)
    git.run("update-ref", "HEAD", f"{worktree.head}^")
    for entry in repo.git.run("config", "-z", "--get-regexp", _SETTINGS, accept=(0, 1)).fields:
        key, _, value = entry.partition("\n")
        if not key.startswith("hooks.") or len(value) <= _SHORT_VALUE:
            git.run("config", "--", key, value)
