"""What a package.json says of its scripts, its workspace and the folders that it depends on."""

import re
from fnmatch import fnmatchcase
from posixpath import dirname, join, normpath
from typing import Any

import yaml

from agentflow.ecosystems.files import ProjectFiles, table

DEPENDENCY_KEYS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_FOLDER = re.compile(r"(?:file:|link:|portal:|(?=\.\.?/))([^/~].*)(?<!\.tgz)(?<!\.tar\.gz)")
_GLOB_PARTS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]", "{": "(", "}": ")", ",": "|"}


def is_malformed(project: ProjectFiles) -> bool:
    """The package manager is run on a malformed manifest too, since it names the mistake."""
    return not project.document("package.json") and bool(
        project.text("package.json").strip("{} \r\n")
    )


def scripts_of(project: ProjectFiles) -> dict[str, Any]:
    return table(project.document("package.json"), "scripts")


def called_scripts(command: str, scripts: dict[str, Any]) -> dict[str, str]:
    """The `test` script and those that the command names, with all that these lead to."""
    called, lines = {}, [command, "test"]
    for line in lines:
        for word in re.findall(r"[\w:*.-]+", line):
            globs = (word, f"pre{word}", f"post{word}") if word[0] != "*" else ()
            for name in scripts:
                if name not in called and any(fnmatchcase(name, glob) for glob in globs):
                    called[name] = str(scripts[name])
                    lines.append(called[name])
    return called


def has_member(project: ProjectFiles, folder: str) -> bool:
    globs = _workspace_globs(project)
    return any(_matches(folder, glob) for glob in globs) and not any(
        _matches(folder, glob[1:]) for glob in globs if glob.startswith("!")
    )


def workspace_manifests(project: ProjectFiles) -> dict[str, dict[str, Any]]:
    """Each package's manifest by its folder, which for the top is ""."""
    folders = map(dirname, project.named("package.json"))
    members = [folder for folder in folders if not folder or has_member(project, folder)]
    return {folder: project.document(join(folder, "package.json")) for folder in members}


def local_dependencies(project: ProjectFiles) -> list[str]:
    keys = [
        *((key,) for key in (*DEPENDENCY_KEYS, "overrides", "resolutions")),
        ("pnpm", "overrides"),
    ]
    folders = {
        normpath(join(folder, found[1]))
        for folder, manifest in workspace_manifests(project).items()
        for key in keys
        for version in table(manifest, *key).values()
        if (found := _FOLDER.fullmatch(str(version)))
    }
    return sorted(folders - {"."})


def _workspace_globs(project: ProjectFiles) -> list[str]:
    try:
        globs = yaml.safe_load(project.text("pnpm-workspace.yaml"))
    except yaml.YAMLError:
        globs = None
    globs = globs or project.document("package.json").get("workspaces")
    globs = globs.get("packages") if isinstance(globs, dict) else globs
    return list(map(str, globs)) if isinstance(globs, list) else []


def _matches(folder: str, glob: str) -> bool:
    """As the managers do, it matches the manifest's path, so `a/**` includes `a` itself."""
    parts = re.findall(r"\*\*/?|.", normpath(f"{glob}/package.json"))
    pattern = "".join(_GLOB_PARTS.get(part, re.escape(part)) for part in parts)
    try:
        return bool(re.fullmatch(pattern, f"{folder}/package.json"))
    except re.error:
        return False
