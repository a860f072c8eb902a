"""Whether one run of a check is worse than another, test by test."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from agentflow.core.outcomes import CheckResult, TestResult, TestStatus
from agentflow.core.text import listing
from agentflow.ecosystems.registry import any_of, ecosystems

TestResults = Mapping[str, TestResult]
WHOLE_CHECK = "the check as a whole"  # A test's name, for a failure that no test explains.
_CASE = re.compile(r"^(.*?::[\w:]+)[\[/].*", re.S)  # A test with parameters, or a subtest.
_LOCATION = re.compile(r"^[^[]*(::| > )| #\d+$")  # The parts of a name that a move changes.
_TIMES_AND_ADDRESSES = re.compile(
    r"\d\d[:_]\d\d[:_]\d\d([._]\d+)?|\d{4}-\d\d-\d\d|\d+\.\d+|\d+ ?m?s\b|0x[0-9a-f]+"
)
_TOTALS = re.compile(f"^(?:{any_of(one.tests.totals for one in ecosystems()).pattern}).*", re.M)


@dataclass
class Comparison:
    broken: list[str]  # Tests that passed before or are new, and now fail or cannot run.
    reason: str  # Empty unless the change makes the check worse.
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    added_skipped: list[str] = field(default_factory=list)
    moved: dict[str, str] = field(default_factory=dict)  # Each moved test's new name and old name.

    @property
    def worse(self) -> bool:
        return bool(self.reason)


def compare(before: CheckResult, after: CheckResult) -> Comparison:
    """Judge a change by the check before and after it."""
    if reason := _incomparable(before, after):
        return Comparison(_newly_failing(before, after), reason)
    new = after.tests or {}
    moved = _moves(before.tests or {}, new)
    if before.tests and moved:
        names = {old: name for name, old in moved.items()}
        before = replace(before, tests={names.get(n, n): t for n, t in before.tests.items()})
    old = before.tests or {}
    broken = _newly_failing(before, after)
    removed, skipped, unreached = _losses(before, after)
    if lost := [name for name in unreached if old[name].status == "passed"]:
        broken = [*_fresh_failures(before, after), *lost]
    if broken:
        reason = f"These tests fail, and did not before: {listing(broken)}."
    elif before.green and not after.green:
        which = ", though none of its tests does" if new and not after.failing else ""
        reason = f"The check did not fail before, and now it fails{which}."
    skipped = [moved.get(name, name) for name in skipped]
    return Comparison(broken, reason, removed, skipped, _added_skipped(before, after), moved)


def status_of(name: str, result: CheckResult) -> TestStatus | None:
    """The status of a test, a file or the whole check. It is None if this run does not say."""
    tests = result.tests or {}
    if name == WHOLE_CHECK:
        return "passed" if result.green else "failed"
    if name in tests:
        return tests[name].status
    if _has_tests_in(name, tests):
        return "passed"  # It stands for a file, and that file could be loaded.
    if not tests:
        return None if result.green else "failed"
    around = (test.status for unit, test in tests.items() if test.whole and _within(name, unit))
    return next(around, None)


def only_old_failures(base: CheckResult, final: CheckResult) -> bool:
    """Whether the check still fails, and all that fails already did on the base."""
    if base.green or final.green or final.timed_out:
        return False
    if final.failing:
        moved = _moves(base.tests or {}, final.tests or {})
        return {moved.get(name, name) for name in final.failing} <= set(base.failing)
    # No test failed, so the failure is the same only if the output after the tests is the same.
    words, earlier = (
        _TIMES_AND_ADDRESSES.sub("", _TOTALS.split(one.output)[-1]).split() for one in (final, base)
    )
    return bool(words) and words == earlier


def combine_runs(runs: Sequence[CheckResult]) -> CheckResult:
    """Merge runs on one tree. A test passed if it ever did, and the check if one whole run did."""
    best = max(reversed(runs), key=lambda run: (run.passed, not run.timed_out, bool(run.tests)))
    tests = {name: test for run in runs for name, test in (run.tests or {}).items()}
    for name in flaky_in(runs):
        if name in tests and tests[name].whole:
            del tests[name]
        elif name in tests:
            tests[name] = replace(tests[name], status="passed")
    return replace(best, tests=tests or best.tests)


def flaky_in(runs: Sequence[CheckResult]) -> list[str]:
    """The tests that failed in one of these runs on one tree, and passed in another."""
    failed = dict.fromkeys(name for run in runs for name in failures(run))
    return [name for name in failed if any(status_of(name, run) == "passed" for run in runs)]


def failures(result: CheckResult) -> list[str]:
    return [] if result.green else result.failing or [WHOLE_CHECK]


def _moves(old: TestResults, new: TestResults) -> dict[str, str]:
    """Map each moved test to its old name. It left one file or class and appeared in another."""
    gone = defaultdict(list)
    for name in sorted(old.keys() - new.keys()):
        if not old[name].whole:
            gone[_LOCATION.sub("", name)].append(name)
    moved = {}
    for name in sorted(new.keys() - old.keys()):
        if alike := gone.get(_LOCATION.sub("", name)):
            inner = name.partition("::")[2]
            moved[name] = max(alike, key=lambda each: each.partition("::")[2] == inner)
            alike.remove(moved[name])
    return moved


def _added_skipped(before: CheckResult, after: CheckResult) -> list[str]:
    old = before.tests or {}
    if before.partial or (not old and not before.no_tests):
        return []
    known = {_without_case(name) for name, test in old.items() if test.status == "skipped"}
    return [
        name
        for name, test in (after.tests or {}).items()
        if test.status == "skipped"
        and _without_case(name) not in known
        and not status_of(name, before)
    ]


def _incomparable(before: CheckResult, after: CheckResult) -> str:
    """Why `after` is worse, if it is too damaged to be compared test by test."""
    if after.timed_out and not before.timed_out:
        return "The check reached its time limit, and did not before."
    had_results = any(not test.whole for test in (before.tests or {}).values())
    if had_results and not after.tests and not after.green and not after.timed_out:
        return "The check now fails before it reports any test."
    return ""


def _fresh_failures(before: CheckResult, after: CheckResult) -> list[str]:
    failed = set(before.failing)
    return [name for name in after.failing if name not in failed]


def _newly_failing(before: CheckResult, after: CheckResult) -> list[str]:
    """The new failures, except for tests that a failing `before` did not get to run."""
    old = before.tests or {}
    incomplete = not before.green and (before.partial or not old)
    unloaded = [name for name in before.failing if old[name].whole]
    return [
        name
        for name in _fresh_failures(before, after)
        if name in old or not (incomplete or any(_within(name, unit) for unit in unloaded))
    ]


def _losses(before: CheckResult, after: CheckResult) -> tuple[list[str], list[str], list[str]]:
    """The tests of `before` that are gone, that are now skipped, and that were not reached."""
    old, new = before.tests or {}, after.tests or {}
    fresh = _fresh_failures(before, after)
    units = {name: test.status for name, test in new.items() if test.whole}
    cut_short = after.timed_out or (after.partial and bool(fresh))
    # The ids of cases may come from the code under test. What counts is how many there are.
    fewer = Counter(map(_without_case, old)) - Counter(map(_without_case, new))
    removed, skipped, unreached = [], [], []
    for name, test in old.items():
        around = {status for unit, status in units.items() if _within(name, unit)}
        if "skipped" in ({new[name].status} if name in new else around):
            skipped += [name] if test.status != "skipped" else []
        elif name in new or (test.whole and (not test.file or _has_tests_in(name, new))):
            continue
        elif cut_short or ("failed" in around and fresh):
            unreached += [] if after.timed_out else [name]
        elif fewer[_without_case(name)]:
            removed.append(name)
    return removed, skipped, unreached


def _without_case(name: str) -> str:
    return _CASE.sub(r"\1", name)


def _within(name: str, unit: str) -> bool:
    return name.startswith(unit if unit.endswith("/") else f"{unit}::")


def _has_tests_in(unit: str, tests: TestResults) -> bool:
    return any(_within(name, unit) for name in tests)
