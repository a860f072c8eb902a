"""Notices, while tasks are still at work, which of their changes would not merge.

Two changes conflict if they differ and touch a common gap between lines, which includes the gaps
just before and after each. Changes are indexed by gap, so none is compared with a distant one.
"""

import itertools
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from agentflow.core.text import clip
from agentflow.ecosystems.prose import is_prose
from agentflow.ecosystems.source_lines import defined_names, is_import
from agentflow.git.hunks import Hunk, Lines, find_hunks, split
from agentflow.git.repository import Repository

# If many tasks edit the same lines, each is told of only a few of the others.
MAX_NOTICES = 4
_MAX_DIFF_CHARS = 1500
_END = -1  # The gap after a file's last line. Other gaps have the number of the next line.


@dataclass(frozen=True)
class Collision:
    path: str
    lines: dict[str, str]  # For each of the two tasks, its lines there as a small diff.


@dataclass(frozen=True, eq=False)
class LineEdit:
    """A hunk, in terms that mean the same whichever version of the file it was made on."""

    gaps: tuple[int, ...]
    added: Lines | None  # None if the file is deleted.
    diff: str
    defines: frozenset[bytes] | None = None  # It is None unless the edit only adds.

    def agrees_with(self, other: "LineEdit") -> bool:
        if (
            self.defines is not None
            and other.defines is not None
            and not self.defines & other.defines
        ):
            return True
        return self.added == other.added and (self.added is None or self.gaps == other.gaps)


@dataclass
class SharedFile:
    """A path that more than one task has changed."""

    # The gap ids of each version that a task started from. An unchanged line keeps its id.
    versions: dict[Lines, list[int]] = field(default_factory=dict)
    bases: dict[str, Lines] = field(default_factory=dict)
    edits: dict[str, list[LineEdit]] = field(default_factory=dict)
    at_gap: defaultdict[int, dict[str, LineEdit]] = field(default_factory=lambda: defaultdict(dict))
    notified: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def remove(self, task: str) -> None:
        for edit in self.edits.pop(task, ()):
            for gap in edit.gaps:
                self.at_gap[gap].pop(task, None)

    def put(self, task: str, edits: list[LineEdit]) -> None:
        self.remove(task)
        self.edits[task] = edits
        for edit in edits:
            for gap in edit.gaps:
                self.at_gap[gap][task] = edit

    def new_conflicts(self, task: str) -> Iterator[tuple[str, str, str]]:
        """Each task that conflicts with this one and has not been told, with both sides' lines."""
        conflicts: dict[str, list[tuple[LineEdit, LineEdit]]] = defaultdict(list)
        for edit in self.edits[task]:
            for gap in edit.gaps:
                for other, theirs in self.at_gap[gap].items():
                    if other not in self.notified[task] and not edit.agrees_with(theirs):
                        conflicts[other].append((edit, theirs))
        for other in sorted(conflicts, key=lambda name: len(self.notified[name])):
            counts = len(self.notified[task]), len(self.notified[other])
            if min(counts) == 0 or max(counts) < MAX_NOTICES:
                self.notified[task].add(other)
                self.notified[other].add(task)
                ours, their_side = zip(*conflicts[other], strict=True)
                yield other, _joined(ours), _joined(their_side)


