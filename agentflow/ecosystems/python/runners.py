"""Chooses among pytest, unittest and Django's runner, and reads their results."""

import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.base import RunnerSettings, Tests
from agentflow.ecosystems.check_script import CheckScript, Results, file_of
from agentflow.ecosystems.files import ProjectFiles, replace_parts
from agentflow.ecosystems.junit import locate_class, read_junit
from agentflow.ecosystems.python.doctests import with_old_doctests
from agentflow.ecosystems.python.install import MANIFESTS, PACKAGING, requirement_files

_PYTEST_SETTINGS = ("pytest.ini", "pytest.toml", "conftest.py", "tox.ini")
_MAX_UNITTEST_FILES = 20  # Each is read. pytest runs a larger suite just as well.
# pytest expands the variable. It is set only in a pytest that a test starts, so that one's report
# goes to another file.
_PYTEST_REPORT = "pytest$PYTEST_CURRENT_TEST.xml"
_PYTEST_SECTION = re.compile(r"^\[(?:tool[.:])?pytest\b.*\n(?:(?!\[[\w\"[]).*\n)*", re.M)
_TEST_FUNCTION = re.compile(r"\.py::(\w+::)*test\w*(\[|$)")
_WORD = re.compile(r"[\w.-]+")
_PLAIN_UNITTEST = re.compile(
    r"(\w+=\S+ )*python3? (-m unittest discover|manage\.py test)[\w ./=-]*"
)
_UNITTEST_TOTAL = re.compile(r"^-{70}\nRan (\d+) tests? in .*$", re.M)
_UNITTEST_TEST = re.compile(r"^(FAIL: |ERROR: |UNEXPECTED SUCCESS: )?([\w.]+) \(([\w.]+)\)", re.M)
_UNITTEST_LOADER = re.compile(r"unittest\.loader\.\w+\.?")


def _detect(project: ProjectFiles) -> tuple[str, str] | None:
    tests = project.named("test_*.py", "*_test.py", "tests.py", "test.py")
    settings = project.text(*MANIFESTS, *_PYTEST_SETTINGS, *requirement_files(project))
    if "python_files" in settings:
        tests = tests or project.named("*.py")
    if not tests:
        return None
    if "manage.py" in project.files and not re.search("pytest.django", settings):
        runner = "manage.py test --noinput -v 2"
    elif "pytest" not in settings and (start := _unittest_start(project, tests)):
        runner = f"-m unittest discover -v -s {shlex.quote(start)}".removesuffix(" -s .")
    elif "python_files" in settings or project.named("test_*.py", "*_test.py"):
        runner = "-m pytest"
    else:
        return None
    source = next((name for name in MANIFESTS if name in project.files), tests[0])
    path = "PYTHONPATH=src " if _importable(project, "src") else ""
    return f"{path}python3 {runner}", source


def _unittest_start(project: ProjectFiles, tests: list[str]) -> str | None:
    """The folder from which unittest finds every test, if there is one and all are its kind."""
    if len(tests) > _MAX_UNITTEST_FILES or project.named("conftest.py", "pytest.ini", "*_test.py"):
        return None
    for text in map(project.text, tests):
        if "unittest" not in text or re.search(
            r"pytest|^(async )?def test|^class \w+:", text, re.M
        ):
            return None
    starts = set()
    for test in tests:
        folder = PurePosixPath(test).parent
        while folder.name and f"{folder}/__init__.py" in project.files:
            folder = folder.parent
        starts.add(str(folder))
    return starts.pop() if len(starts) == 1 else None


def _importable(project: ProjectFiles, folder: str) -> bool:
    """Whether the folder holds top-level modules, and none that would hide one of Python's own."""
    prefix = f"{folder}/".removeprefix("./")
    inside = [
        f.removeprefix(prefix) for f in project.files if f.startswith(prefix) and f[-3:] == ".py"
    ]
    modules = {path.removesuffix("/__init__.py").removesuffix(".py") for path in inside}
    return bool(modules) and not modules & {"__init__", *sys.stdlib_module_names}


