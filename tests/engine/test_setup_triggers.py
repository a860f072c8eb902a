"""Which baselines start the `setup` conversation, and which do not."""

import json

import pytest

from tests.engine.test_setup_conversation import FINDS, PYTEST, SHOP, WORK, try_setup
from tests.engine.test_subfolders import NODE, PYTHON
from tests.support import needs
from tests.support.repos import QUICK_PYTEST, make_repo
from tests.support.runs import deploy, run_flow, task, write

pytestmark = pytest.mark.slow

HIDDEN_IMPORT = "def test_b():\n try: import absent\n except ImportError: assert False\n"
LONG_FAILURES = "".join(f"def test_a{n}(): assert print('words ' * 500)\n" for n in range(5))


def many_failures(statement):
    return "def test_ok(): pass\n" + "".join(f"def test_{n}(): {statement}\n" for n in range(10))


@pytest.fixture
def shop(tmp_path):
    return make_repo(tmp_path / "shop", SHOP)


@pytest.mark.parametrize(
    "settings", [{"setup": "true"}, {"setup": False}, {"check": PYTEST}, {"check": False}]
)
def test_it_does_not_start_where_the_user_has_decided(shop, settings):
    assert deploy(shop, WORK, **settings).asked("setup") == []


@pytest.mark.parametrize(
    "statement",
    [
        "assert 1 == 2",
        "raise RuntimeError('TODO')",
        "from test_a import total",
        "assert 0, 'pip install shop'",
    ],
)
def test_it_does_not_start_for_tests_that_are_only_red(tmp_path, statement):
    repo = make_repo(tmp_path / "red", {**QUICK_PYTEST, "test_a.py": many_failures(statement)})
    assert deploy(repo, WORK).asked("setup") == []


def test_it_does_not_start_for_tests_that_the_projects_settings_leave_out(tmp_path):
    files = {f"tests/slow/test_{n}.py": "def test_a(): pass\n" for n in range(3)}
    files["tests/unit/test_u.py"] = "def test_a(): pass\ndef test_b(): assert 0\n"
    files["pytest.ini"] = QUICK_PYTEST["pytest.ini"] + "testpaths = tests/unit\n"
    assert deploy(make_repo(tmp_path / "red", files), WORK).asked("setup") == []


def test_it_does_not_start_again_for_tests_that_still_fail_under_what_it_found(tmp_path):
    repo = make_repo(tmp_path / "red", {**PYTHON, "test_a.py": many_failures("raise OSError")})
    script = {**WORK, "setup": [try_setup("", PYTEST), "They fail on their own."]}
    assert [len(deploy(repo, script).asked("setup")) for _ in range(2)] == [2, 0]


def test_it_starts_where_some_tests_need_djangos_collected_files(tmp_path):
    storage = "django.contrib.staticfiles.storage.ManifestStaticFilesStorage"
    files = {
        ".gitignore": "/collected/\n",
        "requirements.txt": "django\n",
        "manage.py": (
            "import os\nfrom django.core.management import execute_from_command_line\n\n"
            "os.environ['DJANGO_SETTINGS_MODULE'] = 'options'\nexecute_from_command_line()\n"
        ),
        "options.py": (
            "INSTALLED_APPS = ['django.contrib.staticfiles']\n"
            "STATIC_URL, STATIC_ROOT, STATICFILES_DIRS = '/s/', 'collected', ['assets']\n"
            f"STORAGES = {{'staticfiles': {{'BACKEND': '{storage}'}}}}\n"
        ),
        "assets/a.css": "a {}\n",
        "tests.py": (
            "from django.templatetags.static import static\nfrom unittest import TestCase\n\n\n"
            "class Page(TestCase):\n    def test_style(self):\n        assert static('a.css')\n\n"
            "    def test_title(self):\n        assert 'a'.title() == 'A'\n"
        ),
    }
    check = "python3 manage.py collectstatic --noinput && python3 manage.py test"
    ran = deploy(
        make_repo(tmp_path / "site", files), {**WORK, "setup": [try_setup("", check), "OK"]}
    )
    assert "needs staticfiles manifest" in ran.asked("setup")[0].text
    assert ran.report["verified"] is True
    assert [one["tests"]["passed"] for one in ran.report["checks"]] == [2]


