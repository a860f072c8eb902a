"""Runs a check, and reads its results test by test where the runner allows."""

import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from glob import glob
from pathlib import Path

from agentflow.checks import python, selection
from agentflow.checks.logs import read_log
from agentflow.checks.pipes import Received, listen
from agentflow.checks.reports import Results, combine, read_jest, read_junit
from agentflow.core.outcomes import CheckResult, CommandResult
from agentflow.core.protocols import Shell
from agentflow.core.text import clip
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles, scan

MAX_OUTPUT_CHARS = 12_000
HOOKS = Path(__file__).with_name("hooks")
# pytest expands this. It is set only in a pytest that a test starts, whose report goes astray.
PYTEST_REPORT = "pytest$PYTEST_CURRENT_TEST.xml"
OWN_REPORT = re.compile(r"""--junit-?xml[= ]["']?([^\s"';&|]+)""")
COLOUR = re.compile(r"\x1b(\[[0-9;]*m|\(B)")
NO_TESTS = re.compile(
    r"no tests ran|NO TESTS RAN|No tests found|No test files found|matched no packages"
)
STOPPED_EARLY = re.compile(r"^!+ .*(stopping after|Interrupt|Exit: )|^error: test failed, to", re.M)
STOPS_EARLY = re.compile(r"-(failfast|bail)\b")
RAN_EVERY_TARGET = re.compile(r"^error: \d+ targets? failed:", re.M)
# Lines that only our own settings made a runner print.
ASKED_FOR = re.compile(
    r"^.*(generated xml file:|Test results written to:|JSON report written to) .*\n"
    r"|^(=== (RUN|PAUSE|CONT) | *--- PASS: ).*\n",
    re.M,
)


async def run_check(
    shell: Shell,
    command: str,
    *,
    timeout: float,
    junit: str | None = None,
    only: Sequence[str] = (),
) -> CheckResult:
    """Run `command`, with `only` those tests if it can. `junit` is a glob of its own reports."""
    folder = shell.folder.resolve()
    own = OWN_REPORT.search(command)
    pattern = junit or (own[1] if own else None)
    with tempfile.TemporaryDirectory(dir=shell.scratch, ignore_cleanup_errors=True) as made:
        desk = Path(made)
        tree = await in_thread(_prepare, folder, desk)
        earlier = await in_thread(_written, folder, pattern)
        script = [*_environment(tree, folder), *([] if junit else _reporting(desk))]
        script += selection.environment(only)
        line = selection.with_arguments(command, only)
        script += [f"exec >{shlex.quote(f'{desk}/log')} 2>&1", f"eval {shlex.quote(line)}"]
        with listen(desk / "log") as log, listen(desk / PYTEST_REPORT) as from_pytest:
            done = await shell.run("\n".join(script), timeout=timeout)
        fresh = (await in_thread(_written, folder, pattern)).items() - earlier.items()
        files = [*sorted(path for path, _ in fresh), *sorted(desk.glob("*.json"))]
        result = await in_thread(_judge, done, log, from_pytest, files, tree, folder)
    late = f"\n[The check was ended after {timeout:g} s.]" if result.timed_out else ""
    partial = result.partial or bool(result.failing and STOPS_EARLY.search(command))
    return replace(result, output=await _redacted(shell, result.output) + late, partial=partial)


def _prepare(folder: Path, desk: Path) -> ProjectFiles:
    for name in ("node", "report.cjs"):
        shutil.copyfile(HOOKS / name, desk / name)
    (desk / "node").chmod(0o755)
    tree = scan(folder)
    # Python takes bytecode for current if the source has the same size and the same second.
    for cache in {(folder / file).parent for file in tree.named("*.pyc")}:
        if cache.name == "__pycache__":
            shutil.rmtree(cache, ignore_errors=True)
    return tree


def _environment(tree: ProjectFiles, folder: Path) -> Iterator[str]:
    """Shell lines that make the command test this folder's code, and no other copy or build."""
    yield "unset CARGO_TARGET_DIR PYTHONPYCACHEPREFIX PYTEST_CURRENT_TEST AGENTFLOW_REPORTING"
    yield "unset AGENTFLOW_ONLY NO_COLOR"  # Tests of coloured output fail under the second.
    yield "[ -d .venv ] && export UV_NO_SYNC=1"  # Set-up has filled it, while it had network.
    if paths := ":".join(str(folder / each) for each in python.import_folders(tree)):
        yield f'export PYTHONPATH={shlex.quote(paths)}"${{PYTHONPATH:+:$PYTHONPATH}}"'


def _reporting(desk: Path) -> Iterator[str]:
    """Shell lines that ask runners for their results, however deep in the command they are."""
    report = shlex.quote(f"--junitxml={desk / PYTEST_REPORT}")
    options = {
        "PYTEST_ADDOPTS": f"{report} --continue-on-collection-errors --maxfail=0",
        "GOFLAGS": "-test.v",
        "NODE_OPTIONS": f'--require "{desk}/report.cjs"',
    }
    for name, value in options.items():
        yield f'export {name}={shlex.quote(value)}"${{{name}:+ ${name}}}"'
    path = f'{shlex.quote(str(desk))}:"$PATH"'
    yield f"AGENTFLOW_NODE=$(command -v node) && export AGENTFLOW_NODE PATH={path}"


def _written(folder: Path, pattern: str | None) -> dict[Path, int]:
    """The reports that exist, with their times, to tell a new one from a leftover."""
    names = glob(pattern or "", root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    paths = filter(Path.is_file, map(folder.joinpath, names))
    return {path: path.stat().st_ctime_ns for path in paths}


def _judge(
    done: CommandResult,
    log: Received,
    from_pytest: Received,
    files: list[Path],
    tree: ProjectFiles,
    folder: Path,
) -> CheckResult:
    text = COLOUR.sub("", log.data.decode(errors="replace")) + done.output
    documents = re.split(rb"(?=<\?xml )", from_pytest.data)
    reports: list[Results | None] = [read_junit(each, tree, folder) for each in documents]
    for path in filter(Path.is_file, files):
        data = path.read_bytes()
        reports += [
            read_jest(data, folder) if path.suffix == ".json" else read_junit(data, tree, folder)
        ]
    found = [report for report in reports if report is not None]
    if not log.flooded:
        found += read_log(text, tree)
    tests = combine(found)
    nothing_to_run = bool(NO_TESTS.search(text)) and not re.search(r"^ERROR: ", text, re.M)
    no_tests = not tests and done.code is not None and (bool(found) if done.ok else nothing_to_run)
    stopped = bool(STOPPED_EARLY.search(text)) and not RAN_EVERY_TARGET.search(text)
    return CheckResult(
        passed=done.ok and all(test.status != "failed" for test in tests.values()),
        output=ASKED_FOR.sub("", text),
        seconds=done.seconds,
        tests=tests if tests or no_tests else None,
        no_tests=no_tests,
        timed_out=done.code is None,
        partial=done.code is None or (stopped and not done.ok),
    )


async def _redacted(shell: Shell, text: str) -> str:
    """The output went past the shell, which knows our keys. Send it through, then shorten it."""
    if not text:
        return ""
    with tempfile.NamedTemporaryFile(dir=shell.scratch) as file:
        file.write(text.encode(errors="replace"))
        file.flush()
        return clip((await shell.run(["cat", file.name], timeout=60)).output, MAX_OUTPUT_CHARS)
