"""How a Node project's dependencies are installed and downloaded."""

import re
import shlex
from collections import Counter
from posixpath import dirname

from agentflow.ecosystems.base import Packages
from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.node.managers import (
    LOCK_FILES,
    Manager,
    fetch_command,
    manager_name,
    manager_of,
    managers_in,
    version_command,
)
from agentflow.ecosystems.node.manifest import (
    DEPENDENCY_KEYS,
    called_scripts,
    has_member,
    is_malformed,
    local_dependencies,
    scripts_of,
    workspace_manifests,
)
from agentflow.ecosystems.packages import URL, Download, DownloadRequest, InstallRequest

NO_RETRIES = {"npm_config_fetch_retries": "0", "pnpm_config_fetch_retries": "0"}
_INSTALL_SCRIPTS = ("preinstall", "install", "postinstall", "prepare")
_ONLY_HOOKS = re.compile(r"(npx )?(husky|lefthook|simple-git-hooks|patch-package)( install)?")
# A name that matches cannot be an option, a path or an address, so only an index says where it is.
_PACKAGE_NAME = re.compile(r"(@\w[\w.-]*/)?\w[\w.-]*", re.A)
# A package with no scope comes from the main registry. The group holds that registry's address.
_TARBALL = re.compile(r"(https?://[\w.:-]+(?:/[\w.-]+)*?)/([\w.-]+)/-/\2-\d", re.A)


def _install(request: InstallRequest) -> str | None:
    project = request.project
    manifest, name = project.document("package.json"), manager_name(project)
    manager = manager_of(project, name)
    wanted = (
        any(map(manifest.get, (*DEPENDENCY_KEYS, "workspaces")))
        or is_malformed(project)
        or (manifest and ("pnpm-workspace.yaml" in project.files or manager.is_berry))
    )
    lines = [*called_scripts(" ".join(_INSTALL_SCRIPTS), scripts_of(project)).values()]
    lines += [name] if manifest else []
    lines += request.probes if request.probe_failed else []
    steps = _fetch_steps(project, "\n".join(lines), with_npm=bool(wanted) and name == "npm")
    if wanted:
        install = [*_without_git_hooks(project), *_install_steps(request, manager)]
        steps.append(install[0] if len(install) == 1 else f"({' && '.join(install)})")
    return " && ".join(steps) or None


def _adapt_setup(command: str, request: InstallRequest) -> str:
    """`corepack enable` would write beside Node, and the managers are on PATH without it."""
    steps = _fetch_steps(request.project, "\n".join([command, *request.probes]), with_npm=False)
    if steps:
        command = re.sub(r"\bcorepack enable( (p?npm|yarn))*(?= *($|[&;\n]))", "true", command)
    return "\n".join([*steps, command])


def _fetch_steps(project: ProjectFiles, lines: str, *, with_npm: bool) -> list[str]:
    names = ["npm"] * with_npm + managers_in(lines)
    return list(filter(None, (fetch_command(project, name) for name in names)))


def _install_steps(request: InstallRequest, manager: Manager) -> list[str]:
    """A project that has no lock file is given one only if the task lists it."""
    project, name = request.project, manager.name
    locks = [file for file, owner in LOCK_FILES.items() if owner == name]
    lock = next((file for file in locks if file in project.files), None)
    writes = request.manifest_changed if lock else any(f in request.task_files for f in locks)
    install = _install_command(project, manager, lock, writes)
    # If Yarn has no registry set, it gets the one that the user has set for npm.
    setting = "npmRegistryServer" if manager.is_berry else "registry"
    registry = f"{'pnpm' if name == 'pnpm' else 'npm'} config get registry"
    steps = []
    if name == "yarn":
        variable = "YARN_NPM_REGISTRY_SERVER" if manager.is_berry else "YARN_REGISTRY"
        registry = f"yarn config get {setting} | grep -v yarnpkg || {registry}"
        steps = [f"registry=$({registry})", f'export {variable}="${{registry%/}}"']
    if not lock:
        unwanted = manager.is_berry and not writes
        return [*steps, *["trap 'rm -f yarn.lock' EXIT"] * unwanted, install]

    recorded = Counter(found[0] for found in _TARBALL.findall(project.text(lock)))
    if lock == "bun.lockb" or (name == "npm" and all(".npmjs." in url for url in recorded)):
        recorded.clear()  # npm replaces its own default itself.
    if not recorded and (writes or not (name == "pnpm" or manager.is_berry)):
        return [*steps, install]
    # The manager works on a lock file that names the user's registry, which is put back after it.
    saved = f'"$AGENTFLOW_TOOLS/{lock}"'
    put_back = f"cp {saved} {lock}"
    if recorded and writes:
        usual = recorded.most_common(1)[0][0]
        put_back = f'cp {lock} {saved}; sed "s|${{registry%/}}/|{usual}/|" {saved} >{lock}'
    if recorded and not steps:
        steps = [f"registry=$({registry})"]
    steps += ['mkdir -p "$AGENTFLOW_TOOLS"', f"cp {lock} {saved}", f"trap '{put_back}' EXIT"]
    if recorded:
        steps.append(f'sed -E "s#({"|".join(recorded)})/#${{registry%/}}/#" {saved} >{lock}')
    return [*steps, install]


