"""Which of a Python project's own ways to run its tests is preferred to a guess."""

import pytest

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.python.detect import own_runner

TOX = """\
[testenv]
setenv =
    DJANGO_SETTINGS_MODULE = tests.settings
    PYTHONPATH = {toxinidir}/lib
    COVERAGE_FILE = {toxworkdir}/.coverage
commands =
    flake8
    coverage run -p -m pytest -v --cov shop --basetemp={envtmpdir} \\
        -m "not online" {posargs:tests}  # A comment.
"""
TOX_TOML = """\
[env_run_base]
commands = [["pytest", "--junitxml", "{env_tmp_dir}/a.xml", {replace = "posargs", default = ["t"]}]]
"""
INSTALLED = """\
[testenv]
changedir = .tox
commands = pytest --doctest-modules {envsitepackagesdir}/shop {toxinidir}/tests
"""


def command_of(files, start="", ending="\n"):
    saved = {path: (start + text.replace("\n", ending)).encode() for path, text in files.items()}
    found = own_runner(ProjectFiles(saved, saved.get))
    return found and found[0]


@pytest.mark.parametrize("saved_as", [(), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"Makefile": "RUN = pytest\ntest: unit\nunit:\n\t$(RUN)\nfmt:\n\tblack .\n"}, "make test"),
        ({"Makefile": "test:\n\t$(MAKE) a\na:\n\t./b.sh\n", "b.sh": "python test.py"}, "make test"),
        ({"Makefile": "test:\n\tblack --check .\n\tpytest\n"}, "make test"),
        ({"tests/runtests.py": "import unittest"}, "python3 tests/runtests.py"),
        ({"run_tests.sh": "python -m unittest"}, "bash run_tests.sh"),
        ({"scripts/test": "#!/bin/sh -e\ncoverage run -m pytest\n"}, "sh -e scripts/test"),
        (
            {"tox.ini": TOX},
            "DJANGO_SETTINGS_MODULE=tests.settings PYTHONPATH=./lib"
            " python3 -m pytest -m 'not online' tests",
        ),
        (
            {"tox.ini": "[testenv]\ncommands = coverage run {envbindir}/django-admin test\n"},
            "django-admin test",
        ),
        ({"tox.ini": INSTALLED}, "python3 -m pytest --doctest-modules shop ./tests"),
        (
            {"tox.ini": INSTALLED.replace(".tox", "{envtmpdir}"), "src/shop/__init__.py": ""},
            "python3 -m pytest --doctest-modules src/shop ./tests",
        ),
        ({"tox.ini": INSTALLED.replace(".tox", "tests")}, None),
        ({"tox.toml": TOX_TOML}, "python3 -m pytest t"),
        ({"hatch.toml": '[envs.default.scripts]\ntest = "pytest {args:t}"'}, "python3 -m pytest t"),
        ({"tox.ini": "[testenv]\ncommands = pytest -v --tb=short {posargs}"}, None),
        ({"Makefile": "test:\n\tnpm test\nother:\n\tpytest\n"}, None),
        ({"Makefile": "test: fmt\n\tpytest\nfmt:\n\truff format .\n"}, None),
        ({"Makefile": "test:\n\tpip install -e .\n\tpytest\n"}, None),
        ({"scripts/test": "scripts/lint\npytest", "scripts/lint": "#!/bin/sh\nruff --fix"}, None),
    ],
)
def test_a_runner_is_preferred_if_it_starts_the_tests_and_changes_nothing(files, command, saved_as):
    assert command_of(files, *saved_as) == command
