"""Checks with no runner that is known."""

import pytest

from agentflow.checks.run import MAX_OUTPUT_CHARS
from agentflow.core import outcomes
from agentflow.core.secrets import REDACTED

REPORT = """<?xml version="1.0" encoding="UTF-8"?>
<testsuites><testsuite name="all">
  <testcase classname="com.shop.CartTest" name="totals"/>
  <testcase classname="com.shop.CartTest" name="totals"><error/></testcase>
  <testcase classname="Cart" name="is é" file="./spec/cart.ex"><skipped/></testcase>
  <testcase classname="Unknown" name="one"><failure/></testcase>
</testsuite></testsuites>
"""
JAVA = "src/test/java/com/shop/CartTest.java"


async def test_an_unknown_command_is_judged_by_its_status(project):
    made = project({})
    good, bad = await made.check("echo fine"), await made.check("echo no >&2; exit 3")

    assert (good.passed, good.tests, good.no_tests, good.output) == (True, None, False, "fine\n")
    assert (bad.passed, bad.tests, bad.output) == (False, None, "no\n")
    assert "syntax error" in (await made.check("if (")).output.lower()


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("printed", "passed"),
    [
        ("Tests failed: 11\nTests passed: 338\n####\n", False),
        ("Tests failed: 0\nTests passed: 349\n", True),
        ("Summary: 7 passed, 2 failed\r\n", False),
        ("7 passed, 0 failed\n", True),
        ("2 failed, 7 passed\n", False),
        ("10 tests, 2 failures\n", False),
        ("Tests run: 9, Failures: 2\n", False),
        ("ok - formats 3 passed, 1 failed\n", True),
        ("Expected failures: 2\n", True),
        ("failed: 3\n" + "A test of the runner's own output passed.\n" * 5, True),
    ],
)
async def test_a_runner_that_counts_failures_has_failed_though_it_exits_with_0(
    project, printed, passed
):
    assert (await project({"printed": printed}).check("cat printed")).passed is passed


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_junit_file_counts_only_if_the_check_wrote_it(project, encoding):
    report = REPORT.replace("UTF-8", encoding.removesuffix("-sig")).encode(encoding)
    made = project({"sample": report, "out/old.xml": REPORT, JAVA: "", "spec/cart.ex": ""})

    result = await made.check("cp sample out/new.xml; echo '<' >out/torn.xml", junit="out/*.xml")

    assert result.tests == {
        f"{JAVA}::totals": outcomes.TestResult("passed", JAVA),
        f"{JAVA}::totals #2": outcomes.TestResult("failed", JAVA),
        "spec/cart.ex::Cart::is é": outcomes.TestResult("skipped", "spec/cart.ex"),
        "Unknown::one": outcomes.TestResult("failed"),
    }
    assert (await made.check("true", junit="out/*.xml")).tests is None


@pytest.mark.slow
async def test_a_junit_file_that_the_command_names_is_read(project):
    made = project({"sample": REPORT, "old.xml": REPORT, "out/keep": "", JAVA: ""})

    result = await made.check("cp sample out/TEST-a.xml; echo '<coverage/>' >c.xml; ls out/*.xml")

    assert result.counts == {"passed": 1, "failed": 2, "skipped": 1}
    assert (await made.check("cat old.xml; echo '<coverage/>' >c.xml")).tests is None


@pytest.mark.slow
async def test_a_count_of_failures_is_read_beside_other_results(project):
    made = project({"sample": '<testsuite><testcase name="a"/></testsuite>'})
    assert not (await made.check("cp sample a.xml; echo 'Tests failed: 2'")).passed


@pytest.mark.slow
async def test_a_glob_that_has_no_bounds_is_not_followed(project):
    made = project({"sample": REPORT, "out/keep": ""})
    assert (await made.check("cp sample out/a; mv out/a out/a.x''ml; : **/*.xml")).tests is None


@pytest.mark.slow
async def test_a_flood_is_cut_and_keys_are_redacted(project):
    made = project({}, secrets=["made-up-secret"])

    result = await made.check("echo first; yes | head -c 50000000; echo made-up-secret")

    assert result.passed
    assert len(result.output) < MAX_OUTPUT_CHARS + 100
    assert result.output.startswith("first\n")
    assert result.output.endswith(f"{REDACTED}\n")


@pytest.mark.slow
async def test_a_check_ends_at_its_limit(project):
    result = await project({}).check("yes", timeout=0.5)

    assert (result.passed, result.timed_out) == (False, True)
    assert "ended after 0.5 s" in result.output


@pytest.mark.slow
async def test_a_child_that_is_left_running_is_not_waited_for(project):
    assert (await project({}).check("sleep 1000 & echo done")).passed


async def test_output_survives_a_command_that_opens_its_streams_again(project):
    result = await project({}).check("echo a; echo b >/dev/stderr; echo c >/dev/stdout")
    assert result.output == "a\nb\nc\n"
