"""Makes one commit for each waiting task, each on top of the one before. No branch moves."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import Rejection
from agentflow.core.plan import Task
from agentflow.core.text import clip, headline
from agentflow.ecosystems.prose import is_prose
from agentflow.engine.reservations import Reservation
from agentflow.git.lock_files import locks_with_changed_manifest
from agentflow.git.repository import Merge, Repository

_BODY_CHARS = 4_000


@dataclass(eq=False)
class Submission:
    task: Task
    result: TaskResult
    merged: asyncio.Future[str | Rejection] = field(default_factory=asyncio.Future)

    def settle(self, merged: str | Rejection) -> None:
        if not self.merged.done():
            self.merged.set_result(merged)


@dataclass(frozen=True)
class Candidate:
    submission: Submission
    commit: str
    merge: Merge
    stale_locks: list[str]  # Both sides changed them, so they are to be made again.

    @property
    def combined_code(self) -> list[str]:
        """The files in which both sides' added lines were kept, and which tests must judge."""
        kept = (path for path in self.merge.resolved if path not in self.stale_locks)
        return [path for path in kept if not is_prose(path)]


@dataclass
class Stacked:
    """What became of each submission of a batch."""

    stack: list[Candidate] = field(default_factory=list)
    conflicts: dict[Submission, Reservation] = field(default_factory=dict)
    blocked: list[Submission] = field(default_factory=list)  # They want reserved lines.
    later: list[Submission] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Stacker:
    repo: Repository
    run: str
    pushed: bool  # Others may read the remote, so goals and summaries stay out of it.
    has_setup: bool

    def stack(
        self, tip: str, batch: list[Submission], reservations: Mapping[str, Reservation]
    ) -> Stacked:
        """`reservations` are by task. Those that hold one go first, and nothing blocks them."""
        done, top = Stacked(), tip
        for one in sorted(batch, key=lambda one: one.task.id not in reservations):
            locks = self._stale_locks(top, one.result)
            # A candidate whose lock files are made again gets a new commit, so none builds on it.
            if done.stack and (locks or done.stack[0].stale_locks):
                done.later.append(one)
                continue
            assert one.result.commit
            message, task = self._message(one), one.task.id
            merge = self.repo.squash_merge(
                top, one.result.commit, message=message, run=self.run, task=task, locks=locks
            )
            if not merge.commit and top != tip:
                done.later.append(one)  # What it conflicts with may never merge.
                continue
            commit = merge.commit or self.repo.commit_tree(merge.tree, [top], "A conflict")
            others = [*reservations.values(), *done.conflicts.values()]
            if one.task.id not in reservations and self._is_blocked(commit, one.result, others):
                done.blocked.append(one)
            elif merge.commit:
                done.stack.append(Candidate(one, commit, merge, locks if commit != top else []))
                top = commit
            else:
                changed = frozenset(one.result.changed)
                done.conflicts[one] = Reservation(commit, changed, merge.conflicts)
        return done

    def _is_blocked(self, commit: str, result: TaskResult, others: list[Reservation]) -> bool:
        near = (other for other in others if not other.changed.isdisjoint(result.changed))
        return any(other.is_hit_by(self.repo, commit, result.changed) for other in near)

    def _stale_locks(self, top: str, result: TaskResult) -> list[str]:
        """Even where git merges two versions of a lock file, the result may fit no manifest."""
        locks = locks_with_changed_manifest(result.changed) if self.has_setup else []
        assert result.commit
        if not (locks and (base := self.repo.merge_base(top, result.commit))):
            return []
        return sorted({*locks} & {*self.repo.changed_files(base, top)})

    def _message(self, submission: Submission) -> str:
        task = submission.task
        if self.pushed:
            return f"Task {task.id}"
        summary = clip(submission.result.outcome.summary, _BODY_CHARS)
        return f"{headline(task.goal) or task.id}\n\n{summary}"
