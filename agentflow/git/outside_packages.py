"""Packages beside the repository on which the user's project depends, as by `file:../kit`.

Each worktree gets copies of its own, at the same relative places. So the paths resolve with any
sandbox or none, and nothing can change the originals.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from posixpath import dirname

from agentflow.ecosystems.files import ProjectFiles, scan
from agentflow.ecosystems.generated import Trait, has_marker, in_dependency
from agentflow.ecosystems.manifests import INDEX_FILES, is_manifest
from agentflow.ecosystems.registry import ecosystems
from agentflow.git.command import ANY_STATUS, Git
from agentflow.git.files import delete, is_folder
from agentflow.settings.env_files import is_env_file
from agentflow.settings.key_files import key_assignments

_PROJECT_FILES = [glob for one in ecosystems() for glob in one.packages.project_files]
_KEY_FILE_BYTES = 100_000


def find_outside_packages(git: Git) -> list[str]:
    """Their paths from the top, with those that they depend on in turn.

    Only the user's HEAD and checkout are read, so a worker cannot add to them.
    """
    root, found = git.folder, set[Path]()
    pending = [path for project in _versions(git) for path in _dependencies(root, project)]
    for path in pending:
        real = path.resolve()
        overlaps = any(a.is_relative_to(b) for p in (path, real) for a, b in ((p, root), (root, p)))
        if path not in found and not overlaps and _is_package(path):
            found.add(path)
            pending += _dependencies(path, scan(path, depth=2))
    outermost = (path for path in found if found.isdisjoint(path.parents))
    return sorted(os.path.relpath(path, root) for path in outermost)


def nesting(root: Path, packages: list[str]) -> Path:
    """The folders to nest a worktree in, so that a package's `../` stays inside its own `top`."""
    levels = max((Path(path).parts.count("..") for path in packages), default=0)
    return Path(*root.parts[len(root.parts) - levels :])


def copy_outside_packages(git: Git, packages: list[str], worktree: Path, top: Path) -> None:
    """`top` holds the worktree and the copies."""
    for path in packages:
        copy = Path(os.path.normpath(worktree / path))
        if top in copy.parents:  # The user may have added it since the worktree was made.
            delete(copy)
            with suppress(shutil.Error):  # It names the pipes and unreadable files, at the end.
                ignore = partial(_left_out, set(_ignored_keys(git, git.folder / path)))
                shutil.copytree(git.folder / path, copy, symlinks=True, ignore=ignore)


def _versions(git: Git) -> Iterator[ProjectFiles]:
    """The checkout's files, and HEAD's if a manifest differs. The disk is far quicker to read."""
    changed = git.run("diff-index", "-z", "--name-only", "HEAD", "--", accept=ANY_STATUS).fields
    files, on_disk = {*git.run("ls-files", "-z").fields, *changed}, cache(scan(git.folder, 0).read)

    def committed(path: str) -> bytes | None:
        if path not in changed:
            return on_disk(path)
        return git.run("cat-file", "blob", f"HEAD:{path}", accept=ANY_STATUS).data

    yield ProjectFiles(files, on_disk)
    if any(map(is_manifest, changed)):
        yield ProjectFiles(files, committed)


def _dependencies(root: Path, top: ProjectFiles) -> Iterator[Path]:
    for packages in (ecosystem.packages for ecosystem in ecosystems()):
        for folder in {dirname(path) for path in top.named(*packages.project_files)}:
            for path in packages.local_dependencies(top.inside(folder)):
                if not Path(path).is_absolute():
                    yield Path(os.path.normpath(root / folder / path))


def _is_package(folder: Path) -> bool:
    return any(fnmatchcase(name, glob) for name in scan(folder, 0).files for glob in _PROJECT_FILES)


def _ignored_keys(git: Git, package: Path) -> Iterator[Path]:
    """The package's ignored files that hold keys. Others may be build output that it needs."""
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
    for name in replace(git, folder=package).run(*listing, accept=ANY_STATUS).fields:
        with suppress(OSError):
            path = package / name
            is_small = not in_dependency(name) and path.stat().st_size < _KEY_FILE_BYTES
            if is_small and any(key_assignments(name, path.read_text("utf-8", "replace"))):
                yield path


def _left_out(keys: set[Path], folder: str, names: list[str]) -> list[str]:
    """What is not copied: secrets, history and build caches. Installed packages are copied."""

    def is_left_out(path: Path) -> bool:
        if path.name in (".git", ".envs") or str(path).endswith(
            tuple(f"/{n}" for n in INDEX_FILES)
        ):
            return True
        if is_folder(path):
            return has_marker(path, Trait.ENVIRONMENT | Trait.OUTPUT)
        return is_env_file(path.name) or path in keys

    return [name for name in names if is_left_out(Path(folder, name))]
