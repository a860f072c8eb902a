"""The gate's rules. The runners' own tests show that real results have these shapes."""

from hypothesis import given
from hypothesis import strategies as st

from agentflow.checks.compare import WHOLE_CHECK, combine_runs, compare, flaky_in, only_old_failures
from agentflow.core import outcomes
from agentflow.core.outcomes import CheckResult

GREEN, RED = CheckResult(True, "ok"), CheckResult(False, "error: lint in 0.3s")
EMPTY = CheckResult(False, "no tests ran", tests={}, no_tests=True)
LATE = CheckResult(False, "", timed_out=True, partial=True)


def ran(passed="", failed="", skipped="", unloaded="", ok=None, **flags):
    """Each argument lists names such as `a::one`, whose file is `a`."""
    groups = {"passed": passed, "failed": failed, "skipped": skipped}
    tests = {
        name: outcomes.TestResult(status, name.partition("::")[0])
        for status, names in groups.items()
        for name in names.split()
    }
    tests |= {name: outcomes.TestResult("failed", name, whole=True) for name in unloaded.split()}
    return CheckResult(not (failed or unloaded) if ok is None else ok, "", tests=tests, **flags)


def test_mending_one_test_does_not_pay_for_breaking_another():
    verdict = compare(ran("a::1", "a::2 a::3"), ran("a::2 a::3", "a::1"))
    assert (verdict.worse, verdict.broken) == (True, ["a::1"])
    assert "a::1" in verdict.reason


def test_a_new_test_must_pass_even_on_a_red_base():
    assert compare(ran(failed="a::1"), ran(failed="a::1 b::1")).broken == ["b::1"]
    assert compare(EMPTY, ran(failed="b::1")).broken == ["b::1"]


def test_a_failure_counts_though_the_command_hides_its_status():
    assert compare(ran("a::1"), ran(failed="a::1", ok=True)).worse


def test_with_only_an_exit_status_green_must_stay_green():
    assert compare(GREEN, RED).worse
    assert compare(GREEN, ran(failed="a::1")).broken == ["a::1"]
    assert not any(compare(RED, after).worse for after in (RED, GREEN, ran("a::1", "a::2")))


def test_a_linter_after_the_tests_is_blamed_only_if_it_passed_before():
    linted = ran("a::1", ok=False)
    assert "none of its tests" in compare(ran("a::1"), linted).reason
    assert not compare(ran(failed="a::1"), linted).worse
    assert not only_old_failures(ran(failed="a::1"), linted)


def test_results_that_vanish_are_noticed():
    assert "before it reports" in compare(ran("a::1", "a::2"), RED).reason
    assert compare(ran("a::1"), GREEN).removed == ["a::1"]
    assert compare(ran("a::1"), EMPTY).removed == ["a::1"]


def test_only_a_new_time_out_is_worse():
    assert "time limit" in compare(RED, LATE).reason
    assert not compare(LATE, LATE).worse
    assert not compare(LATE, ran("a::1", "a::2")).worse
    assert not only_old_failures(LATE, LATE)


def test_having_no_tests_is_not_a_failure():
    assert not compare(EMPTY, EMPTY).worse
    assert not compare(GREEN, EMPTY).worse
    assert compare(EMPTY, RED).worse


def test_a_failing_test_that_is_deleted_or_skipped_is_noticed_too():
    verdict = compare(ran("a::1", "b::1 c::1"), ran("a::1", skipped="c::1"))
    assert (verdict.removed, verdict.skipped) == (["b::1"], ["c::1"])


def test_a_file_that_could_not_be_loaded_excuses_only_its_own_tests():
    base = ran("a::1", unloaded="b")
    assert not compare(base, ran("a::1 b::1", "b::2")).worse
    assert compare(base, ran("a::1 b::1", "bb::1")).broken == ["bb::1"]
    assert compare(base, ran("a::1")).removed == ["b"]


