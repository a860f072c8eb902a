"""Where a worktree keeps its files, its entry in the repository, and our records of it.

The entry is four small files, described in gitrepository-layout(5). `git worktree add` would write
the same, but takes three processes, reads every other entry, and fails when run side by side.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from agentflow.git.files import delete, is_folder
from agentflow.git.outside_packages import nesting
from agentflow.git.repository import OUR_WORKTREES, Repository

_REMOVING, _AGENTS = "removing", "agents"
_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply")


@dataclass(frozen=True)
class WorktreePaths:
    repo: Repository
    top: Path  # It is `files`, or else holds that and the copies of packages beside the repository.
    files: Path
    git_dir: Path

    @classmethod
    def of(cls, repo: Repository, run: str, name: str) -> "WorktreePaths":
        entry = repo.common_dir / "worktrees" / f"{OUR_WORKTREES}{run}-{name}"
        top = repo.paths.worktrees_of(run) / name
        if (place := _record(top, "place")).is_file():
            return cls(repo, top, top / os.fsdecode(place.read_bytes()), entry)
        packages = [] if top.exists() else repo.outside_packages
        return cls(repo, top, top / nesting(repo.paths.root, packages), entry)

    @property
    def registered(self) -> bool:
        return (self.git_dir / "gitdir").exists()

    @property
    def exist(self) -> bool:
        return self.files.exists() or self.registered

    @property
    def authorship_file(self) -> Path:
        return _record(self.top, "authorship")

    @property
    def stop_file(self) -> Path:
        return _record(self.top, "stop")

    @property
    def agents_folder(self) -> Path:
        """For the sessions of the external agents that work here."""
        return _record(self.top, _AGENTS)

    def register(self, head: str) -> None:
        delete(self.git_dir)
        self.git_dir.mkdir(parents=True)
        self.link()
        (self.git_dir / "locked").write_text("in use by agentflow; `agentflow clean` removes it\n")
        (self.git_dir / "commondir").write_text("../..\n")
        (self.git_dir / "HEAD").write_text(f"{head}\n")
        if self.repo.crypt_keys:  # git-crypt looks for them in each worktree's own git folder.
            (self.git_dir / "git-crypt").symlink_to(
                os.path.relpath(self.repo.crypt_keys, self.git_dir)
            )
        if self.repo.reftable:
            (self.git_dir / "reftable").mkdir()
            git = self.repo.git.at(self.files, self.git_dir)
            git.run("update-ref", "--no-deref", "HEAD", head)
        # Git ignores an entry without this file. Writing it last hides a half-made one.
        (self.git_dir / "gitdir").write_bytes(bytes(self.files / ".git") + b"\n")

    def link(self) -> None:
        if self.files != self.top:
            self.top.parent.mkdir(parents=True, exist_ok=True)
            _record(self.top, "place").write_bytes(bytes(self.files.relative_to(self.top)))
        self.files.mkdir(parents=True, exist_ok=True)
        delete(self.files / ".git")
        (self.files / ".git").write_bytes(b"gitdir: " + bytes(self.git_dir) + b"\n")

    def clear_locks(self) -> None:
        for lock in self.git_dir.rglob("*.lock"):
            lock.unlink()

    def remove(self) -> None:
        # Moved aside first, so that a kill never leaves half of the files to be taken for work.
        trash = _record(self.top, _REMOVING)
        delete(trash)
        if self.top.exists():
            self.top.rename(trash)
        (self.git_dir / "gitdir").unlink(missing_ok=True)
        records = self.stop_file, self.authorship_file, _record(self.top, "place")
        for path in (self.git_dir, trash, self.agents_folder, *records):
            delete(path)


def _record(top: Path, kind: str) -> Path:
    return top.with_name(f".{top.name}.{kind}")


def worktree_names(repo: Repository, run: str) -> list[str]:
    """Every worktree of which the run has left either folder."""
    home = repo.paths.worktrees_of(run)
    names = {folder.name for folder in home.glob("*") if is_folder(folder)}
    for entry in repo.common_dir.glob(f"worktrees/{OUR_WORKTREES}{run}-*"):
        names.add(entry.name.removeprefix(f"{OUR_WORKTREES}{run}-"))
    return sorted(name for name in names if not name.endswith((f".{_REMOVING}", f".{_AGENTS}")))


def unfinished_operations(git_dir: Path) -> list[Path]:
    return [git_dir / name for name in _UNFINISHED if (git_dir / name).exists()]