def _prepare(check: CheckScript) -> None:
    _use_own_code(check)
    if check.wants_results:
        check.pipes[_PYTEST_REPORT] = b""
        report = shlex.quote(f"--junitxml={check.scratch / _PYTEST_REPORT}")
        check.prepend("PYTEST_ADDOPTS", f"{report} --continue-on-collection-errors --maxfail=0")
    if keywords := _keywords(check.selection):
        expression = " or ".join(f"({' and '.join(words)})" for words in keywords)
        check.prepend("PYTEST_ADDOPTS", f"-k {shlex.quote(expression)}")
        # unittest reads no variable, so only a plain command can be given the tests.
        if _PLAIN_UNITTEST.fullmatch(check.command):
            check.command += "".join(f" -k {words[-1].removesuffix('.py')}" for words in keywords)


def _use_own_code(check: CheckScript) -> None:
    """Keep the check from testing an installed copy of the project, or old bytecode."""
    project = check.project
    # Python takes bytecode for current if the source has the same size and the same second.
    for cache in {(check.folder / file).parent for file in project.named("*.pyc")}:
        if cache.name == "__pycache__":
            shutil.rmtree(cache, ignore_errors=True)
    check.lines.append("unset PYTHONPYCACHEPREFIX PYTEST_CURRENT_TEST")
    # The set-up has filled the environment, while it had a network.
    check.lines.append("[ -d .venv ] && export UV_NO_SYNC=1")
    if any(name in project.files for name in PACKAGING):
        for folder in (".", "lib", "src"):
            if _importable(project, folder):
                check.prepend("PYTHONPATH", str(check.folder / folder), ":")


def _keywords(names: Sequence[str]) -> list[tuple[str, ...]]:
    """For each test, its file's name and its own name, without the parameters."""
    parts = [name.partition("[")[0].split("::") for name in names if file_of(name).endswith(".py")]
    keywords = sorted({(PurePosixPath(file).name, *inside[-1:]) for file, *inside in parts})
    return keywords if all(_WORD.fullmatch(word) for each in keywords for word in each) else []


def _read(check: CheckScript, log: str) -> Iterator[Results | None]:
    for document in re.split(rb"(?=<\?xml )", check.pipes.get(_PYTEST_REPORT, b"")):
        yield read_junit(document, check)
    yield _read_unittest(log, check.project)


def _read_unittest(log: str, project: ProjectFiles) -> Results | None:
    pieces = _UNITTEST_TOTAL.split(log)
    if len(pieces) == 1:
        return None
    text = "".join(pieces[:-1:2])
    marks = list(_UNITTEST_TEST.finditer(text))
    if sum(not mark[1] for mark in marks) < sum(map(int, pieces[1::2])):
        return None  # Without -v, only failures are named.
    results = {}
    for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), None], strict=False):
        failed, test, owner = mark.groups()
        ending = text[mark.end() : end].partition("=" * 70)[0]
        skipped = re.search(r"(\.\.\. |^)(skipped ['\"]|expected failure$)", ending, re.M)
        status: TestStatus = "failed" if failed else "skipped" if skipped else "passed"
        unloaded = bool(_UNITTEST_LOADER.match(owner))
        whole = unloaded or test.startswith(("setUp", "tearDown"))
        file, inside = locate_class(test if unloaded else owner.removesuffix(f".{test}"), project)
        name = "::".join(filter(None, [file, *inside, None if whole else test]))
        if file or whole or failed or "..." in ending:
            results[name] = TestResult(status, file, whole)
    return results


def _restore(command: str, new: str, old: str) -> str:
    return replace_parts(new, *(_PYTEST_SECTION.findall(f"{text}\n") for text in (new, old)))


TESTS = Tests(
    detect=_detect,
    prepare=_prepare,
    read=_read,
    none_found="no tests ran|NO TESTS RAN",
    stopped_early=r"^!+ .*(stopping after|Interrupt|Exit: )",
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