class ConflictDetector:
    def __init__(self, repo: Repository) -> None:
        self._repo = repo
        self._lock = threading.Lock()
        self._work: defaultdict[str, dict[str, tuple[str, str | None]]] = defaultdict(dict)
        self._tasks_at: defaultdict[str, set[str]] = defaultdict(set)
        self._shared: defaultdict[str, SharedFile] = defaultdict(SharedFile)
        self._numbers = itertools.count()

    def update(self, task: str, base: str, files: Mapping[str, str | None]) -> list[Collision]:
        """Record a task's current files, and return the collisions that are not yet reported."""
        with self._lock:
            self._work[task].update({path: (base, text) for path, text in files.items()})
            return [collision for path in files for collision in self._compare(task, path)]

    def is_alone(self, task: str, paths: Iterable[str]) -> bool:
        """Whether no other task has changed any of them. Then `update` has nothing to compare."""
        with self._lock:
            return all(self._tasks_at.get(path, set()) <= {task} for path in paths)

    def forget(self, task: str) -> None:
        with self._lock:
            for path in self._work.pop(task, {}):
                self._tasks_at[path].discard(task)
                if not self._tasks_at[path]:
                    del self._tasks_at[path]
                    self._shared.pop(path, None)
                elif path in self._shared:
                    self._shared[path].remove(task)

    def _compare(self, task: str, path: str) -> Iterator[Collision]:
        tasks = self._tasks_at[path]
        tasks.add(task)
        if len(tasks) == 1:
            if path in self._shared:
                self._shared[path].remove(task)
            return
        file = self._shared[path]
        for name in (*(tasks - file.edits.keys() - {task}), task):
            file.put(name, self._edits(file, name, path))
        for other, ours, theirs in file.new_conflicts(task):
            yield Collision(path, {task: ours, other: theirs})

    def _edits(self, file: SharedFile, task: str, path: str) -> list[LineEdit]:
        base, text = self._work[task][path]
        if base not in file.bases:
            file.bases[base] = split(self._repo.cat_file(base, path) or b"")
        old = file.bases[base]
        gaps = self._gaps(file, old)
        new = self._renamed(task, old) if text is None else _lines(text)
        if new is None:
            return [LineEdit(tuple(gaps), None, "(deletes the file)")] if old else []
        if new != old and any(b"\0" in line for line in (*old, *new)):
            return [LineEdit(tuple(gaps), new, "(changes this binary file)")]
        return [
            LineEdit(
                tuple(gaps[hunk.start : hunk.end + 1]),
                hunk.added,
                _show(old, hunk),
                _defined_by(path, old, hunk),
            )
            for hunk in find_hunks(self._repo.git, old, new)
        ]

    def _gaps(self, file: SharedFile, lines: Lines) -> list[int]:
        if lines not in file.versions:
            previous = next(reversed(file.versions), ())
            gaps = list(file.versions.get(previous, [_END]))
            for hunk in reversed(find_hunks(self._repo.git, previous, lines)):
                gaps[hunk.start : hunk.end] = itertools.islice(self._numbers, len(hunk.added))
            file.versions[lines] = gaps
        return file.versions[lines]

    def _renamed(self, task: str, old: Lines) -> Lines | None:
        """The new text of a deleted file, if git would see a rename: half of it is in a new one."""
        for path, (base, text) in self._work[task].items():
            new = _lines(text or "")
            kept = sum(map(len, set(old) & set(new)))
            size = max(sum(map(len, set(lines))) for lines in (old, new))
            if kept and 2 * kept >= size and self._repo.cat_file(base, path) is None:
                return new
        return None


def _defined_by(path: str, old: Lines, hunk: Hunk) -> frozenset[bytes] | None:
    """Additions at one place are both kept when they merge, unless they define the same name."""
    if not old or not all(map(is_import, old[hunk.start : hunk.end])):
        return None
    return frozenset(() if is_prose(path) else defined_names(b"".join(hunk.added)))


def _joined(edits: Iterable[LineEdit]) -> str:
    return "\n".join(edit.diff for edit in dict.fromkeys(edits))


def _lines(text: str) -> Lines:
    return split(text.encode(errors="surrogateescape"))


def _show(old: Lines, hunk: Hunk) -> str:
    removed = [b"-" + line for line in old[hunk.start : hunk.end]]
    lines = [*removed, *(b"+" + line for line in hunk.added)]
    body = b"\n".join(line.removesuffix(b"\n") for line in lines).decode(errors="replace")
    return clip(f"@@ line {hunk.start + 1} @@\n{body}", _MAX_DIFF_CHARS)
