"""Several issues at once: a run for each, in one live view."""

import asyncio
from contextlib import nullcontext
from typing import TYPE_CHECKING

import typer

from agentflow.cli.changes import apply_result, require_not_confidential
from agentflow.cli.error_handler import FAILED, print_error
from agentflow.cli.options import RunOptions
from agentflow.cli.output import print_json, say
from agentflow.cli.results import has_changes, show_next, show_outcome
from agentflow.cli.serve import serve_dashboard
from agentflow.cli.watch import label, stopped_by_signals, watching
from agentflow.core.errors import AgentflowError
from agentflow.core.events import Emit
from agentflow.core.text import headline
from agentflow.core.threads import in_thread

if TYPE_CHECKING:
    from agentflow.api import Project, Run


def show_issues(project: "Project", runs: list["Run"], options: RunOptions) -> None:
    """Work on them all. What goes wrong with one is shown with its report, and stops no other."""
    err, stored = options.json, [run.stored for run in runs]
    errors: dict[str, AgentflowError] = {}

    async def finish(run: "Run", show: Emit) -> None:
        try:
            report = await run.finish(show)
            if options.pr and report["status"] == "succeeded" and has_changes(report):
                require_not_confidential(run.stored)
                await in_thread(project.pull_request, run.id, on_event=show)
        except AgentflowError as error:
            errors[run.id] = error

    async def finish_all(listeners: list[Emit]) -> None:
        ends = await asyncio.gather(*map(finish, runs, listeners), return_exceptions=True)
        if crash := next(filter(None, ends), None):
            raise crash

    with serve_dashboard(runs[0].id, err=err) if options.dashboard else nullcontext():
        try:
            with (
                stopped_by_signals(stored),
                watching(stored, verbose=options.verbose, err=err) as to,
            ):
                asyncio.run(finish_all(to))
            for run in runs if options.apply else ():
                if (report := run.stored.report())["status"] == "succeeded" and has_changes(report):
                    try:
                        say(apply_result(project, run.id), err=err)
                    except AgentflowError as error:
                        errors[run.id] = error
        finally:
            _show_reports(runs, errors, as_json=options.json)
    if errors or any(run.state.status != "succeeded" for run in runs):
        raise typer.Exit(FAILED)


def _show_reports(runs: list["Run"], errors: dict[str, AgentflowError], *, as_json: bool) -> None:
    reports = [run.stored.report() for run in runs]
    if as_json:
        print_json(reports)
    for run, report in zip(runs, reports, strict=True):
        say(err=as_json)
        say((f"{label(run.state)} {headline(report['goal'])}", "bold"), err=as_json)
        show_outcome(report, as_json=as_json)
        if published := run.stored.state().published:
            say(published.summary, err=as_json)
        if error := errors.get(run.id):
            print_error(error.cause, error.cure, error.code)
        show_next(report, pushed=bool(report["pr"]), err=as_json)
