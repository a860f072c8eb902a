"""Reads the environments that a project describes for tox and Hatch."""

import configparser
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentflow.ecosystems.files import ProjectFiles, table

FILES = ("tox.ini", "tox.toml", "hatch.toml")
_PYTHON = f"py3{sys.version_info.minor}"  # Our own version is the best guess at the project's.
_PYTHON_FACTOR = re.compile(r"py(3[\d.]*)?|3\.\d+")
_CONDITION = re.compile(r"([\w.!{},-]+(?:, +[\w.!{},-]+)*) *:(?: +|$)(.*)")
_REFERENCE = re.compile(r"\{\[(.+?)\]([\w-]+)\}")
_SUBSTITUTIONS = {
    r"\{/\}": "/",
    r"\{(toxinidir|tox_root|root)\}": ".",
    r"\{(envpython|env_python)\}": "python3",
    r"\{(envbindir|env_bin_dir)\}/": "",
    r"\{env:\w+:([^{}]*)\}": r"\1",
    r"\{(?:posargs|args)(?::([^{}]*))?\}": r"\1",
}
# Hatch gives these to every `hatch test`.
_HATCH_TEST = ["pytest", "pytest-mock", "pytest-rerunfailures", "pytest-xdist"]


@dataclass(frozen=True)
class Environment:
    """Its texts keep any `{substitution}` that only the tool itself could fill in."""

    name: str
    source: str
    packages: list[str]  # Lines of a requirements file.
    extras: list[str]
    groups: list[str]
    variables: dict[str, str]
    commands: list[str]

    @property
    def is_for_our_python(self) -> bool:
        return _PYTHON in self.name.split("-")


def environments(project: ProjectFiles) -> list[Environment]:
    """An environment that the tool runs by default is named `test`, if it runs tests."""
    found = [*_tox_ini(project), *_tox_toml(project), *_hatch(project)]
    return [one for one in found if one.name != "test" or "test" in str([*one.commands])]


def read_ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(text)
    return {name: dict(parser[name]) for name in parser.sections()}


