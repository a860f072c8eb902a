"""Which package manager a Node project uses, at which version, and how that is fetched."""

import re
import shlex
from dataclasses import dataclass
from typing import Any

from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.packages import URL

LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "npm-shrinkwrap.json": "npm",
    "package-lock.json": "npm",
}
_SETTINGS_FILES = {"pnpm-workspace.yaml": "pnpm", ".yarnrc.yml": "yarn", "bunfig.toml": "bun"}
_END = 16  # This is past the newest major version of any manager.
# The major versions that can serve, and the one that is fetched if the choice is free.
_ANY = {
    "npm": (range(7, _END), 10),
    "pnpm": (range(6, _END), 10),
    "yarn": (range(1, _END), 1),
    "bun": (range(1, _END), 1),
}
# Those versions for each lock file format. Any other would rewrite the file or ignore it.
_FORMATS = {
    "pnpm": {
        r"^lockfileVersion: \W?5\.4": (range(7, 8), 7),
        r"^lockfileVersion: \W?5": (range(6, 7), 6),
        r"^lockfileVersion: \W?6": (range(8, 9), 8),
        r"^lockfileVersion:": (range(9, _END), 10),
    },
    "yarn": {
        r"^__metadata:": (range(4, _END), 4),
        r"^# yarn lockfile v1": (range(1, 2), 1),
        r"^nodeLinker:": (range(2, _END), 4),
    },
}
# Yarn Berry runs no script with a lock file of another format. These are the last to write each.
_BERRY_RELEASES = {"4": "2.4.2", "5": "3.1.1", "6": "3.8.7", "8": "4.13.0", "9": "4.14.1"}
_EXACT = re.compile(r"(\d+)\.\d+\.\d+(-[\w.-]+)?", re.A)
_COMPARATOR = re.compile(r"([<>]=?|[~^=]?)\s*v?(\d+)([\w.*-]*)", re.A)


@dataclass(frozen=True)
class Manager:
    name: str
    major: int
    wanted: str  # The version or range to fetch.
    accepted: str  # Matches each `--version` that makes the fetch needless.

    @property
    def is_berry(self) -> bool:
        return self.name == "yarn" and self.major > 1


def manager_name(project: ProjectFiles) -> str:
    signs = {**LOCK_FILES, **_SETTINGS_FILES}
    by_files = [name for file, name in signs.items() if file in project.files]
    declared, hinted = _pins(project.document("package.json"))
    # `volta` and `engines` may list several managers, so they only choose among the files' ones.
    ranked = [*declared, *(n for n in by_files if n in hinted and n != "npm"), *by_files]
    return next(iter(ranked), None) or next((n for n in hinted if n != "bun"), "npm")


def manager_of(project: ProjectFiles, name: str) -> Manager:
    declared, hinted = _pins(project.document("package.json"))
    pin = declared.get(name) or hinted.get(name, "")
    signs = project.text("pnpm-lock.yaml" if name == "pnpm" else "yarn.lock", ".yarnrc.yml")
    formats = (use for sign, use in _FORMATS.get(name, {}).items() if re.search(sign, signs, re.M))
    usable, usual = next(formats, _ANY[name])
    if name == "yarn" and re.search(r"^yarnPath:", signs, re.M):
        return Manager(name, max(usual, 2), "1", "[0-9]+[.].*")  # Any yarn starts the project's.
    if name == "yarn" and not _EXACT.fullmatch(pin):
        pin = _berry_release(project) or pin
    exact = _EXACT.fullmatch(pin)
    if exact and (name != "npm" or int(exact[1]) in usable):
        return Manager(name, int(exact[1]), pin, pin.replace(".", "[.]"))
    ranges = [
        [found.groups() for found in _COMPARATOR.finditer(part)]
        for part in re.sub(r"(\S+) - (\S+)", r">=\1 <=\2", pin).split("||")
    ]
    fitting = {
        major: " ".join([*map("".join, part), str(major)])
        for part in ranges
        for major in usable
        if all(_admits(major, *comparator) for comparator in part)
    } or {major: str(major) for major in usable}
    major = min(fitting, key=lambda each: abs(each - usual))
    if name == "yarn":  # Yarn 1 and the later ones take different options.
        fitting = {each: text for each, text in fitting.items() if (each > 1) == (major > 1)}
    return Manager(name, major, fitting[major], f"({'|'.join(map(str, sorted(fitting)))})[.].*")


def version_command(name: str) -> str:
    """Corepack's downloads ignore the user's registry, so its shim must work offline to count."""
    return f"COREPACK_ENABLE_NETWORK=0 {name} --version"


def fetch_command(project: ProjectFiles, name: str) -> str | None:
    """Install the manager into the shell's tools, unless a version that fits is on PATH."""
    manager = manager_of(project, name)
    if name == "npm" and manager == manager_of(ProjectFiles((), project.read), name):
        return None
    packages = [f"{name}@{manager.wanted}"]
    if manager.is_berry and manager.wanted != "1":  # Some releases were never put on the registry.
        versions = (manager.wanted, _berry_release(project) or manager.major)
        packages = [f"@yarnpkg/cli-dist@{version}" for version in versions]
    # A global install does not read the project's settings.
    own = re.findall(rf"^registry *= *{URL}", project.text(".npmrc"), re.M)
    options = ["--force", "--ignore-scripts=false", *(f"--registry={url}" for url in own)]
    installs = [
        f'npm install -g --prefix "$AGENTFLOW_TOOLS" --loglevel=error {shlex.join([*options, one])}'
        for one in dict.fromkeys(packages)
    ]
    fits = f"{version_command(name)} 2>/dev/null | grep -qxE {shlex.quote(manager.accepted)}"
    return f"({' || '.join([fits, *installs])})"


def managers_in(command: str) -> list[str]:
    """The package managers that the command names, except npm, which comes with Node."""
    return sorted(set(re.findall(r"(?<![\w./:@-])(pnpm|yarn|bun)x?(?![\w./:-])", command)))


def _berry_release(project: ProjectFiles) -> str | None:
    found = re.search(r"^__metadata:\s+version: (\d+)", project.text("yarn.lock"), re.M)
    return _BERRY_RELEASES.get(found[1]) if found else None


def _pins(manifest: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """The managers that are declared and those that are only listed, each with its version."""
    name, _, version = str(manifest.get("packageManager")).lstrip("^").partition("@")
    engines = table(manifest, "devEngines").get("packageManager")
    declared = {name: version}
    for engine in map(table, engines if isinstance(engines, list) else [engines]):
        declared.setdefault(str(engine.get("name")), str(engine.get("version", "")))
    hinted = {**table(manifest, "engines"), **table(manifest, "volta")}
    return (
        {name: pin.partition("+")[0] for name, pin in declared.items() if name in _ANY},
        {name: str(hinted[name]) for name in _ANY if re.search(r"\d", str(hinted.get(name)))},
    )


def _admits(major: int, operator: str, number: str, rest: str) -> bool:
    """Whether any release of a major version can satisfy one comparison of a semver range."""
    if operator.startswith(">"):
        return major >= int(number) + (operator == ">" and not rest)
    if operator.startswith("<"):
        return major <= int(number) - (operator == "<" and not rest.strip(".0x"))
    return major == int(number)