def _install_command(
    project: ProjectFiles, manager: Manager, lock: str | None, writes: bool
) -> str:
    """A command that keeps the lock file's versions, and also works if that file is stale."""
    if manager.name == "pnpm":
        unlocked = "" if lock or writes else " --lockfile=false"
        return f"CI=1 pnpm install --no-frozen-lockfile{unlocked}"
    if manager.is_berry:  # Our cache folder would replace one that the project has committed.
        return "unset YARN_CACHE_FOLDER && YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn install"
    if manager.name == "yarn":
        return f"yarn install --non-interactive{'' if writes else ' --pure-lockfile'}"
    if manager.name == "bun":
        return f"DO_NOT_TRACK=1 bun install{'' if writes else ' --no-save'}"
    options, locked = "--no-audit --no-fund", project.document(lock or "")
    if locked.get("lockfileVersion") == 1:
        # npm 6 wrote it, which neither installed peer dependencies nor checked them.
        options += " --legacy-peer-deps --lockfile-version=1"
    if not writes:
        return f"npm install {options} --no-save"
    # `npm install` may reformat a lock file that is up to date, and `npm ci` misses a removal.
    behind = "packages" in locked and any(
        table(locked, "packages", folder, kind) != table(manifest, kind)
        for folder, manifest in workspace_manifests(project).items()
        for kind in DEPENDENCY_KEYS
    )
    install = f"npm install {options}"
    return install if behind or not lock else f"(npm ci {options} || {install})"


def _without_git_hooks(project: ProjectFiles) -> list[str]:
    """Steps that keep an install from setting up git hooks in the user's repository."""
    scripts = scripts_of(project)
    called = called_scripts(" ".join(_INSTALL_SCRIPTS), {**scripts, "test": ""})
    steps = []
    if re.search("husky|simple-git-hooks", project.text("package.json")):
        steps.append("export HUSKY=0 HUSKY_SKIP_INSTALL=1 SKIP_INSTALL_SIMPLE_GIT_HOOKS=1")
    if re.search(r"git config|(?<!simple-git-)hook|pre-commit install", "\n".join(called.values())):
        other = '"$AGENTFLOW_TOOLS/hooks"'
        steps += [f"git init -q {other}", f'export GIT_DIR={other}/.git GIT_WORK_TREE="$PWD"']
    return steps


def _builds_source(project: ProjectFiles) -> bool:
    return any(
        name in _INSTALL_SCRIPTS[1:] and not _ONLY_HOOKS.fullmatch(str(line))
        for manifest in workspace_manifests(project).values()
        for name, line in table(manifest, "scripts").items()
    )


def _registries(setup: str) -> list[str]:
    return re.findall(rf"--registry[ =]+{URL}", setup)


def _sample_downloads(request: DownloadRequest) -> list[Download]:
    found = []
    if request.uses("npm|npx|pnpm|yarn|bunx?", "package.json"):
        by_npm = _cache_command("ms", request)
        found.append(Download(f"if command -v npm; then {by_npm}; else pnpm store add ms; fi"))
    if request.uses("yarn", "yarn.lock"):
        found.append(Download("echo {} >package.json; yarn info ms || yarn npm info ms"))
    return found


def _declared_downloads(request: DownloadRequest) -> list[Download]:
    return [
        Download(_cache_command(name, request), dirname(path) or ".")
        for path in request.project.named("package.json")
        for kind in DEPENDENCY_KEYS
        for name in table(request.project.document(path), kind)
        if _PACKAGE_NAME.fullmatch(name)
    ]


def _cache_command(name: str, request: DownloadRequest) -> str:
    options = [f"--registry={url}" for url in _registries(request.trusted_command)]
    return shlex.join(["npm", "cache", "add", "--no-update-notifier", *options, f"{name}@*"])


PACKAGES = Packages(
    manifests=["package.json", "pnpm-workspace.yaml", *LOCK_FILES],
    lock_files=list(LOCK_FILES),
    project_files=["package.json"],
    has_member=has_member,
    local_dependencies=local_dependencies,
    install_inputs=["*.patch", "*.prisma", ".pnpmfile.*"],
    install=_install,
    probes=lambda command: set(map(version_command, managers_in(command))),
    adapt_setup=_adapt_setup,
    plain_install=r"(npm|pnpm|yarn|bun) +(ci|install|i)( +-\S+)*|yarn|corepack .*",
    installs_in_worktree=True,
    builds_source=_builds_source,
    copies_source=lambda project: bool(re.search(r'["@ ]file:', project.text("package.json"))),
    index_files=[".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml", "bunfig.toml"],
    index_urls=lambda _, setup: _registries(setup),
    sample_downloads=_sample_downloads,
    declared_downloads=_declared_downloads,
    no_retries=NO_RETRIES,
)
