"""How the run stands. This comes from git and the checks, never from what a model says."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from agentflow.checks.affected import unchecked_projects
from agentflow.checks.compare import WHOLE_CHECK, failures, only_old_failures
from agentflow.checks.old_tests import find_proving_tests
from agentflow.checks.project import Comparisons
from agentflow.checks.regression import CheckedChange
from agentflow.checks.repeats import Repeats
from agentflow.core.events import TestFlag
from agentflow.core.evidence import main_error
from agentflow.core.outcomes import ChangedTest, CheckResult, Rejection
from agentflow.core.plan import SUCCEEDED
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.engine.gate import BY_OPTION, Gate
from agentflow.engine.merge_queue import MergeQueue

_CHECK_CURE = (
    "Fix that, or name a command that works with --check. If it works in your own shell, it needs"
    " something that --setup or the `sandbox` settings must provide."
)
_NOTHING_DONE = (
    "The model made no plan and changed nothing. Try a stronger model, or end the request with a"
    " question mark if you only want an answer."
)
_SETUP_CURE = "Fix that, or name a command that works with --setup."


@dataclass
class Verdict:
    problems: list[str] = field(default_factory=list)  # With none, the run has succeeded.
    caveats: list[str] = field(default_factory=list)  # What the checks do not show.
    code: str | None = None  # That of the first problem.
    verified: bool | None = None
    changed: bool = False
    checks: dict[str, CheckResult] = field(default_factory=dict)  # By command.
    own_checks: dict[str, CheckResult] = field(default_factory=dict)  # By task.
    tests: dict[TestFlag, list[str]] = field(default_factory=dict)
    changed_tests: list[ChangedTest] = field(default_factory=list)

    @property
    def check_reports(self) -> list[dict[str, Any]]:
        return [
            {"command": command, "passed": result.passed, "tests": result.counts}
            for command, result in self.checks.items()
        ]

    def fail(self, code: str, problem: str) -> None:
        self.code = self.code or code
        self.problems.append(problem)

    def flag(self, kind: TestFlag, tests: list[str]) -> None:
        if tests:
            self.tests[kind] = list(dict.fromkeys([*self.tests.get(kind, ()), *tests]))


async def reach_verdict(context: RunContext, queue: MergeQueue | None) -> Verdict:
    verdict = Verdict()
    state = context.state
    if rewrite := state.rewrite:
        stop = f"The {state.rewrite_name} has stopped at {rewrite.repairing}"
        verdict.fail("rewrite_unfinished", f"{stop}, and lacks what follows.")
    # A task that has succeeded in spite of a failed part has dealt with that failure.
    counted = [
        one
        for one in state.tasks.values()
        if not ((whole := state.whole_of(one.task)) and whole.status in SUCCEEDED)
    ]
    for status in ("failed", "skipped"):
        if names := [one.task.id for one in counted if one.status == status]:
            verdict.fail("tasks_failed", f"{status.capitalize()}: {listing(names)}.")
    if unchanged := [name for name, one in state.tasks.items() if one.unchanged]:
        verdict.caveats.append(f"The correction changed nothing in {listing(unchanged)}.")
    if not queue:
        return verdict
    gate, tip = queue.gate, queue.tip
    await gate.ready.wait()
    verdict.changed = tip != gate.base
    if verdict.changed:
        await _judge_change(verdict, context, gate, tip)
    elif not gate.checks.by_model:
        await _judge_base(verdict, gate)
    is_dropped = any(one.status == "dropped" for one in state.tasks.values())
    is_unplanned = state.proposal and state.proposal.unplanned and not is_dropped
    if is_unplanned and not verdict.changed and not state.start.goal.rstrip().endswith("?"):
        verdict.fail("nothing_changed", _NOTHING_DONE)
    await _own_checks(verdict, context, gate, tip)
    return verdict


async def _judge_base(verdict: Verdict, gate: Gate) -> None:
    """With no change there is nothing to verify, but the user may have asked for a pass."""
    for check in await gate.checks.at(gate.base):
        result = await gate.runner.result(gate.base, check.command, "final")
        verdict.checks[check.command] = result
        if _must_pass(gate) and not result.passed:
            verdict.fail("check_failed", _fails(check.command, result))
        elif not result.green:
            verdict.flag("already_failing", result.failing or [check.command])


async def _judge_change(verdict: Verdict, context: RunContext, gate: Gate, tip: str) -> None:
    """Compare the whole run with the base. Merges that each pass can together weaken a test."""
    found = await gate.checks.compare(gate.base, tip, "final")
    merged = dict(context.state.changed_tests)
    for test in await found.changed_tests([n for n in merged if merged[n].change == "fails"]):
        explained = merged.pop(test.test, test)
        verdict.changed_tests.append(replace(test, task=explained.task, reason=explained.reason))
    # One task may have changed a test that another added, and which the base cannot show.
    # If a correction did that, the user has asked for the change, so it is not listed.
    base = {name for one in found.by_kind.values() for name in one.before.tests or [WHOLE_CHECK]}
    verdict.changed_tests += [
        merged[name]
        for name in merged
        if name not in base and name not in context.state.corrected_tests
        if merged[name].change != "added_skipped"
    ]
    verdict.flag("flaky", [*context.state.flagged_tests.get("flaky", ()), *found.flaky])
    verdict.flag("rewritten", [name for one in found.changes.values() for name in one.rewritten])
    answers = {await _judge_check(verdict, gate, found, kind) for kind in found.by_kind}
    if "fails" in answers:
        verdict.verified = False
    elif "passes" in answers and "unknown" not in answers:
        verdict.verified = True
    await _find_proof(verdict, found)
    if context.settings.check is None and not gate.checks.pinned:
        repo, start, results = gate.runner.repo, context.spec.subfolder, verdict.checks.values()
        for folder in await in_thread(unchecked_projects, repo, gate.base, tip, start, results):
            verdict.verified = False if verdict.verified is False else None
            verdict.caveats.append(
                f"The run changed `{folder}`, and no check is known to run that project's tests."
                " A run that starts in that folder checks it."
            )


async def _judge_check(
    verdict: Verdict, gate: Gate, found: Comparisons, kind: str
) -> Literal["passes", "fails", "no tests", "unknown"]:
    checked, rejection = found.by_kind[kind], found.rejections.get(kind)
    if not rejection:
        await checked.seek_green_run()
    command, result = checked.new_command or checked.old_command or "", checked.after
    if checked.new_command:
        verdict.checks[command] = result
    if await found.is_out_of_reach(kind):
        error = main_error(result.setup_error or result.output)
        verdict.caveats.append(f"No test of `{command}` passes here, or did before: {error}")
        return "unknown"
    if rejection or not result.green or (_must_pass(gate) and not result.passed):
        _judge_failure(verdict, gate, found, checked, rejection)
        return "fails"
    if result.setup_error:
        verdict.caveats.append(f"The setup failed: {main_error(result.setup_error)}")
    if gate.checks.is_by_model(kind) and not result.some_test_passed:
        verdict.caveats.append(f"A model chose `{command}`, and it reports no test that passed.")
        return "unknown"
    match found.changes[kind].still_runs:
        case "no":
            verdict.fail("tests_not_run", f"The check `{command}` has stopped running the tests.")
            return "fails"
        case "some":
            verdict.caveats.append(f"`{command}` now leaves out tests that are still there.")
            return "unknown"
        case "unknown":
            text = f"The run changed what `{command}` does, and it reports no tests."
            verdict.caveats.append(text)
            return "unknown"
    if not result.passed and len(found.by_kind) > 1:
        verdict.caveats.append(f"`{command}` finds no tests, and exits with an error for that.")
        return "unknown"
    return "passes" if result.shows_a_pass else "no tests"


def _judge_failure(
    verdict: Verdict,
    gate: Gate,
    found: Comparisons,
    checked: CheckedChange,
    rejection: Rejection | None,
) -> None:
    """Old failures are excused, but only beside tests that did run and pass."""
    command, result = checked.new_command, checked.after
    assert command
    ran = any(not test.whole for test in (result.tests or {}).values())
    passing = any(other.after.shows_a_pass for other in found.by_kind.values())
    if rejection and not result.failing and result.some_test_passed:
        verdict.fail(
            "check_failed", f"The check `{command}` is worse than before: {rejection.reason}."
        )
    elif result.setup_error:
        verdict.fail(
            "setup_failed", f"The setup failed: {main_error(result.setup_error)} {_SETUP_CURE}"
        )
    elif not (ran and passing) and not (rejection or result.no_tests):
        cause = f"No test of `{command}` {'passed' if ran else 'is known to have run'}"
        verdict.fail("no_test_passed", f"{cause}: {main_error(result.output)} {_CHECK_CURE}")
    elif rejection or _must_pass(gate):
        verdict.fail("check_failed", _fails(command, result))
    elif checked.only_flaky:
        verdict.caveats.append(f"Flaky tests kept `{command}` from passing in any one run.")
    elif only_old_failures(checked.before, result):
        verdict.flag("already_failing", result.failing or [command])
    else:
        verdict.fail("check_failed", _fails(command, result))


async def _find_proof(verdict: Verdict, found: Comparisons) -> None:
    """This waits for the end of the run, so that it never holds up the merge queue."""
    unsound = {*verdict.tests.get("flaky", ()), *verdict.tests.get("rewritten", ())}
    unproven = False
    for kind, checked in found.by_kind.items():
        if checked.after.shows_a_pass and found.changes[kind].still_runs != "no":
            if kind not in found.proofs:
                found.proofs[kind] = await find_proving_tests(checked)
            verdict.flag("proving", [name for name in found.proofs[kind] if name not in unsound])
            unproven |= bool((await checked.change()).source)
    if unproven and "proving" not in verdict.tests:
        text = "No test shows this change: every test that passes with it also passes without it."
        verdict.caveats.append(text)


async def _own_checks(verdict: Verdict, context: RunContext, gate: Gate, tip: str) -> None:
    """A later task or a repair may have undone what an earlier task did."""
    for name, state in context.state.tasks.items():
        task = state.task
        if task.check and state.status in SUCCEEDED and not (task.in_place or task.for_each):
            result = await gate.runner.result(tip, task.check, "final", [name])
            if not result.passed and not result.timed_out:
                await Repeats(gate.runner, tip, task.check).until("passed", [WHOLE_CHECK], most=1)
                first, result = result, await gate.runner.result(tip, task.check, "final")
                verdict.flag("flaky", failures(first) if result.passed else [])
            verdict.own_checks[name] = result
            if not result.passed:
                problem = f"The check of {name}, `{task.check}`, fails at the end."
                verdict.fail("own_check_failed", problem)


def _must_pass(gate: Gate) -> bool:
    return bool(gate.chosen and gate.chosen.source == BY_OPTION)


def _fails(command: str, result: CheckResult) -> str:
    why = listing(result.failing, 5) if result.failing else main_error(result.output).rstrip(".")
    return f"The check `{command}` fails: {why}."
