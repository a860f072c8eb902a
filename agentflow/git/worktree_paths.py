"""A worktree's two folders, its files and its entry in the repository, and our records beside them.

The entry is four small files, described in gitrepository-layout(5). `git worktree add` would write
the same, but takes three processes, reads every other entry, and fails when run side by side.
"""

import os
import shutil
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentflow.git.changes import is_folder
from agentflow.git.repository import OUR_WORKTREES, Repository

_REMOVING = ".removing"
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


@dataclass(frozen=True)
class WorktreePaths:
    repo: Repository
    files: Path
    git_dir: Path

    @classmethod
    def of(cls, repo: Repository, run: str, name: str) -> "WorktreePaths":
        entry = repo.common_dir / "worktrees" / f"{OUR_WORKTREES}{run}-{name}"
        return cls(repo, repo.paths.worktrees / run / name, entry)

    @property
    def registered(self) -> bool:
        return (self.git_dir / "gitdir").exists()

    @property
    def exist(self) -> bool:
        return self.files.exists() or self.registered

    @property
    def authorship_file(self) -> Path:
        return self.files.with_name(f".{self.files.name}.authorship")

    @property
    def stop_file(self) -> Path:
        return self.files.with_name(f".{self.files.name}.stop")

    def register(self, head: str) -> None:
        delete(self.git_dir)
        self.git_dir.mkdir(parents=True)
        self.link()
        (self.git_dir / "locked").write_text("in use by agentflow; `agentflow clean` removes it\n")
        (self.git_dir / "commondir").write_text("../..\n")
        (self.git_dir / "HEAD").write_text(f"{head}\n")
        if self.repo.reftable:
            (self.git_dir / "reftable").mkdir()
            git = self.repo.git.at(self.files, self.git_dir)
            git.run("update-ref", "--no-deref", "HEAD", head)
        # Last, because git passes over an entry without it, and so never sees half of one.
        (self.git_dir / "gitdir").write_bytes(bytes(self.files / ".git") + b"\n")

    def link(self) -> None:
        self.files.mkdir(parents=True, exist_ok=True)
        delete(self.files / ".git")
        (self.files / ".git").write_bytes(b"gitdir: " + bytes(self.git_dir) + b"\n")

    def clear_locks(self) -> None:
        for lock in self.git_dir.rglob("*.lock"):
            lock.unlink()

    def leftovers(self) -> list[Path]:
        """What an agent's own git has left: the lock of one that was killed, or half a merge."""
        return [*self.git_dir.glob("index.lock"), *unfinished_operations(self.git_dir)]

    def remove(self) -> None:
        # Moved aside first, so that a kill never leaves half of the files to be taken for work.
        doomed = self.files.with_name(f".{self.files.name}{_REMOVING}")
        delete(doomed)
        if self.files.exists():
            self.files.rename(doomed)
        (self.git_dir / "gitdir").unlink(missing_ok=True)
        for path in (self.git_dir, doomed, self.stop_file, self.authorship_file):
            delete(path)


def worktree_names(repo: Repository, run: str) -> list[str]:
    """Every worktree of which the run has left either folder."""
    home = repo.paths.worktrees / run
    names = {folder.name for folder in home.glob("*") if is_folder(folder)}
    for entry in repo.common_dir.glob(f"worktrees/{OUR_WORKTREES}{run}-*"):
        names.add(entry.name.removeprefix(f"{OUR_WORKTREES}{run}-"))
    return sorted(name for name in names if not name.endswith(_REMOVING))


def unfinished_operations(git_dir: Path) -> list[Path]:
    return [git_dir / name for name in _UNFINISHED if (git_dir / name).exists()]


def filesystem_time(folder: Path) -> int:
    """The time that a file written now would get. It lags the system's clock by a tick."""
    os.utime(folder)
    return folder.stat().st_mtime_ns


def delete(path: Path) -> None:
    """Remove a file, a link or a folder, if it is there."""
    if not is_folder(path):
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # Some tools, Go among them, leave read-only folders.
        path.chmod(stat.S_IRWXU)
        for child in path.iterdir():
            delete(child)
        path.rmdir()


def delete_with_parents(path: Path) -> None:
    """Remove it, and the folders that this leaves empty."""
    delete(path)
    with suppress(OSError):
        os.removedirs(path.parent)
