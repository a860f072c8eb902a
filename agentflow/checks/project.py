"""Runs all of a project's checks on two commits, and compares each with its earlier result."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from posixpath import basename
from types import MappingProxyType

from agentflow.checks.affected import unaffected_projects
from agentflow.checks.detect import CheckCommand, find_checks
from agentflow.checks.diagnosis import tests_ran, with_broken_tests
from agentflow.checks.folders import folder_of
from agentflow.checks.old_tests import TestChanges, find_changed_tests
from agentflow.checks.regression import CheckedChange
from agentflow.checks.runner import NO_TESTS, CheckRunner
from agentflow.checks.still_testing import detect_lost_tests
from agentflow.core.events import CheckKind, SetupDecided
from agentflow.core.outcomes import ChangedTest, CheckResult, Rejection
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import is_inside
from agentflow.ecosystems.manifests import is_manifest
from agentflow.ecosystems.registry import ecosystem_of, ecosystems, is_code

BY_SETUP_AGENT = "the setup agent"
_FOUND = "found"  # The kind of the check that the setup agent found.
_SUFFIXES = {one.name: one.suffixes for one in ecosystems() if one.suffixes}


@dataclass
class Comparisons:
    """Two commits, compared by every check that either has."""

    by_kind: dict[str, CheckedChange] = field(default_factory=dict)
    rejections: dict[str, Rejection] = field(default_factory=dict)
    flaky: list[str] = field(default_factory=list)
    changes: dict[str, TestChanges] = field(default_factory=dict)
    proofs: dict[str, list[str]] = field(default_factory=dict)  # The proving tests, once known.

    @property
    def rejection(self) -> Rejection | None:
        """All the rejections as one, with the code of the first."""
        if not (rejections := list(self.rejections.values())):
            return None
        return Rejection(
            ". ".join(dict.fromkeys(rejection.reason for rejection in rejections)),
            "\n\n".join(rejection.evidence for rejection in rejections),
            suspects=dict(each for one in rejections for each in one.suspects.items()),
            code=rejections[0].code,
        )

    @property
    def after(self) -> CheckResult:
        return merge_results([checked.after for checked in self.by_kind.values()])

    @property
    def old_tests_output(self) -> str:
        return "\n\n".join(changes.evidence for changes in self.changes.values())

    def can_judge(self, path: str) -> bool:
        """Whether tests of the file's project pass, and in its language where that is known."""
        for checked in self.by_kind.values():
            if checked.after.shows_a_pass and is_inside(
                path, folder_of(checked.new_command or "")[0]
            ):
                files = (test.file for test in (checked.after.tests or {}).values())
                tested = {ecosystem_of(file).name for file in files if file and is_code(file)}
                in_their_language = is_code(path) and ecosystem_of(path).name in tested
                if not tested or in_their_language or is_manifest(path):
                    return True
        return False

    async def is_out_of_reach(self, kind: str) -> bool:
        """Whether its project is unchanged and passes no test here, while other projects do."""
        checked = self.by_kind[kind]
        folder = folder_of(checked.new_command or "")[0]
        results = checked.before, checked.after
        if not folder or kind in self.rejections or any(r.green or r.shows_a_pass for r in results):
            return False
        repo = checked.runner.repo
        changed = await in_thread(repo.changed_files, checked.old_commit, checked.new_commit)
        others_pass = any(other.after.shows_a_pass for other in self.by_kind.values())
        return others_pass and not any(is_inside(path, folder) for path in changed)

    async def changed_tests(self, known: Collection[str] = ()) -> list[ChangedTest]:
        """The old tests that the change altered. The `known` ones were confirmed at a merge."""
        for kind in self.by_kind.keys() - self.changes.keys():
            own, names = basename(kind), set(map(basename, self.by_kind))
            others = names - {own} if own in _SUFFIXES else ()
            foreign = [suffix for other in others for suffix in _SUFFIXES.get(other, ())]
            self.changes[kind] = await find_changed_tests(self.by_kind[kind], foreign, known)
            await detect_lost_tests(self.by_kind[kind], self.changes[kind])
        return [test for kind in self.by_kind for test in self.changes[kind].changed]


