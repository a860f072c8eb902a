"""How the files in a folder differ from a commit, and which of them belong in the next one."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agentflow.git.artifacts import Artifacts, Origin
from agentflow.git.command import Git, nul_joined
from agentflow.git.files import files_under, is_folder
from agentflow.git.trees import ABSENT, GITLINK, empty_tree, tree_changes
from agentflow.prompts import render
from agentflow.settings.env_files import is_personal_env_file

STATUS = (
    *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
    # Looking further into a submodule would run git with settings that a worker can write.
    *("--ignore-submodules=dirty", "--untracked-files=all", "--ignored=matching"),
)


@dataclass(frozen=True)
class FileChange:
    new: bool = False
    deleted: bool = False


@dataclass
class Status:
    head: str | None = None  # None on a branch with no commit.
    branch: str | None = None
    changes: dict[str, FileChange] = field(default_factory=dict)
    submodules: list[str] = field(default_factory=list)  # Those moved to another commit, or gone.
    ignored: list[str] = field(default_factory=list)
    staged: bool = False
    unmerged: list[str] = field(default_factory=list)

    @classmethod
    def from_headers(cls, records: list[str]) -> "Status":
        """`records` is the output of the command `STATUS`."""
        headers = dict(line[2:].split(" ", 1) for line in records if line.startswith("# "))
        head, branch = headers["branch.oid"], headers["branch.head"]
        return cls(
            None if head == "(initial)" else head, None if branch == "(detached)" else branch
        )

    def with_entries(self, records: list[str]) -> "Status":
        for record in records:
            if record.startswith("1 "):
                _, state, _, in_head, _, on_disk, _, _, path = record.split(" ", 8)
                self.staged |= state[0] != "." or state[1] == "A"
                self.record(path, in_head, on_disk)
            elif record.startswith("u "):
                _, _, _, _, ours, _, on_disk, _, _, _, path = record.split(" ", 10)
                self.staged = True
                self.unmerged.append(path)
                self.record(path, ours, on_disk)
            elif record.startswith("? "):
                self.record(record[2:].removesuffix("/"), ABSENT, "untracked")
            elif record.startswith("! "):
                self.ignored.append(record[2:].removesuffix("/"))
        return self

    def record(self, path: str, mode_before: str, mode_now: str) -> None:
        if mode_before == GITLINK and path not in self.changes:
            self.submodules.append(path)
        else:
            new = self.changes[path].new if path in self.changes else mode_before == ABSENT
            self.changes[path] = FileChange(new, deleted=mode_now == ABSENT)


@dataclass
class Selection:
    """What becomes of each changed file. The texts are the reasons that the worker is given."""

    kept: dict[str, FileChange] = field(default_factory=dict)  # These go into the commit.
    uncommittable: dict[str, str] = field(default_factory=dict)  # The worker must fix these.
    excluded: dict[str, str] = field(default_factory=dict)  # These are probably not work.
    saved: dict[str, str] = field(default_factory=dict)  # Work that is kept apart from the commit.
    probably_built: set[str] = field(default_factory=set)  # Saved only in case it is work.
    large: set[str] = field(default_factory=set)  # Work that waits for the task's last commit.

    @property
    def present(self) -> list[str]:
        """The kept files that are not deletions."""
        return [path for path, change in self.kept.items() if not change.deleted]

    @property
    def uncommitted(self) -> list[str]:
        """All the work that a commit of `kept` lacks."""
        return sorted({*self.uncommittable, *self.saved, *self.large})

    def withhold(self, path: str, reason: str) -> None:
        del self.kept[path]
        self.uncommittable[path] = reason


def scan(git: Git, base: str | None = None) -> Status:
    """Compare the files with `base`, by default HEAD, whatever has been staged or committed."""
    records = git.run(*STATUS).fields
    status = Status.from_headers(records)
    if base and base != status.head:
        for path, modes in tree_changes(git, base, status.head or empty_tree(git)).items():
            status.record(path, *modes)
    return status.with_entries(records)


def select(
    git: Git, base: str, changes: Mapping[str, FileChange], copied: Collection[str]
) -> Selection:
    """Tell what was written from dependencies, build output and local settings."""

    def tracked(path: str) -> bool:
        return git.rev_parse(f"{base}:{path}") is not None

    artifacts = Artifacts(git.folder, tracked)
    selection = Selection({path: change for path, change in changes.items() if not change.new})
    pending = [path for path, change in changes.items() if change.new and not change.deleted]
    while pending:
        path = pending.pop()
        origin, decider = artifacts.origin(path)
        if origin is Origin.PRODUCED or path in copied:
            continue
        if origin is Origin.GUESSED:
            selection.excluded[decider] = render("git.build_output", name=Path(decider).name)
        elif is_folder(git.folder / path):
            pending += _nested_repository_files(git, path)
        elif is_personal_env_file(path):
            selection.excluded[path] = render("git.new_env_file")
        else:
            selection.kept[path] = FileChange(new=True)
    return selection


def stage(git: Git, changes: Mapping[str, FileChange]) -> None:
    if deleted := [path for path, change in changes.items() if change.deleted]:
        git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(deleted))
    if present := [path for path, change in changes.items() if not change.deleted]:
        add = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        git.run(*add, stdin=nul_joined(present))


def write_tree(git: Git, base: str, changes: Mapping[str, FileChange]) -> str:
    """The tree of `base` with these files as they are on disk. The real index is not touched."""
    with git.scratch_index(base) as scratch:
        stage(scratch, changes)
        return scratch.run("write-tree").line


def _nested_repository_files(git: Git, folder: str) -> set[str]:
    """Git would record a folder with its own `.git` as a bare link, and lose what is in it."""
    files = set(files_under(git.folder, folder))
    names = nul_joined(f"./{path}" for path in files)
    check = ("check-ignore", "--no-index", "-z", "--stdin")
    return files - {path[2:] for path in git.run(*check, stdin=names, accept=(0, 1)).fields}
