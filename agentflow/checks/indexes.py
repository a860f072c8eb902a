"""The package indexes that a project names, and how to have each manager fetch one package."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from agentflow.checks import node, python
from agentflow.core.network import Endpoint, endpoints_in
from agentflow.ecosystems.files import ProjectFiles, table

# A set-up waits for these downloads, and retries against an index that is closed take minutes.
DOWNLOAD_VARIABLES = {
    **dict.fromkeys(("PIP_RETRIES", "UV_HTTP_RETRIES", "CARGO_NET_RETRY"), "0"),
    **dict.fromkeys(("npm_config_fetch_retries", "pnpm_config_fetch_retries"), "0"),
    "PIP_REQUIRE_VIRTUALENV": "0",
}
# Files in which nearly every address is an index.
_SETTINGS_FILES = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml", "bunfig.toml"),
    *("uv.toml", "pip.conf", ".cargo/config.toml", ".cargo/config"),
)
_MAX_DEPTH = 3
_NOT_FOUND = 127  # A shell's status for a missing program.
_URL = r"""["']?(https?://[^\s"']+)"""
_PIP_OPTION = re.compile(
    rf"(?<!\S)(-i|--(?:extra-|default-)?index(?:-url)?|--find-links)[ =]+{_URL}"
)
_NPM_OPTION = re.compile(rf"--registry[ =]+{_URL}")
_VARIABLE = re.compile(rf"\b\w*(?:INDEX|REGISTRY|GOPROXY)\w*={_URL}", re.I)
_SOURCE_LINE = re.compile(rf"^\s*(?:source|url\s*=|-f)\s*{_URL}", re.M)
_PIP_SPELLING = {"-i": "--index-url", "--default-index": "--index-url"}
_PIP_SPELLING |= {"--index": "--extra-index-url"}
# None of these can be an option, a path or an address, so only an index says where it is.
_PYTHON_NAME = re.compile(r"[a-z0-9][\w.-]*(?=\s*(?:$|[\[<>=!~;#\\(]))", re.I | re.A)
_NODE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*", re.A)
_CRATE_NAME = re.compile(r"\w[\w-]*", re.A)
_GO_MODULE = re.compile(r"^(?:require)?\s+(\w[\w./~-]*) (v[\w.+-]+)", re.M | re.A)


@dataclass(frozen=True)
class Download:
    """A command that fetches one package by name, and runs nothing of it."""

    command: str
    folder: str = "."


def settings_files(paths: Iterable[str]) -> list[str]:
    """Those of a project's files that tell its package managers where to look."""
    return [
        path
        for path in paths
        if path.count("/") <= _MAX_DEPTH
        if f"/{path}".endswith(tuple(f"/{name}" for name in (*_SETTINGS_FILES, "pyproject.toml")))
    ]


class ProjectIndexes:
    """What the user's own commit, and their set-up command, say of indexes."""

    def __init__(self, tree: ProjectFiles, setup: str) -> None:
        files = settings_files(tree.files)
        commands = "\n".join([setup, tree.text(*_requirement_files(tree))])
        self._pip_options = [
            (_PIP_SPELLING.get(option, option), url)
            for option, url in _PIP_OPTION.findall(commands)
        ]
        self._npm_options = [f"--registry={url}" for url in _NPM_OPTION.findall(setup)]
        projects = [path for path in files if path.endswith("pyproject.toml")]
        listed = [url for path in projects for url in _listed_indexes(tree.document(path))]
        self._pip_options += [("--extra-index-url", url) for url in listed]
        urls = [url for _, url in self._pip_options] + self._npm_options
        urls += _VARIABLE.findall(setup)
        urls += _SOURCE_LINE.findall(tree.text("Gemfile", "Pipfile", *_requirement_files(tree)))
        urls += [url for path in projects for url in _uv_addresses(tree.document(path))]
        text = tree.text(*(path for path in files if path not in projects))
        self.endpoints: list[Endpoint] = endpoints_in("\n".join([*urls, text]))

    def samples(self, tree: ProjectFiles, command: str) -> list[Download]:
        """For each package manager that the set-up may use, a small and well-known package."""

        def used(programs: str, *manifests: str) -> bool:
            return bool(re.search(rf"\b({programs})\b", command) or tree.named(*manifests))

        found = []
        if used("pip3?|uv|poetry|pdm", *python.MANIFESTS):
            found += self._python("six", command)
        if used("npm|npx|pnpm|yarn", "package.json"):
            found.append(
                Download(f"if command -v npm; then {self._npm('ms')}; else pnpm store add ms; fi")
            )
        if used("yarn", "yarn.lock"):
            found.append(Download("echo {} >package.json; yarn info ms || yarn npm info ms"))
        if used("cargo", "Cargo.toml"):
            found.append(_crate("itoa", None))
        if used("go", "go.mod"):
            found.append(_go_module("rsc.io/quote", "v1.5.2"))
        if used("gem|bundle", "Gemfile"):
            found.append(Download("gem fetch rake"))
        return found

    def declared(self, tree: ProjectFiles, command: str) -> list[Download]:
        """The packages that the manifests and the command name."""
        found = [
            one for name in _python_names(tree, command) for one in self._python(name, command)
        ]
        for path in tree.named("package.json"):
            names = (name for kind in node.KINDS for name in table(tree.document(path), kind))
            folder = str(PurePosixPath(path).parent)
            found += [
                Download(self._npm(name), folder) for name in names if _NODE_NAME.fullmatch(name)
            ]
        for name, about in table(tree.document("Cargo.toml"), "dependencies").items():
            registry = table(about).get("registry")
            if _CRATE_NAME.fullmatch(name) and _CRATE_NAME.fullmatch(str(registry)):
                found.append(_crate(name, registry))
        found += [_go_module(*module) for module in _GO_MODULE.findall(tree.text("go.mod"))]
        return list(dict.fromkeys(found))

    def _python(self, name: str, command: str) -> list[Download]:
        """Wheels only, since pip and uv would run a source package's code."""
        options = [part for option in self._pip_options for part in option]
        wanted = shlex.join(["--no-deps", "--only-binary", ":all:", *options, name])
        uv = f'uv pip install --python python3 --target "$TMPDIR/$$" {wanted}'
        pip = f'pip3 download -d "$TMPDIR/$$" {wanted}'
        # A set-up can use the pip of a virtual environment on a machine that has no other.
        own = f'python3 -m venv "$TMPDIR/venv" && "$TMPDIR"/venv/bin/{pip}'
        pip += f" || {{ [ $? = {_NOT_FOUND} ] && {own}; }}"
        uses_uv = re.search(r"\buv\b", command)
        uses_pip = re.search(r"(?<!uv )\bpip3?\b", command)
        return [
            *[Download(uv)] * bool(uses_uv or not uses_pip),
            *[Download(pip)] * bool(uses_pip or not uses_uv),
        ]

    def _npm(self, name: str) -> str:
        options = ["--no-update-notifier", *self._npm_options]
        return shlex.join(["npm", "cache", "add", *options, f"{name}@*"])


def _crate(name: str, registry: str | None) -> Download:
    source = f', registry = "{registry}"' if registry else ""
    manifest = '[package]\nname = "probe"\nversion = "0.0.0"\n[lib]\npath = "lib.rs"\n'
    manifest += f'[dependencies]\n{name} = {{ version = "*"{source} }}\n'
    fetch = "rm -f Cargo.lock; cargo fetch"
    return Download(f"echo {shlex.quote(manifest)} >Cargo.toml; {fetch}")


def _go_module(path: str, version: str) -> Download:
    # With `direct`, or as a private module, it would be fetched from the host in its own name.
    proxies = "$(go env GOPROXY | sed 's/direct/off/g')"
    return Download(
        f'GONOPROXY=none GOVCS=*:off GOPROXY="{proxies}" go mod download {path}@{version}'
    )


def _requirement_files(tree: ProjectFiles) -> list[str]:
    patterns = ("*requirements*.txt", "*constraints*.txt")
    return sorted(
        path
        for path in tree.files
        if path.count("/") <= _MAX_DEPTH and any(fnmatchcase(path, glob) for glob in patterns)
    )


def _listed_indexes(pyproject: dict[str, Any]) -> list[str]:
    places = (("uv", "index"), ("poetry", "source"), ("pdm", "source"))
    lists = (table(pyproject, "tool", tool).get(key) for tool, key in places)
    entries = (table(entry) for each in lists if isinstance(each, list) for entry in each)
    return [str(entry["url"]) for entry in entries if "url" in entry]


def _uv_addresses(pyproject: dict[str, Any]) -> list[str]:
    sections = (table(pyproject, "tool", "uv"), table(pyproject, "tool", "uv", "pip"))
    keys = ("index-url", "extra-index-url", "find-links")
    return [str(section[key]) for section in sections for key in keys if key in section]


def _python_names(tree: ProjectFiles, command: str) -> list[str]:
    pyproject = tree.document("pyproject.toml")
    groups = table(pyproject, "dependency-groups").values()
    lists = [table(pyproject, "project").get("dependencies"), *groups]
    wanted = [str(entry) for each in lists if isinstance(each, list) for entry in each]
    wanted += tree.text(*python.requirement_files(tree)).splitlines()
    for arguments in re.findall(r"\bpip3?\b[^&|;\n]*? install ([^&|;\n)]*)", command):
        wanted += [word.strip("'\"") for word in arguments.split()]
    names = (match[0] for line in wanted if (match := _PYTHON_NAME.match(line.strip())))
    return [name for name in names if name not in tree.files]