def test_it_starts_where_a_later_step_of_the_check_needs_a_build(tmp_path):
    needs.program("npm")
    scripts = {"test": "node --test && node -e \"require('./dist/page.js')\""}
    repo = make_repo(tmp_path / "repo", {**NODE, "package.json": json.dumps({"scripts": scripts})})
    assert "needs dist/, which" in deploy(repo, WORK).asked("setup")[0].text


def test_it_starts_where_an_old_failure_keeps_most_tests_from_running(tmp_path):
    needs.program("npm")
    script = "node --test clock.test.js && node --test"
    files = {**NODE, "package.json": json.dumps({"scripts": {"test": script}})}
    files |= dict.fromkeys(["a.test.js", "b.test.js"], 'require("node:test")("a", () => {});\n')
    files["clock.test.js"] = 'require("node:test")("summer time", () => { throw 1; });\n'
    worker = [write("page.js", "exports.answer = 2;\n"), "Done."]
    replies = {**WORK, "a": worker, "setup": [try_setup("", "node --test"), "It stopped early."]}
    ran = deploy(make_repo(tmp_path / "repo", files), replies, max_repairs=0)
    assert ran.tasks["a"]["code"] == "tests_broken"


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        (
            "def test_a(): pass\ndef test_b(): raise ImportError('Do `pip install shop[yaml]`.')\n",
            "needs shop[yaml], which",
        ),
        ("def test_a(): pass\ndef test_b(mocker): pass\n", "needs fixture 'mocker', which"),
        ("def test_a(): pass\nasync def test_b(): pass\n", "needs a suitable plugin"),
        ("def test_a(): pass\ndef test_b(): from pluggy import gone\n", "'gone' from 'pluggy'"),
        (
            "import os\ndef test_a(): pass\ndef test_b(): os.environ['SHOP_MODE']\n",
            "SHOP_MODE, which",
        ),
        (many_failures("open('/no/data.bin')"), "Many tests of"),
        (LONG_FAILURES + HIDDEN_IMPORT + LONG_FAILURES.replace("_a", "_c"), "needs absent, which"),
    ],
    ids=[
        "an extra",
        "a fixture",
        "a plugin",
        "a version",
        "a variable",
        "many errors",
        "a cut output",
    ],
)
def test_it_starts_for_failures_that_point_to_the_set_up(tmp_path, tests, cause):
    repo = make_repo(tmp_path / "repo", {**PYTHON, "tests/test_api.py": tests})
    assert cause in deploy(repo, WORK).asked("setup")[0].text


def test_it_does_not_start_for_a_book_about_tests(tmp_path):
    repo = make_repo(
        tmp_path / "book", dict.fromkeys(["tests.tex", "api-spec.adoc", "test.css"], "")
    )
    assert deploy(repo, WORK).asked("setup") == []


def test_it_starts_for_a_check_that_passes_without_running_the_tests(tmp_path):
    needs.program("npm")
    files = {**NODE, "package.json": json.dumps({"scripts": {"test": "echo later"}})}
    worker = [write("page.js", "exports.answer = 2;\n"), "Done."]
    script = {**WORK, "a": worker, "setup": [try_setup("", "node --test"), "It was a stub."]}
    assert deploy(make_repo(tmp_path / "page", files), script, max_repairs=0).statuses == {
        "a": "failed"
    }


@pytest.mark.parametrize(
    "runner",
    [{"Makefile": f"test:\n\t{PYTEST}\n"}, {"runtests.py": "print('usage: give pytest a suite')"}],
)
def test_an_own_runner_that_passes_without_the_tests_gives_way_with_no_agent(tmp_path, runner):
    test = "import shop\ndef test_one():\n    assert shop.ONE == 1\n"
    files = {"shop.py": "ONE = 1\n", "test/test_shop.py": test, **QUICK_PYTEST, **runner}
    script = {**WORK, "a": [write("shop.py", "ONE = 2\n"), "Done."]}
    ran = deploy(make_repo(tmp_path / "shop", files), script, max_repairs=0)
    assert (ran.tasks["a"]["code"], ran.asked("setup")) == ("tests_broken", [])


def test_a_flow_has_it_only_if_it_has_an_agent(shop):
    commands = {
        "agents": {"touch": {"command": ["touch", "a.txt"]}},
        "tasks": [task("a", agent="touch")],
    }
    assert run_flow(shop, commands, {"setup": FINDS}).requests == []
    ran = run_flow(shop, [task("a")], {**WORK, "setup": FINDS})
    assert ran.report["verified"] is True
