"""The supervisor's `read` and `grep`, which look at a commit and need no worktree."""

import os
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from pathlib import PurePosixPath

from agentflow.core.errors import ToolError
from agentflow.core.events import ignore
from agentflow.core.protocols import Tool
from agentflow.ecosystems.generated import in_dependency
from agentflow.git.repository import Repository
from agentflow.git.trees import Blob, list_blobs
from agentflow.tools.files import PathTools
from agentflow.tools.grep import grep_tool
from agentflow.tools.toolbox import MAX_RESULT_CHARS
from agentflow.tools.tree import MAX_FILE_BYTES, File, PathNotFound, child, name_within


def commit_tools(
    repo: Repository, commit: Callable[[], str], max_chars: int = MAX_RESULT_CHARS
) -> list[Tool]:
    """`commit` is called in a thread at each tool call, so the tools can follow a branch."""
    tree = _CommitTree(repo, commit)
    return [PathTools(tree, repo.paths.root, max_chars).read(saw=ignore), grep_tool(tree)]


class _CommitTree:
    def __init__(self, repo: Repository, commit: Callable[[], str]) -> None:
        self._repo = repo
        self._commit = commit
        self._blobs_of = lru_cache(maxsize=1)(partial(list_blobs, repo.git))

    def resolve(self, path: str) -> str:
        root = PurePosixPath(self._repo.paths.root)
        return name_within(root, PurePosixPath(os.path.normpath(root / path)), path)

    def load(self, name: str) -> File | list[str]:
        blobs = self._under(name)
        if name not in blobs:
            parts = (path.removeprefix(child(name, "")).partition("/") for path in blobs)
            return [entry + slash for entry, slash in sorted({part[:2] for part in parts})]
        [(_, file)] = self._read(blobs)
        if blobs[name].is_link:
            raise ToolError(f"{name} is a link to {file.text()}.", code="not_a_file")
        if not file.whole:
            cause = f"{name} has {file.size:,} bytes, which is too large to read."
            raise ToolError(cause, code="file_too_large")
        return file

    def walk(self, name: str, wanted: Callable[[str], bool]) -> Iterator[tuple[str, File]]:
        def searched(path: str) -> bool:
            below = path.removeprefix(f"{name}/")
            return path == name or (wanted(path) and not in_dependency(below))

        blobs = self._under(name).items()
        return self._read({path: b for path, b in blobs if searched(path) and not b.is_link})

    def _under(self, name: str) -> dict[str, Blob]:
        blobs = self._blobs_of(self._commit())
        if name in blobs:
            return {name: blobs[name]}
        prefix = child(name, "")
        found = {path: blob for path, blob in blobs.items() if path.startswith(prefix)}
        if prefix and not found:
            raise PathNotFound(name)
        return found

    def _read(self, blobs: dict[str, Blob]) -> Iterator[tuple[str, File]]:
        contents = self._repo.read_blobs(b.id for b in blobs.values() if b.size <= MAX_FILE_BYTES)
        for path, blob in blobs.items():
            yield path, File(next(contents) if blob.size <= MAX_FILE_BYTES else b"", blob.size)
