"""Finds the commands that run a project's tests."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.manifests import is_manifest
from agentflow.ecosystems.registry import ecosystems
from agentflow.git.repository import Repository


@dataclass(frozen=True)
class CheckCommand:
    """One of a project's checks."""

    command: str
    source: str
    kind: str = ""  # The ecosystem of a detected check. It stays the same if the command changes.
    by_task_runner: bool = False


def find_check(repo: Repository, commit: str) -> CheckCommand | None:
    return joined(find_checks(repo, commit))


def find_checks(repo: Repository, commit: str, keep: Collection[str] = ()) -> list[CheckCommand]:
    return detect_checks(ProjectFiles(repo.ls_tree(commit), partial(repo.cat_file, commit)), keep)


def detect_checks(project: ProjectFiles, keep: Collection[str] = ()) -> list[CheckCommand]:
    """The checks that a manifest shows come first, then a task runner's, then any others.

    Only the first of these groups is returned, with any check whose kind is in `keep`.
    """
    found = [
        CheckCommand(*detected, ecosystem.name, by_task_runner=bool(ecosystem.runner.recipes))
        for ecosystem in ecosystems()
        if (detected := ecosystem.tests.detect(project))
    ]
    declared = [check for check in found if is_manifest(check.source)]
    chosen = declared or [check for check in found if check.by_task_runner] or found
    return [check for check in found if check in chosen or check.kind in keep]


def joined(checks: Sequence[CheckCommand]) -> CheckCommand | None:
    """The checks as one line to show, which passes in a shell if all of them pass."""
    if not checks:
        return None
    commands, sources = [one.command for one in checks], [one.source for one in checks]
    return CheckCommand(" && ".join(commands), ", ".join(sources))
