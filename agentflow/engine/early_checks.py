"""Checks later candidates while an earlier one is judged, as if that will pass.

Only the results are kept. The gate still judges each candidate in its turn.
"""

import asyncio
from functools import partial

from agentflow.core.executor import CheckRequest, SpareChecker
from agentflow.core.task_groups import task_group
from agentflow.core.threads import in_thread
from agentflow.engine.candidates import Candidates
from agentflow.engine.context import RunContext
from agentflow.engine.gate import Gate

_SAMPLE_SECONDS = 0.2
_IDLE_CORES = 0.7
_MOST_MEMORY_PERCENT = 80


class EarlyChecks:
    def __init__(self, context: RunContext, gate: Gate, candidates: Candidates) -> None:
        self.claimed: set[str] = set()  # The commits whose checks have begun, here or in the gate.
        self._context = context
        self._gate = gate
        self._candidates = candidates
        self._running: dict[str, asyncio.Task[None]] = {}

    async def serve(self) -> None:
        candidates, runner = self._candidates, self._gate.runner
        idle = list(self._context.executor.spare_checkers())
        await runner.slow.wait()

        def finish(commit: str, checker: SpareChecker, _: object) -> None:
            del self._running[commit]
            idle.append(checker)
            candidates.notify()

        async with task_group() as group:
            while True:
                await candidates.until(lambda: idle and self._is_due())
                await self._context.setup_settled.wait()
                commands = [one.command for one in await self._gate.checks.at(candidates.tip)]
                if not commands:
                    self.claimed.add(candidates.head)
                if not (self._is_due() and await in_thread(has_room)):
                    continue
                # The gate must not wait for a new worktree's setup, so nothing is claimed yet.
                checker = idle.pop()
                await checker.prepare(
                    CheckRequest(candidates.head, commands[0], setup=runner.setup)
                )
                if not self._is_due():
                    idle.append(checker)
                    continue
                self.claimed.add(commit := candidates.head)
                job = group.create_task(runner.run_early(commit, commands, checker.check))
                job.add_done_callback(partial(finish, commit, checker))
                self._running[commit] = job

    def cancel_stale(self) -> None:
        for commit, job in self._running.items():
            if not (self._candidates.is_candidate(commit) or job.cancelling()):
                job.cancel()

    def _is_due(self) -> bool:
        head = self._candidates.head
        return head != self._candidates.tip and head not in self.claimed


def has_room() -> bool:
    """Checks that compete for the machine are no quicker together, and their timings may fail."""
    import psutil

    idle = (1 - psutil.cpu_percent(_SAMPLE_SECONDS) / 100) * (psutil.cpu_count() or 1)
    return idle >= _IDLE_CORES and psutil.virtual_memory().percent < _MOST_MEMORY_PERCENT
