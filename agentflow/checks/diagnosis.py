"""Whether the checks of a commit get as far as its tests."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from posixpath import basename, dirname, splitext

from agentflow.checks.change import looks_like_a_test
from agentflow.checks.detect import files_at
from agentflow.checks.folders import called_lines, folder_of
from agentflow.checks.setup_errors import NO_SERVICE, UNUSUAL_ERROR, missing_names, missing_variable
from agentflow.core.evidence import main_error
from agentflow.core.outcomes import CheckResult
from agentflow.core.text import listing
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.generated import in_dependency
from agentflow.ecosystems.other import OTHER_CODE
from agentflow.ecosystems.projects import is_foreign
from agentflow.ecosystems.registry import is_code
from agentflow.git.repository import Repository

CURE = (
    "List an ignored file that the tests need in `.worktreeinclude`, open a service or a host with"
    " `sandbox.allow`, or give the commands with --setup and --check. Then start a new run."
)
# So many failures on the base point to the setup, since few projects commit that many.
_MANY_FAILURES = 10
_TEST_FILE = re.compile(r"^(tests?|test[-_].+|.+[-_.](tests?|spec)|.+(Tests?|Spec))\.\w+$")
_DATA = re.compile(r"\.(md|rst|txt|json|ya?ml|toml|ini|cfg|csv|xml|html|log|env|png|jpe?g|pdf)$")


@dataclass(frozen=True)
class Problem:
    cause: str
    output: str = ""
    # True if the tests can judge no work. False if some ran, or if the code may be at fault.
    fatal: bool = False
    some_passed: bool = False

    @property
    def error(self) -> str:
        return main_error(self.output) if self.output.strip() else ""


def diagnose(results: Mapping[str, CheckResult], files: ProjectFiles) -> list[Problem]:
    """Find what keeps each command's tests from running. Failing or slow tests do not count."""
    problems, some_passed = [], any(result.shows_a_pass for result in results.values())
    for command, result in results.items():
        if problem := _problem(command, result, files):
            # A project in a subfolder that cannot run here does not stop work on the others.
            is_aside = some_passed and folder_of(command)[0]
            problems.append(
                replace(problem, fatal=False, some_passed=True) if is_aside else problem
            )
    none_found = not problems and all(result.no_tests for result in results.values())
    if none_found and (tests := named_as_tests(files)):
        cause = f"No command was found that runs these tests: {listing(tests, 5)}."
        return [Problem(cause, "\n".join(one.output for one in results.values()), fatal=True)]
    return problems


def describe_causes(problems: list[Problem]) -> str:
    """Projects that share a setup have the same cause, which is said once."""
    return " ".join(dict.fromkeys(problem.cause for problem in problems))


def named_as_tests(files: ProjectFiles) -> list[str]:
    return [
        path
        for path in _test_files(files)
        if _TEST_FILE.match(basename(path)) and (is_code(path) or OTHER_CODE.search(path))
    ]


def _test_files(files: ProjectFiles) -> list[str]:
    return [
        path
        for path in sorted(files.files)
        if looks_like_a_test(path) or _TEST_FILE.match(basename(path))
        if not (is_foreign(path) or in_dependency(path) or _DATA.search(path) or path[0] == ".")
    ]


def with_broken_tests(repo: Repository, commit: str) -> str:
    """A commit on which any command that reads the tests fails."""
    paths = _test_files(files_at(repo, commit))
    return repo.commit_with(commit, commit, (), dict.fromkeys(paths, b") This is not code. (\n"))


def runs_its_tests(command: str, result: CheckResult, files: ProjectFiles) -> bool:
    return not (result.no_tests or _problem(command, result, files))


def tests_ran(result: CheckResult) -> bool:
    return any(
        not test.whole and test.status != "skipped" for test in (result.tests or {}).values()
    )


def _problem(command: str, result: CheckResult, files: ProjectFiles) -> Problem | None:
    passed = result.shows_a_pass
    if result.setup_error:
        return Problem("The setup fails.", result.output, not result.green, result.passed)
    if result.green or result.timed_out:
        return None
    if missing := list(dict.fromkeys(missing_names(result.output, files))):
        cause = f"`{command}` needs {listing(missing)}, which the setup did not install."
        # Tests are often written before the module that they are named after.
        awaited = all(files.named(f"test_{name}.*", f"{name}[._]test.*") for name in missing)
        return Problem(cause, result.output, not (passed or awaited), passed)
    if not tests_ran(result):
        return Problem(f"`{command}` fails before it reports any test.", result.output)
    if not passed and NO_SERVICE.search(result.output):
        return Problem(f"No test of `{command}` passes here.", result.output)
    if variable := missing_variable(result.output):
        cause = f"`{command}` needs the variable {variable}, which is not set here."
        return Problem(cause, result.output, some_passed=passed)
    if len(result.failing) >= _MANY_FAILURES and UNUSUAL_ERROR.search(result.output):
        cause = f"Many tests of `{command}` fail, with errors that may come from the setup."
        return Problem(cause, result.output, some_passed=passed)
    if _can_stop_early(command, result, files) and _leaves_out_most(result, files):
        cause = f"`{command}` stops at a failure, before it gets to most of the test files."
        return Problem(cause, result.output, some_passed=passed)
    return None


def _can_stop_early(command: str, result: CheckResult, files: ProjectFiles) -> bool:
    """Whether a failure may have kept tests from running, as in `a && b` or under `--bail`."""
    folder, line = folder_of(command)
    return result.partial or bool(re.search("&&|\n.", called_lines(line, files.inside(folder))))


def _leaves_out_most(result: CheckResult, files: ProjectFiles) -> bool:
    """Whether most test files reported nothing, among those of the kinds that did report."""

    def kind(path: str) -> tuple[str, str]:
        return dirname(path).partition("/")[0], splitext(path)[1]

    named = set(named_as_tests(files))
    reported = named & {test.file for test in (result.tests or {}).values() if test.file}
    kinds = set(map(kind, reported))
    left_out = [path for path in named - reported if kind(path) in kinds]
    return len(left_out) > max(len(reported), 2)
