"""The lists of dependencies that a Python project has, and which of them its tests need."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from posixpath import basename, dirname, join, normpath
from typing import Any, Literal

from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.python.environments import environments, read_ini, strings

PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg")
MANIFESTS = (*PACKAGING, "requirements.txt", "Pipfile")
# What a list is for, by its name without any word such as "requirements".
PURPOSES = {
    "base": r"|base|common|core|main|default|runtime|install",
    "test": r"(unit|py|dev|ci)?-?test(s|ing)?(-(unit|dev|ci|base|core))?",
    "dev": r"dev|devel|develop|development|local",
    "lint": r"(dev-)?(lint(ing|ers?)?|typ(e|es|ing)|type-?check(ing)?|mypy|pyright|style"
    r"|format(ting)?|flake8|ruff|quality|qa|checks?)",
    "other": r"(.*-)?(docs?|documentation|examples?|bench\w*|min\w*|lowest|release)(-.*)?",
}
_FILE = re.compile(
    r"((requirements|reqs|requires|tests?|testing|ci|dev|tests?/requirements)/)?[^/]+\.(txt|pip|in)"
)
_WORKFLOWS = (
    *("test", "tests", "testing", "pytest", "run-tests", "unit-tests", "ci", "main", "build"),
    *("python", "python-app", "python-package", "python-test", "python-tests"),
)
_FILE_WORD = re.compile(r"\b(requirements?|requires|reqs)\b|\.(txt|pip|in)$")
_INCLUDED = re.compile(r"^(?:-r|--requirement)[ =]*(\S+)", re.M)
_IMPORT = re.compile(r"""(?:^[ \t]*(?:import|from) +|importorskip\(["'])(\w+)""", re.M)
_LIST = r"""\[(?:"[^"]*"|'[^']*'|[^]"'])*\]"""


@dataclass(frozen=True)
class Requirements:
    """A requirements file, an extra, a dependency group, or `packages` that have no name."""

    kind: Literal["file", "extra", "group", "packages"]
    name: str
    lines: tuple[str, ...]  # With those of the lists that it includes.

    @property
    def purpose(self) -> str:
        words = _FILE_WORD.sub("", self.name.lower().replace("_", "-"))
        name = "-".join(dict.fromkeys(re.findall(r"[a-z0-9]+", words)))
        return next((key for key, names in PURPOSES.items() if re.fullmatch(names, name)), "")

    @property
    def has_pytest(self) -> bool:
        return any(line.lower().startswith("pytest") for line in self.lines)


def requirement_files(project: ProjectFiles) -> list[str]:
    found = {
        path
        for path in filter(_FILE.fullmatch, project.files)
        if re.search("requirements?|requires|reqs", path)
    }
    return sorted(path for path in found if path[-3:] != ".in" or f"{path[:-3]}.txt" not in found)


def is_workspace_member(project: ProjectFiles, folder: str) -> bool:
    workspace = table(project.document("pyproject.toml"), "tool", "uv", "workspace")

    def listed(key: str) -> bool:
        return any(fnmatchcase(folder, normpath(str(glob))) for glob in workspace.get(key, ()))

    return listed("members") and not listed("exclude")


def workspace_members(project: ProjectFiles) -> list[ProjectFiles]:
    folders = filter(None, map(dirname, project.named("pyproject.toml")))
    return [project.inside(one) for one in folders if is_workspace_member(project, one)]


def for_running(project: ProjectFiles) -> list[Requirements]:
    lists = [one for one in _lists(project) if one.kind == "file"]
    files = [one for one in lists if one.purpose == "base"]
    files = files or [one for one in lists if re.search(r"(\b|_)prod(uction)?(\b|_)", one.name)]
    listed = table(project.document("pyproject.toml"), "project").get("dependencies")
    return [*files, Requirements("extra", "", _expanded(project, listed))]


def for_tests(project: ProjectFiles) -> list[Requirements]:
    """The lists that are meant for the tests. Wider ones are taken only if those are not enough."""
    lists = list(_lists(project))
    found = [one for one in lists if one.purpose == "test"]
    found += _of_environments(project, lists, "test")
    if not any(one.has_pytest for one in found):
        wider = [one for one in lists if one.has_pytest and one.purpose in ("dev", "")]
        wider.sort(key=lambda one: (one.purpose != "dev", len(one.lines)))
        found += wider[:1] or ([] if found else [one for one in lists if one.purpose == "dev"])
    asked = _extras_in_ci(project)
    found += [
        one
        for one in lists
        if one.kind == "extra" and one.purpose in ("", "base") and asked & {one.name, "*"}
    ]
    if more := _imported_by_tests(project, lists, [*for_running(project), *found]):
        found.append(Requirements("packages", "imported", more))
    return list(dict.fromkeys(found))


def _imported_by_tests(
    project: ProjectFiles, lists: list[Requirements], taken: list[Requirements]
) -> tuple[str, ...]:
    """Packages that tests import and only a wider list has. Without them, tests may skip."""
    known = {_module(line) for one in taken for line in one.lines}
    known |= {part.removesuffix(".py") for path in project.files for part in path.split("/")[:2]}
    fuller = (one.packages for one in environments(project) if one.is_for_our_python)
    lines = [line for packages in fuller for line in packages if not re.search("[{/]", line)]
    lines += [line for one in lists if one.purpose == "dev" for line in one.lines]
    if not (others := {_module(line): line for line in lines if _module(line) not in known}):
        return ()
    tests = project.text(*project.named("test_*.py", "*_test.py", "conftest.py"))
    imported = {name.lower() for name in _IMPORT.findall(tests)} - {"pytest"}
    return tuple(
        line.removesuffix("\\").strip() for name, line in others.items() if name in imported
    )


def _module(requirement: str) -> str:
    """A package's module is usually named like it."""
    return re.split(r"[^\w-]", requirement)[0].lower().replace("-", "_")


def _is_for_linters(one: Requirements) -> bool:
    """Go by the file's name and not its folder, as in tests/requirements-linting.txt."""
    return replace(one, name=basename(one.name)).purpose == "lint"


def for_development(project: ProjectFiles) -> list[Requirements]:
    lists = list(_lists(project))
    found = [one for one in lists if one.purpose in ("dev", "lint") or _is_for_linters(one)]
    return list(dict.fromkeys(found + _of_environments(project, lists, "lint")))


def _of_environments(
    project: ProjectFiles, lists: list[Requirements], purpose: str
) -> list[Requirements]:
    found = []
    for environment in environments(project):
        if not re.fullmatch(PURPOSES[purpose], environment.name):
            continue
        text = "\n".join(line for line in environment.packages if "{" not in line)
        found += [_file(project, normpath(path)) for path in _INCLUDED.findall(text)]
        named = {"extra": environment.extras, "group": environment.groups}
        found += [one for one in lists if one.name in named.get(one.kind, ())]
        if "setup.py" in project.files:  # It may compute extras that are not among the lists.
            known = {one.name for one in lists if one.kind == "extra"}
            found += [Requirements("extra", x, ()) for x in environment.extras if x not in known]
        if packages := _expanded(project, _clean(_INCLUDED.sub("", text))):
            found.append(Requirements("packages", environment.name, packages))
    return [one for one in found if one.kind != "file" or one.lines]


def _extras_in_ci(project: ProjectFiles) -> set[str]:
    """Tests of optional features need extras, which often only the project's CI names."""
    paths = [f".github/workflows/{name}.{end}" for name in _WORKFLOWS for end in ("yml", "yaml")]
    text = b"\n".join(project.read(path) or b"" for path in paths).decode(errors="replace")
    asked = re.findall(r"""install\b.*[ "']\.\[([\w, -]+)\]|(?:--extras?| -E)[ =]([\w-]+)""", text)
    everything = "--all-extras" in text + project.text("Makefile", "tox.ini")
    return {*re.findall(r"[\w-]+", str(asked)), *("*" * everything)}


def _lists(project: ProjectFiles) -> Iterator[Requirements]:
    pyproject = project.document("pyproject.toml")
    poetry, tool = table(pyproject, "tool", "poetry"), table(pyproject, "tool")
    extras = table(poetry, "extras") | table(pyproject, "project", "optional-dependencies")
    groups = {
        "dev": table(tool, "uv").get("dev-dependencies") or [*table(poetry, "dev-dependencies")],
        **{name: [*table(one, "dependencies")] for name, one in table(poetry, "group").items()},
        **table(tool, "pdm", "dev-dependencies"),
        **table(pyproject, "dependency-groups"),
    }
    dynamic = table(tool, "setuptools", "dynamic", "optional-dependencies")
    for name, entries in (dict.fromkeys(dynamic) | _setuptools_extras(project) | extras).items():
        yield Requirements("extra", name, _expanded(project, entries))
    for name, entries in groups.items():
        if entries:
            yield Requirements("group", name, _expanded(project, entries))
    for member in workspace_members(project):
        yield from (one for one in _lists(member) if one.kind in ("extra", "group"))
    yield from (_file(project, path) for path in requirement_files(project))
    script = re.sub(r"(?m)(^|\s)#.*", "", project.text("setup.py"))
    old = re.search(rf"(?i)\btests?_require(?:s|ments)?\s*=\s*({_LIST})", script)
    options = read_ini(project.text("setup.cfg")).get("options", {})
    if lines := _quoted(old[1]) if old else _clean(options.get("tests_require", "")):
        yield Requirements("packages", "test", tuple(lines))


def _setuptools_extras(project: ProjectFiles) -> dict[str, list[str]]:
    """`setup.py` is a program, so only the usual names are looked for in it."""
    script = project.text("setup.py")
    names = r"\b(test|tests|testing|dev|develop|lint|typing)"
    entry = rf"""{names}(?:["']\s*:|["']\]\s*=|=)\s*(?![A-Z][a-z]|\s)({_LIST})?"""
    found = re.findall(entry, script) if "extras_require" in script else []
    section = read_ini(project.text("setup.cfg")).get("options.extras_require", {})
    extras = {name: _quoted(text) for name, text in found}
    return extras | {name: _clean(text) for name, text in section.items()}


def _quoted(source: str) -> list[str]:
    return [text for _, text in re.findall(r"""(["'])(.+?)\1""", source)]


def _clean(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return list(filter(None, lines))


def _file(project: ProjectFiles, path: str) -> Requirements:
    paths = [path]
    for one in paths:
        included = (normpath(join(dirname(one), p)) for p in _INCLUDED.findall(project.text(one)))
        paths += [other for other in included if other not in paths]
    return Requirements("file", path, tuple(_clean(project.text(*paths))))


def _expanded(project: ProjectFiles, listed: Any) -> tuple[str, ...]:
    """The entries of a list in `pyproject.toml`, with the groups and extras that it includes."""
    pyproject = project.document("pyproject.toml")
    own = re.sub(r"\\?[-_.]", "[-_.]", re.escape(str(table(pyproject, "project").get("name"))))
    extras = table(pyproject, "project", "optional-dependencies")
    waiting, found = [listed], []
    for entries in waiting:
        for entry in entries if isinstance(entries, list) else ():
            more = []
            if isinstance(entry, dict):
                more = [table(pyproject, "dependency-groups").get(str(entry.get("include-group")))]
            elif itself := re.fullmatch(rf"{own}\s*(?:\[(.*)\])?", str(entry), re.I):
                # Given to pip, the project's own name would fetch a published copy.
                more = [extras.get(name.strip()) for name in (itself[1] or "").split(",")]
            else:
                found += strings(entry)
            waiting += [each for each in more if each not in waiting]
    return tuple(found)
