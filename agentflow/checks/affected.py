"""Which projects in subfolders a change can affect, and which of those no check covers."""

from collections.abc import Collection, Iterable
from posixpath import dirname

from agentflow.checks.change import looks_like_a_test
from agentflow.checks.detect import files_at
from agentflow.core.outcomes import CheckResult
from agentflow.ecosystems.files import is_inside
from agentflow.ecosystems.projects import find_projects
from agentflow.git.repository import Repository


def unaffected_projects(
    repo: Repository, base: str, commit: str, folders: Collection[str]
) -> set[str]:
    """The project folders that did not change, and have no relative path to one that did."""
    changed = repo.changed_files(base, commit)
    # Any project may use a file that belongs to none.
    if not all(any(is_inside(path, folder) for folder in folders) for path in changed):
        return set()
    touched = {folder for folder in folders if any(is_inside(path, folder) for path in changed)}
    others = set(folders) - touched
    while users := {one for one in others if _refers_to(repo, commit, one, touched)}:
        others, touched = others - users, users
    return others


def unchecked_projects(
    repo: Repository, base: str, commit: str, start: str, results: Iterable[CheckResult]
) -> list[str]:
    """Changed projects whose tests did not run, since they look like examples or lie too deep."""
    top, changed = files_at(repo, commit), repo.changed_files(base, commit)
    checked = {project.folder for project in find_projects(top, [start])}
    tested = {test.file for result in results for test in (result.tests or {}).values()}
    return sorted(
        {
            project.folder
            for project in find_projects(top, changed)
            if project.folder not in checked
            if not looks_like_a_test(f"{dirname(project.folder)}/")
            if not any(is_inside(path, project.folder) for path in filter(None, tested))
            if project.ecosystem.tests.detect(project.files)
        }
    )


def _refers_to(repo: Repository, commit: str, folder: str, others: Collection[str]) -> bool:
    """Whether a file in the folder has a relative path to one of the others, such as `../web`."""
    ends = (
        other.split("/", depth)[-1] for other in others for depth in range(other.count("/") + 1)
    )
    paths = {f"../{end}" for end in ends}
    search = ("grep", "-lIF", *(f"-e{path}" for path in paths), commit, "--", f":(literal){folder}")
    return bool(paths and repo.git.run(*search, accept=(0, 1)).data)
