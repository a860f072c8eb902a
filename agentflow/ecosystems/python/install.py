"""What a Python project needs installed, and the command that installs it."""

import re
import shlex
import shutil
from collections.abc import Iterator
from typing import Any

from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.packages import InstallRequest

PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")
MANIFESTS = (*PACKAGING, "requirements.txt")
PLAIN_INSTALL = (
    r"(\S*python[\d.]* +-m +|uv +)?venv .*|uv +venv|(\.|source) +\S*activate"
    r"|(\S*python[\d.]* +-m +|uv +)?\S*pip3? +install( +(-[er] *\S+|-\S+|['\"]?\w[^/\s]*))*"
    r"|(uv|pdm|pipenv) +sync( +(?!--no-editable)\S+)*|(poetry|pdm|pipenv) +install( +\S+)*"
)
_TEST_GROUPS = ("test", "tests", "testing")
_REQUIREMENTS = re.compile(
    r"requirements([-_./](base|common|dev|test|tests|testing))?\.txt"
    r"|(dev|test|tests)[-_/]requirements\.txt"
)
_ANY_PYTEST = re.compile(r"pytest\s*(>=?\s*[\d.]+)?")
# Signs that the code does not work straight from its folder.
_NEEDS_INSTALLING = re.compile(
    r"install_requires|extras_require|ext[-_]modules|maturin|mesonpy|scikit.build"
    r"|tool\.setuptools_scm|use_scm_version|hatch-vcs|entry.points|\.scripts\]|dynamic\b.*dependencies"
)
# A way of starting Python or pytest that is not a path, and not an argument's name.
_RUNNER = re.compile(r"(?<![\w./$-])(?:(python3?)( -m pytest)?|pytest|\.venv/bin/\w+)(?![\w./=-])")
_HAS_PYTEST = "import importlib.util as u; raise SystemExit(not u.find_spec('pytest'))"
_LOCAL_DEPENDENCY = re.compile(
    r"^\.\.?(/|\[|\s*$)|[\"@ ]file:|\{(?![^}]*(editable|develop))[^}]*\bpath *=", re.M
)


def requirement_files(project: ProjectFiles) -> list[str]:
    return sorted(filter(_REQUIREMENTS.fullmatch, project.files))


def builds_source(project: ProjectFiles) -> bool:
    packaging = project.text("pyproject.toml", "setup.py")
    return bool(re.search(r"ext[-_]modules|maturin|scikit.build", packaging))


def copies_source(project: ProjectFiles) -> bool:
    return bool(
        _LOCAL_DEPENDENCY.search(project.text("pyproject.toml", *requirement_files(project)))
    )


def probes(command: str) -> set[str]:
    runners = (match[0] for match in _RUNNER.finditer(command.replace("uv run ", ".venv/bin/")))
    return {
        f'{runner.split()[0]} -c "{_HAS_PYTEST}"' if " " in runner else f"command -v {runner}"
        for runner in runners
    }


def with_environment(setup: str, request: InstallRequest) -> str:
    """Without an environment in the worktree, a bare pip would write to the user's own."""
    if not re.search(r"\bpip3? install\b", setup) or "venv" in setup:
        return setup
    create = "uv venv -q --seed .venv" if _has_uv(request) else "python3 -m venv .venv"
    return f'{{ [ -d .venv ] || {create}; }} && export VIRTUAL_ENV="$PWD/.venv"\n{setup}'


def install_if_needed(request: InstallRequest) -> str | None:
    project = request.project
    declared = any(name in project.files for name in MANIFESTS)
    needed = has_dependencies(project)
    if not (needed or (request.forced and declared) or request.probe_failed):
        return None
    dependencies = needed or request.forced
    pytest = dependencies or "pytest" in " ".join(request.probes)
    install = install_command(
        project, uv=_has_uv(request), pytest=pytest, dependencies=dependencies
    )
    # Half an environment would hide the machine's own, which may be enough.
    return f"({install} || ! rm -rf .venv)"


def _has_uv(request: InstallRequest) -> bool:
    return bool(shutil.which("uv", path=request.search_path))


def has_dependencies(project: ProjectFiles) -> bool:
    """Whether the project needs more than Python and some pytest."""
    lines = project.text(*requirement_files(project)).splitlines()
    listed = [line.partition("#")[0].strip() for line in lines]
    wanted = [*_requirements(project.document("pyproject.toml")), *filter(None, listed)]
    packaging = project.text(*PACKAGING)
    return not all(map(_ANY_PYTEST.fullmatch, wanted)) or bool(_NEEDS_INSTALLING.search(packaging))


def install_command(project: ProjectFiles, *, uv: bool, pytest: bool, dependencies: bool) -> str:
    """`.venv` is made anew, so that a dependency which was dropped is gone."""
    if uv:
        steps, install = ["uv venv -q --clear .venv"], "uv pip install --python .venv"
    else:
        # Debian's Python cannot put pip in an environment, but the machine's pip can fill one.
        create = "python3 -m venv .venv"
        steps = ["rm -rf .venv", f"({create} >/dev/null || {create} --without-pip)"]
        install = "pip3 --python .venv/bin/python install"
    if dependencies and uv and "uv.lock" in project.files:
        steps = [_uv_sync(project.document("pyproject.toml"))]
    elif dependencies and (arguments := _pip_arguments(project)):
        steps.append(f"{install} {shlex.join(arguments)}")
    if pytest:
        steps.append(f"{install} pytest")
    return " && ".join(steps)