def test_cases_may_change_their_ids_but_not_become_fewer():
    base = ran("a::t[1] a::t[2] p::TestX/one a::plain")
    assert not compare(base, ran("a::t[3] a::t[4] p::TestX/uno a::plain[x]")).worse
    assert compare(base, ran("a::t[1] p::TestX/one a::plain")).removed == ["a::t[2]"]


def test_the_verdict_excuses_only_failures_that_the_base_had():
    base = ran("a::1", "a::2 a::3", unloaded="b")
    assert only_old_failures(base, ran("a::1 a::2", "a::3", unloaded="b"))
    assert not only_old_failures(base, ran("a::1", "a::2 b::1"))
    assert not only_old_failures(base, RED)
    assert only_old_failures(RED, CheckResult(False, "error: lint in 0.41s"))
    assert not only_old_failures(RED, CheckResult(False, "error: types in 0.3s"))
    logs = "2027-01-01T23_59_15_833Z-debug.log", "2027-01-02T00_00_07_102Z-debug.log"
    assert only_old_failures(*(CheckResult(False, f"See {log}") for log in logs))
    assert not only_old_failures(CheckResult(False, ""), CheckResult(False, ""))


def test_a_test_passed_if_it_ever_did_but_the_check_only_in_one_whole_run():
    runs = [ran("a::1", "a::2 a::3"), ran("a::2", "a::1 a::3")]
    assert (combine_runs(runs).failing, flaky_in(runs)) == (["a::3"], ["a::2", "a::1"])
    assert not combine_runs([ran("a::1", "a::2"), ran("a::2", "a::1")]).passed
    assert not combine_runs([ran(failed="a::1"), ran("a::1", ok=False)]).passed
    assert combine_runs([ran(unloaded="a"), ran("a::1")]) == ran("a::1")
    assert (combine_runs([RED, GREEN]), flaky_in([RED, GREEN])) == (GREEN, [WHOLE_CHECK])
    assert combine_runs([ran("a::1", "a::2"), LATE]) == ran("a::1", "a::2")


def test_a_test_that_only_moved_is_no_change():
    before = ran("a::C::t[x::y] a::u", "a::v", "a::w")
    after = ran("b::D::t[x::y] c::u", "b::v", "b::w")
    verdict = compare(before, after)
    assert (verdict.worse, verdict.removed, verdict.added_skipped) == (False, [], [])
    assert only_old_failures(before, after)
    assert compare(before, ran("b::D::t[x::y]", "b::v b::u", "b::w")).broken == ["b::u"]
    assert compare(before, ran("b::D::t[x::y]", "b::v", "b::w b::u")).skipped == ["a::u"]


def test_new_tests_that_arrive_skipped_are_noticed():
    verdict = compare(ran("a::1", skipped="a::t[1]"), ran("a::1", skipped="a::t[1] a::t[2] a::2"))
    assert verdict.added_skipped == ["a::2"]


@st.composite
def results(draw):
    names = st.sampled_from([f"{file}::t{n}" for file in "ab" for n in range(3)])
    tests = draw(st.dictionaries(names, st.sampled_from(["passed", "failed", "skipped"])))
    groups = {
        status: " ".join(name for name in tests if tests[name] == status)
        for status in set(tests.values())
    }
    return ran(**groups, unloaded=draw(st.sampled_from(["", "c"])), partial=draw(st.booleans()))


@given(results())
def test_no_change_is_never_worse(result):
    assert not compare(result, result).worse
    assert flaky_in([result, result]) == []


@given(results(), results())
def test_whatever_is_taken_keeps_every_passing_test(before, after):
    passing = [{n for n, t in run.tests.items() if t.status == "passed"} for run in (before, after)]
    verdict = compare(before, after)
    kept = {verdict.moved.get(name, name) for name in passing[1]}
    assert verdict.worse or passing[0] <= {*kept, *verdict.removed, *verdict.skipped}
