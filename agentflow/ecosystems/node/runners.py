"""Runs Jest, Vitest and `node --test` through a package's scripts, and reads their reports."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.base import RunnerSettings, Tests
from agentflow.ecosystems.check_script import CheckScript, Results, file_of, numbered
from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.node.install import is_malformed, package_manager

_SHIMS = Path(__file__).with_name("shims")
_STATUS: dict[str, TestStatus] = {"passed": "passed", "failed": "failed"}
_SOURCE = re.compile(r"\.[cm]?[jt]sx?$")
_RUNNER_KEYS = ("jest", "mocha", "ava", "tap")  # In package.json.


def _detect(project: ProjectFiles) -> tuple[str, str] | None:
    script = table(project.document("package.json"), "scripts").get("test")
    if (not script or "no test specified" in str(script)) and not is_malformed(project):
        return None
    once = "CI=true " if "react-scripts" in str(script) else ""  # Or it waits for changes.
    return f"{once}{package_manager(project)} test", "package.json"


def _prepare(check: CheckScript) -> None:
    check.lines.append("unset AGENTFLOW_REPORTING AGENTFLOW_ONLY")
    if check.wants_results:
        for name in ("node", "report.cjs"):
            shutil.copyfile(_SHIMS / name, check.scratch / name)
        (check.scratch / "node").chmod(0o755)
        check.prepend("NODE_OPTIONS", f'--require "{check.scratch}/report.cjs"')
        path = f'{shlex.quote(str(check.scratch))}:"$PATH"'
        check.lines.append(
            f"AGENTFLOW_NODE=$(command -v node) && export AGENTFLOW_NODE PATH={path}"
        )
    if names := [name for name in check.selection if _SOURCE.search(file_of(name))]:
        titles = [re.sub(r"^.*?::(.* > )?| #\d+$", "", name) for name in names if "::" in name]
        pattern = "|".join(re.sub(r"[^\w ]", ".{1,2}", title) for title in titles)
        files = {"files": sorted(set(map(file_of, names)))}
        only = {**files, "pattern": pattern} if len(titles) == len(names) else files
        check.lines.append(f"export AGENTFLOW_ONLY={shlex.quote(json.dumps(only))}")


def _read(check: CheckScript, log: str) -> Iterator[Results]:
    """The shims have every runner write Jest's format."""
    for path in [*check.reports, *sorted(check.scratch.iterdir())]:
        if path.suffix == ".json" and path.is_file():
            with suppress(ValueError, LookupError, TypeError):
                suites = json.loads(path.read_bytes())["testResults"]
                yield numbered(case for suite in suites for case in _cases(suite, check))


def _cases(suite: dict[str, Any], check: CheckScript) -> Iterator[tuple[str, TestResult]]:
    file, cases = check.relative(suite["name"]), suite["assertionResults"]
    for case in cases:
        title = " > ".join(filter(None, [*case["ancestorTitles"], case["title"]]))
        yield f"{file}::{title}", TestResult(_STATUS.get(case["status"], "skipped"), file)
    if suite.get("status") == "failed" and all(case["status"] != "failed" for case in cases):
        yield file, TestResult("failed", file, whole=True)


def _called_lines(command: str, known: str, project: ProjectFiles) -> list[str]:
    if not re.search(r"\b(npm|pnpm|yarn|bun)\b", command):
        return []
    scripts = table(project.document("package.json"), "scripts")
    return [str(scripts[name]) for name in _called_scripts(command, scripts)]


def _called_scripts(command: str, scripts: dict[str, Any]) -> list[str]:
    called, lines = [], [command, "test"]
    for line in lines:
        for word in re.findall(r"[\w:*.-]+", line):
            globs = (word, f"pre{word}", f"post{word}") if word[0] != "*" else ()
            for name in scripts:
                if name not in called and any(fnmatchcase(name, glob) for glob in globs):
                    called.append(name)
                    lines.append(str(scripts[name]))
    return called


def _restore(command: str, new_text: str, old_text: str) -> str:
    with suppress(ValueError, AttributeError):
        new, old = json.loads(new_text), json.loads(old_text)
        now, before = table(new, "scripts"), table(old, "scripts")
        called = {*_called_scripts(command, now), *_called_scripts(command, before)}
        scripts = {name: line for name, line in now.items() if name not in called}
        scripts |= {name: line for name, line in before.items() if name in called}
        if scripts != now or any(new.get(key) != old.get(key) for key in _RUNNER_KEYS):
            kept = {key: value for key, value in new.items() if key not in _RUNNER_KEYS}
            restored = {key: value for key, value in old.items() if key in _RUNNER_KEYS}
            return json.dumps({**kept, **restored, "scripts": scripts}, indent=2)
    return new_text


TESTS = Tests(
    detect=_detect,
    prepare=_prepare,
    read=_read,
    none_found="No tests found|No test files found",
    totals=". duration_ms",
    added_lines=".*(Test results written to:|JSON report written to) .*",
    paths=r"\.spec\.[cm]?[jt]sx?$|_spec\.js$",
)
RUNNER_SETTINGS = RunnerSettings(
    files={
        "jest.config.* jest.setup.* vitest.*.* setupTests.* karma.conf.*": "",
        ".mocharc* ava.config.* .taprc": "",
    },
    mixed_files={"package.json": ""},
    restore=_restore,
    called_lines=_called_lines,
    interpreters="node|tsx|ts-node|bun",
)
