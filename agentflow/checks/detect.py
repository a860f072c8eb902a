"""Finds the commands that run a repository's tests."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from posixpath import join

from agentflow.checks.folders import called_lines, folder_of, in_folder, mentions
from agentflow.ecosystems.files import ProjectFiles, is_inside
from agentflow.ecosystems.manifests import is_manifest
from agentflow.ecosystems.projects import Project, find_projects, is_foreign
from agentflow.git.repository import Repository


@dataclass(frozen=True)
class CheckCommand:
    """One of a repository's checks."""

    command: str
    source: str
    # A detected check's folder and ecosystem, as in `api/python`. It outlasts a change of command.
    kind: str = ""
    by_task_runner: bool = False
    fallback: "CheckCommand | None" = None  # Used if the project's own runner does not work.
    # The run was started in another project, which does not depend on this one.
    only_if_changed: bool = False

    @property
    def folder(self) -> str:
        return folder_of(self.command)[0]


def find_checks(
    repo: Repository, commit: str, keep: Collection[str] = (), start: str = ""
) -> list[CheckCommand]:
    return detect_checks(files_at(repo, commit), keep, start)


def find_check(repo: Repository, commit: str, start: str = "") -> CheckCommand | None:
    checks = find_checks(repo, commit, start=start)
    return joined([check for check in checks if not check.only_if_changed])


def files_at(repo: Repository, commit: str) -> ProjectFiles:
    return ProjectFiles(repo.ls_tree(commit), cache(partial(repo.cat_file, commit)))


def detect_checks(
    top: ProjectFiles, keep: Collection[str] = (), start: str = ""
) -> list[CheckCommand]:
    """`keep` are the kinds that were checked so far. The run was started in the folder `start`."""
    projects = find_projects(top, [start])
    tested = [one for one in projects if one.folder and one.ecosystem.tests.detect(one.files)]
    found: list[tuple[Project, CheckCommand]] = []
    for folder, group in groupby(projects, lambda project: project.folder):
        if any(_starts_tests_in(folder, project, check) for project, check in found):
            continue
        checked = {check.kind for _, check in found}
        here = [
            (one, check)
            for one in group
            if not (one.workspace and _kind(one.workspace) in checked)
            if (check := _check_of(one, _own_files(one, tested)))
        ]
        # If Python's detection also chose `make test`, Make's own check takes Python's fallback.
        fallbacks = {check.command: check.fallback for _, check in here if check.fallback}
        here = [(one, replace(check, fallback=fallbacks.get(check.command))) for one, check in here]
        # Prefer checks that a manifest declares, then a task runner's, then guessed ones.
        declared = [check for one, check in here if _is_declared(one, check)]
        chosen = declared or [check for _, check in here if check.by_task_runner]
        found += [each for each in here if each[1] in chosen or not chosen or each[1].kind in keep]
    meant = [(p.workspace or p).folder for p, _ in found if p.folder and is_inside(start, p.folder)]
    return [
        replace(check, only_if_changed=bool(meant) and _is_apart(project, meant))
        for project, check in found
    ]


def joined(checks: Sequence[CheckCommand]) -> CheckCommand | None:
    """The checks as one line to show, which passes in a shell if all of them pass."""
    if not checks:
        return None
    commands, sources = [one.command for one in checks], [one.source for one in checks]
    return CheckCommand(" && ".join(commands), ", ".join(sources))


def _kind(project: Project) -> str:
    return join(project.folder, project.ecosystem.name)


def _own_files(project: Project, tested: list[Project]) -> ProjectFiles:
    """The project's files without those of nested projects, whose tests are not its own."""
    below = [
        one.folder.removeprefix(f"{project.folder}/")
        for one in tested
        if one.folder != project.folder and is_inside(one.folder, project.folder)
        if not one.workspace
    ]
    if not below:
        return project.files
    paths = (path for path in project.files.files if not is_foreign(path))
    own = {path for path in paths if not any(is_inside(path, folder) for folder in below)}
    return ProjectFiles(own, project.files.read)


def _check_of(project: Project, files: ProjectFiles) -> CheckCommand | None:
    ecosystem, check = project.ecosystem, None
    if project.workspace:  # Its lock file shows which package manager the member needs.
        locks = set(ecosystem.packages.lock_files) & set(project.workspace.files.files)
        files = ProjectFiles({*files.files, *locks}, files.read)
    for found in filter(None, (ecosystem.tests.detect(files), ecosystem.tests.own_runner(files))):
        command, source = in_folder(project.folder, found[0]), join(project.folder, found[1])
        check = CheckCommand(command, source, _kind(project), bool(ecosystem.runner.recipes), check)
    return check


def _is_declared(project: Project, check: CheckCommand) -> bool:
    source = (check if check.by_task_runner else check.fallback or check).source
    return bool(project.folder) or is_manifest(source)


def _starts_tests_in(folder: str, project: Project, check: CheckCommand) -> bool:
    """Whether the check's own scripts name that folder, and so are taken to test it."""
    if not is_inside(folder, project.folder):
        return False
    lines = called_lines(folder_of(check.command)[1], project.files)
    return mentions(lines.partition("\n")[2], folder.removeprefix(f"{project.folder}/"))


def _is_apart(project: Project, meant: list[str]) -> bool:
    """Whether the project is independent of `meant`, the projects in which the run started."""
    folder = (project.workspace or project).folder
    if any(is_inside(one, folder) or is_inside(folder, one) for one in meant):
        return False
    return not project.ecosystem.packages.local_dependencies(project.files)
