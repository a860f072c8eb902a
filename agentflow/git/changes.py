"""How the files in a folder differ from a commit, and which of them belong in the next one."""

import os
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from agentflow.git.artifacts import Artifacts, Origin, is_env_file
from agentflow.git.command import Git, nul_joined

GITLINK = "160000"
ABSENT = "000000"
STATUS = (
    *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
    # Looking further into a submodule would run git with settings that a worker can write.
    *("--ignore-submodules=dirty", "--untracked-files=all", "--ignored=matching"),
)


@dataclass(frozen=True)
class Change:
    new: bool = False
    deleted: bool = False


@dataclass
class Status:
    head: str | None = None  # None on a branch with no commit.
    branch: str | None = None
    changes: dict[str, Change] = field(default_factory=dict)
    submodules: list[str] = field(default_factory=list)  # Those moved to another commit, or gone.
    ignored: list[str] = field(default_factory=list)
    staged: bool = False
    unmerged: list[str] = field(default_factory=list)

    def record(self, path: str, mode_before: str, mode_now: str) -> None:
        if mode_before == GITLINK and path not in self.changes:
            self.submodules.append(path)
        else:
            new = self.changes[path].new if path in self.changes else mode_before == ABSENT
            self.changes[path] = Change(new, deleted=mode_now == ABSENT)


@dataclass
class Selection:
    kept: dict[str, Change] = field(default_factory=dict)
    uncommittable: dict[str, str] = field(default_factory=dict)  # Work that cannot be committed.
    excluded: dict[str, str] = field(default_factory=dict)  # Probably not meant to be.
    saved: dict[str, str] = field(default_factory=dict)  # Work that is kept apart from the commit.
    probably_built: set[str] = field(default_factory=set)  # Saved only in case it is work.
    large: set[str] = field(default_factory=set)  # Work that waits for the task's last commit.

    @property
    def uncommitted(self) -> list[str]:
        """All the work that a commit of `kept` lacks."""
        return sorted({*self.uncommittable, *self.saved, *self.large})


def scan(git: Git, base: str | None = None) -> Status:
    """Compare the files with `base`, by default HEAD, whatever has been staged or committed."""
    records = git.run(*STATUS).fields
    status = _read_headers(records)
    if base and base != status.head:
        committed = tree_changes(git, base, status.head or empty_tree(git))
        for path, modes in committed.items():
            status.record(path, *modes)
    return _read_entries(status, records)


def parse_status(records: list[str]) -> Status:
    """The output of the command `STATUS`."""
    return _read_entries(_read_headers(records), records)


def _read_headers(records: list[str]) -> Status:
    headers = dict(line[2:].split(" ", 1) for line in records if line.startswith("# "))
    head, branch = headers["branch.oid"], headers["branch.head"]
    return Status(None if head == "(initial)" else head, None if branch == "(detached)" else branch)


def _read_entries(status: Status, records: list[str]) -> Status:
    for record in records:
        if record.startswith("1 "):
            _, state, _, in_head, _, on_disk, _, _, path = record.split(" ", 8)
            status.staged |= state[0] != "." or state[1] == "A"
            status.record(path, in_head, on_disk)
        elif record.startswith("u "):
            _, _, _, _, ours, _, on_disk, _, _, _, path = record.split(" ", 10)
            status.staged = True
            status.unmerged.append(path)
            status.record(path, ours, on_disk)
        elif record.startswith("? "):
            status.record(record[2:].removesuffix("/"), ABSENT, "untracked")
        elif record.startswith("! "):
            status.ignored.append(record[2:].removesuffix("/"))
    return status


def tree_changes(git: Git, before: str, after: str) -> dict[str, tuple[str, str]]:
    """For each path that differs, its mode before and after."""
    command = ("diff-tree", "-r", "-z", "--ignore-submodules=none", "--end-of-options")
    fields = git.run(*command, before, after, "--").fields
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return {path: (entry[1:7], entry[8:14]) for entry, path in pairs}


def empty_tree(git: Git) -> str:
    return git.run("mktree").line


