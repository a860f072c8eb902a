"""`eval`."""

import asyncio
import signal
from collections import Counter, defaultdict
from collections.abc import Coroutine, Sequence
from dataclasses import asdict
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from agentflow.cli.context import confirm_trust
from agentflow.cli.error_handler import FAILED, UsageError
from agentflow.cli.format import clock, compact
from agentflow.cli.options import AsJson, NoSandbox, argument, flag, option, sandbox_settings
from agentflow.cli.output import print_json, say, table
from agentflow.cli.streams import reserve_stdout
from agentflow.core.errors import InputError
from agentflow.core.events import ignore

if TYPE_CHECKING:
    from agentflow.evals.harness import Harness
    from agentflow.evals.schema import Case
    from agentflow.evals.trial import TrialResult

T = TypeVar("T")
_COLOURS = {"passed": "green", "failed": "red", "error": "yellow"}
_UNSANDBOXED = "Some agents ran outside the sandbox, so they could have read the hidden files."
_FIGURES = {
    "pass_rate": ("Pass rate", "{:.0%}".format),
    "interval": ("95% interval", "{0[0]:.0%} to {0[1]:.0%}".format),
    "median_seconds": ("Time, median", clock),
    "median_paced_seconds": ("Time at {seconds:g} s + {tokens_per_second:g} tokens/s", clock),
    "mean_tokens": ("Tokens, mean", compact),
    "mean_cost": ("Cost, mean", "${:.4f}".format),
    "mean_score": ("Judge, mean", "{:.1f}".format),
}


def evaluate(
    file: Annotated[Path, argument("FILE", "The cases, as YAML or JSON.")],
    case: Annotated[list[str] | None, option("GLOB", "Only cases with this name or tag.")] = None,
    model: Annotated[list[str] | None, option("[PROVIDER:]NAME", "A model to compare.")] = None,
    count: Annotated[
        list[int] | None, option("N", "A worker count to compare.", "-n", "--count", min=1)
    ] = None,
    team: Annotated[list[str] | None, option("NAME", "A template or team file to compare.")] = None,
    repeats: Annotated[int | None, option("N", "Trials of each case. Default: 1.", min=1)] = None,
    jobs: Annotated[int, option("N", "Trials to run at once.", "-j", "--jobs", min=1)] = 4,
    judge: Annotated[bool, flag("--judge", "Have a model score each result.")] = False,
    judge_model: Annotated[str | None, option("[PROVIDER:]NAME", "The judge's model.")] = None,
    record: Annotated[Path | None, option("FOLDER", "Record the model's replies.")] = None,
    replay: Annotated[
        Path | None, option("FOLDER", "Replay recorded replies, with no key.")
    ] = None,
    pace: Annotated[
        tuple[float, float],
        option("SECONDS TOKENS", "For the time estimate: a call's latency, and tokens per second."),
    ] = (2, 60),
    verify: Annotated[
        bool, flag("--verify", "Only check that each case fails unsolved and passes solved.")
    ] = False,
    junit: Annotated[Path | None, option("FILE", "Write the results as JUnit too.")] = None,
    as_json: AsJson = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """Give --model, -n or --team more than once to compare. Each trial gets its own repository."""
    from agentflow.evals import report
    from agentflow.evals.harness import Harness, in_parallel, is_sandboxed
    from agentflow.evals.pace import Pace
    from agentflow.evals.suite import load_suite

    if record and replay:
        raise UsageError("--record and --replay contradict each other.", "Use only one.")
    if verify and (record or replay or junit):
        raise UsageError("--verify runs no trials.", "Drop --record, --replay and --junit.")
    if not (0 <= pace[0] < inf and 0 < pace[1] < inf):
        raise UsageError("--pace needs a delay of 0 or more, and a rate above 0.", "Try 2 60.")
    if as_json:
        reserve_stdout()
    suite = load_suite(file)
    cases = suite.select(case or [])
    options = sandbox_settings(no_sandbox)
    harness = Harness(
        suite, Path.cwd(), options, confirm_trust, record or replay, bool(replay), Pace(*pace)
    )
    if verify:
        _verify(harness, cases, jobs, as_json)
        return
    axes: dict[str, Any] = {"model": model, "team": team, "count": count}
    judging = {"model": judge_model} if judge or judge_model else None
    trials = harness.trials(cases, axes, repeats or suite.repeats, judging)
    _prepare_outputs(record, junit)
    if replay:
        say((report.REPLAYED, "bold"), err=True)
    results = _wait(in_parallel([trial.run for trial in trials], jobs, _show_trial))
    notes = [] if all(is_sandboxed(trial.config) for trial in trials) else [_UNSANDBOXED]
    summary = report.summarise(results, notes, harness.pace, replayed=bool(replay))
    (print_json if as_json else _show_summary)(summary)
    if junit:
        junit.write_text(report.junit(summary), encoding="utf-8")
    if any(result.outcome != "passed" for result in results):
        raise typer.Exit(FAILED)


def _prepare_outputs(record: Path | None, junit: Path | None) -> None:
    """A path that cannot be written must not come to light after the money is spent."""
    try:
        if record:
            record.mkdir(parents=True, exist_ok=True)
        if junit:
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_text("", encoding="utf-8")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}."
        raise InputError(cause, "Check the path.", code="cannot_write") from None