class ProjectChecks:
    """Unless a check is pinned, the checks are detected on each tree, so that new tests run too."""

    def __init__(
        self, runner: CheckRunner, base: str, start: str = "", *, enabled: bool = True
    ) -> None:
        """`start` is the subfolder in which the run was started."""
        self.pinned: CheckCommand | None = None
        self.found: SetupDecided | None = None  # It is kept only if it has a check.
        self.by_model = False  # A model chose the pinned check.
        self.runner = runner
        self.base = base
        self._falls_back: dict[str, bool] = {}  # By kind, once that is known.
        self._enabled = enabled
        self._kinds: frozenset[str] = frozenset()
        self._by_task_runner: bool | None = None  # The first tree that is seen decides this.
        self._find = cache(partial(find_checks, runner.repo, start=start))
        self._results: dict[str, CheckResult] = {}
        self._confirmed: dict[str, set[str]] = defaultdict(set)
        self._accepted: dict[tuple[str, str], Comparisons] = {}

    def pin(self, check: CheckCommand, *, by_model: bool = False) -> None:
        self.pinned, self.by_model = check, by_model

    def is_by_model(self, kind: str) -> bool:
        return self.by_model if self.pinned else kind == _FOUND

    def adopt(self, decided: SetupDecided) -> None:
        self.runner.use_setup(decided.setup)
        self._results.clear()
        self.found = decided if decided.check else None
        if self.found and self.by_model:  # The supervisor's check was only a guess.
            self.pinned, self.by_model = None, False

    async def try_own_runners(self, commit: str | None = None) -> None:
        """Give up a project's own runner if it does not get to the tests and the guess passes some.

        The first commit that shows which of them works decides. That is usually the base.
        """
        commit, runner = commit or self.base, self.runner
        kind: CheckKind = "baseline" if commit == self.base else "merge"
        for check in await self.at(commit):
            if check.fallback and check.kind not in self._falls_back:
                own = await runner.result(commit, check.command, kind)
                if own.passed or own.timed_out or tests_ran(own):
                    self._falls_back[check.kind] = await self.ignores_the_tests(
                        commit, check.command
                    )
                    continue
                guess = await runner.result(commit, check.fallback.command, kind)
                if guess.shows_a_pass:
                    self._falls_back[check.kind] = True

    async def ignores_the_tests(self, commit: str, command: str) -> bool:
        """Whether the command passes even on broken tests, as one that prints its usage does."""
        result = await self.runner.result(commit, command, "baseline")
        if not result.passed or tests_ran(result):
            return False
        broken = await in_thread(with_broken_tests, self.runner.repo, commit)
        return (await self.runner.result(broken, command, "baseline")).passed

    async def at(self, commit: str) -> list[CheckCommand]:
        if self.pinned or not self._enabled:
            return [self.pinned] if self.pinned else []
        detected = await self.detected(commit)
        if not self.found:
            return detected
        kept = [check for check in detected if check.kind not in self.found.replaces]
        return [*kept, CheckCommand(self.found.check, BY_SETUP_AGENT, _FOUND)]

    async def detected(self, commit: str) -> list[CheckCommand]:
        found = await in_thread(self._find, commit, self._kinds)
        has_task_runner = any(check.by_task_runner and not check.folder for check in found)
        if self._by_task_runner is None:
            self._by_task_runner = has_task_runner
        if self._by_task_runner and has_task_runner:
            # It runs the tests in its own way, whatever manifests are added beside it.
            found = [check for check in found if check.by_task_runner or check.folder]
        if apart := [c for c in found if c.only_if_changed and c.kind not in self._kinds]:
            repo, folders = self.runner.repo, {check.folder for check in found} - {""}
            unaffected = await in_thread(unaffected_projects, repo, self.base, commit, folders)
            found = [one for one in found if not (one in apart and one.folder in unaffected)]
        self._kinds |= {check.kind for check in found}
        return [(self._falls_back.get(one.kind) and one.fallback) or one for one in found]

    async def results(self, commit: str, kind: CheckKind) -> dict[str, CheckResult]:
        """The result of each check, by its command."""
        commands = [check.command for check in await self.at(commit)]
        return {command: await self.runner.result(commit, command, kind) for command in commands}

    async def result(self, commit: str, kind: CheckKind) -> CheckResult:
        self._results[commit] = merge_results([*(await self.results(commit, kind)).values()])
        return self._results[commit]

    def known(self, commit: str) -> CheckResult | None:
        return self._results.get(commit)

    async def compare(
        self,
        old: str,
        new: str,
        kind: CheckKind,
        tasks: Sequence[str] = (),
        *,
        watched: Mapping[str, Collection[str]] = MappingProxyType({}),
        own: Sequence[str] = (),
    ) -> Comparisons:
        """`watched` has the tests to repeat for each command, also for the tasks' `own` checks."""
        key = await self.runner.tree(old), await self.runner.tree(new)
        if key in self._accepted and not watched:
            return self._accepted[key]
        found = Comparisons()
        await self.at(old)
        await self.try_own_runners(new)
        after = {check.kind: check.command for check in await self.at(new)}
        # The old tree is asked again, since the new one may have added a kind that both have.
        before = {check.kind: check.command for check in await self.at(old)}

        async def run(old_command: str | None, new_command: str | None) -> CheckedChange:
            repeated = sorted(watched.get(new_command or "", ()))
            checked = CheckedChange(
                self.runner, old, new, old_command, new_command, tasks, repeated
            )
            await checked.run(kind)
            return checked

        for name in {**before, **after}:
            found.by_kind[name] = checked = await run(before.get(name), after.get(name))
            if self.is_by_model(name) and _had_no_tests(checked):
                checked.old_command, checked.before = None, NO_TESTS
            if rejection := await checked.regression(self._confirmed[name], repeat=len(tasks) < 2):
                found.rejections[name] = rejection
            found.flaky += checked.flaky
        for command in set(own) - set(after.values()):
            checked = await run(command, command)
            if rejection := await checked.intermittent_failure():
                found.rejections[command] = rejection
            found.flaky += checked.flaky
        self._results[new] = found.after
        if not found.rejections:
            self._accepted = {key: found}  # With one merge, the verdict repeats this comparison.
        return found


def merge_results(results: Sequence[CheckResult]) -> CheckResult:
    """Merge the results of several checks, to show and rank them."""
    if len(results) < 2:
        return results[0] if results else NO_TESTS
    tests = {name: test for result in results for name, test in (result.tests or {}).items()}
    return replace(
        NO_TESTS,
        passed=all(result.green for result in results),
        output="\n".join(result.output for result in results if not result.green),
        tests=tests,
        no_tests=all(result.no_tests for result in results),
        setup_commands=results[-1].setup_commands,
    )


def _had_no_tests(checked: CheckedChange) -> bool:
    """Whether the check failed before only because there was no project to test yet."""
    return not checked.before.passed and not checked.before.tests and bool(checked.after.tests)
