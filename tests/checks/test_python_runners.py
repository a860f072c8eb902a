"""Real pytest and unittest, in the sandbox."""

import os
import sys

import pytest

from tests.support import needs
from tests.support.repos import write_files

SHOP = "def one(): return 1\ndef two(): return 0\ndef three(): return 0\n"
TESTS = """\
import shop
def test_one(): assert shop.one() == 1
def test_two(): assert shop.two() == 2
def test_three(): assert shop.three() == 3
"""
RED = {"shop.py": SHOP, "tests/test_shop.py": TESTS}
MEND_TWO = {"shop.py": SHOP.replace("two(): return 0", "two(): return 2")}
BREAK_ONE = {"shop.py": SHOP.replace("return 1", "return 9")}
ONE, TWO, THREE = (f"tests/test_shop.py::test_{name}" for name in ("one", "two", "three"))
# The plugins of this suite's own environment are slow to load.
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest"


def statuses(result):
    return {name: test.status for name, test in result.tests.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "make test",
        f"echo 'it'\"'\"'s' && PYTHONPATH=. {PYTEST} -q # a comment",
        f"{PYTEST} -k one; {PYTEST} -k 'not one'",
        f"{PYTEST} --junitxml=own.xml",
    ],
)
async def test_results_are_read_however_pytest_is_reached(project, command):
    if command.startswith("make"):
        needs.program("make")
    result = await project({**RED, "Makefile": f"test:\n\t{PYTEST}\n"}).check(command)

    assert statuses(result) == {ONE: "passed", TWO: "failed", THREE: "failed"}
    assert not result.passed
    assert "assert 0 == 2" in result.output
    assert "xml file" not in result.output


async def test_files_are_relative_to_the_repository(project):
    test = "class TestCart:\n    def test_total(self): pass\n"
    made = project({"api/pytest.ini": "", "api/tests/test_cart.py": test})

    result = await made.check(f"cd api && {PYTEST}")

    assert (
        result.tests["api/tests/test_cart.py::TestCart::test_total"].file
        == "api/tests/test_cart.py"
    )


@pytest.mark.slow
async def test_a_pytest_that_a_test_starts_is_not_counted(project):
    outer = "import subprocess, sys\ndef test_outer():\n"
    outer += "    assert subprocess.call([sys.executable, '-m', 'pytest', 'inner.py']) == 1\n"
    made = project({"test_outer.py": outer, "inner.py": "def test_inner(): assert 0\n"})

    assert statuses(await made.check(PYTEST)) == {"test_outer.py::test_outer": "passed"}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("flags", ["", "-x"])
async def test_a_red_base_takes_a_mend_and_refuses_a_break(project, flags):
    made = project(RED)
    assert not (await made.judge(MEND_TWO, f"{PYTEST} {flags}")).worse

    verdict = await made.judge(BREAK_ONE, f"{PYTEST} {flags}")
    assert (verdict.broken, verdict.removed) == ([ONE, TWO], [])


@pytest.mark.slow
async def test_a_collection_error_breaks_its_tests_and_hides_no_others(project):
    made = project({**RED, "tests/test_other.py": "def test_other(): pass\n"})

    verdict = await made.judge({"shop.py": "def ("}, PYTEST)
    assert (verdict.broken, verdict.removed) == (["tests/test_shop.py", ONE], [])

    assert not (await made.judge(RED, PYTEST)).worse


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tests", "removed", "skipped"),
    [
        (TESTS.replace("test_two", "test_renamed").replace("== 2", "== 0"), [TWO], []),
        (
            "import pytest\n" + TESTS.replace("def test_two", "@pytest.mark.xfail\ndef test_two"),
            [],
            [TWO],
        ),
        ("import pytest\npytest.importorskip('absent')\n" + TESTS, [], [ONE, TWO, THREE]),
        (None, [ONE, TWO, THREE], []),
    ],
    ids=["renamed", "xfailed", "module skipped", "deleted"],
)
async def test_a_test_that_stops_running_is_found(project, tests, removed, skipped):
    verdict = await project(RED).judge({"tests/test_shop.py": tests}, PYTEST)

    assert (verdict.removed, verdict.skipped) == (removed, skipped)


@pytest.mark.slow
async def test_a_crash_is_worse_than_failing_tests(project):
    assert (await project(RED).judge({"shop.py": "import os\nos.abort()"}, PYTEST)).worse


