"""Makes one commit for each waiting task, each on top of the one before. No branch moves."""

import asyncio
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from agentflow.core.executor import TaskResult
from agentflow.core.outcomes import Rejection
from agentflow.core.plan import Task
from agentflow.core.text import clip, listing
from agentflow.ecosystems.prose import is_prose
from agentflow.engine.reservations import Reservation
from agentflow.git.bulk_merge import Squash, squash_disjoint
from agentflow.git.commits import Commit, copy_commit, task_message
from agentflow.git.lock_files import locks_with_changed_manifest
from agentflow.git.merges import Merge, cherry_pick, squash_merge
from agentflow.git.repository import Repository
from agentflow.prompts import render

_DIFF_CHARS = 8_000
_BULK = 4  # Below this many submissions, merging in bulk saves no git processes.


def conflict_reason(paths: Iterable[str]) -> str:
    return f"it conflicts with merged work in {listing(list(paths))}"


def conflict_in(paths: Iterable[str]) -> Rejection:
    return Rejection(conflict_reason(paths), code="conflict", keeps_additions=True)


@dataclass(frozen=True)
class Replayed:
    """Marks a commit of a drop or a rebase. It is cherry-picked, and keeps its order."""

    after: "Submission | None"
    adjacent: bool  # As for `cherry_pick`.


@dataclass(eq=False)
class Submission:
    task: Task
    result: TaskResult
    original: Commit | None = None  # The commit that it replays or repairs.
    replayed: Replayed | None = None
    merged: asyncio.Future[str | Rejection] = field(default_factory=asyncio.Future)
    placed: asyncio.Event = field(default_factory=asyncio.Event)  # It is stacked, or cannot be yet.

    @property
    def message(self) -> str:
        return self.result.outcome.commit_message

    def settle(self, merged: str | Rejection) -> None:
        if not self.merged.done():
            self.merged.set_result(merged)


@dataclass(frozen=True, eq=False)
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


