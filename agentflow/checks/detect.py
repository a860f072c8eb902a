"""Finds the commands that run a project's tests."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from agentflow.checks import node, python
from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.git.repository import Repository

MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
PYTEST_SETTINGS = ("pytest.ini", "pytest.toml", "conftest.py", "tox.ini")
MAX_UNITTEST_FILES = 20  # Each is read. pytest runs a larger suite just as well.


@dataclass(frozen=True)
class CheckCommand:
    """One of a project's checks."""

    command: str
    source: str
    kind: str = ""  # What tells a detected check from the others, though its command may change.


def find_check(repo: Repository, commit: str) -> CheckCommand | None:
    return joined(find_checks(repo, commit))


def find_checks(repo: Repository, commit: str, keep: Collection[str] = ()) -> list[CheckCommand]:
    return detect_checks(ProjectFiles(repo.files(commit), partial(repo.read, commit)), keep)


def detect_checks(tree: ProjectFiles, keep: Collection[str] = ()) -> list[CheckCommand]:
    """The tests of each language with a manifest at the top, else Make's, else loose ones.

    A check of a kind in `keep` is among them for as long as the project has it.
    """
    in_python, by_make = _python(tree), _make(tree)
    declared = in_python if in_python and in_python.source in python.MANIFESTS else None
    others = [_node(tree), _go(tree), _rust(tree)]
    chosen = [declared, *others] if declared or any(others) else [by_make or in_python]
    found = filter(None, [in_python, *others, by_make])
    return [check for check in found if check in chosen or check.kind in keep]


def joined(checks: Sequence[CheckCommand]) -> CheckCommand | None:
    """The checks as one line to show, which passes in a shell if all of them pass."""
    if not checks:
        return None
    commands, sources = [one.command for one in checks], [one.source for one in checks]
    return CheckCommand(" && ".join(commands), ", ".join(sources))


def _python(tree: ProjectFiles) -> CheckCommand | None:
    tests = tree.named("test_*.py", "*_test.py", "tests.py", "test.py")
    settings = tree.text(*python.MANIFESTS, *PYTEST_SETTINGS, *python.requirement_files(tree))
    if "python_files" in settings:
        tests = tests or tree.named("*.py")
    if not tests:
        return None
    if "manage.py" in tree.files and not re.search("pytest.django", settings):
        runner = "manage.py test --noinput -v 2"
    elif "pytest" not in settings and (start := _unittest_start(tree, tests)):
        runner = f"-m unittest discover -v -s {shlex.quote(start)}".removesuffix(" -s .")
    elif "python_files" in settings or tree.named("test_*.py", "*_test.py"):
        runner = "-m pytest"
    else:
        return None
    source = next((name for name in python.MANIFESTS if name in tree.files), tests[0])
    path = "PYTHONPATH=src " if python.importable(tree, "src") else ""
    return CheckCommand(f"{path}python3 {runner}", source, "python")


def _unittest_start(tree: ProjectFiles, tests: list[str]) -> str | None:
    """The folder from which unittest finds every test, if there is one and all are its kind."""
    if len(tests) > MAX_UNITTEST_FILES or tree.named("conftest.py", "pytest.ini", "*_test.py"):
        return None
    for text in map(tree.text, tests):
        if "unittest" not in text or re.search(
            r"pytest|^(async )?def test|^class \w+:", text, re.M
        ):
            return None
    starts = set()
    for test in tests:
        folder = PurePosixPath(test).parent
        while folder.name and f"{folder}/__init__.py" in tree.files:
            folder = folder.parent
        starts.add(str(folder))
    return starts.pop() if len(starts) == 1 else None


def _node(tree: ProjectFiles) -> CheckCommand | None:
    script = table(tree.document("package.json"), "scripts").get("test")
    if (not script or "no test specified" in str(script)) and not node.is_malformed(tree):
        return None
    once = "CI=true " if "react-scripts" in str(script) else ""  # Or it waits for changes.
    return CheckCommand(f"{once}{node.package_manager(tree)} test", "package.json", "node")


def _go(tree: ProjectFiles) -> CheckCommand | None:
    return CheckCommand("go test ./...", "go.mod", "go") if "go.mod" in tree.files else None


def _rust(tree: ProjectFiles) -> CheckCommand | None:
    if "Cargo.toml" not in tree.files:
        return None
    members = " --workspace" if "workspace" in tree.document("Cargo.toml") else ""
    return CheckCommand(f"cargo test{members} --no-fail-fast", "Cargo.toml", "rust")


def _make(tree: ProjectFiles) -> CheckCommand | None:
    name = next((name for name in MAKEFILES if name in tree.files), "")
    rules = re.findall(r"^([\w .-]+):(?!:?=)", tree.text(name), re.M)
    targets = " ".join(rules).split()
    target = next((each for each in ("test", "tests", "check") if each in targets), None)
    return CheckCommand(f"make {target}", name, "make") if target else None
