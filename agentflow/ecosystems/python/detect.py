"""Finds the command for a Python project's tests: its own, or pytest, unittest or Django's."""

import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

from agentflow.ecosystems import make
from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.python.environments import FILES, Environment, environments
from agentflow.ecosystems.python.requirements import MANIFESTS, PURPOSES, requirement_files

_PYTEST_SETTINGS = ("pytest.ini", "pytest.toml", "conftest.py")
_MAX_UNITTEST_FILES = 20  # Each is read. pytest runs a larger suite just as well.
_SCRIPT = re.compile(
    r"((tests?|scripts?|bin|tools)/)?run[-_]?tests?(\.py|\.sh)?|(scripts?|bin)/tests?(\.sh)?"
    r"|tests?\.sh"
)
_STARTS_TESTS = re.compile(
    r"\b(py\.?test|unittest|nose2|run_?tests\.py|(manage\.py|django|django-admin) +test)\b"
    r"|\b(python[\d.]*|PYTHON\W?|coverage run) .*\btests?\.py"
)
# A runner that does these rewrites the source, or needs the network that a check does not have.
_UNFIT = re.compile(
    r"(?<![\w.-])(black|isort|ruff format|autopep8|autoflake|yapf|pyupgrade|docformatter)(?![\w.-])"
    r"(?!.*(--check|--diff| -c\b))|--fix\b|\bsed -i|(?<![\w.-])(pre-commit|tox|nox|hatch|docker)\s"
    r"|\b(pip3?|PIP\W?|poetry|pdm|pipenv|uv) +(install|sync)\b|-m venv|\bvirtualenv |\buvx |--with "
    r"|\bgit +(clean|checkout|stash|reset)"
)
# Options that only shape a report, and those with a path that only tox knows.
_FOR_REPORTS = re.compile(
    r" +(--(cov(-report|-config|-context|-fail-under)?|durations|tb|color|junit-?xml)(=| +(?!-))\S+"
    r"|--(no-)?cov[\w-]*|-[vq]+|-r[a-zA-Z]+|(-[\w-]+ +(?!-))?\S*\{\S+)(?!\S)"
)
# tox tests an installed copy, often from an empty folder. We test the checkout, from its top.
_INSTALLED_COPY = re.compile(r"\{env_?site_?packages_?dir\}/([\w.]+)")
_TO_PROJECT_FOLDER = re.compile(r"cd (?!(\./)?\.tox\b|\{(env|tox_?work|work|temp)\w*dir\}|\.$)")
_LINTER = re.compile(r"\b(ruff|flake8|pyflakes|pylint|pycodestyle|mypy|pyright|black|isort)\b")


def is_package(project: ProjectFiles) -> bool:
    pyproject = project.document("pyproject.toml")
    return bool(
        "setup(" in project.text("setup.py")
        or ("build-system" in pyproject and "[metadata]" in project.text("setup.cfg"))
        or pyproject.keys() >= {"build-system", "project"}
        or table(pyproject, "tool").keys() & {"setuptools", "flit"}
        or table(pyproject, "project").keys() & {"scripts", "entry-points", "dynamic"}
    )


def importable(project: ProjectFiles, folder: str) -> bool:
    """Whether the folder holds top-level modules, and none that would hide one of Python's own."""
    prefix = f"{folder}/".removeprefix("./")
    inside = [
        f.removeprefix(prefix) for f in project.files if f.startswith(prefix) and f[-3:] == ".py"
    ]
    modules = {path.removesuffix("/__init__.py").removesuffix(".py") for path in inside}
    return bool(modules) and not modules & {"__init__", *sys.stdlib_module_names}


