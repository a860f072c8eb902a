"""What a Python project needs installed, and where its own code is imported from."""

import re
import shlex
import sys
from collections.abc import Iterator
from typing import Any

from agentflow.ecosystems.files import ProjectFiles, table

MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
TEST_GROUPS = ("test", "tests", "testing")
REQUIREMENTS = re.compile(
    r"requirements([-_./](base|common|dev|test|tests|testing))?\.txt"
    r"|(dev|test|tests)[-_/]requirements\.txt"
)
ANY_PYTEST = re.compile(r"pytest\s*(>=?\s*[\d.]+)?")
# Signs that the code does not work straight from its folder.
NEEDS_INSTALLING = re.compile(
    r"install_requires|extras_require|ext[-_]modules|maturin|mesonpy|scikit.build"
    r"|tool\.setuptools_scm|use_scm_version|hatch-vcs|entry.points|\.scripts\]|dynamic\b.*dependencies"
)


def requirement_files(tree: ProjectFiles) -> list[str]:
    return sorted(filter(REQUIREMENTS.fullmatch, tree.files))


def importable(tree: ProjectFiles, folder: str) -> bool:
    """Whether the folder holds top-level modules, and none that would hide one of Python's own."""
    prefix = f"{folder}/".removeprefix("./")
    inside = [
        f.removeprefix(prefix) for f in tree.files if f.startswith(prefix) and f[-3:] == ".py"
    ]
    modules = {path.removesuffix("/__init__.py").removesuffix(".py") for path in inside}
    return bool(modules) and not modules & {"__init__", *sys.stdlib_module_names}


def import_folders(tree: ProjectFiles) -> list[str]:
    """The folders that must come before any installed copy of the project."""
    if not any(name in tree.files for name in ("pyproject.toml", "setup.py", "setup.cfg")):
        return []
    return [folder for folder in ("src", "lib", ".") if importable(tree, folder)]


def has_dependencies(tree: ProjectFiles) -> bool:
    """Whether the project needs more than Python and some pytest."""
    lines = tree.text(*requirement_files(tree)).splitlines()
    listed = [line.partition("#")[0].strip() for line in lines]
    wanted = [*_requirements(tree.document("pyproject.toml")), *filter(None, listed)]
    packaging = tree.text("pyproject.toml", "setup.py", "setup.cfg")
    return not all(map(ANY_PYTEST.fullmatch, wanted)) or bool(NEEDS_INSTALLING.search(packaging))


def install_command(tree: ProjectFiles, *, uv: bool, pytest: bool, project: bool) -> str:
    """Make `.venv` anew, so that a dropped dependency is gone, with pytest and the project."""
    if uv:
        steps, install = ["uv venv -q --clear .venv"], "uv pip install --python .venv"
    else:
        # Debian's Python cannot put pip in an environment, but the machine's pip can fill one.
        create = "python3 -m venv .venv"
        steps = ["rm -rf .venv", f"({create} >/dev/null || {create} --without-pip)"]
        install = "pip3 --python .venv/bin/python install"
    if project and uv and "uv.lock" in tree.files:
        steps = [_uv_sync(tree.document("pyproject.toml"))]
    elif project and (arguments := _pip_arguments(tree)):
        steps.append(f"{install} {shlex.join(arguments)}")
    if pytest:
        steps.append(f"{install} pytest")
    return " && ".join(steps)


def _uv_sync(pyproject: dict[str, Any]) -> str:
    argv = [
        "uv",
        "sync",
        *(["--all-packages"] if table(pyproject, "tool", "uv", "workspace") else []),
    ]
    argv += [f"--extra={name}" for name in _for_tests(_extras(pyproject))]
    argv += [f"--group={name}" for name in _for_tests(table(pyproject, "dependency-groups"))]
    return f"UV_PROJECT_ENVIRONMENT=.venv {shlex.join(argv)}"


def _pip_arguments(tree: ProjectFiles) -> list[str]:
    pyproject = tree.document("pyproject.toml")
    arguments = [part for name in requirement_files(tree) for part in ("-r", name)]
    if "setup.py" in tree.files or (
        "build-system" in pyproject and not _is_poetry_application(tree)
    ):
        legacy = re.findall(r"""\b(test|tests|testing|dev)(?:["']\s*:| *=)""", _legacy_extras(tree))
        extras = ",".join(_for_tests(dict.fromkeys(legacy) | _extras(pyproject)))
        arguments += ["-e", f".[{extras}]" if extras else "."]
    return arguments + [each for each in _requirements(pyproject) if not each.startswith("-")]


def _is_poetry_application(tree: ProjectFiles) -> bool:
    """Poetry writes a build system even for a project that has no package to build."""
    poetry = table(tree.document("pyproject.toml"), "tool", "poetry")
    if "name" not in poetry or "packages" in poetry:
        return poetry.get("package-mode") is False
    module = str(poetry["name"]).lower().replace("-", "_")
    return not (tree.locate(f"{module}/__init__.py") or tree.locate(f"{module}.py"))


def _legacy_extras(tree: ProjectFiles) -> str:
    text = tree.text("setup.py", "setup.cfg")
    return text if "extras_require" in text else ""


def _extras(pyproject: dict[str, Any]) -> dict[str, Any]:
    return table(pyproject, "project", "optional-dependencies")


def _for_tests(groups: dict[str, Any]) -> list[str]:
    """The groups that hold test tools."""
    found = [name for name in groups if name in TEST_GROUPS]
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
