"""Runs Maven's and Gradle's tests, and reads the JUnit reports that they write."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from posixpath import basename, dirname, splitext
from xml.etree import ElementTree

from agentflow.core.outcomes import TestResult
from agentflow.ecosystems.base import Tests
from agentflow.ecosystems.check_script import CheckScript, Results, file_of, numbered
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.junit import case_status
from agentflow.ecosystems.jvm.settings import SCRIPTS

GRADLE_FILES = ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts")
WRAPPERS = {"mvn": "mvnw", "gradle": "gradlew"}
_SUFFIXES = (".java", ".kt", ".scala", ".groovy")
_ARGUMENTS = {"mvn": "-B --fail-at-end test", "gradle": "test --continue"}
_DETECTED = re.compile(
    rf"(?:\./)?(?:(mvn)w? {_ARGUMENTS['mvn']}|(gradle)w? {_ARGUMENTS['gradle']})"
)
_REPORTS = (
    "target/surefire-reports/TEST-*.xml",
    "target/failsafe-reports/TEST-*.xml",
    "build/test-results/**/TEST-*.xml",
)
# Each finds a module that failed for another reason than its tests' results.
_BROKEN = (
    r"^\[ERROR\] Failed to execute goal .*?on project ([^\s:]+): (?!There are test failures\.\s*$)",
    r"^Execution failed for task '(.*):[^:']+'.*\n(?!> There were failing tests)",
    r"^Could not determine the dependencies of task '(.*):",
)
# Surefire only logs these if it is told to go on past failures.
_CRASH = re.compile(
    r"^\[ERROR\] .*(forked VM terminated|error in the forked process|There was a timeout)", re.M
)
_TEST_FOLDER = re.compile(r"(.*/)?src/test/")
_CLASS_FAILURES = ("", "initializationError", "classMethod", "executionError")


def build_tool(project: ProjectFiles) -> tuple[str, str] | None:
    """The program, and the file that shows it. Where there are both, a wrapper decides."""
    gradle = next((name for name in GRADLE_FILES if name in project.files), None)
    only_gradlew = "gradlew" in project.files and "mvnw" not in project.files
    if "pom.xml" in project.files and not (gradle and only_gradlew):
        return "mvn", "pom.xml"
    return ("gradle", gradle) if gradle else None


def _detect(project: ProjectFiles) -> tuple[str, str] | None:
    found = build_tool(project)
    if not found or not any("test" in path.lower() for path in _sources(project)):
        return None
    return f"{found[0]} {_ARGUMENTS[found[0]]}", found[1]


def _own_runner(project: ProjectFiles) -> tuple[str, str] | None:
    if not (found := _detect(project)):
        return None
    tool, _, arguments = found[0].partition(" ")
    wrapper = WRAPPERS[tool]
    return (f"./{wrapper} {arguments}", found[1]) if wrapper in project.files else None


def _sources(project: ProjectFiles) -> list[str]:
    return project.named(*(f"*{suffix}" for suffix in _SUFFIXES))


def _modules(project: ProjectFiles) -> set[str]:
    """The folders that may have build output, each with a slash at its end but for the top."""
    folders = {dirname(path) for path in project.named("pom.xml", *GRADLE_FILES)}
    if folders:
        folders |= {
            f"/{path}".partition("/src/")[0][1:] for path in project.files if "src/" in path
        }
    return {f"{folder}/".lstrip("/") for folder in folders}


def _prepare(check: CheckScript) -> None:
    (check.scratch / "started").touch()
    if not (detected := _DETECTED.fullmatch(check.command)):
        return
    files = set(map(file_of, check.selection))
    known = all(file.endswith(_SUFFIXES) for file in files)
    classes = sorted(splitext(basename(file))[0] for file in files if known)
    if detected[2]:
        check.lines.append(f"export AGENTFLOW_JVM_ONLY={shlex.quote(','.join(classes))}")
        options = ["--console=plain", "--init-script", str(SCRIPTS / "check.gradle")]
    else:
        # Maven leaves the classes and resources of deleted files where they are.
        modules = map(dirname, check.project.named("pom.xml"))
        stale = [f"./{one}/target/{kind}classes" for one in modules for kind in ("", "test-")]
        check.lines.append(shlex.join(["rm", "-rf", *stale]))
        # Without this, Maven skips the modules that depend on one with a failing test.
        options = ["-Dmaven.test.failure.ignore"] if check.wants_results else []
        if classes:
            chosen = ",".join(f"{name},{name}$*" for name in classes)
            options += [f"-Dtest={chosen}", "-DfailIfNoTests=false"]
            options.append("-Dsurefire.failIfNoSpecifiedTests=false")
    check.command += f" {shlex.join(options)}"


def _read(check: CheckScript, log: str) -> Iterator[Results]:
    if not check.wants_results or not (modules := _modules(check.project)):
        return
    started, sources = (check.scratch / "started").stat().st_mtime_ns, _sources(check.project)
    results: Results = {}
    for module in sorted(modules):
        own = ProjectFiles({path for path in sources if path.startswith(module)}, lambda _: None)
        reports = (path for glob in _REPORTS for path in (check.folder / module).glob(glob))
        fresh = [path for path in reports if path.is_file() and path.stat().st_mtime_ns >= started]
        results |= numbered(case for path in sorted(fresh) for case in _cases(path, module, own))
    broken = {f"module {name or ':'}" for one in _BROKEN for name in re.findall(one, log, re.M)}
    failed = any(test.status == "failed" for test in results.values())
    if _CRASH.search(log) or (not failed and "[ERROR] There are test failures" in log):
        broken.add("the tests' process")
    if broken:
        # The tests of a module that was not built have not been removed.
        folders = {found[0] for path in sources if (found := _TEST_FOLDER.match(path))}
        broken |= {one for one in folders if not any(name.startswith(one) for name in results)}
    if results or broken:
        yield results | dict.fromkeys(sorted(broken), TestResult("failed", whole=True))


def _cases(report: Path, module: str, sources: ProjectFiles) -> Iterator[tuple[str, TestResult]]:
    try:
        suite = ElementTree.fromstring(report.read_bytes())
    except (ElementTree.ParseError, LookupError, ValueError):
        yield f"{module}{report.name}", TestResult("failed", whole=True)
        return
    for case in suite.iter("testcase"):
        # A class that has a display name is reported under it, but its report's name is its own.
        owner = case.get("classname", "")
        names = (name.partition("$")[0] for name in (owner, report.stem.removeprefix("TEST-")))
        paths = (name.replace(".", "/") + suffix for name in names for suffix in _SUFFIXES)
        file = next(filter(None, map(sources.locate, paths)), None)
        unit = f"{file}::{owner.rpartition('.')[2]}" if file else f"{module}src/test/{owner}"
        unit, name = unit.replace("$", "::"), case.get("name", "")
        if name in (*_CLASS_FAILURES, owner):
            yield unit, TestResult(case_status(case), file, whole=True)
        else:
            # The name of a case may show an object's address, which differs in each run.
            name = re.sub(r"\(\)$|(/0x[0-9a-f]+)?@[0-9a-f]{5,8}\b", "", name)
            yield f"{unit}::{name}", TestResult(case_status(case), file)


TESTS = Tests(
    detect=_detect,
    own_runner=_own_runner,
    prepare=_prepare,
    read=_read,
    not_installed=r"the artifact ([\w.-]+:[\w.:-]+) has not been downloaded"
    r"|No cached version of (\S+) available",
    code_errors=r"UnsupportedOperation|NullPointer|\w+Element",
    added_lines=r"\[INFO\] BUILD SUCCESS",  # It is printed past failing tests too.
    paths=r"(^|/)src/\w+Test/",
    class_suffixes=_SUFFIXES,
)
