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
SLOW_SECONDS = 1.5

Check = Callable[[CheckRequest], Awaitable[CheckResult]]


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
        check: Check,
        emit: ev.Emit,
    ) -> None:
        self.repo = repo
        self.setup = ""  # As in CheckRequest.
        self.slow = asyncio.Event()  # Some check has taken SLOW_SECONDS.
        self._check = check
        self._early: dict[tuple[str, str, str], asyncio.Future[CheckResult]] = {}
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
        result = await run_with_events(lambda: self._take_or_check(request), self._emit, start)
        self._runs[key].append(result)
        return result

    async def run_early(self, commit: str, commands: Sequence[str], check: Check) -> None:
        """Have results ready for when they are asked for. Their events are emitted only then."""
        tree, setup = self.repo.tree(commit), self.setup
        due = [command for command in commands if not self._runs.get((tree, command, False))]
        results = {command: asyncio.Future[CheckResult]() for command in due}
        self._early |= {(tree, command, setup): future for command, future in results.items()}
        try:
            for command, future in results.items():
                future.set_result(await check(CheckRequest(commit, command, setup=setup)))
        finally:
            for future in results.values():
                future.cancel()

    async def _take_or_check(self, request: CheckRequest) -> CheckResult:
        key = self._trees[request.commit], request.command, request.setup
        if not request.only and (early := self._early.pop(key, None)):
            await asyncio.wait([early])
            # Beside other checks it may have been slower than it is alone.
            if not (early.cancelled() or early.result().timed_out):
                return early.result()
        timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, self.slow.set)
        try:
            return await self._check(request)
        finally:
            timer.cancel()

    async def trial(self, request: CheckRequest) -> CheckResult:
        """Try a setup and a check that the setup agent proposes. The result is not remembered."""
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
