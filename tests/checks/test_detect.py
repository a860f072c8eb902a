import json

import pytest

from agentflow.checks.detect import detect_checks, joined
from agentflow.ecosystems.files import ProjectFiles

PLAIN = "def test_it(): assert True\n"
UNIT = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"
PYTEST = "python3 -m pytest"


def package(test="jest", **more):
    return json.dumps({"scripts": {"test": test}, **more})


def detect(files):
    return joined(checks_of(files))


def checks_of(files, keep=()):
    return detect_checks(ProjectFiles(files, lambda path: files[path].encode()), keep)


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"test_a.py": PLAIN}, PYTEST),
        ({"setup.py": "", "tests/a_test.py": PLAIN}, PYTEST),
        ({"src/shop/__init__.py": "", "tests/test_a.py": PLAIN}, f"PYTHONPATH=src {PYTEST}"),
        ({"src/__init__.py": "", "tests/test_a.py": PLAIN}, PYTEST),
        ({"src/types.py": "", "tests/test_a.py": PLAIN}, PYTEST),
        ({"pytest.ini": "python_files = check_*.py", "check_a.py": PLAIN}, PYTEST),
        ({"tests.py": UNIT}, "python3 -m unittest discover -v"),
        ({"tests/__init__.py": "", "tests/test_a.py": UNIT}, "python3 -m unittest discover -v"),
        ({"tests/test_a.py": UNIT}, "python3 -m unittest discover -v -s tests"),
        ({"test.py": UNIT}, "python3 -m unittest discover -v"),
        ({"test.py": PLAIN}, f"{PYTEST} test.py"),
        ({"tests.py": "import shop\nassert shop.one() == 1\n"}, "python3 tests.py"),
        ({"a/test_a.py": UNIT, "b/test_b.py": UNIT}, PYTEST),
        ({"test_a.py": UNIT, "test_b.py": f"from unittest import mock\n{PLAIN}"}, PYTEST),
        ({"test_a.py": UNIT, "tox.ini": "commands = pytest"}, PYTEST),
        ({"manage.py": "", "shop/tests.py": ""}, "python3 manage.py test --noinput -v 2"),
        ({"manage.py": "", "test_a.py": PLAIN, "requirements.txt": "pytest-django"}, PYTEST),
        ({"package.json": package()}, "npm test"),
        ({"package.json": "\ufeff" + package(), "yarn.lock": ""}, "yarn test"),
        ({"package.json": package(), "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": package(packageManager="pnpm@9.1.0"), "yarn.lock": ""}, "pnpm test"),
        ({"package.json": package("react-scripts test")}, "CI=true npm test"),
        ({"package.json": '{"scripts": {"test": "jest",}}'}, "npm test"),
        ({"go.mod": "", "scripts/test_release.py": PLAIN}, "go test ./..."),
        ({"Cargo.toml": "[package]"}, "cargo test --no-fail-fast"),
        ({"Cargo.toml": "[workspace]"}, "cargo test --workspace --no-fail-fast"),
        ({"Makefile": "all:\r\nlint test: all\r\n", "test_a.py": PLAIN}, "make test"),
        ({"GNUmakefile": "check:\n"}, "make check"),
    ],
)
def test_the_command_fits_the_project(files, command):
    assert detect(files).command == command


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"pyproject.toml": "[project]", "shop.py": "", "test.py": "print('a scratch file')"},
        {"package.json": package('echo "Error: no test specified" && exit 1')},
        {"package.json": "{}"},
        {"package.json": '{"scripts": []}'},
        {"Makefile": "test := 1\n.PHONY: test\nall:\n"},
        {"node_modules/gyp/test_a.py": PLAIN, ".venv/test_b.py": PLAIN},
    ],
)
def test_a_project_without_tests_has_no_check(files):
    assert detect(files) is None


def test_each_language_of_a_project_is_tested():
    files = {"pyproject.toml": "", "test_a.py": PLAIN, "package.json": package()}
    found = [(check.command, check.source) for check in checks_of(files)]
    assert found == [(PYTEST, "pyproject.toml"), ("npm test", "package.json")]


def test_a_new_manifest_does_not_hide_the_tests_that_ran_before():
    files = {"test_a.py": PLAIN, "package.json": package()}
    assert [check.kind for check in checks_of(files)] == ["node"]
    assert [check.kind for check in checks_of(files, keep=["python"])] == ["python", "node"]
