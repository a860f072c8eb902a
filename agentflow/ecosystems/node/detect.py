"""Finds the command that runs a Node project's tests."""

import json
import re
from posixpath import dirname, join, normpath

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.node.managers import manager_name
from agentflow.ecosystems.node.manifest import (
    called_scripts,
    is_malformed,
    scripts_of,
    workspace_manifests,
)

_MAX_FILES_READ = 30
_TEST_FILE = re.compile(r"((^|/)(tests?|__tests__)/.*|(^|[/._])(test|spec))\.[cm]?[jt]sx?$")
_BUN_TEST_FILE = re.compile(r"[._](test|spec)\.[cm]?[jt]sx?$")
_IMPORT = re.compile(r"""\b(?:from|import|require)[\s(]*["']([^"'\s]+)["']""")
_OUTPUT = re.compile(r"""(?:^|[\s"'])(?:\./)?(dist|build|lib|out)/""")
_COMPILER = re.compile(r"\b(tsc(?!.*--noEmit)|tshy|tsup|tsdown|rollup|babel |unbuild|build)\b")


def detect(project: ProjectFiles) -> tuple[str, str] | None:
    script, manager = str(scripts_of(project).get("test") or ""), manager_name(project)
    if (not script or "no test specified" in script) and not is_malformed(project):
        tests = sorted(filter(_BUN_TEST_FILE.search, project.named("*")))[:_MAX_FILES_READ]
        if "package.json" in project.files and "bun:test" in project.text(*tests):
            return "bun test", "package.json"
        return ("bun test", "package.json") if tests and manager == "bun" else None
    if re.fullmatch(r"bun test( [\w./=-]+)*", script) and "--watch" in script.split():
        return script.replace(" --watch", ""), "package.json"
    once = "CI=true " if "react-scripts" in script else ""  # Otherwise it waits for changes.
    return f"{once}{manager} {'run test' if manager == 'bun' else 'test'}", "package.json"


def build_and_test(project: ProjectFiles) -> tuple[str, str] | None:
    """Build and then test, if the tests use the build's output and nothing else builds it."""
    scripts, found = scripts_of(project), detect(project)
    lines = "\n".join(called_scripts("postinstall prepare", scripts).values())
    if not found or "build" not in scripts or _COMPILER.search(_OUTPUT.sub("", lines)):
        return None
    if not _uses_output(project, lines):
        return None
    return f"{manager_name(project)} run build && {found[0]}", found[1]


def _uses_output(project: ProjectFiles, lines: str) -> bool:
    folders = {dirname(path) for path in project.files}

    def is_missing(top: str, text: str) -> bool:
        outputs = (f"{join(top, name)}/" for name in _OUTPUT.findall(text))
        return any(all(not f"{one}/".startswith(output) for one in folders) for output in outputs)

    unbuilt = set()  # The names and folders of the packages whose entry point is missing.
    for folder, manifest in workspace_manifests(project).items():
        if is_missing(folder, json.dumps([manifest.get("main"), manifest.get("exports")])):
            unbuilt |= {str(manifest.get("name")), normpath(folder)}
    for path in list(filter(_TEST_FILE.search, project.named("*")))[:_MAX_FILES_READ]:
        for name in _IMPORT.findall(project.text(path)):
            is_path = name.startswith(".")
            target = normpath(join(dirname(path), name)) if is_path else name
            if target in unbuilt or (is_path and is_missing("", f"{target}/")):
                return True
    return is_missing("", lines)