def _uv_sync(pyproject: dict[str, Any]) -> str:
    argv = ["--all-packages"] if table(pyproject, "tool", "uv", "workspace") else []
    argv += [f"--extra={name}" for name in _for_tests(_extras(pyproject))]
    argv += [f"--group={name}" for name in _for_tests(table(pyproject, "dependency-groups"))]
    return f"UV_PROJECT_ENVIRONMENT=.venv {shlex.join(['uv', 'sync', *argv])}"


def _pip_arguments(project: ProjectFiles) -> list[str]:
    pyproject = project.document("pyproject.toml")
    arguments = [part for name in requirement_files(project) for part in ("-r", name)]
    if "setup.py" in project.files or (
        "build-system" in pyproject and not _is_poetry_application(project)
    ):
        legacy = re.findall(
            r"""\b(test|tests|testing|dev)(?:["']\s*:| *=)""", _legacy_extras(project)
        )
        extras = ",".join(_for_tests(dict.fromkeys(legacy) | _extras(pyproject)))
        arguments += ["-e", f".[{extras}]" if extras else "."]
    return arguments + [each for each in _requirements(pyproject) if not each.startswith("-")]


def _is_poetry_application(project: ProjectFiles) -> bool:
    """Poetry writes a build system even for a project that has no package to build."""
    poetry = table(project.document("pyproject.toml"), "tool", "poetry")
    if "name" not in poetry or "packages" in poetry:
        return poetry.get("package-mode") is False
    module = str(poetry["name"]).lower().replace("-", "_")
    return not (project.locate(f"{module}/__init__.py") or project.locate(f"{module}.py"))


def _legacy_extras(project: ProjectFiles) -> str:
    text = project.text("setup.py", "setup.cfg")
    return text if "extras_require" in text else ""


def _extras(pyproject: dict[str, Any]) -> dict[str, Any]:
    return table(pyproject, "project", "optional-dependencies")


def _for_tests(groups: dict[str, Any]) -> list[str]:
    """The groups that hold test tools."""
    found = [name for name in groups if name in _TEST_GROUPS]
    found = found or [name for name in groups if "pytest" in str(groups[name])]
    return found or [name for name in groups if name == "dev"]


def _requirements(pyproject: dict[str, Any]) -> Iterator[str]:
    """All that `pyproject.toml` lists for running and testing the project."""
    project, poetry = table(pyproject, "project"), table(pyproject, "tool", "poetry")
    own = re.sub(r"\\?[-_.]", "[-_.]", re.escape(str(project.get("name"))))
    extras, groups = _extras(pyproject), table(pyproject, "dependency-groups")
    waiting = [project.get("dependencies"), table(pyproject, "tool", "uv").get("dev-dependencies")]
    waiting += [each[name] for each in (extras, groups) for name in _for_tests(each)]
    for entries in waiting:
        for entry in entries if isinstance(entries, list) else ():
            if isinstance(entry, dict):
                more = [groups.get(str(entry.get("include-group")))]
            elif itself := re.fullmatch(rf"{own}\s*(?:\[(.*)\])?", str(entry), re.I):
                # Given to pip, the project's own name would fetch a published copy.
                more = [extras.get(name.strip()) for name in (itself[1] or "").split(",")]
            else:
                more = []
                yield str(entry)
            waiting += [each for each in more if each not in waiting]
    sections = [table(poetry, "dependencies"), table(poetry, "dev-dependencies")]
    sections += [
        table(poetry, "group", g, "dependencies") for g in _for_tests(table(poetry, "group"))
    ]
    for section in sections:
        yield from filter(None, (_from_poetry(name, spec) for name, spec in section.items()))


def _from_poetry(name: str, spec: Any) -> str | None:
    """One of Poetry's dependencies as pip writes it."""
    spec = spec if isinstance(spec, dict) else {"version": spec if isinstance(spec, str) else "*"}
    if name == "python" or "version" not in spec or spec.get("optional"):
        return None
    extras = f"[{','.join(spec['extras'])}]" if spec.get("extras") else ""
    version = str(spec["version"]).strip()
    if short := re.fullmatch(r"([\^~])\s*(\d+(?:\.\d+)*)", version):
        parts = short[2].split(".")
        fixed = 2 if short[1] == "~" else 1 + next((i for i, p in enumerate(parts) if int(p)), 9)
        return f"{name}{extras}>={short[2]},=={'.'.join(parts[:fixed])}.*"
    if re.fullmatch(r"\d[\w.*]*", version):
        return f"{name}{extras}=={version}"
    return name + extras + (version if re.fullmatch(r"([<>!=]|~=)[^|]*", version) else "")