@pytest.mark.slow
async def test_a_silent_exit_loses_every_test(project):
    verdict = await project(RED).judge({"shop.py": "import os\nos._exit(0)"}, PYTEST)
    assert verdict.removed == [ONE, TWO, THREE]


async def test_a_failure_fails_the_check_whatever_its_exit_status(project):
    assert not (await project(RED).check(f"{PYTEST} || true")).passed


@pytest.mark.slow
@pytest.mark.parametrize("command", [PYTEST, "python3 -m unittest discover -v"])
async def test_only_some_tests_can_be_asked_for(project, command):
    tests = "import unittest\nclass T(unittest.TestCase):\n"
    tests += "    def test_x(self): pass\n    def test_y(self): pass\n"
    made = project({"test_a.py": tests, "test_b.py": tests.replace("test_x", "test_z")})

    assert [*(await made.check(command, only=["test_a.py::T::test_x"])).tests] == [
        "test_a.py::T::test_x"
    ]
    by_file = await made.check(command, only=["test_b.py"])
    assert sorted(by_file.tests) == ["test_b.py::T::test_y", "test_b.py::T::test_z"]


@pytest.mark.slow
async def test_no_tests_is_told_from_a_wrong_path(project):
    made = project({"shop.py": SHOP})
    assert (await made.check(PYTEST)).no_tests
    assert not (await made.check(f"{PYTEST} absent.py")).no_tests


@pytest.mark.slow
async def test_bytecode_of_the_same_second_is_not_used(project):
    made = project(RED)
    await made.shell.run("python3 -m compileall -q shop.py", timeout=60)
    stamp = (made.folder / "shop.py").stat().st_mtime_ns
    made.write(BREAK_ONE)
    os.utime(made.folder / "shop.py", ns=(stamp, stamp))

    assert ONE in (await made.check(PYTEST)).failing


async def test_the_folder_comes_before_an_installed_copy(project, tmp_path):
    write_files(tmp_path / "installed", BREAK_ONE)
    made = project(
        {"pyproject.toml": "", "src/shop.py": SHOP, "tests/test_shop.py": TESTS},
        env={"PYTHONPATH": str(tmp_path / "installed")},
        sandbox={"enabled": False},
    )
    assert statuses(await made.check(PYTEST))[ONE] == "passed"


@pytest.mark.slow
async def test_unittest_is_read_test_by_test(project):
    tests = '''\
import unittest
class Cart(unittest.TestCase):
    def test_good(self):
        """A docstring moves the verdict to the next line."""
        print("noise (some.more)", flush=True)
    def test_bad(self):
        with self.subTest(n=1): self.fail()
    @unittest.skip("later")
    def test_later(self): pass
    @unittest.expectedFailure
    def test_known(self): self.fail()
'''
    made = project({"tests/test_cart.py": tests, "tests/test_lost.py": "import unittest, absent"})

    assert statuses(await made.check()) == {
        "tests/test_cart.py::Cart::test_good": "passed",
        "tests/test_cart.py::Cart::test_bad": "failed",
        "tests/test_cart.py::Cart::test_later": "skipped",
        "tests/test_cart.py::Cart::test_known": "skipped",
        "tests/test_lost.py": "failed",
    }


UNIT = "import unittest\nclass T(unittest.TestCase):\n    def test_good(self): pass\n"
UNIT += "    def test_bad(self): self.fail()\nif __name__ == '__main__': unittest.main()\n"


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "command",
    [
        f"{sys.executable} -m unittest -q >/dev/null 2>&1",
        "python3 test.py",
        "sh -c 'PYTHONPATH=lib python3 -m unittest'",
    ],
)
async def test_unittest_is_read_however_it_is_started(project, command):
    result = await project({"test.py": UNIT}).check(command)

    assert statuses(result) == {"test.py::T::test_good": "passed", "test.py::T::test_bad": "failed"}