def guess_runner(project: ProjectFiles) -> tuple[str, str] | None:
    tests = project.named("test_*.py", "*_test.py", "tests.py", "test.py")
    settings = project.text(*MANIFESTS, *_PYTEST_SETTINGS, *FILES, *requirement_files(project))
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
    elif lone := [f for f in tests if re.search(r"def test|TestCase", project.text(f))]:
        runner = f"-m pytest {shlex.join(lone)}"
    elif lone := [f for f in tests if re.search(r"(?m)^\s*assert |doctest", project.text(f))]:
        runner = shlex.quote(lone[0])
    else:
        return None
    source = next((name for name in MANIFESTS if name in project.files), tests[0])
    path = "PYTHONPATH=src " if importable(project, "src") and not is_package(project) else ""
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


def own_runner(project: ProjectFiles) -> tuple[str, str] | None:
    found = next(_own_runners(project), None)
    return found[:2] if found else None


def runs_linters(project: ProjectFiles) -> bool:
    """Whether the project's own runner needs its development tools."""
    return next((bool(_LINTER.search(text)) for _, _, text in _own_runners(project)), False)


def _own_runners(project: ProjectFiles) -> Iterator[tuple[str, str, str]]:
    """Yield each test command of the project's own, its file, and the shell lines that it runs."""
    if rule := make.test_rule(project):
        yield from _if_fit(project, *rule)
    for path in sorted(filter(_SCRIPT.fullmatch, project.files), key=lambda p: (len(p), p)):
        text = project.text(path)
        if path.endswith(".py") or re.match(r"#!.*python", text):
            # Projects in other languages have such scripts too.
            if re.search(r"\b(pytest|unittest|doctest|nose2?|django)\b", text):
                yield f"python3 {path}", path, text
        else:
            # The script need not be executable, so its shell is named, with its options.
            shell = re.match(r"#!.*[/ ]((?:ba)?sh(?: -[eux]+)?)\s", text)
            yield from _if_fit(project, f"{shell[1] if shell else 'bash'} {path}", path, text)
    for environment in environments(project):
        is_for_tests = re.fullmatch(PURPOSES["test"], environment.name)
        if is_for_tests and (line := _line(project, environment)):
            yield line, environment.source, line


def _if_fit(
    project: ProjectFiles, command: str, source: str, text: str
) -> Iterator[tuple[str, str, str]]:
    """Yield the runner if it, or a script that it calls, starts tests and does nothing unfit."""
    texts, seen = [text], set[str]()
    for one in texts:
        for path in {word.removeprefix("./") for word in re.findall(r"[\w./-]+", one)} - seen:
            seen.add(path)
            if path.endswith(".sh") or re.match(r"#!.*sh\b", project.text(path)):
                texts.append(project.text(path))
    lines = re.sub(r"(?m)(^|\s)#.*|\becho [^;&|\n]*", "", "\n".join(texts))
    if _STARTS_TESTS.search(lines) and not _UNFIT.search(lines):
        yield command, source, lines


def _line(project: ProjectFiles, environment: Environment) -> str | None:
    """What tox or Hatch would run of the tests, if that says more than a plain `pytest`."""
    commands = list(filter(_STARTS_TESTS.search, environment.commands))
    if not commands or any(map(_TO_PROJECT_FOLDER.match, environment.commands)):
        return None
    variables = "".join(
        f"{name}={shlex.quote(value)} "
        for name, value in environment.variables.items()
        if name.isidentifier() and "{" not in value and not name.startswith("COVERAGE")
    )
    lines, source = [], r"src/\1" if importable(project, "src") else r"\1"
    for command in commands:
        line = _FOR_REPORTS.sub("", _INSTALLED_COPY.sub(source, command))
        line = re.sub(r"^(python3? -m )?coverage run( -(?!m )\S+)*", "python3", line)
        line = re.sub(r"^python3 (?=(django-admin|py\.?test)( |$))", "", line)  # They are programs.
        line = re.sub(r"^py\.?test\b", "python3 -m pytest", re.sub(r"^python ", "python3 ", line))
        try:
            lines.append(variables + shlex.join(shlex.split(line)))
        except ValueError:
            return None
    joined = " && ".join(lines)
    return None if joined == "python3 -m pytest" or _UNFIT.search(joined) else joined
