"""Repeats tests, to tell a flaky one from one that a change has broken."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from agentflow.checks.compare import WHOLE_CHECK, status_of
from agentflow.checks.runner import CheckRunner
from agentflow.core.events import CheckKind
from agentflow.core.executor import CheckRequest
from agentflow.core.outcomes import CheckResult, TestStatus

# A test that fails half the time passes this many repeats once in 256 times.
REPEATS = 8
CONFIRMATIONS = 4
REPEAT_SECONDS = 60  # No repeat starts after this time, so that a slow suite gets fewer.
_FIRST_TRIED = 3  # Suspects to repeat first. One broken test is enough to refuse a change.


@dataclass(frozen=True)
class Repeats:
    """The tests of one command on one commit."""

    runner: CheckRunner
    commit: str
    command: str
    tasks: Sequence[str] = ()
    old_names: Mapping[str, str] = field(default_factory=dict)  # For tests that have moved.

    def count(self, name: str, status: TestStatus, *, alone: bool = False) -> int:
        runs = self.runner.runs(self.commit, self.command, alone=alone)
        return sum(status_of(self.old_names.get(name, name), run) == status for run in runs)

    def ever_failed(self, name: str) -> bool:
        return bool(self.count(name, "failed") or self.count(name, "failed", alone=True))

    async def first_run(self, only: tuple[str, ...], kind: CheckKind) -> CheckResult:
        """Run at least these tests, unless the whole check has already run here."""
        await self.runner.tree(self.commit)
        if known := self.runner.runs(self.commit, self.command):
            return known[0]
        return await self.runner.run(
            CheckRequest(self.commit, self.command, only), kind, self.tasks
        )

    async def until(
        self,
        status: TestStatus,
        names: Collection[str],
        *,
        alone: bool = False,
        times: int = 1,
        most: int = REPEATS,
    ) -> set[str]:
        """Repeat until each of the tests has had that status, and return those that have."""
        names = set(names) - {WHOLE_CHECK} if alone else set(names)
        seconds = 0.0
        for done in range(most + 1):
            waiting = {name for name in names if self.count(name, status, alone=alone) < times}
            if not waiting or done == most or seconds >= REPEAT_SECONDS:
                break
            only = sorted(self.old_names.get(name, name) for name in waiting) if alone else ()
            request = CheckRequest(self.commit, self.command, tuple(only))
            result = await self.runner.run(request, "repeat", self.tasks)
            seconds += REPEAT_SECONDS if result.timed_out else result.seconds
        return names - waiting

    async def failing(self, names: Collection[str], times: int) -> set[str]:
        """The tests that fail here repeatedly. They run alone if they can, else in whole runs."""
        found = {name for name in names if self.count(name, "failed") >= times}
        alone = await self.until("failed", set(names) - found, alone=True)
        # A test that needs others to run before it always fails alone, which shows nothing.
        doubted = {name for name in alone if self.count(name, "passed")}
        dependent = doubted - await self.until("passed", doubted, alone=True, most=CONFIRMATIONS)
        whole = dependent | ({WHOLE_CHECK} & set(names))
        return found | (alone - dependent) | await self.until("failed", whole, times=times)

    async def confirm(self, names: Collection[str]) -> set[str]:
        """Return which of these failed tests never pass in a whole run."""
        may_pass = await self.until("passed", names, alone=True, most=CONFIRMATIONS)
        may_pass |= {WHOLE_CHECK} & set(names)
        return set(names) - await self.until("passed", may_pass, most=CONFIRMATIONS)


def sample_of(suspects: Sequence[str]) -> list[str]:
    """A few suspects, preferring single tests, which are quicker to repeat than whole files."""
    return sorted(suspects, key=lambda name: "::" not in name)[:_FIRST_TRIED]


async def broken_by_change(
    before: Repeats | None, after: Repeats, suspects: Sequence[str], *, times: int
) -> set[str]:
    """Return some suspects that fail only with the change, or nothing if all are flaky.

    A suspect is broken if it fails `times` with the change and never without it, or if it never
    passes with the change.
    """

    async def only_with_change(failing: set[str]) -> set[str]:
        if not before:
            return failing
        there = [
            name for name in failing if before.count(name, "passed") or before.ever_failed(name)
        ]
        return failing - await before.failing(there, 1)

    sample = sample_of(suspects)
    for names in (sample, [name for name in suspects if name not in sample]):
        if broken := await only_with_change(await after.failing(names, times)):
            return broken
    if broken := set(suspects) - await after.until("passed", suspects):
        return broken
    # Those whole runs may have shown a test that fails only when others run too.
    late = {name for name in suspects if after.count(name, "failed") >= times}
    if before:
        late = {name for name in late if not before.ever_failed(name)}
        there = [name for name in late if before.count(name, "passed")]
        late -= await before.until("failed", there)
    return late
