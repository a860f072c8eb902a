"""Reaches the test runner behind a package's scripts, and reads its results."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.base import RunnerSettings, Tests
from agentflow.ecosystems.check_script import CheckScript, Results, file_of, numbered
from agentflow.ecosystems.files import ProjectFiles, table
from agentflow.ecosystems.node.detect import build_and_test, detect
from agentflow.ecosystems.node.manifest import called_scripts, scripts_of
from agentflow.ecosystems.node.printed import read_bun, read_tape

_SHIMS = Path(__file__).with_name("shims")
_STATUS: dict[str, TestStatus] = {"passed": "passed", "failed": "failed"}
_SOURCE = re.compile(r"\.[cm]?[jt]sx?$")
_RUNNER_KEYS = ("jest", "mocha", "ava", "tap")  # In package.json.
# A task whose result is replayed from a cache reports no tests.
_NO_CACHE = {"turbo.json": "TURBO_FORCE=true", "nx.json": "NX_SKIP_NX_CACHE=true"}


def _prepare(check: CheckScript) -> None:
    if not check.wants_results:
        return
    check.lines += [
        f"export {one}" for file, one in _NO_CACHE.items() if file in check.project.files
    ]
    line = check.command
    if line == "bun run test":
        line = str(scripts_of(check.project).get("test"))
    if "bun test" in line:
        check.lines.append("unset AGENT CLAUDECODE REPL_ID")  # With one, Bun lists only failures.
    # Bun loads no shim, so it could not keep them from its tests.
    if not (only_bun := re.fullmatch(r"bun test( [\w./=-]+)*", line)):
        _add_shims(check)
    if names := [name for name in check.selection if _SOURCE.search(file_of(name))]:
        titles = [re.sub(r"^.*?::(.* > )?| #\d+$", "", name) for name in names if "::" in name]
        pattern = "|".join(re.sub(r"[^\w ]", ".{1,2}", title) for title in titles)
        files = sorted({str(check.folder / file_of(name)) for name in names})
        only = {"files": files, "pattern": pattern if len(titles) == len(names) else ""}
        (check.scratch / "selection").write_text(json.dumps(only))
        if only_bun:
            check.lines.append(f'bun() {{ command bun "$@" {shlex.join(files)}; }}')


def _add_shims(check: CheckScript) -> None:
    for name in ("node", "preload.cjs", "results.cjs"):
        shutil.copyfile(_SHIMS / name, check.scratch / name)
    (check.scratch / "node").chmod(0o755)
    check.prepend("NODE_OPTIONS", f'--require "{check.scratch}/preload.cjs"')
    scratch = shlex.quote(str(check.scratch))
    check.lines.append(f'command -v node >{scratch}/node-path && export PATH={scratch}:"$PATH"')


def _read(check: CheckScript, log: str) -> Iterator[Results | None]:
    """The shims have every runner that they reach write Jest's format."""
    for path in [*check.reports, *sorted(check.scratch.glob("*"))]:
        if path.suffix == ".json" and path.is_file():
            with suppress(ValueError, LookupError, TypeError):
                suites = json.loads(path.read_bytes())["testResults"]
                yield numbered(case for suite in suites for case in _cases(suite, check))
    yield read_bun(check, log)
    yield read_tape(log)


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
    return list(called_scripts(command, scripts_of(project)).values())


def _restore(command: str, new_text: str, old_text: str) -> str:
    with suppress(ValueError, AttributeError):
        new, old = json.loads(new_text), json.loads(old_text)
        now, before = table(new, "scripts"), table(old, "scripts")
        called = {*called_scripts(command, now), *called_scripts(command, before)}
        scripts = {name: line for name, line in now.items() if name not in called}
        scripts |= {name: line for name, line in before.items() if name in called}
        if scripts != now or any(new.get(key) != old.get(key) for key in _RUNNER_KEYS):
            kept = {key: value for key, value in new.items() if key not in _RUNNER_KEYS}
            restored = {key: value for key, value in old.items() if key in _RUNNER_KEYS}
            return json.dumps({**kept, **restored, "scripts": scripts}, indent=2)
    return new_text


TESTS = Tests(
    detect=detect,
    own_runner=build_and_test,
    prepare=_prepare,
    read=_read,
    none_found="No tests found|No test files found|Couldn.t find any files to test",
    stopped_early=r"^Mocha left tests out|`--fail-fast` is on|^Bail out!|^Bailed out after \d",
    not_installed=(
        r"""(?:Cannot find (?:module|package)|Failed to resolve import) ["']"""
        r"((?:@[\w.-]+/)?\w[\w.-]*)|spawn(?:Sync)? (\w[\w-]*) ENOENT"
        r"""|Cannot find module ["'][^"'\n]*/(dist/|build/)"""
    ),
    code_errors="Type|Reference",
    setup_errors="Error: E[A-Z]{4,}",
    totals=r". duration_ms|  \d+ passing|  \d+ tests? passed|Ran \d+ tests? across",
    added_lines=r".*(Test results written to:|JSON report written to) .*|Mocha left tests out\.",
    paths=r"\.spec\.[cm]?[jt]sx?$|_spec\.js$",
)
RUNNER_SETTINGS = RunnerSettings(
    files={
        "jest.config.* jest.setup.* vitest.*.* setupTests.* karma.conf.*": "",
        ".mocharc* mocha.opts ava.config.* .taprc bunfig.toml": "",
    },
    mixed_files={"package.json": ""},
    restore=_restore,
    called_lines=_called_lines,
    hook_files=r"\.?(lint-?staged|nano-staged|husky|simple-git-hooks|commitlint)"
    r"(rc|rc\.\w+|\.config\.\w+|\.c?js(on)?)",
    hook_keys={
        "package.json": ["lint-staged", "nano-staged", "husky", "simple-git-hooks", "pre-commit"]
    },
    interpreters="node|tsx|ts-node|bun",
)