def select(
    git: Git, base: str, changes: Mapping[str, Change], copied: Collection[str]
) -> Selection:
    """Sort out what was written from dependencies, build output and local settings."""

    def tracked(path: str) -> bool:
        return git.run("rev-parse", "-q", "--verify", f"{base}:{path}", accept=(0, 1)).ok

    artifacts = Artifacts(git.folder, tracked)
    selection = Selection({path: change for path, change in changes.items() if not change.new})
    pending = [path for path, change in changes.items() if change.new and not change.deleted]
    while pending:
        path = pending.pop()
        origin, decider = artifacts.origin(path)
        if origin is Origin.PRODUCED or path in copied:
            continue
        if origin is Origin.GUESSED:
            cure = f"put `!{Path(decider).name}` in a .gitignore beside it if it is source"
            selection.excluded[decider] = f"looks like build output; {cure}"
        elif is_folder(git.folder / path):
            pending += _nested_repository_files(git, path)
        elif is_env_file(path):
            selection.excluded[path] = "is a new environment file; describe it in .env.example"
        else:
            selection.kept[path] = Change(new=True)
    return selection


def withhold_unreadable(root: Path, selection: Selection) -> None:
    for path in list(selection.kept):
        file = root / path
        if not os.access(file, os.R_OK) and file.is_file() and not file.is_symlink():
            del selection.kept[path]
            selection.uncommittable[path] = "has no read permission"


def stage(git: Git, changes: Mapping[str, Change]) -> None:
    deleted = [path for path, change in changes.items() if change.deleted]
    present = [path for path, change in changes.items() if not change.deleted]
    if deleted:
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(deleted))
    if present:
        add = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        git.run(*add, stdin=nul_joined(present))


def write_tree(git: Git, base: str, changes: Mapping[str, Change]) -> str:
    """The tree of `base` with these files as they are on disk. The real index is not touched."""
    with git.scratch_index() as scratch:
        scratch.run("read-tree", base)
        stage(scratch, changes)
        return scratch.run("write-tree").line


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not path.is_symlink()  # noqa: PTH112


def is_inside(root: Path, path: str) -> bool:
    """Whether the path stays below `root`, with no link among its folders."""
    name = Path(path)
    plain = bool(name.parts) and not name.is_absolute() and {"..", ".git"}.isdisjoint(name.parts)
    return plain and os.path.realpath(root / name.parent) == str(root.resolve() / name.parent)


def is_file(root: Path, path: str) -> bool:
    """Whether it is a file or a link, and inside `root`."""
    file = root / path
    return (os.path.islink(file) or os.path.isfile(file)) and is_inside(root, path)  # noqa: PTH113, PTH114


def is_readable_file(root: Path, path: str) -> bool:
    return is_file(root, path) and ((root / path).is_symlink() or os.access(root / path, os.R_OK))


def signature(file: Path) -> list[int]:
    """What changes when the file is written. It is empty if there is no such file."""
    with suppress(OSError):
        found = file.lstat()
        return [found.st_size, found.st_mtime_ns, found.st_mode]
    return []


def make_readable(root: Path, path: str) -> None:
    if is_file(root, path) and not is_readable_file(root, path):
        (root / path).chmod((root / path).stat().st_mode | stat.S_IRUSR)


def files_under(root: Path, folder: str) -> Iterator[str]:
    """Files and links at any depth, relative to `root`, without git's own."""
    for entry in (root / folder).iterdir():
        if entry.name == ".git":
            continue
        if is_folder(entry):
            yield from files_under(root, f"{folder}/{entry.name}")
        elif entry.is_symlink() or entry.is_file():
            yield f"{folder}/{entry.name}"


def _nested_repository_files(git: Git, folder: str) -> set[str]:
    """Git would record a folder with its own `.git` as a bare link, and lose what is in it."""
    files = set(files_under(git.folder, folder))
    names = nul_joined(f"./{path}" for path in files)
    check = ("check-ignore", "--no-index", "-z", "--stdin")
    return files - {path[2:] for path in git.run(*check, stdin=names, accept=(0, 1)).fields}