def strings(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [_substitute(one) for one in values if isinstance(one, str)]


def _substitute(text: str) -> str:
    for pattern, replacement in _SUBSTITUTIONS.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def _tox_ini(project: ProjectFiles) -> Iterator[Environment]:
    inline = table(project.document("pyproject.toml"), "tool", "tox").get("legacy_tox_ini", "")
    texts = {name: project.text(name) for name in ("tox.ini", "setup.cfg")}
    texts["pyproject.toml"] = str(inline)
    source = next((name for name, text in texts.items() if "[testenv" in text), "tox.ini")
    ini = read_ini(texts[source])
    core = ini.get("tox") or ini.get("tox:tox", {})
    names = _expand(core.get("envlist") or core.get("env_list", ""))
    default = _factors(names)
    for section in (name for name in ini if name.partition(":")[0] == "testenv"):
        name = section.partition(":")[2]
        factors = {_PYTHON, *name.split("-")} if name else default
        settings = {**ini.get("testenv", {}), **ini[section]}
        lines = {key.replace("_", ""): _lines(text, ini, factors) for key, text in settings.items()}
        pairs = (line.partition("=") for line in lines.get("setenv", []))
        yield Environment(
            "test" if name in ("", "py") else name,
            source,
            lines.get("deps", []),
            re.findall(r"[\w.-]+", " ".join(lines.get("extras", []))),
            re.findall(r"[\w.-]+", " ".join(lines.get("dependencygroups", []))),
            {key.strip(): value.strip() for key, _, value in pairs},
            [f"cd {folder}" for folder in lines.get("changedir", [])] + lines.get("commands", []),
        )


def _expand(text: str) -> list[str]:
    """`py{38,39}-a, b` stands for `py38-a`, `py39-a` and `b`."""
    names = []
    for name in re.findall(r"(?:\{[^{}]*\}|[^\s,{}])+", text):
        if parts := re.fullmatch(r"(?s)(.*?)\{(.*?)\}(.*)", name):
            for choice in parts[2].split(","):
                names += _expand(parts[1] + choice.strip() + parts[3])
        else:
            names.append(name)
    return names


def _factors(names: list[str]) -> set[str]:
    """The factors of the first tox environment for our Python, or else for any Python 3."""
    listed = [name.split("-") for name in names]
    ours = {_PYTHON, f"3.{sys.version_info.minor}", f"py3.{sys.version_info.minor}"}
    fitting = [one for one in listed if ours & {*one}]
    fitting += [one for one in listed if any(map(_PYTHON_FACTOR.fullmatch, one))]
    return ours | {one for one in next(iter(fitting), []) if not _PYTHON_FACTOR.fullmatch(one)}


def _lines(
    text: str, ini: dict[str, dict[str, str]], factors: set[str], depth: int = 3
) -> list[str]:
    """The lines of a setting that apply to an environment with these factors."""

    def referred(match: re.Match[str]) -> str:
        # A reference may lead to another, or to itself.
        setting = ini.get(match[1], {}).get(match[2], "") if depth else ""
        return "\n".join(_lines(setting, ini, factors, depth - 1))

    found: list[str] = []
    for line in re.sub(r"\s#.*", "", text).replace("\\\n", " ").splitlines():
        condition = _CONDITION.fullmatch(line.strip())
        if not condition or any(
            all((one.lstrip("!") in factors) != one.startswith("!") for one in name.split("-"))
            for name in _expand(condition[1])
        ):
            applying = _REFERENCE.sub(referred, condition[2] if condition else line)
            found += map(_substitute, applying.splitlines())
    return list(filter(None, found))


def _tox_toml(project: ProjectFiles) -> Iterator[Environment]:
    source = "tox.toml" if "tox.toml" in project.files else "pyproject.toml"
    tox = table(project.document(source), *(() if source == "tox.toml" else ("tool", "tox")))
    for name, own in [("test", None), *table(tox, "env").items()]:
        settings = table(tox, "env_run_base") | table(own)
        commands = settings.get("commands")
        yield Environment(
            name,
            source,
            strings(settings.get("deps")),
            strings(settings.get("extras")),
            strings(settings.get("dependency_groups")),
            _variables(table(settings, "set_env")),
            [f"cd {folder}" for folder in strings(settings.get("change_dir"))]
            + [_command(one) for one in (commands if isinstance(commands, list) else [])],
        )


def _command(words: Any) -> str:
    """A table among the words stands for the user's arguments, and may give a default."""
    words = words if isinstance(words, list) else []
    parts = (strings(table(word).get("default", word)) for word in words)
    return shlex.join(word for part in parts for word in part if word)


def _hatch(project: ProjectFiles) -> Iterator[Environment]:
    source = "hatch.toml" if table(project.document("hatch.toml"), "envs") else "pyproject.toml"
    keys = () if source == "hatch.toml" else ("tool", "hatch")
    described = table(project.document(source), *keys, "envs")
    for name, own in described.items():
        builtin = name == "hatch-test"
        settings = ({} if builtin else table(described, "default")) | table(own)
        scripts = table(settings, "scripts")
        commands = strings(scripts.get("test") or scripts.get("run"))
        packages = strings(settings.get("dependencies", _HATCH_TEST if builtin else None))
        packages += strings(settings.get("extra-dependencies"))
        is_test = builtin or (name in ("default", "test") and "pytest" in str(packages))
        if name != "default" or not described.keys() & {"hatch-test", "test", "tests"}:
            yield Environment(
                "test" if builtin or name == "default" else name,
                source,
                packages,
                strings(settings.get("features")),
                strings(settings.get("dependency-groups")),
                _variables(table(settings, "env-vars")),
                commands or (["pytest"] if is_test or name == "test" else []),
            )


def _variables(settings: dict[str, Any]) -> dict[str, str]:
    return {name: _substitute(value) for name, value in settings.items() if isinstance(value, str)}
