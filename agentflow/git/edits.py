"""What the user changed in a task's worktree while no worker was there."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import PurePosixPath

from agentflow.core.checkpoints import Saved
from agentflow.git import changes
from agentflow.git.changes import FileChange, Selection, Status
from agentflow.git.command import Git
from agentflow.git.files import changed_after, is_file, is_under
from agentflow.git.repository import Repository
from agentflow.git.selector import Selector
from agentflow.git.stops import WorkerStop
from agentflow.git.trees import list_tree, merge_trees, replace_files
from agentflow.git.untracked import Untracked
from agentflow.store.codec import validate
from agentflow.store.lines import append_line, read_lines


@dataclass(frozen=True)
class FoundEdits:
    start: str  # The commit that the worker had left checked out.
    to_commit: dict[str, FileChange]
    to_save: list[str]
    removed: list[str]  # Work that no commit held, and that the user deleted or undid.

    @property
    def paths(self) -> list[str]:
        return sorted({*self.to_commit, *self.to_save, *self.removed})


@dataclass(frozen=True)
class UserEdits:
    """Edits that are safe outside the worktree, and wait for their task to be resumed."""

    start: str
    commit: str
    saved: Saved
    removed: list[str]


def find_edits(selector: Selector, stop: WorkerStop, head: str, *, damaged: bool) -> FoundEdits:
    git, root, at_stop = selector.git, selector.git.folder, stop.status
    start = at_stop.head if at_stop and at_stop.head else _head_at(git, head, stop.time)
    status = changes.scan(git, start)
    selection = selector.select(start, status)

    def by_user(path: str) -> bool:
        change = status.changes.get(path)
        if change and change.deleted and at_stop:
            return not at_stop.changes.get(path, FileChange()).deleted
        if change and change.deleted and path in selector.authorship.deleted:
            return False
        if change and at_stop and not is_under(path, at_stop.changes):
            return True
        # The files of a folder that was renamed keep their times.
        places = [path, new_top(path)] if change and change.new and not at_stop else [path]
        return any(changed_after(root / place, stop.time) for place in places)

    def new_top(path: str) -> str:
        """The outermost folder of the path that the worker's commit lacks, or else the path."""
        above = map(str, reversed(PurePosixPath(path).parents[:-1]))
        return next((folder for folder in above if not is_tracked(folder)), path)

    @cache
    def is_tracked(path: str) -> bool:
        return git.rev_parse(f"{start}:{path}") is not None

    kept = {
        path: change
        for path, change in selection.kept.items()
        if by_user(path) and not (damaged and change.deleted)
    }
    unwatched = Untracked(root, status, selection).changed_since(stop.time)
    to_save = {*filter(by_user, selection.uncommitted), *unwatched} - selection.kept.keys()
    removed = [] if damaged else _removed(selector, stop, status, selection)
    present = [path for path in to_save if is_file(root, path)]
    return FoundEdits(start, kept, sorted(present), removed)


def is_damaged(git: Git, head: str, status: Status) -> bool:
    """Whether most of the files are gone. Those that were only moved count as present."""
    lost = sum(change.deleted for change in status.changes.values())
    if not lost:
        return False
    new = changes.select(git, head, status.changes, ()).kept.values()
    return 2 * (lost - sum(change.new for change in new)) > len(list_tree(git, head, "blob"))


def merge_edits(repo: Repository, onto: str, edits: UserEdits) -> str:
    """The tree of `onto` with the edits. A file that cannot be merged is as the user left it."""
    ours = repo.commit_tree(repo.tree(onto), [edits.start], "Go back to the checkpoint")
    merged = merge_trees(repo.git, ours, edits.commit)
    return replace_files(repo.git, merged.tree, edits.commit, merged.conflicts)


class PendingEdits:
    """The file in which edits wait. It outlasts the worktree, so `clean` may come in between."""

    def __init__(self, repo: Repository, run: str, name: str) -> None:
        self._path = repo.saved_folder / run / f".{name}.edits"

    def add(self, edits: UserEdits) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        append_line(self._path, json.dumps(asdict(edits)), read_lines(self._path)[1])

    def all(self) -> list[UserEdits]:
        found = []
        for line in read_lines(self._path)[0]:
            with suppress(ValueError):  # A ref still holds the edits of a damaged line.
                found.append(validate(UserEdits, json.loads(line)))
        return found

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)


def _head_at(git: Git, head: str, time: int) -> str:
    before = f"--before=@{time // 10**9} +0000"
    return git.run("rev-list", "-1", "--first-parent", before, head, "--").line or head


def _removed(selector: Selector, stop: WorkerStop, status: Status, now: Selection) -> list[str]:
    root, at_stop = selector.git.folder, stop.status

    def was_there(path: str) -> bool:
        if at_stop and not is_file(root, path):
            return is_under(path, {*at_stop.changes, *at_stop.ignored})
        return changed_after(root / path, stop.time)

    gone = set(selector.authorship.uncommitted) - {*now.uncommitted, *status.changes}
    return sorted(filter(was_there, gone))
