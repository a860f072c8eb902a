"""The files that list a project's dependencies, and those that say where to get them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from posixpath import basename

from agentflow.ecosystems.packages import settings_named
from agentflow.ecosystems.registry import ecosystems

MANIFESTS = [glob for one in ecosystems() for glob in one.packages.manifests]
LOCK_FILES = [name for one in ecosystems() for name in one.packages.lock_files]
INDEX_FILES = [name for one in ecosystems() for name in one.packages.index_files]
_INDEX_MANIFESTS = [name for one in ecosystems() for name in one.packages.index_manifests]
_INSTALL_INPUTS = [glob for one in ecosystems() for glob in one.packages.install_inputs]


def is_manifest(path: str) -> bool:
    return any(fnmatchcase(basename(path), glob) for glob in MANIFESTS)


def affects_install(path: str) -> bool:
    globs = (*MANIFESTS, *INDEX_FILES, *_INSTALL_INPUTS)
    return any(fnmatchcase(basename(path), glob) for glob in globs)


def is_lock_file(path: str) -> bool:
    return basename(path) in LOCK_FILES


def index_settings(paths: Iterable[str]) -> list[str]:
    """Those of a project's files that tell its package managers where to look."""
    return settings_named(paths, [*INDEX_FILES, *_INDEX_MANIFESTS])
