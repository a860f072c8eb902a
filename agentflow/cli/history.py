"""`status` and `logs`."""

from typing import Annotated

import typer

from agentflow.cli.context import run_and_tasks, runs
from agentflow.cli.event_format import Level, print_event
from agentflow.cli.format import clock, colour, mark
from agentflow.cli.options import AsJson, RunArgument, argument, flag
from agentflow.cli.output import Part, print_json, say, table, text
from agentflow.cli.results import show_next, show_places, show_results, task_label
from agentflow.cli.streams import reader_gone
from agentflow.core import events as ev
from agentflow.core.plan import SUCCEEDED
from agentflow.core.report import Report, find_task
from agentflow.core.text import headline
from agentflow.store.runs import RunStore

_RECENT = 10


def status(
    run: Annotated[str | None, argument("RUN", "The run to show.")] = None,
    every: Annotated[bool, flag("--all", "List all runs, not only the newest ten.")] = False,
    as_json: AsJson = False,
) -> None:
    store = runs()
    if as_json:
        print_json(store.find(run).report() if run else store.reports(store.all()))
    elif run:
        _show_run(store.find(run).report())
    else:
        _list_runs(store, every)


def _show_run(report: Report) -> None:
    rows: list[tuple[Part, Part]] = [(("Run", "dim"), report["run"])]
    rows.append((("Goal", "dim"), headline(report["goal"], 400)))
    rows += [(("Warning", "dim"), (warning, "yellow")) for warning in report["warnings"]]
    for question in report["approvals"]:
        rows.append((("Waits for", "dim"), (question["subject"], "yellow")))
        if question["assumption"] is not None:
            rows.append((("Otherwise", "dim"), question["assumption"]))
    if report["applied"]:
        rows.append((("Applied", "dim"), "Your current branch holds the result."))
    if report["issue"]:
        rows.append((("Issue", "dim"), report["issue"]))
    if report["pr"]:
        rows.append((("Pull request", "dim"), report["pr"]))
    table(rows)
    say()
    show_places(report)
    show_results(report)
    show_next(report)


def _list_runs(store: RunStore, every: bool) -> None:
    if not (found := store.all()):
        say('There are no runs here yet. Start one with `agentflow deploy -t "TASK"`.')
        return
    reports = store.reports(found if every else found[:_RECENT])
    table(map(_run_row, reports), ("  Run", "State", "Tasks", "Time", "Goal"), wrap=False)
    if older := len(found) - len(reports):
        say((f"  … and {older:,} older, which --all lists", "dim"))
    newest = reports[0]
    if newest["stale"]:
        say("  ", (newest["reason"], "yellow"))
    say()
    rows = [
        (task_label(task), task["status"], headline(task["goal"], 200)) for task in newest["tasks"]
    ]
    table(rows, ("  Newest run", "State", "Goal"), wrap=False)
    say()
    show_places(newest)
    show_next(newest)


def _run_row(report: Report) -> list[Part]:
    state, stale = report["status"], report["stale"]
    tasks = [task for task in report["tasks"] if task["status"] != "dropped"]
    facts = {"applied": report["applied"], "PR": report["pr"], f"branch {stale}": stale}
    labels = ["waits for you" if report["approvals"] else state, *filter(facts.get, facts)]
    needs_a_look = stale or report["approvals"]
    return [
        text(("!", "yellow") if needs_a_look else mark(state), " ", report["run"]),
        (", ".join(labels), "yellow" if needs_a_look else colour(state)),
        f"{sum(task['status'] in SUCCEEDED for task in tasks)}/{len(tasks)}",
        (clock(report["seconds"]), "dim"),
        headline(report["goal"], 200),
    ]


def logs(
    run: RunArgument = None,
    task: Annotated[str | None, argument("TASK", "Show only this task.")] = None,
    follow: Annotated[bool, flag("--follow", "Keep printing until the run ends.", "-f")] = False,
    verbose: Annotated[bool, flag("--verbose", "Add what tools and checks printed.", "-v")] = False,
) -> None:
    """A TASK without a RUN means that task of the newest run."""
    if run and not task and run_and_tasks([run])[1]:
        run, task = None, run
    stored = runs().find(run)
    started = stored.start().time
    # A live run may yet add the task.
    if task and not (follow and stored.live):
        find_task(stored.recorded_report(), task)

    def show(event: ev.Event) -> None:
        if not task or _concerns(event, task):
            print_event(event, started, Level.EVERYTHING if verbose else Level.STEPS)
        if reader_gone():
            raise typer.Exit

    async def keep_showing() -> None:
        async for event in stored.follow():
            show(event)

    if follow:
        import asyncio

        asyncio.run(keep_showing())
    else:
        for event in stored.events():
            show(event)


def _concerns(event: ev.Event, task: str) -> bool:
    return event.task == task or (isinstance(event, ev.CheckFinished) and task in event.tasks)