def _wait(work: Coroutine[Any, Any, T]) -> T:
    """SIGTERM is handled like Ctrl-C, so that the trials' repositories are removed."""
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    return asyncio.run(work)


def _verify(harness: "Harness", cases: Sequence["Case"], jobs: int, as_json: bool) -> None:
    from agentflow.evals.harness import in_parallel
    from agentflow.evals.verify import verify

    work = [partial(verify, harness.suite, case, harness.config(case, {})) for case in cases]
    found = _wait(in_parallel(work, jobs, ignore))
    if as_json:
        print_json([asdict(one) | {"sound": one.sound} for one in found])
    else:
        marks = {True: ("sound", "green"), False: ("unsound", "red")}
        rows = [(one.case, one.untouched, one.reference, marks[one.sound]) for one in found]
        table(rows, ["Case", "Untouched", "Reference", ""])
        for one in filter(lambda one: one.details, found):
            say(f"\n{one.case}, on its reference: {one.details}")
    if not all(one.sound for one in found):
        raise typer.Exit(FAILED)


def _show_trial(result: "TrialResult") -> None:
    title = f" {result.case} #{result.repeat} ({result.configuration})"
    say((f"{result.outcome:6}", _COLOURS[result.outcome]), title, err=True)
    for line in [*([result.error] if result.error else result.failures), *result.warnings]:
        say((f"       {line}", "dim"), err=True)


def _show_summary(report: dict[str, Any]) -> None:
    columns = report["configurations"]
    cases: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for trial in report["trials"]:
        cases[trial["case"]][trial["configuration"]][trial["outcome"]] += 1
    rows = [
        [name, *(_tally(c["passed"], c["failed"], c["error"]) for c in counts.values())]
        for name, counts in cases.items()
    ]
    rows += [[""] * (len(columns) + 1)]
    rows += [["Passed", *(_tally(c["passed"], c["failed"], c["errors"]) for c in columns)]]
    for key, (title, form) in _FIGURES.items():
        if any(column[key] is not None for column in columns):
            title = title.format(**report["pace"])
            rows.append([title, *("-" if c[key] is None else form(c[key]) for c in columns)])
    if not report["replayed"]:
        rows.append(["Model", *(", ".join(column["models"]) for column in columns)])
    say()
    table(rows, ["Replayed" if report["replayed"] else "", *(c["name"] for c in columns)])
    for note in report["notes"]:
        say(("\n" + note, "yellow"))


def _tally(passed: int, failed: int, errors: int) -> str:
    return f"{passed}/{passed + failed}" + f", {errors} not run" * bool(errors)
