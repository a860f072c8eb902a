"""How uv, Poetry, PDM and Pipenv install a project. The functions are those of `setup.sh`."""

import re
import shlex
from collections.abc import Sequence

from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.python.detect import is_package
from agentflow.ecosystems.python.requirements import Requirements, workspace_members

LOCK_FILES = {"uv": "uv.lock", "poetry": "poetry.lock", "pdm": "pdm.lock", "pipenv": "Pipfile.lock"}


def manager_of(project: ProjectFiles) -> str | None:
    pyproject = project.document("pyproject.toml")
    uv, pdm = table(pyproject, "tool", "uv"), table(pyproject, "tool", "pdm")
    possible = {
        "uv": ("project" in pyproject or "workspace" in uv) and uv.get("managed", True),
        "poetry": "project" in pyproject or table(pyproject, "tool", "poetry"),
        "pdm": "project" in pyproject,
        "pipenv": "Pipfile" in project.files,
    }
    configured = {
        "uv": uv.keys() - {"pip", "build-backend"},
        "poetry": table(pyproject, "tool", "poetry"),
        "pdm": pdm.keys() - {"build", "version"},  # These two are for its build backend.
        "pipenv": True,
    }
    found = [name for name in LOCK_FILES if possible[name] and LOCK_FILES[name] in project.files]
    found += [name for name in LOCK_FILES if possible[name] and configured[name]]
    return next(iter(found), None)


def need_tool(name: str, project: ProjectFiles) -> str:
    if name == "pdm":
        return "need_tool pdm 'pdm[locked]'"  # Newer releases of its dependencies can break it.
    settings = table(project.document("pyproject.toml"), "tool", "uv") | project.document("uv.toml")
    if name == "uv" and (required := str(settings.get("required-version", ""))):
        # Any command but --version fails in a uv that the project does not allow.
        requirement = shlex.quote(f"uv{'==' * required[0].isdigit()}{required}")
        return f"{{ works uv cache dir || need_tool uv {requirement} '^$'; }}"
    if name != "poetry":
        return f"need_tool {name}"
    # Poetry 2 would rewrite every entry of an older lock file. Poetry 1 ignores `[project]`.
    version = table(project.document("poetry.lock"), "metadata").get("lock-version")
    if "poetry.lock" in project.files and version in (None, "1.0", "1.1", "2.0"):
        return r"need_tool poetry 'poetry>=1.8,<2' 'version 1\.8'"
    return "need_tool poetry 'poetry>=2' 'version [2-9]'"


def can_install(name: str, project: ProjectFiles, wanted: Requirements) -> bool:
    if name == "pdm":
        locked = table(project.document("pdm.lock"), "metadata").get("groups")
        if locked and wanted.name not in locked:
            return False
    if name == "uv" and wanted.kind == "group":
        documents = (p.document("pyproject.toml") for p in (project, *workspace_members(project)))
        declared = (wanted.name in table(one, "dependency-groups") for one in documents)
        return wanted.name == "dev" or any(declared)
    return name != "pipenv" and wanted.kind in ("extra", "group")


def sync(name: str, project: ProjectFiles, wanted: Sequence[Requirements], *, relock: bool) -> str:
    """Installs what the tool does by default, and `wanted`.

    A stale lock file is updated, keeping every version that still fits. Unless `relock` is set,
    that is undone afterwards, and if it fails the lock file is used as it is.
    """
    pyproject, locked = project.document("pyproject.toml"), LOCK_FILES[name] in project.files
    extras = dict.fromkeys(one.name for one in wanted if one.kind == "extra")
    groups = dict.fromkeys(one.name for one in wanted if one.kind == "group")
    as_it_is = None
    if name == "uv":
        options = ["--all-packages"] if table(pyproject, "tool", "uv", "workspace") else []
        conflicts = str(table(pyproject, "tool", "uv").get("conflicts"))
        options += [f"--extra={one}" for one in extras if repr(one) not in conflicts]
        options += [f"--group={one}" for one in groups]
        arguments = shlex.join(["sync", "--python=.venv", *options])
        # Another index would get into every entry of a lock file that is kept.
        install = f"{'uv' if relock and locked else 'uv_with_pip_index'} {arguments}"
        as_it_is = f"uv {arguments} --frozen"
    elif name == "poetry":
        declared = table(pyproject, "tool", "poetry", "group")
        options = [f"--with={one}" for one in groups if table(declared, one).get("optional")]
        options += [f"--extras={one}" for one in extras]
        options += ["--no-root"] if _is_poetry_application(project) else []
        install = shlex.join(["poetry", "install", *options])
        if locked:
            update = "poetry lock $(poetry lock --help | grep -o -e --no-update)"
            install = f"{{ {install} || {{ {update} && {install}; }}; }}"
    elif name == "pdm":
        arguments = "".join(f" -G {shlex.quote(one)}" for one in [*extras, *groups])
        arguments += "" if is_package(project) else " --no-self"
        install, as_it_is = f"use_pip_index && pdm install{arguments}", f"pdm sync{arguments}"
    elif locked:
        update = "{ works pipenv verify || pipenv upgrade; } && " if relock else ""
        install = f"use_pip_index && {update}pipenv sync --dev"
        if not relock:  # An old lock file may pin what no longer builds.
            install = f"{{ {install} || pipenv install --dev --skip-lock; }}"
    else:
        install = "use_pip_index && pipenv install --dev --skip-lock"
    if as_it_is and locked and not relock:
        return f"{{ {install} || {as_it_is}; }}"
    return install


def _is_poetry_application(project: ProjectFiles) -> bool:
    """Poetry takes every project for a package, even one that has none to build."""
    pyproject = project.document("pyproject.toml")
    settings = table(pyproject, "tool", "poetry") | table(pyproject, "project")
    module = re.sub(r"[-.]", "_", str(settings.get("name")).lower())
    prefixes = tuple(f"{top}{module}{end}" for top in ("", "src/") for end in ("/", ".py"))
    return "packages" not in settings and not any(f.startswith(prefixes) for f in project.files)
