"""Moves the user's files, index and HEAD together, in a way that survives a kill.

It holds git's index lock, works on a copy of the index, and records the move before it writes a
file. A move that was killed before HEAD moved is undone, and one killed later is finished.
"""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from agentflow.core.errors import AgentflowError, RunHalted
from agentflow.core.signals import deferring_signals
from agentflow.git.command import (
    ANY_STATUS,
    Git,
    GitFailed,
    GitOutput,
    nul_joined,
    os_errors_halt_run,
)
from agentflow.git.files import delete_with_parents, files_under, is_folder
from agentflow.git.repository import Repository
from agentflow.git.trees import ABSENT, GITLINK, tree_changes
from agentflow.store.codec import validate
from agentflow.store.lines import replace_text

UNCHANGED = "Nothing was changed."
_OUR_INDEX_LOCK = b"Held by `agentflow apply`. If that was killed, run it again.\n"
_LOCK_TRIES = 20


@dataclass(frozen=True)
class CheckoutMove:
    head: str | None  # None on a branch with no commit.
    start: str  # The commit that has the files as they are on disk.
    target: str


class Checkout:
    def __init__(self, repo: Repository, git_dir: Path, apply_lock: BinaryIO) -> None:
        self.repo = repo
        self.git_dir = git_dir
        self._apply_lock = apply_lock
        self._root = repo.paths.root
        self._index = git_dir / "index"
        self._index_lock = git_dir / "index.lock"
        self._new_index = git_dir / "agentflow-apply-index"
        self._record = git_dir / "agentflow-apply.json"
        self._git = repo.git.with_env(GIT_INDEX_FILE=str(self._new_index))

    @classmethod
    @contextmanager
    def open(cls, repo: Repository, tell: Callable[[str], None]) -> Iterator["Checkout"]:
        """Wait until no other process applies here, and repair what a killed one left."""
        git_dir = Path(repo.git.run("rev-parse", "--absolute-git-dir").line)
        with os_errors_halt_run(), (git_dir / "agentflow-apply").open("a+b") as apply_lock:
            try:
                fcntl.flock(apply_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                tell("Waiting for another `apply` in this checkout.")
                fcntl.flock(apply_lock, fcntl.LOCK_EX)
            checkout = cls(repo, git_dir, apply_lock)
            if outcome := checkout._recover():
                tell(f"An earlier `apply` was cut short, and is now {outcome}.")
            yield checkout

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other gits from committing, staging and switching."""
        if not self._holds_index_lock():
            self._take_index_lock()
        try:
            self._new_index.with_suffix(".lock").unlink(missing_ok=True)
            yield
        finally:
            if not self._record.exists():
                self._new_index.unlink(missing_ok=True)
                self._index_lock.unlink(missing_ok=True)

    def move(self, move: CheckoutMove) -> None:
        """Call it while `locked`. If git fails on the way, what it did is undone."""
        try:
            self._copy_index()
            if move.start != (head := move.head or self.repo.empty_root()):
                self._write(self._git, "read-tree", "-m", "-i", head, move.start)
            self._write(self._git, "update-index", "--refresh", accept=(0, 1))
            self._write(self._git, "read-tree", "-m", "-u", "--dry-run", move.start, move.target)
            replace_text(self._record, json.dumps(asdict(move)))
            written = self._write(self._git, "read-tree", "-m", "-u", move.start, move.target)
            # Git reports a file that it cannot delete, and carries on.
            if "unable to unlink" in written.errors:
                raise GitFailed(written.errors)
            update = ("update-ref", "-m", "agentflow apply", "HEAD", move.target, move.head or "")
            self._write(self._git, *update)
        except RunHalted as error:
            if self._record.exists():
                self._undo(move)
            cure = f"{UNCHANGED} Fix that, then apply again."
            raise AgentflowError(error.cause, cure, code=error.code) from error
        self._finish(move)

    def _recover(self) -> str | None:
        try:
            move = validate(CheckoutMove, json.loads(self._record.read_bytes()))
        except (FileNotFoundError, ValueError):
            self._record.unlink(missing_ok=True)
            if self._holds_index_lock():
                self._index_lock.unlink()
            return None
        index_is_as_we_left_it = self._holds_index_lock()
        with deferring_signals(), self.locked():
            if self.repo.rev_parse("HEAD") != move.target:
                self._undo(move)
                return "undone"
            if not index_is_as_we_left_it:
                self._restage(move)
            self._finish(move)
            return "finished"

    def _finish(self, move: CheckoutMove) -> None:
        with suppress(FileNotFoundError):
            self._new_index.replace(self._index)
        if move.head:
            self._write(self.repo.git, "update-ref", "ORIG_HEAD", move.head, accept=ANY_STATUS)
        self._record.unlink()

    def _restage(self, move: CheckoutMove) -> None:
        self._copy_index()
        paths = self.repo.changed_files(move.head or self.repo.empty_root(), move.target)
        reset = ("reset", "-q", "--pathspec-from-file=-", "--pathspec-file-nul", move.target)
        self._write(self._git.with_env(GIT_LITERAL_PATHSPECS="1"), *reset, names=paths)

    def _undo(self, move: CheckoutMove) -> None:
        """Put back the files that the move wrote, but none that the user has changed since."""
        repo = self.repo
        committed = repo.changed_files(move.head or repo.empty_root(), repo.head())
        sparse = [entry[2:] for entry in repo.git.run("ls-files", "-tz").fields if entry[0] == "S"]
        touched = tree_changes(repo.git, move.start, move.target)
        for path in (*committed, *sparse):
            touched.pop(path, None)
        with self._index_of(move.target) as git:
            unlike_target = set(git.run("diff-files", "-z", "--name-only").fields)

        def is_ours(path: str) -> bool:
            found = files_in_the_way(self._root, path, ())
            if found != [path]:
                return not found
            whole = touched[path][1] != ABSENT and path not in unlike_target
            return whole or self._is_half_written(path, move)

        for path, (before, _) in touched.items():
            if before == ABSENT and files_in_the_way(self._root, path, ()) and is_ours(path):
                delete_with_parents(self._root / path)
        with self._index_of(move.start) as git:
            unlike_start = git.run("diff-files", "-z", "--name-only").fields
            lost = [p for p in unlike_start if p in touched and GITLINK not in touched[p]]
            self._write(git, "checkout-index", "-f", "-z", "--stdin", names=filter(is_ours, lost))
        self._record.unlink()

    def _is_half_written(self, path: str, move: CheckoutMove) -> bool:
        file = self._root / path
        if file.is_symlink() or not file.is_file():
            return False
        part = file.read_bytes()
        if part.endswith(b"\n"):  # The user may have deleted its last lines.
            return False
        reads = (("cat-file", "--filters", f"{one}:{path}") for one in (move.target, move.start))
        versions = (self.repo.git.run(*read, accept=ANY_STATUS) for read in reads)
        return any(version.ok and version.data.startswith(part) for version in versions)

    @contextmanager
    def _index_of(self, commit: str) -> Iterator[Git]:
        with self.repo.git.scratch_index(commit) as scratch:
            scratch.run("update-index", "--refresh", accept=ANY_STATUS)
            yield scratch

    def _write(
        self, git: Git, *arguments: str, names: Iterable[str] = (), accept: Collection[int] = (0,)
    ) -> GitOutput:
        """Git reads `names` from the locked file, so it holds the lock if it outlives us."""
        self._apply_lock.truncate(0)
        self._apply_lock.write(nul_joined(names))
        self._apply_lock.flush()
        os.lseek(self._apply_lock.fileno(), 0, os.SEEK_SET)
        return git.run(*arguments, stdin=self._apply_lock, accept=accept)

    def _copy_index(self) -> None:
        self._new_index.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            # The copy keeps the index's time, by which git finds racily clean files.
            shutil.copy2(self._index, self._new_index)

    def _holds_index_lock(self) -> bool:
        with suppress(FileNotFoundError), self._index_lock.open("rb") as lock:
            return lock.read(len(_OUR_INDEX_LOCK)) == _OUR_INDEX_LOCK
        return False

    def _take_index_lock(self) -> None:
        for _ in range(_LOCK_TRIES):  # An editor's `git status` holds it for a moment.
            with suppress(FileExistsError), self._index_lock.open("xb", buffering=0) as lock:
                lock.write(_OUR_INDEX_LOCK)
                return
            time.sleep(0.05)
        cure = f"{UNCHANGED} Let it end, or delete that file if no git is running."
        raise AgentflowError(f"Another git holds {self._index_lock}.", cure, code="index_locked")


def files_in_the_way(root: Path, path: str, removed: Collection[str]) -> list[str]:
    """The files that block a new one: at its path, in a folder there, or in a parent's place."""
    for above in map(str, reversed(PurePosixPath(path).parents[:-1])):
        if os.path.lexists(root / above) and not is_folder(root / above):
            return [] if above in removed else [above]
    if is_folder(root / path):
        return [name for name in files_under(root, path) if name not in removed]
    return [path] if os.path.lexists(root / path) else []
