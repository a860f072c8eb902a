"""Runs a check, and reads its results test by test where the runner allows."""

import re
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from glob import escape, glob
from itertools import filterfalse
from pathlib import Path
from posixpath import join

from agentflow.checks.folders import folder_of
from agentflow.checks.printed_counts import counts_failures
from agentflow.checks.report_files import MAX_BYTES, ReportFiles
from agentflow.checks.setup_errors import commonest_errors
from agentflow.core.outcomes import CheckResult, CommandResult, TestResult
from agentflow.core.protocols import Shell
from agentflow.core.text import clip, without_colour
from agentflow.core.threads import in_thread
from agentflow.ecosystems.check_script import CheckScript, combine
from agentflow.ecosystems.files import scan
from agentflow.ecosystems.junit import read_junit
from agentflow.ecosystems.projects import cd_function
from agentflow.ecosystems.registry import any_of, ecosystems
from agentflow.prompts import render

MAX_OUTPUT_CHARS = 12_000
_END_BYTES = 2**16
_REPORT_OPTION = re.compile(r"""--junit-?xml[= ]["']?([^\s"';&|]+)""")
_XML_FILE = re.compile(r"[\w./*-]+\.xml\b")
_UNBOUNDED = re.compile(r"^/|\.\.|\*\*")  # Such a glob could walk the whole disk, or round a link.
_FAIL_FAST_OPTION = re.compile(r"-(failfast|bail)\b")
_NONE_FOUND = any_of(one.tests.none_found for one in ecosystems())
_STOPPED_EARLY = any_of((one.tests.stopped_early for one in ecosystems()), re.M)
_ADDED = any_of(one.tests.added_lines for one in ecosystems())
_ADDED_LINE = re.compile(rf"^(?:{_ADDED.pattern})\n", re.M)


@dataclass
class _Log:
    """Some runners print their results, so this keeps more output than a shell would."""

    data: bytearray = field(default_factory=bytearray)
    truncated: bool = False  # The middle was dropped.

    def add(self, data: bytes) -> None:
        self.data += data
        if len(self.data) > MAX_BYTES:
            del self.data[_END_BYTES:-_END_BYTES]
            self.truncated = True


async def run_check(
    shell: Shell,
    command: str,
    *,
    timeout: float,
    junit: str | None = None,
    only: Sequence[str] = (),
) -> CheckResult:
    """Run `command`, with `only` those tests if it can. `junit` is a glob of its own reports."""
    top, (subfolder, command) = shell.folder.resolve(), folder_of(command)
    folder, prefix = top / subfolder, join(subfolder, "")
    option = _REPORT_OPTION.search(command)
    pattern = junit or (join(escape(subfolder), option[1]) if option else None)
    names = filterfalse(_UNBOUNDED.search, _XML_FILE.findall(command))
    named = [join(escape(subfolder), name) for name in names]
    patterns = [pattern] if pattern else named
    only = [name.removeprefix(prefix) for name in only]
    with tempfile.TemporaryDirectory(dir=shell.scratch, ignore_cleanup_errors=True) as scratch:
        project = await in_thread(scan, folder)
        check = CheckScript(command, project, folder, Path(scratch), only, wants_results=not junit)
        check.lines.append(cd_function())
        if subfolder:
            check.lines.append(f"cd {shlex.quote(str(folder))} || exit")
        await in_thread(_prepare, check)
        earlier = await in_thread(_report_times, top, patterns)
        done, log = await _execute(shell, check, timeout)
        fresh = (await in_thread(_report_times, top, patterns)).items() - earlier.items()
        written = sorted(path for path, _ in fresh)
        check.reports = written if pattern else []
        check.exited_ok = done.ok
        result = await in_thread(_read_result, check, done, log)
        # Beside a runner that we know, such a report would repeat its tests under other names.
        if result.tests is None and written and not pattern:
            check.reports = written
            result = await in_thread(_read_result, check, done, log)
    output = await _redacted(shell, await in_thread(_with_errors_first, result))
    if result.timed_out:
        output += "\n" + render("checks.timed_out", what="check", seconds=f"{timeout:g}")
    partial = result.partial or bool(result.failing and _FAIL_FAST_OPTION.search(command))
    tests = result.tests and dict(_from_top(prefix, *each) for each in result.tests.items())
    return replace(result, output=output, partial=partial, tests=tests)


def _from_top(prefix: str, name: str, test: TestResult) -> tuple[str, TestResult]:
    """Name a test of a subfolder's project, and its file, as seen from the repository's top."""
    return prefix + name, replace(test, file=test.file and prefix + test.file)


def _prepare(check: CheckScript) -> None:
    for ecosystem in ecosystems():
        ecosystem.tests.prepare(check)


async def _execute(shell: Shell, check: CheckScript, timeout: float) -> tuple[CommandResult, _Log]:
    script, log = "\n".join([*check.lines, f"eval {shlex.quote(check.command)}"]), _Log()
    with closing(ReportFiles(check.scratch, check.collected)) as reports:
        done = await shell.run(script, timeout=timeout, on_output=log.add)
        # What the check left running may go on printing.
        printed = replace(log, data=log.data.copy())
        check.collected = await reports.read()
    return done, printed


def _report_times(folder: Path, patterns: list[str]) -> dict[Path, int]:
    """Each matching report's change time, which tells a new report from an old one."""
    names = [
        name
        for pattern in patterns
        for name in glob(pattern, root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    ]
    paths = filter(Path.is_file, map(folder.joinpath, names))
    return {path: path.stat().st_ctime_ns for path in paths}


def _read_result(check: CheckScript, done: CommandResult, log: _Log) -> CheckResult:
    text = without_colour(log.data.decode(errors="replace")) + done.output
    reports = [read_junit(path.read_bytes(), check) for path in check.reports if path.is_file()]
    for ecosystem in ecosystems():
        reports += ecosystem.tests.read(check, "" if log.truncated else text)
    found = [report for report in reports if report is not None]
    tests = combine(found)
    nothing_to_run = bool(_NONE_FOUND.search(text)) and not re.search(r"^ERROR: ", text, re.M)
    no_tests = not tests and done.code is not None and (bool(found) if done.ok else nothing_to_run)
    failed = any(test.status == "failed" for test in tests.values()) or counts_failures(text)
    return CheckResult(
        passed=done.ok and not failed,
        output=_ADDED_LINE.sub("", text),
        seconds=done.seconds,
        tests=tests if tests or no_tests else None,
        no_tests=no_tests,
        timed_out=done.code is None,
        partial=done.code is None or (not done.ok and bool(_STOPPED_EARLY.search(text))),
    )


def _with_errors_first(result: CheckResult) -> str:
    """Put a long output's commonest errors first, since its middle will be cut out."""
    if result.passed or len(result.output) <= MAX_OUTPUT_CHARS:
        return result.output
    if not (errors := "\n".join(commonest_errors(result.output))):
        return result.output
    return render("checks.commonest_errors", errors=errors, output=result.output)


async def _redacted(shell: Shell, text: str) -> str:
    """Pass the text through the shell to hide secrets. `on_output` received it unredacted."""
    if not text:
        return ""
    with tempfile.NamedTemporaryFile(dir=shell.scratch) as file:
        file.write(text.encode(errors="replace"))
        file.flush()
        return clip((await shell.run(["cat", file.name], timeout=60)).output, MAX_OUTPUT_CHARS)
