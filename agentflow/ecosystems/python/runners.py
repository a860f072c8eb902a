"""Asks pytest and unittest, which Django uses too, for their results, and reads them."""

import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.base import RunnerSettings, Tests
from agentflow.ecosystems.check_script import CheckScript, Results, combine, file_of
from agentflow.ecosystems.files import ProjectFiles, replace_parts
from agentflow.ecosystems.junit import locate_class, read_junit
from agentflow.ecosystems.python.detect import guess_runner, importable, own_runner
from agentflow.ecosystems.python.doctests import with_old_doctests
from agentflow.ecosystems.python.requirements import PACKAGING
from agentflow.ecosystems.python.toolchain import STARTUP

# pytest expands the variable. It is set only in a pytest that a test starts, so that one's report
# goes to another file.
_PYTEST_REPORT = "pytest$PYTEST_CURRENT_TEST.xml"
_UNITTEST_REPORT = "unittest.txt"
_PYTEST_SECTION = re.compile(r"^\[(?:tool[.:])?pytest\b.*\n(?:(?!\[[\w\"[]).*\n)*", re.M)
_TEST_FUNCTION = re.compile(r"\.py::(\w+::)*test\w*(\[|$)")
_WORD = re.compile(r"[\w.-]+")
_PLAIN_UNITTEST = re.compile(
    r"(\w+=\S+ )*python3? (-m unittest discover|manage\.py test)[\w ./=-]*"
)
# These stand for a module that failed to load or skipped itself, and for a class's setup.
_UNITTEST_WHOLE = re.compile(r"unittest\.loader\.\w+\.(\S+)|(?:setUp|tearDown)\w+ \((\S+)\)")
_LAUNCHERS = """if ! ls .venv/lib/*/site-packages/agentflow.pth && mkdir {0}; then
for name in python python3; do command -v $name && ln -s "$AGENTFLOW_STARTUP/python" {0}/$name; done
PATH={0}:$PATH
fi >/dev/null 2>&1"""
_EDITABLE = (
    """grep -sF "\\"file://$PWD\\"" .venv/lib/*/site-packages/*.dist-info/direct_url.json"""
    """ | grep -q 'editable": *true'"""
)


def _prepare(check: CheckScript) -> None:
    _use_own_code(check)
    options, variables = [], {"STARTUP": str(STARTUP)}
    if check.wants_results:
        check.collected |= {_PYTEST_REPORT: b"", _UNITTEST_REPORT: b""}
        variables["PYTEST_REPORT"] = report = str(check.scratch / _PYTEST_REPORT)
        variables["UNITTEST_REPORT"] = str(check.scratch / _UNITTEST_REPORT)
        # The first is for a pytest that `startup/agentflow_reporter.py` does not reach.
        options += [f"--junitxml={report}", "--continue-on-collection-errors", "--maxfail=0"]
    if keywords := _keywords(check.selection):
        options += ["-k", " or ".join(f"({' and '.join(words)})" for words in keywords)]
        # unittest reads no variable, so only a plain command can be given the tests.
        if _PLAIN_UNITTEST.fullmatch(check.command):
            check.command += "".join(f" -k {words[-1].removesuffix('.py')}" for words in keywords)
    if options:
        variables["PYTEST_OPTIONS"] = shlex.join(options)
        check.prepend("PYTEST_ADDOPTS", shlex.join(options))
        _start_reporter(check, variables)


def _start_reporter(check: CheckScript, variables: dict[str, str]) -> None:
    check.lines += [f"export AGENTFLOW_{k}={shlex.quote(value)}" for k, value in variables.items()]
    check.prepend("PYTHONPATH", str(STARTUP), ":")
    launchers = shlex.quote(str(check.scratch / "agentflow-launchers"))
    check.lines.append(_LAUNCHERS.format(launchers))


