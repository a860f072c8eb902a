"""Whether a change makes one check worse, allowing for flaky tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agentflow.checks.change import SplitChange
from agentflow.checks.compare import (
    WHOLE_CHECK,
    Comparison,
    combine_runs,
    compare,
    failures,
    flaky_in,
    status_of,
)
from agentflow.checks.repeats import Repeats, broken_by_change, sample_of
from agentflow.checks.runner import NO_TESTS, CheckRunner
from agentflow.core.events import CheckKind
from agentflow.core.outcomes import CheckResult, Rejection
from agentflow.core.text import listing
from agentflow.core.threads import in_thread


@dataclass
class CheckedChange:
    """Two commits, and one check's command on each. A command is None if the commit has none."""

    runner: CheckRunner
    old_commit: str
    new_commit: str
    old_command: str | None
    new_command: str | None
    tasks: Sequence[str] = ()
    # These tests have failed with this change before, so they are repeated even if they pass now.
    watched: Sequence[str] = ()
    before: CheckResult = NO_TESTS
    after: CheckResult = NO_TESTS
    flaky: list[str] = field(default_factory=list)
    _change: SplitChange | None = None

    async def run(self, kind: CheckKind) -> None:
        if self.old_command:
            self.before = await self.runner.result(self.old_commit, self.old_command, "baseline")
        if self.new_command:
            self.after = await self.runner.result(
                self.new_commit, self.new_command, kind, self.tasks
            )

    async def regression(self, confirmed: set[str], *, repeat: bool = True) -> Rejection | None:
        """Why the new commit is worse, if it is. Both must have been run.

        `confirmed` gathers the old failures that are known not to be flaky. Without `repeat`, a
        first failure is believed.
        """
        found = compare(self.before, self.after)
        if not self.new_command:
            return None
        if self.after.setup_error and not self.before.setup_error:
            return self._reject_and_forget(
                "it breaks the installation of dependencies", "setup_broken"
            )
        if found.worse and self.after.timed_out:
            return self._reject_and_forget(found.reason, "check_timed_out")
        if not found.worse and await self._confirm_old_failures(found, confirmed):
            found = self._merge_repeats()
        suspects = (found.broken or [WHOLE_CHECK]) if found.worse else []
        if found.worse and not repeat:
            return self._rejection(found.reason, sample_of(suspects), "tests_broken")
        rejection = await self.intermittent_failure(suspects)
        if rejection and found.worse:
            new = self._new_repeats()
            if not any(new.count(name, "passed") for name in rejection.suspects[self.new_command]):
                return replace(rejection, reason=found.reason.rstrip("."), code="tests_broken")
        return rejection

    async def intermittent_failure(self, suspects: Sequence[str] = ()) -> Rejection | None:
        """Repeat the suspects, the watched tests and all that have both passed and failed here."""
        new, old = self._new_repeats(), self._old_repeats(compare(self.before, self.after))
        flaky = flaky_in(self.runner.runs(new.commit, new.command))
        suspects = list(dict.fromkeys([*suspects, *flaky]))
        watched = [name for name in self.watched if status_of(name, self.after) == "passed"]
        broken = await broken_by_change(old, new, suspects, times=2)
        if broken := broken or await broken_by_change(old, new, watched, times=1):
            reason = "These tests fail some of the time, and never did before"
            names = sorted(broken)
            return self._rejection(f"{reason}: {listing(names)}", names, "tests_intermittent")
        self.flaky += filter(new.ever_failed, [*suspects, *watched])
        self._merge_repeats()
        return None

    async def seek_green_run(self) -> None:
        """Where only flaky tests have failed, repeat the whole check until it passes."""
        if self.new_command and not self.after.green and self.only_flaky:
            await self._new_repeats().until("passed", [WHOLE_CHECK])
            self._merge_repeats()

    @property
    def only_flaky(self) -> bool:
        """Whether each run of the new commit has failing tests, and each has also passed."""
        runs = self.runner.runs(self.new_commit, self.new_command or "")
        return not self.after.failing and all(run.failing for run in runs)

    async def change(self) -> SplitChange:
        if not self._change:
            commits, results = (self.old_commit, self.new_commit), [self.before, self.after]
            command = self.old_command or self.new_command or ""
            self._change = await in_thread(
                SplitChange, self.runner.repo, *commits, command, results
            )
        return self._change

    async def _confirm_old_failures(self, found: Comparison, confirmed: set[str]) -> bool:
        """Repeat old failures, since a flaky one could hide a break. Return whether any passed."""
        old = self._old_repeats(found)
        if not old or self.before.timed_out or self.before.setup_error:
            return False
        excusing = set(failures(self.before)) - confirmed
        if self.after.failing and WHOLE_CHECK not in excusing:
            excusing &= {found.moved.get(name, name) for name in self.after.failing}
        if self.after.green or not excusing:
            return False
        confirmed |= await old.confirm(excusing)
        self.flaky += sorted(excusing - confirmed)
        return not excusing <= confirmed

    def _merge_repeats(self) -> Comparison:
        if self.old_command:
            self.before = combine_runs(self.runner.runs(self.old_commit, self.old_command))
        if self.new_command:
            self.after = combine_runs(self.runner.runs(self.new_commit, self.new_command))
        return compare(self.before, self.after)

    def _new_repeats(self) -> Repeats:
        assert self.new_command
        return Repeats(self.runner, self.new_commit, self.new_command, self.tasks)

    def _old_repeats(self, found: Comparison) -> Repeats | None:
        if not self.old_command:
            return None
        return Repeats(self.runner, self.old_commit, self.old_command, old_names=found.moved)

    def _rejection(self, reason: str, suspects: list[str], code: str) -> Rejection:
        assert self.new_command
        whole = self.runner.runs(self.new_commit, self.new_command)
        alone = self.runner.runs(self.new_commit, self.new_command, alone=True)
        shown = next((run for run in (*whole, *alone) if not run.green), self.after)
        evidence = f"`{self.new_command}`, on the merged files:\n{shown.output}"
        return Rejection(
            reason.rstrip("."), evidence, suspects={self.new_command: suspects}, code=code
        )

    def _reject_and_forget(self, reason: str, code: str) -> Rejection:
        """The cause may be an outage or a busy machine, so the result is not remembered."""
        assert self.new_command
        rejection = self._rejection(reason, [], code)
        self.runner.forget(self.new_commit, self.new_command)
        return rejection
