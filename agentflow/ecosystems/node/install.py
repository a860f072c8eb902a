"""Which package manager a Node project uses, and how it installs and downloads."""

import re
import shlex
from posixpath import dirname

from agentflow.ecosystems.base import Packages
from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.packages import URL, Download, DownloadRequest, InstallRequest

NO_RETRIES = {"npm_config_fetch_retries": "0", "pnpm_config_fetch_retries": "0"}
_LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
_DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_ONLY_HOOKS = re.compile(r"(npx )?(husky|lefthook|simple-git-hooks|patch-package)( install)?")
# A name that matches cannot be an option, a path or an address, so only an index says where it is.
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*", re.A)


def package_manager(project: ProjectFiles) -> str:
    declared = str(project.document("package.json").get("packageManager")).partition("@")[0]
    if declared in _LOCK_FILES.values():
        return declared
    signs = {**_LOCK_FILES, "pnpm-workspace.yaml": "pnpm"}
    return next((manager for name, manager in signs.items() if name in project.files), "npm")


def is_malformed(project: ProjectFiles) -> bool:
    """The package manager is run on a malformed manifest too, since it names the mistake."""
    return not project.document("package.json") and bool(
        project.text("package.json").strip("{} \r\n")
    )


def _install(request: InstallRequest) -> str | None:
    """A project that has no lock file is given one only if the task lists it."""
    project = request.project
    manifest = project.document("package.json")
    wanted = (
        any(map(manifest.get, (*_DEPENDENCY_KEYS, "workspaces")))
        or "pnpm-workspace.yaml" in project.files
    )
    if not wanted and not is_malformed(project):
        return None
    manager = package_manager(project)
    locks = [name for name, owner in _LOCK_FILES.items() if owner == manager]
    locked = any(name in project.files or name in request.task_files for name in locks)
    if manager == "pnpm":
        return f"CI=1 pnpm install --no-frozen-lockfile{'' if locked else ' --lockfile=false'}"
    if manager == "yarn":
        install = "YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn install"
        return install if locked else f"{install} && rm -f yarn.lock"
    install = "npm install --no-audit --no-fund"
    if not locked:
        return f"{install} --no-package-lock"
    # `npm install` may reformat a lock file that is up to date. `npm ci` never writes it.
    root = table(project.document("package-lock.json"), "packages", "")
    behind = root and any(table(root, kind) != table(manifest, kind) for kind in _DEPENDENCY_KEYS)
    return (
        install
        if behind or not any(name in project.files for name in locks)
        else f"(npm ci --no-audit --no-fund || {install})"
    )


def _builds_source(project: ProjectFiles) -> bool:
    scripts = table(project.document("package.json"), "scripts")
    hooks = [scripts[name] for name in ("install", "postinstall", "prepare") if name in scripts]
    return not all(_ONLY_HOOKS.fullmatch(str(hook)) for hook in hooks)


def _registries(setup: str) -> list[str]:
    return re.findall(rf"--registry[ =]+{URL}", setup)


def _sample_downloads(request: DownloadRequest) -> list[Download]:
    found = []
    if request.uses("npm|npx|pnpm|yarn", "package.json"):
        by_npm = _cache_command("ms", request)
        found.append(Download(f"if command -v npm; then {by_npm}; else pnpm store add ms; fi"))
    if request.uses("yarn", "yarn.lock"):
        found.append(Download("echo {} >package.json; yarn info ms || yarn npm info ms"))
    return found


def _declared_downloads(request: DownloadRequest) -> list[Download]:
    return [
        Download(_cache_command(name, request), dirname(path) or ".")
        for path in request.project.named("package.json")
        for kind in _DEPENDENCY_KEYS
        for name in table(request.project.document(path), kind)
        if _PACKAGE_NAME.fullmatch(name)
    ]


def _cache_command(name: str, request: DownloadRequest) -> str:
    options = [f"--registry={url}" for url in _registries(request.trusted_command)]
    return shlex.join(["npm", "cache", "add", "--no-update-notifier", *options, f"{name}@*"])


PACKAGES = Packages(
    manifests=["package.json", "pnpm-workspace.yaml", *_LOCK_FILES],
    install=_install,
    plain_install=r"(npm|pnpm|yarn|bun) +(ci|install|i)( +-\S+)*|yarn|corepack .*",
    builds_source=_builds_source,
    copies_source=lambda project: bool(re.search(r'["@ ]file:', project.text("package.json"))),
    index_files=[".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml", "bunfig.toml"],
    index_urls=lambda _, setup: _registries(setup),
    sample_downloads=_sample_downloads,
    declared_downloads=_declared_downloads,
    no_retries=NO_RETRIES,
)
