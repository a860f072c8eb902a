"""The package indexes that a Python project names, and how pip and uv download one package."""

import re
import shlex
from fnmatch import fnmatchcase
from typing import Any

from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.packages import (
    MAX_SETTINGS_DEPTH,
    URL,
    Download,
    DownloadRequest,
    settings_named,
)
from agentflow.ecosystems.python.requirements import MANIFESTS, requirement_files

_NOT_FOUND = 127  # A shell's status for a missing program.
_OPTION = re.compile(rf"(?<!\S)(-i|--(?:extra-|default-)?index(?:-url)?|--find-links)[ =]+{URL}")
_SOURCE_LINE = re.compile(rf"^\s*(?:url\s*=|-f)\s*{URL}", re.M)
_PIP_SPELLING = {
    "-i": "--index-url",
    "--default-index": "--index-url",
    "--index": "--extra-index-url",
}
# A name that matches cannot be an option, a path or an address, so only an index says where it is.
_PACKAGE_NAME = re.compile(r"[a-z0-9][\w.-]*(?=\s*(?:$|[\[<>=!~;#\\(]))", re.I | re.A)


def index_urls(project: ProjectFiles, setup: str) -> list[str]:
    urls = [url for _, url in _index_options(project, setup)]
    urls += _SOURCE_LINE.findall(project.text("Pipfile", *_pip_files(project)))
    return urls + [url for one in _pyprojects(project) for url in _uv_addresses(one)]


def sample_downloads(request: DownloadRequest) -> list[Download]:
    uses_python = request.uses("pip3?|pip_install|uv|poetry|pdm|pipenv", *MANIFESTS)
    # A local folder of wheels may hold the newest release, which then shows no host.
    return _downloads(["six", "six==1.10.0"], request) if uses_python else []


def declared_downloads(request: DownloadRequest) -> list[Download]:
    project, pyproject = request.project, request.project.document("pyproject.toml")
    groups = table(pyproject, "dependency-groups").values()
    lists = [table(pyproject, "project").get("dependencies"), *groups]
    wanted = re.findall(r"\bneed_tool (\w+)", request.command)
    wanted += [str(entry) for each in lists if isinstance(each, list) for entry in each]
    wanted += project.text(*requirement_files(project)).splitlines()
    for arguments in re.findall(
        r"\bpip3?(?:\b[^&|;\n]*? |_)install\w* ([^&|;\n)]*)", request.command
    ):
        wanted += [word.strip("'\"") for word in arguments.split()]
    names = (match[0] for line in wanted if (match := _PACKAGE_NAME.match(line.strip())))
    return _downloads([name for name in names if name not in project.files], request)


def _downloads(names: list[str], request: DownloadRequest) -> list[Download]:
    """Only wheels are fetched, since pip and uv would run a source package's code."""
    indexes = _index_options(request.trusted_project, request.trusted_command)
    options = ["--no-deps", "--only-binary", ":all:", *(part for one in indexes for part in one)]
    # These functions of `setup.sh` use whichever of the two the machine has.
    either = "need_tool|pip_install|add_pip"
    uses_uv = re.search(rf"\buv\b|{either}", request.command)
    uses_pip = re.search(rf"(?<!uv )\bpip3?\b|{either}", request.command)
    found = []
    for name in names:
        wanted = shlex.join([*options, name])
        if uses_uv or not uses_pip:
            found.append(f'uv pip install --python python3 --target "$TMPDIR/$$" {wanted}')
        if uses_pip or not uses_uv:
            pip = f'pip3 download -d "$TMPDIR/$$" {wanted}'
            # A setup can use the pip of a virtual environment on a machine that has no other.
            own = f'python3 -m venv "$TMPDIR/venv" && "$TMPDIR"/venv/bin/{pip}'
            found.append(f"{pip} || {{ [ $? = {_NOT_FOUND} ] && {own}; }}")
    return list(map(Download, found))


def _index_options(project: ProjectFiles, setup: str) -> list[tuple[str, str]]:
    given = _OPTION.findall("\n".join([setup, project.text(*_pip_files(project))]))
    listed = (url for one in _pyprojects(project) for url in _listed_indexes(one))
    options = [(_PIP_SPELLING.get(option, option), url) for option, url in given]
    return options + [("--extra-index-url", url) for url in listed]


def _pyprojects(project: ProjectFiles) -> list[dict[str, Any]]:
    return list(map(project.document, settings_named(project.files, ["pyproject.toml"])))


def _pip_files(project: ProjectFiles) -> list[str]:
    globs = ("*requirements*.txt", "*constraints*.txt")
    near = (path for path in project.files if path.count("/") <= MAX_SETTINGS_DEPTH)
    return sorted(path for path in near if any(fnmatchcase(path, glob) for glob in globs))


def _listed_indexes(pyproject: dict[str, Any]) -> list[str]:
    places = (("uv", "index"), ("poetry", "source"), ("pdm", "source"))
    lists = (table(pyproject, "tool", tool).get(key) for tool, key in places)
    entries = (table(entry) for each in lists if isinstance(each, list) for entry in each)
    return [str(entry["url"]) for entry in entries if "url" in entry]


def _uv_addresses(pyproject: dict[str, Any]) -> list[str]:
    sections = (table(pyproject, "tool", "uv"), table(pyproject, "tool", "uv", "pip"))
    keys = ("index-url", "extra-index-url", "find-links")
    return [str(section[key]) for section in sections for key in keys if key in section]
