"""Decides which detected checks are replaced by the check that the setup agent found."""

from collections.abc import Mapping
from posixpath import basename

from agentflow.checks.detect import CheckCommand
from agentflow.checks.diagnosis import runs_its_tests
from agentflow.checks.folders import by_folder, called_lines, mentions
from agentflow.core.outcomes import CheckResult
from agentflow.ecosystems.files import ProjectFiles, is_inside
from agentflow.ecosystems.registry import ecosystem_of


def replaced_checks(
    command: str,
    result: CheckResult,
    detected: Mapping[CheckCommand, CheckResult],
    files: ProjectFiles,
) -> list[CheckCommand] | None:
    """The detected checks whose tests `command` runs instead. None if it adds nothing to them.

    All the results are those under the setup that was found with `command`.
    """
    if {*by_folder(command)} <= {step for one in detected for step in by_folder(one.command)}:
        return None
    broken = [one for one, own in detected.items() if not runs_its_tests(one.command, own, files)]
    covered = [one for one in broken if _covers(command, result, one, files)]
    passing = {name for own in detected.values() for name in own.passing}
    if not covered and result.passing and {*result.passing} <= passing:
        return None
    repeated = [
        one for one, own in detected.items() if own.passing and {*own.passing} <= {*result.passing}
    ]
    return [one for one in detected if one in covered or one in repeated]


def _covers(command: str, result: CheckResult, check: CheckCommand, files: ProjectFiles) -> bool:
    """Whether `command` runs the check's tests, going by the files reported or else its text."""
    if paths := {test.file for test in (result.tests or {}).values() if test.file}:
        inside = {ecosystem_of(path).name for path in paths if is_inside(path, check.folder)}
        return bool(inside) and (check.by_task_runner or basename(check.kind) in inside)
    if check.folder:
        return mentions(called_lines(command, files), check.folder)
    return any(not folder for folder, _ in by_folder(command))
