"""Finds the projects of a repository: those at its top, and those in its subfolders."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from posixpath import basename, dirname

from agentflow.ecosystems.base import Ecosystem
from agentflow.ecosystems.files import ProjectFiles, is_inside
from agentflow.ecosystems.registry import ecosystems

MAX_DEPTH = 3  # This reaches services/go/api.
_NOT_OWN_CODE = re.compile(
    r"(^|/)_*(\w+[-_])?(examples?|samples?|demos?|fixtures?|test[-_]?data|templates?|playgrounds?"
    r"|vendor(ed)?|third[-_]?party|3rd[-_]?party|extern(al)?|deps)_*/|\{\{",
    re.I,
)
# A manifest in one of these serves the project around it.
_SUPPORT_NAME = re.compile(r"_*(tests?|e2e|specs?|docs?|bench(es|marks?)?|fuzz)_*", re.I)
_SUPPORT = re.compile(rf"(^|/)({_SUPPORT_NAME.pattern}|\w+[-_](tests?|e2e)_*)/", re.I)
_SUBMODULE = re.compile(r"^\s*path\s*=\s*(.*\S)", re.M)


@dataclass(frozen=True)
class Project:
    folder: str  # Empty for the top.
    ecosystem: Ecosystem
    files: ProjectFiles  # As seen from its folder.
    workspace: "Project | None" = None  # It is a member of that project, which installs it.


def find_projects(top: ProjectFiles, wanted: Collection[str] = ()) -> list[Project]:
    """Every ecosystem has one at the top. A project around a `wanted` folder is never left out."""
    submodules = _SUBMODULE.findall(top.text(".gitmodules"))

    def counts(folder: str) -> bool:
        if any(is_inside(folder, submodule) for submodule in submodules):
            return False
        usual = not (is_foreign(f"{folder}/") or _SUPPORT.search(f"{folder}/"))
        if usual and folder.count("/") < MAX_DEPTH:
            return True
        is_wanted = any(is_inside(path, folder) for path in wanted)
        return is_wanted and not _SUPPORT_NAME.fullmatch(basename(folder))

    found = []
    for ecosystem in ecosystems():
        own = [Project("", ecosystem, top)]
        folders = {dirname(path) for path in top.named(*ecosystem.packages.project_files)}
        for folder in sorted(filter(counts, folders - {""})):
            around = (one.workspace or one for one in own if _has_member(one, folder))
            own.append(Project(folder, ecosystem, top.inside(folder), next(around, None)))
        found += own
    return sorted(found, key=lambda project: project.folder)


def is_foreign(path: str) -> bool:
    """Whether it lies among examples, fixtures or vendored code."""
    return bool(_NOT_OWN_CODE.search(path))


def cd_function() -> str:
    """Shell code after which `cd` puts the programs of a subfolder's project first on PATH."""
    folders = " ".join(name for one in ecosystems() for name in one.toolchain.program_folders)
    add = f'for _bin in {folders}; do [ ! -d "$_bin" ] || PATH="$PWD/$_bin:$PATH"; done'
    return f'cd() {{ command cd "$@" && {add}; }}'


def _has_member(project: Project, folder: str) -> bool:
    below = folder.removeprefix(f"{project.folder}/")
    has_member = project.ecosystem.packages.has_member
    return is_inside(folder, project.folder) and has_member(project.files, below)
