"""Reads results from what Bun's runner and tape print."""

import re
from collections.abc import Iterator
from posixpath import join

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.check_script import CheckScript, Results, combine, numbered
from agentflow.ecosystems.node.manifest import workspace_manifests

_BUN_START = r"bun test v\d"
_BUN_LINE = re.compile(
    r"^(?:(?:::group::)?(?P<file>\S.*\.[cm]?[jt]sx?):"
    r"|\((?P<status>pass|fail|skip|todo)\) (?P<title>.*?)(?: \[[\d.]+m?s\])?"
    r"|(?P<error># Unhandled error between tests)"
    r"|(?P<summary>\d+ tests? (?:skipped|failed|todo):))$",
    re.M,
)
_BUN_STATUS: dict[str, TestStatus] = {"pass": "passed", "fail": "failed"}
_TAPE_RUN = re.compile(r"^TAP version 13\n(.*?)^1\.\.\d+\n# tests \d+\n# pass  \d", re.M | re.S)


def read_bun(check: CheckScript, log: str) -> Results | None:
    """Read Bun's output. Its JUnit report needs a recent version and a command-line option."""
    cases: list[tuple[str, TestResult]] = []
    # In a workspace, each line begins with its package's name or folder, and the packages mix.
    for prefix in sorted(set(re.findall(rf"^(.*){_BUN_START}", log, re.M))):
        manifests = workspace_manifests(check.project).items()
        package = re.split("[ :]", prefix)[0]
        folder = next((f for f, one in manifests if package in (f, one.get("name"))), "")
        own = "\n".join(re.findall(rf"^{re.escape(prefix)}(.*)", log, re.M))
        for run in re.split(f"(?m)^{_BUN_START}", own)[1:]:
            cases += _bun_cases(check, folder, run)
    return numbered(cases) if cases else None


def _bun_cases(check: CheckScript, folder: str, text: str) -> Iterator[tuple[str, TestResult]]:
    file = None
    for line in _BUN_LINE.finditer(text):
        if line["summary"]:
            return  # The same tests are listed again.
        if line["file"]:
            file = check.project.locate(join(folder, line["file"])) or file
        elif file and line["error"]:
            yield file, TestResult("failed", file, whole=True)
        elif file:
            status = _BUN_STATUS.get(line["status"], "skipped")
            yield f"{file}::{line['title']}", TestResult(status, file)


def read_tape(log: str) -> Results | None:
    """tape names no files. A comment starts each test, and its assertions follow."""
    runs = [numbered(_tape_cases(text)) for text in _TAPE_RUN.findall(log)]
    return combine(runs) if runs else None


def _tape_cases(text: str) -> Iterator[tuple[str, TestResult]]:
    for skip, title, body in re.findall(r"^# (SKIP )?(.*)\n((?:(?!# ).*\n)*)", text, re.M):
        if skip:
            yield f"tape::{title}", TestResult("skipped", None)
        elif re.search(r"^(not )?ok ", body, re.M):
            failed = re.search(r"^not ok (?!.* # TODO)", body, re.M)
            yield f"tape::{title}", TestResult("failed" if failed else "passed", None)