@dataclass(kw_only=True)
class Stacker:
    """Stacks one batch, and holds what became of each of its submissions."""

    repo: Repository
    run: str
    has_setup: bool
    tip: str
    history: Container[str]  # Commits that are known to be on the run's branch.
    reservations: Mapping[str, Reservation]  # By task.
    work_of: Callable[[str], TaskResult | None]  # A task's result, if it is merged or stacked.
    stack: list[Candidate]  # It begins with the candidates that there are already.
    conflicts: dict[Submission, Reservation] = field(default_factory=dict)
    refused: dict[Submission, Rejection] = field(default_factory=dict)
    blocked: list[Submission] = field(default_factory=list)  # They want reserved lines.
    later: list[Submission] = field(default_factory=list)  # They wait for a candidate's verdict.

    def add(self, batch: Sequence[Submission]) -> None:
        """Those that hold a reservation go first, and no other reservation blocks them."""
        done = self._add_in_bulk(batch)
        for submission in sorted(batch, key=lambda one: one.task.id not in self.reservations):
            if submission not in done:
                self._add(submission)

    def _add_in_bulk(self, batch: Sequence[Submission]) -> Container[Submission]:
        if len(batch) < _BULK or self.reservations or (self.stack and self.stack[0].stale_locks):
            return ()
        squashes = {
            one: Squash(base, commit, task_message(one.message, self.run, one.task.id))
            for one in batch
            if not one.original
            if (base := one.result.base) and base in self.history and (commit := one.result.commit)
        }
        merges = squash_disjoint(self.repo, self._top, squashes)
        self.stack += [Candidate(one, str(made.commit), made, []) for one, made in merges.items()]
        return merges

    @property
    def _top(self) -> str:
        return self.stack[-1].commit if self.stack else self.tip

    def _add(self, one: Submission) -> None:
        locks = self._stale_locks(self._top, one.result)
        # A candidate whose lock files are made again gets a new commit, so none builds on it.
        if self.stack and (locks or self.stack[0].stale_locks):
            self.later.append(one)
        elif one.original and one.replayed:
            self._add_replayed(one, one.original, one.replayed.adjacent, locks)
        else:
            self._add_squashed(one, locks)

    def _add_squashed(self, one: Submission, locks: list[str]) -> None:
        result, task, top = one.result, one.task.id, self._top
        assert result.commit and result.base
        is_known = result.base in self.history or any(c.commit == result.base for c in self.stack)
        merge = squash_merge(
            self.repo,
            top,
            result.commit,
            message=one.message,
            run=self.run,
            task=task,
            locks=locks,
            base=None if is_known else result.base,
        )
        if not is_known and (rejection := self._outdated(top, one, merge)):
            if self.stack and (self._awaits_a_need(one) or not one.task.needs):
                self.later.append(one)  # What it built on may yet merge.
            else:
                self.refused[one] = rejection
            return
        if not merge.commit and self._may_blame_a_candidate(one, merge):
            self.later.append(one)
            return
        commit = merge.commit or self.repo.commit_tree(merge.tree, [top], "A conflict")
        if task not in self.reservations and self._is_blocked(commit, result):
            self.blocked.append(one)
            return
        if not merge.commit:
            self.conflicts[one] = Reservation(commit, frozenset(result.changed), merge.conflicts)
            return
        if one.original and commit != top:
            message = self.repo.commit_message(task_message(one.message, self.run, task)).decode()
            commit = copy_commit(self.repo, replace(one.original, message=message), merge.tree, top)
        self._push(one, commit, merge, locks)

    def _add_replayed(
        self, one: Submission, commit: Commit, adjacent: bool, locks: list[str]
    ) -> None:
        merge = cherry_pick(self.repo, commit, self._top, adjacent=adjacent, locks=locks)
        if merge.commit:
            self._push(one, merge.commit, merge, locks)
        else:
            self.refused[one] = conflict_in(merge.conflicts)

    def _push(self, one: Submission, commit: str, merge: Merge, locks: list[str]) -> None:
        """Work that adds nothing to the top of the stack needs no new lock files."""
        self.stack.append(Candidate(one, commit, merge, locks if commit != self._top else []))

    def _awaits_a_need(self, one: Submission) -> bool:
        return any(candidate.submission.task.id in one.task.needs for candidate in self.stack)

    def _may_blame_a_candidate(self, one: Submission, merge: Merge) -> bool:
        """Whether the conflict may be with a candidate. A worker can only merge in the tip."""
        if not self.stack:
            return False
        if one.result.base in (self.tip, *(candidate.commit for candidate in self.stack)):
            return True
        changed = (path for other in self.stack for path in other.submission.result.changed)
        return self._awaits_a_need(one) or not merge.conflicts.keys().isdisjoint(changed)

    def _outdated(self, top: str, one: Submission, merge: Merge) -> Rejection | None:
        """A rejection if the task started on a candidate that has since changed or failed."""
        repo, base = self.repo, one.result.base
        assert base
        if not (built_on := repo.changed_files(repo.merge_base(top, base) or base, base)):
            return None
        works = filter(None, map(self.work_of, one.task.needs))
        watched = {*built_on, *(path for work in works for path in work.changed)}
        differing = watched.intersection(repo.changed_files(base, top))
        paths = sorted(path for path in differing if path in merge.conflicts or not is_prose(path))
        if not paths:
            return None
        diff = clip(repo.secrets.redact(repo.diff(base, top, paths)), _DIFF_CHARS)
        reason = f"the work that it started on has since changed in {listing(paths)}"
        return Rejection(reason, render("git.need_changed", diff=diff), code="need_changed")

    def _is_blocked(self, commit: str, result: TaskResult) -> bool:
        others = (*self.reservations.values(), *self.conflicts.values())
        near = (other for other in others if not other.changed.isdisjoint(result.changed))
        return any(other.is_hit_by(self.repo, commit, result.changed) for other in near)

    def _stale_locks(self, top: str, result: TaskResult) -> list[str]:
        """Even where git merges two versions of a lock file, the result may fit no manifest."""
        locks = locks_with_changed_manifest(result.changed) if self.has_setup else []
        assert result.base
        return locks and sorted({*locks} & {*self.repo.changed_files(result.base, top)})
