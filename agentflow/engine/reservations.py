"""Keeps other tasks off the lines in which a task is mending a conflict, until it has merged."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from agentflow.git.conflicts import resolve
from agentflow.git.repository import Repository
from agentflow.git.trees import MARKED, merge_trees


@dataclass(frozen=True)
class Reservation:
    commit: str  # The task's work on the run's branch, with any conflict markers.
    changed: frozenset[str]
    conflicts: Mapping[str, str]  # As in MergedTree.

    def is_hit_by(self, repo: Repository, commit: str, changed: Collection[str]) -> bool:
        """Whether the task would have a new conflict if `commit` merged before it."""
        if any(self.conflicts.get(path, MARKED) != MARKED for path in changed):
            return True  # No markers show where that conflict is.
        merged = merge_trees(repo.git, commit, self.commit)
        # Markers are added lines too, so two sets of them would pass for additions.
        left = resolve(repo.git, merged, keep_both=lambda path: path not in self.conflicts)
        return not left.conflicts.keys().isdisjoint(changed)