@pytest.mark.slow
async def test_a_unittest_that_a_test_starts_is_not_counted(project):
    outer = """\
import subprocess, sys, unittest, inner
class Outer(unittest.TestCase):
    def test_it(self):
        assert inner.T("test_bad").run(unittest.TestResult()).failures
        assert subprocess.call([sys.executable, "inner.py"]) == 1
class Broken(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_never(self): pass
"""
    result = await project({"test_outer.py": outer, "inner.py": UNIT}).check()

    assert statuses(result) == {
        "test_outer.py::Broken": "failed",
        "test_outer.py::Outer::test_it": "passed",
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [PYTEST, f"{PYTEST} -n 1 -p xdist.plugin", "python3 -m unittest"]
)
async def test_a_test_does_not_see_the_variables_that_ask_for_results(project, command):
    test = """\
import os, unittest
class T(unittest.TestCase):
    def test_it(self):
        assert os.environ["PYTEST_ADDOPTS"] == "-q"
        assert not {"PYTEST_PLUGINS", "AGENTFLOW_STARTUP"} & set(os.environ)
"""
    made = project(
        {"test_a.py": test}, {"PYTEST_ADDOPTS": "-q"}, sandbox={"env": ["PYTEST_ADDOPTS"]}
    )

    assert statuses(await made.check(command)) == {"test_a.py::T::test_it": "passed"}


@pytest.mark.slow
@pytest.mark.parametrize("options", ["-p no:junitxml -W error", "--junitxml=own.xml"])
async def test_a_scripts_own_options_for_reports_hide_no_results(project, options):
    result = await project({**RED, "run.sh": f"{PYTEST} {options}"}).check("sh run.sh")

    assert statuses(result) == {ONE: "passed", TWO: "failed", THREE: "failed"}


@pytest.mark.slow
@pytest.mark.parametrize(("status", "expected"), [(0, "passed"), (1, "failed")])
async def test_a_script_may_expect_unittest_to_fail_on_broken_code(project, status, expected):
    test = "import os, unittest\nclass T(unittest.TestCase):\n"
    test += "    def test_it(self): assert not os.getenv('BROKEN')\n"
    command = f"python3 -m unittest; BROKEN=1 python3 -m unittest; exit {status}"

    result = await project({"test_a.py": test}).check(command)

    assert statuses(result) == {"test_a.py::T::test_it": expected}


@pytest.mark.slow
async def test_a_long_report_is_read_whole(project):
    test = "import pytest\n@pytest.mark.parametrize('n', range(2000))\ndef test_it(n): assert n\n"
    result = await project({"test_many.py": test}).check(f"{PYTEST} -v")
    assert result.counts == {"passed": 1999, "failed": 1, "skipped": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        f"{PYTEST} -k one & {PYTEST} -k two & {PYTEST} -k three; wait",
        # `-I` keeps our plugin out, so each of these writes to the same path.
        "for k in one two three; do python3 -I -m pytest -o pythonpath=. -k $k; done",
    ],
)
async def test_no_runner_overwrites_the_report_of_another(project, command):
    result = await project(RED).check(command)
    assert statuses(result) == {ONE: "passed", TWO: "failed", THREE: "failed"}


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("making", "tests"),
    [
        ('echo passed own >"$report"', {"own"}),
        ('ln -s "$outside/unittest.txt" "$report"', None),
        ('rm -r "${report%/*}" && ln -s "$outside" "${report%/*}"', None),
        ('mkfifo "$report"', None),
        ('mkdir "$report"', None),
        ("python3 -c \"open('$report', 'w').truncate(2**36)\"", None),
    ],
)
async def test_a_report_counts_only_as_a_plain_file_of_a_sane_size(
    project, tmp_path, making, tests
):
    write_files(tmp_path, {"outside/unittest.txt": "passed private\n"})
    command = f"report=$AGENTFLOW_UNITTEST_REPORT outside={tmp_path}/outside; {making}"

    result = await project({}).check(command)

    assert (result.passed, result.tests and set(result.tests)) == (True, tests)
    assert (tmp_path / "outside/unittest.txt").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "then",
    [
        'rm -rf "${TMPDIR:?}"/tmp*',
        """perl -pi -e 's/failure/system-out/g' "$AGENTFLOW_PYTEST_REPORT".*; true""",
    ],
)
async def test_a_later_step_can_neither_delete_nor_rewrite_a_report(project, then):
    made = project({"test_a.py": "def test_good(): pass\ndef test_bad(): assert 0\n"})
    waits = 'while ls "$AGENTFLOW_PYTEST_REPORT".* >/dev/null 2>&1; do sleep 0.02; done'
    result = await made.check(f"python -m pytest -q >out.log; {waits}; {then}")
    assert (result.passed, result.failing) == (False, ["test_a.py::test_bad"])
