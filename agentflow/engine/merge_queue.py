"""The merge queue: the only writer of the run's branch."""

from dataclasses import replace
from typing import Self

from agentflow.checks.change import looks_like_a_test
from agentflow.core.outcomes import CONFLICT_CODES, Rejection
from agentflow.core.task_groups import in_background
from agentflow.core.threads import in_thread
from agentflow.ecosystems.registry import ecosystem_of
from agentflow.engine.branch_recovery import open_branch
from agentflow.engine.candidates import Candidates
from agentflow.engine.context import RunContext
from agentflow.engine.early_checks import EarlyChecks
from agentflow.engine.gate import Gate
from agentflow.engine.lock_update import update_lock_files
from agentflow.engine.notifier import MergedCommit, Notifier
from agentflow.engine.reservations import Reservation
from agentflow.engine.stacking import Candidate, conflict_reason
from agentflow.git.commits import merged_tasks
from agentflow.git.repository import Repository
from agentflow.git.trees import MARKED


class MergeQueue:
    def __init__(self, context: RunContext, repo: Repository, notifier: Notifier) -> None:
        start = context.state.start
        assert start.branch and start.base
        self.repo = repo
        self.gate = Gate(context, repo, start.base)
        self.candidates = Candidates(context, repo, start.base)
        self._early = EarlyChecks(context, self.gate, self.candidates)
        self._context = context
        self._run, self._branch = start.run, start.branch
        self._notifier = notifier
        self.candidates.listeners.append(self._early.cancel_stale)

    @classmethod
    async def open(cls, context: RunContext, repo: Repository, notifier: Notifier) -> Self:
        queue = cls(context, repo, notifier)
        queue.candidates.restart_at(
            await open_branch(context, repo, queue._branch, queue.gate.base)
        )
        await queue.gate.open()
        return queue

    @property
    def tip(self) -> str:
        return self.candidates.tip

    @property
    def overlaps(self) -> bool:
        """Whether work goes on from candidates. That is worth its risk only if checks are slow."""
        return self.gate.runner.slow.is_set()

    async def serve(self) -> None:
        """Merge what is submitted. All that waits is one batch, so one check passes many tasks."""
        candidates = self.candidates
        async with in_background(candidates.serve(), self._early.serve(), self._announce_overlap()):
            while True:
                await candidates.until(lambda: candidates.stack)
                await self.gate.ready.wait()
                await candidates.drop_cancelled()
                if batch := self._next_batch():
                    await self._merge_or_bisect(batch)

    async def merged_tasks(self) -> dict[str, str]:
        """Each task on the branch, with its commit. After a crash the journal may lack some."""
        tip = await in_thread(self.repo.ensure_branch, self._branch, self.gate.base)
        self.candidates.restart_at(tip)
        return await in_thread(merged_tasks, self.repo, self._branch, self.gate.base, self._run)

    async def replace_tip(self, commit: str) -> None:
        """Move the branch to a commit with the same files as the tip, which needs no check."""
        assert self.repo.tree(commit) == self.repo.tree(self.tip)
        await in_thread(self.repo.update_branch, self._branch, commit, self.tip)
        self.candidates.restart_at(commit)

    async def _announce_overlap(self) -> None:
        await self.gate.runner.slow.wait()
        self.candidates.notify()

    def _next_batch(self) -> list[Candidate]:
        """The candidates up to the first whose check has begun, or that must be judged apart."""
        stack, claimed = self.candidates.stack, self._early.claimed
        apart = (at for at, one in enumerate(stack) if self._may_edit_new_tests(one, stack[:at]))
        stack = stack[: next(apart, None)]
        ends = (count for count, one in enumerate(stack, 1) if one.commit in claimed)
        batch = stack[: next(ends, None)]
        claimed.update(one.commit for one in batch[-1:])
        return batch

    def _may_edit_new_tests(self, candidate: Candidate, earlier: list[Candidate]) -> bool:
        """Whether it started on unmerged work, whose tests it could weaken unseen in one batch."""
        result = candidate.submission.result
        if not earlier or not result.base or self.candidates.has_merged(result.base):
            return False
        theirs = {path for one in earlier for path in one.submission.result.changed}
        return any(path in result.changed or _may_hold_tests(path) for path in theirs)

    async def _merge_or_bisect(self, batch: list[Candidate]) -> None:
        """Move the branch to the top of the batch if the gate passes that, or else split it."""
        judged = await self._judge(batch)
        if not isinstance(judged, Rejection):
            await self._merge(batch, judged)
        elif len(batch) == 1:
            await self._refuse(batch[0], judged)
        else:
            first, rest = batch[: len(batch) // 2], batch[len(batch) // 2 :]
            await self._merge_or_bisect(first)
            if rest[0] in self.candidates.stack[:1]:  # Otherwise they are stacked anew.
                await self._merge_or_bisect(rest)

    async def _judge(self, batch: list[Candidate]) -> str | Rejection:
        top: str | Rejection = batch[-1].commit
        if batch[-1].stale_locks:
            top = await update_lock_files(self._context, self.repo, batch[-1])
        if isinstance(top, Rejection):
            return top
        work = [(one.submission.task, one.submission.result) for one in batch]
        combined = [path for one in batch for path in one.combined_code]
        originals = [one.submission.original for one in batch if one.submission.original]
        return await self.gate.judge(self.tip, top, work, combined, originals)

    async def _merge(self, batch: list[Candidate], top: str) -> None:
        before = self.tip
        await in_thread(self.repo.update_branch, self._branch, top, before)
        await self.candidates.record_merge(len(batch), top)
        for candidate in batch:
            task, result = candidate.submission.task, candidate.submission.result
            after = top if candidate is batch[-1] else candidate.commit
            self._notifier.add_merge(MergedCommit(task.id, before, after, result.changed))
            before = after

    async def _refuse(self, candidate: Candidate, rejection: Rejection) -> None:
        paths, lines = candidate.combined_code, None
        if paths and rejection.code not in CONFLICT_CODES:
            reason = (
                f"{conflict_reason(paths)}, and with both sides' lines kept, {rejection.reason}"
            )
            rejection = replace(rejection, reason=reason, code="conflict")
        if rejection.code in CONFLICT_CODES:
            changed = frozenset(candidate.submission.result.changed)
            lines = Reservation(candidate.commit, changed, dict.fromkeys(paths, MARKED))
        await self.candidates.refuse_first(rejection, lines)


def _may_hold_tests(path: str) -> bool:
    """In some languages, such as Rust, any source file can hold tests."""
    return looks_like_a_test(path) or bool(ecosystem_of(path).tests.split_source)
