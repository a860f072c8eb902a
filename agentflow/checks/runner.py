"""Requests checks of commits, emits their events, and remembers every result."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from agentflow.checks.compare import combine_runs
from agentflow.core import events as ev
from agentflow.core.executor import CheckRequest
from agentflow.core.outcomes import CheckResult
from agentflow.core.threads import in_thread
from agentflow.git.repository import Repository

NO_TESTS = CheckResult(passed=True, output="", tests={}, no_tests=True)


async def run_with_events(
    run: Callable[[], Awaitable[CheckResult]], emit: ev.Emit, start: ev.CheckStarted
) -> CheckResult:
    emit(start)
    result = await run()
    emit(finish_event(start, result.passed, result.output, result.seconds))
    return result


def finish_event(start: ev.CheckStarted, passed: bool, output: str, seconds: float) -> ev.Event:
    return ev.CheckFinished(
        task=start.task,
        kind=start.kind,
        command=start.command,
        tasks=start.tasks,
        passed=passed,
        output=output,
        seconds=seconds,
    )


class CheckRunner:
    """A result belongs to a tree, so commits with the same files share theirs."""

    def __init__(
        self,
        repo: Repository,
        check: Callable[[CheckRequest], Awaitable[CheckResult]],
        emit: ev.Emit,
    ) -> None:
        self.repo = repo
        self.setup = ""  # As in CheckRequest.
        self._check = check
        self._emit = emit
        self._trees: dict[str, str] = {}
        self._runs: dict[tuple[str, str, bool], list[CheckResult]] = defaultdict(list)
        self._lock = asyncio.Lock()

    async def result(
        self, commit: str, command: str, kind: ev.CheckKind, tasks: Sequence[str] = ()
    ) -> CheckResult:
        """Combine the whole runs of the command on the commit. It runs only if there is none."""
        await self.tree(commit)
        async with self._lock:
            if not self.runs(commit, command):
                await self.run(CheckRequest(commit, command), kind, tasks)
        return combine_runs(self.runs(commit, command))

    async def run(
        self, request: CheckRequest, kind: ev.CheckKind, tasks: Sequence[str] = ()
    ) -> CheckResult:
        key = await self.tree(request.commit), request.command, bool(request.only)
        start = ev.CheckStarted(kind=kind, command=request.command, tasks=tuple(tasks))
        request = replace(request, setup=self.setup)
        result = await run_with_events(lambda: self._check(request), self._emit, start)
        self._runs[key].append(result)
        return result

    async def trial(self, request: CheckRequest) -> CheckResult:
        """Its set-up is not the run's, so its result is not remembered."""
        start = ev.CheckStarted(task=ev.SETUP_TASK, kind="trial", command=request.command)
        return await run_with_events(lambda: self._check(request), self._emit, start)

    def use_setup(self, command: str) -> None:
        if command != self.setup:
            self.setup = command
            self._runs.clear()

    def runs(self, commit: str, command: str, *, alone: bool = False) -> list[CheckResult]:
        """The whole runs so far, or with `alone` those in which only some tests were asked for."""
        return self._runs.get((self._trees.get(commit, ""), command, alone), [])

    def forget(self, commit: str, command: str) -> None:
        self.runs(commit, command).clear()

    async def tree(self, commit: str) -> str:
        if commit not in self._trees:
            self._trees[commit] = await in_thread(self.repo.tree, commit)
        return self._trees[commit]
