"""Which package manager a Node project uses, and how it installs."""

from collections.abc import Collection

from agentflow.ecosystems.files import ProjectFiles, table

LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
MANIFESTS = ("package.json", "pnpm-workspace.yaml", *LOCK_FILES)
KINDS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")


def package_manager(tree: ProjectFiles) -> str:
    declared = str(tree.document("package.json").get("packageManager")).partition("@")[0]
    if declared in LOCK_FILES.values():
        return declared
    signs = {**LOCK_FILES, "pnpm-workspace.yaml": "pnpm"}
    return next((manager for name, manager in signs.items() if name in tree.files), "npm")


def is_malformed(tree: ProjectFiles) -> bool:
    """If so the package manager is run all the same, since it names the fault."""
    return not tree.document("package.json") and bool(tree.text("package.json").strip("{} \r\n"))


def install_command(tree: ProjectFiles, asked_for: Collection[str] = ()) -> str | None:
    """A project that has no lock file is given one only if it is among the files `asked_for`."""
    manifest = tree.document("package.json")
    wanted = any(map(manifest.get, (*KINDS, "workspaces"))) or "pnpm-workspace.yaml" in tree.files
    if not wanted and not is_malformed(tree):
        return None
    manager = package_manager(tree)
    locks = [name for name, owner in LOCK_FILES.items() if owner == manager]
    locked = any(name in tree.files or name in asked_for for name in locks)
    if manager == "pnpm":
        return f"CI=1 pnpm install --no-frozen-lockfile{'' if locked else ' --lockfile=false'}"
    if manager == "yarn":
        install = "YARN_ENABLE_IMMUTABLE_INSTALLS=false yarn install"
        return install if locked else f"{install} && rm -f yarn.lock"
    install = "npm install --no-audit --no-fund"
    if not locked:
        return f"{install} --no-package-lock"
    # `npm install` may reformat a lock file that is up to date. `npm ci` never writes it.
    root = table(tree.document("package-lock.json"), "packages", "")
    behind = root and any(table(root, kind) != table(manifest, kind) for kind in KINDS)
    return (
        install
        if behind or not any(name in tree.files for name in locks)
        else f"(npm ci --no-audit --no-fund || {install})"
    )
