"""Which files of a worktree are its task's work, whatever git or their folder's name says."""

import filecmp
import json
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from agentflow.core import events as ev
from agentflow.core.errors import AgentflowError
from agentflow.ecosystems.generated import in_dependency, is_cache
from agentflow.git.artifacts import Origin
from agentflow.git.command import os_errors_halt_run
from agentflow.git.files import signature
from agentflow.git.untracked import Untracked
from agentflow.git.worktree_paths import WorktreePaths
from agentflow.store.codec import validate
from agentflow.store.lines import replace_text
from agentflow.store.runs import StoredRun

_UP_TO_WILDCARD = re.compile(r"(^|/)[^/]*[*?[].*")


@dataclass
class Authorship:
    """Who wrote which file. It is stored beside the worktree, for `resume` and `clean`."""

    listed: list[str] = field(default_factory=list)  # The task's files, folders and globs.
    # What a file tool wrote, with its signature, by which it is found if a command moves it.
    written: dict[str, list[int]] = field(default_factory=dict)
    detected: set[str] = field(default_factory=set)  # Found by their times, after `writing_since`.
    # The signature of each file that is as we copied it, or as a setup or a check left it.
    provided: dict[str, list[int]] = field(default_factory=dict)
    # Files and folders that look like source or output, and that a setup or a check created.
    generated: list[str] = field(default_factory=list)
    uncommitted: list[str] = field(default_factory=list)  # The work that was last saved apart.
    deleted: list[str] = field(default_factory=list)  # Tracked files, since the last commit.
    # When an external agent started, if one is running that does not report what it writes.
    writing_since: int | None = None

    @classmethod
    def load(cls, paths: WorktreePaths) -> "Authorship | None":
        with suppress(OSError, ValueError):
            return validate(cls, json.loads(paths.authorship_file.read_bytes()))
        return None

    @classmethod
    def from_journal(
        cls, events: list[ev.Event], task: str, paths: WorktreePaths, copied: Collection[str]
    ) -> "Authorship":
        """Rebuild a missing record. To lose nothing, every ignored file counts as work."""
        found = cls(listed=["."])
        for event in events:
            if isinstance(event, ev.TasksAdded):
                found.listed += [p for one in event.tasks if one.id == task for p in one.files]
            elif isinstance(event, ev.ToolStarted) and event.task == task:
                with suppress(ValueError, KeyError, TypeError):
                    file = paths.files / json.loads(event.arguments)["path"]
                    if re.search("write|edit", event.name):
                        found.written[os.path.relpath(file, paths.files)] = []
        for path in copied:
            with suppress(OSError):
                if _is_copy(paths.files / path, paths.repo.paths.root / path):
                    found.provide(paths.files, [path])
        return found

    @os_errors_halt_run()
    def store(self, paths: WorktreePaths) -> None:
        paths.authorship_file.parent.mkdir(parents=True, exist_ok=True)
        replace_text(paths.authorship_file, json.dumps(vars(self), default=sorted))

    def provide(self, root: Path, paths: Collection[str]) -> None:
        """Record that these files, as they are now, are not the agent's work."""
        self.provided.update({path: signature(root / path) for path in paths})

    def is_provided(self, root: Path, path: str) -> bool:
        return signature(root / path) == self.provided.get(path)

    def names(self, path: str) -> bool:
        """Whether the file was written, or is listed by its own name."""
        return path in self.written or path in self._patterns()

    def named_work(self, untracked: Untracked, copied: Collection[str]) -> set[str]:
        """The untracked files that were written, are listed, or are copies that have changed."""
        self._follow_moves(untracked)
        edited = (p for p in copied if not (in_dependency(p) or is_cache(Path(p).name)))
        listed = (p for pattern in self._patterns() for p in _listed_files(untracked, pattern))
        return self._changed(untracked, (*self.written, *edited, *listed))

    def detected_work(self, untracked: Untracked) -> set[str]:
        if self.writing_since is not None:
            self.detected.update(untracked.changed_since(self.writing_since))
        return self._changed(untracked, self.detected)

    def _changed(self, untracked: Untracked, paths: Iterable[str]) -> set[str]:
        return {
            path
            for path in paths
            if not self.is_provided(untracked.root, path) and path in untracked
        }

    def _follow_moves(self, untracked: Untracked) -> None:
        now = {path: signature(untracked.root / path) for path in self.written}
        gone = [old[:2] for path, old in self.written.items() if old and not now[path]]
        for path in untracked.files(untracked.may_be_written) if gone else ():
            if (found := signature(untracked.root / path))[:2] in gone:
                now[path] = found
        self.written = now

    def _patterns(self) -> list[str]:
        return [os.path.normpath(pattern) for pattern in self.listed]


def journal_events(run_folder: Path) -> list[ev.Event]:
    """Empty if the journal cannot be read."""
    with suppress(AgentflowError, OSError, ValueError, KeyError, TypeError):
        return StoredRun(run_folder).events()
    return []


def stop_time(events: list[ev.Event], task: str) -> int | None:
    """When the run last stopped in good order, if it did so after the task's last event."""
    last = max((index for index, event in enumerate(events) if event.task == task), default=0)
    ends = (one for one in events[last:] if isinstance(one, ev.RunFinished | ev.RunResumed))
    end = next(ends, None)
    return int(end.time * 10**9) if isinstance(end, ev.RunFinished) else None


def _is_copy(copy: Path, original: Path) -> bool:
    """Runs of format 1 put "[redacted]" in the place of our keys in a copy of `.env`."""
    if copy.name != ".env":
        return filecmp.cmp(copy, original)
    pattern = b".+".join(map(re.escape, copy.read_bytes().split(b"[redacted]")))
    return bool(re.fullmatch(pattern, original.read_bytes()))


def _listed_files(untracked: Untracked, pattern: str) -> list[str]:
    """`src` does not stand for `src/node_modules`, but a pattern that names that folder does."""
    literal = os.path.lexists(untracked.root / pattern)
    start = pattern if literal else _UP_TO_WILDCARD.sub("", pattern) or "."

    def wanted(path: str) -> bool:
        if (above := _holds(path, start)) or not _holds(start, path):
            return above
        origin, decider = untracked.origin(path)
        named = origin is Origin.WRITTEN or Path(decider).name in pattern.split("/")
        return named and not is_cache(Path(path).name)

    def matches(path: str) -> bool:
        forms = {pattern, pattern.replace("**/", "")}
        return literal or any(fnmatchcase(path, f + end) for f in forms for end in ("", "/*"))

    return list(filter(matches, untracked.files(wanted)))


def _holds(folder: str, path: str) -> bool:
    return folder == "." or f"{path}/".startswith(f"{folder}/")