def _use_own_code(check: CheckScript) -> None:
    """Keep the check from testing an installed copy of the project, or old bytecode."""
    project = check.project
    # Python takes bytecode for current if the source has the same size and the same second.
    for cache in {(check.folder / file).parent for file in project.named("*.pyc")}:
        if cache.name == "__pycache__":
            shutil.rmtree(cache, ignore_errors=True)
    check.lines.append("unset PYTHONPYCACHEPREFIX PYTEST_CURRENT_TEST")
    # The setup has filled the environment, while it had a network.
    check.lines.append("[ -d .venv ] && export UV_NO_SYNC=1")
    if "poetry run" in check.command + project.text("Makefile"):
        # The user's settings may tell `poetry run` to pass over the worktree's environment.
        check.lines.append("[ -d .venv ] && export POETRY_VIRTUALENVS_IN_PROJECT=true")
    folders = [str(check.folder / one) for one in ("src", "lib", ".") if importable(project, one)]
    if folders and any(name in project.files for name in PACKAGING):
        # An editable install makes this needless, and tests of other environments would see it.
        check.lines.append(f"if ! {{ {_EDITABLE}; }} 2>/dev/null; then")
        check.prepend("PYTHONPATH", ":".join(folders), ":")
        check.lines.append("fi")


def _keywords(names: Sequence[str]) -> list[tuple[str, ...]]:
    """For each test, its file's name and its own name, without the parameters."""
    parts = [name.partition("[")[0].split("::") for name in names if file_of(name).endswith(".py")]
    keywords = sorted({(PurePosixPath(file).name, *inside[-1:]) for file, *inside in parts})
    return keywords if all(_WORD.fullmatch(word) for each in keywords for word in each) else []


def _read(check: CheckScript, log: str) -> Iterator[Results | None]:
    for document in re.split(rb"(?=<\?xml )", check.collected.get(_PYTEST_REPORT, b"")):
        yield read_junit(document, check)
    if report := check.collected.get(_UNITTEST_REPORT):
        lines = list(filter(None, report.decode(errors="replace").split("\n")))
        if check.exited_ok:  # A script may run the tests on broken code too, to see them fail.
            passed = {line.partition(" ")[2] for line in lines if line.startswith("passed ")}
            lines = [
                f"passed {n}" if (n := one.partition(" ")[2]) in passed else one for one in lines
            ]
        yield combine(_unittest_result(line, check.project) for line in lines)


def _unittest_result(line: str, project: ProjectFiles) -> Results:
    word, _, name = line.partition(" ")
    status: TestStatus = (
        "passed" if word == "passed" else "skipped" if word == "skipped" else "failed"
    )
    whole = _UNITTEST_WHOLE.fullmatch(name)
    file, inside = locate_class(whole[1] or whole[2] if whole else name, project)
    return {"::".join([file, *inside]) if file else name: TestResult(status, file, bool(whole))}


def _restore(command: str, new: str, old: str) -> str:
    return replace_parts(new, *(_PYTEST_SECTION.findall(f"{text}\n") for text in (new, old)))


TESTS = Tests(
    detect=guess_runner,
    own_runner=own_runner,
    prepare=_prepare,
    read=_read,
    none_found="no tests ran|NO TESTS RAN",
    stopped_early=r"^!+ .*(stopping after|Interrupt|Exit: )",
    not_installed=r"No module named '?([\w.]+)|Missing (staticfiles manifest) entry"
    r"|^E +(fixture '\w+') not found|^You need to install (a suitable plugin for your async \w+)"
    r"|No package metadata was found for (\S+)"
    r"|cannot import name ('\w+' from '[\w.]+') \(\S*/site-packages/"
    r"|^(?:E +)?(?!Assertion)\w*Error: .*\bpip install ['\"]?(\w[\w,\[\]-]*)",
    no_service="KeyError: '[A-Z_]+'",
    missing_variable=r"\A(?=.*?os\.environ).*?KeyError: '([A-Z][A-Z\d]*(?:_[A-Z\d]+)+)'",
    code_errors="NotImplemented|Attribute|Name|Type|Index|ZeroDivision|Import|ModuleNotFound",
    setup_errors=r"Improperly\w+",
    totals=r"Ran \d+ test",
    added_lines=".*generated xml file: .*",
    class_suffixes=[".py"],
    # Doctests and linters' plugins report files of the code.
    is_in_test_file=lambda name: bool(_TEST_FUNCTION.search(name)),
    with_old_doctests=with_old_doctests,
)
RUNNER_SETTINGS = RunnerSettings(
    files={
        "pytest.ini .pytest.ini pytest.toml .pytest.toml conftest.py sitecustomize.py": "",
        "tox.ini": "tox",
        "noxfile.py": "nox",
    },
    mixed_files=dict.fromkeys(("pyproject.toml", "setup.cfg", "tox.ini"), ""),
    restore=_restore,
    interpreters=r"python[\d.]*",
)
