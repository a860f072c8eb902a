"""`deploy`, `run` and `resume`."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentflow.cli.boundary import FAILED
from agentflow.cli.changes import apply_result, publish_result
from agentflow.cli.inputs import FlowArgument, FlowOption, flow_file, read_given, read_inputs
from agentflow.cli.options import RunOptions, with_run_options
from agentflow.cli.output import console, print_json, say
from agentflow.cli.plans import plan_as_json, show_plan
from agentflow.cli.results import has_changes, show_commands, show_next, show_results
from agentflow.cli.serve import showing
from agentflow.cli.streams import reserve_stdout
from agentflow.cli.watch import watching
from agentflow.cli.workplace import RunArgument, confirm_trust, repository
from agentflow.core.errors import InputError
from agentflow.core.events import Event, Remark
from agentflow.core.report import Report

if TYPE_CHECKING:
    from agentflow.api import Project, Run

_TASK = typer.Option("-t", "--task", metavar="TASK", help="What to do. - is stdin, @FILE a file.")
_Images = Annotated[
    list[Path] | None, typer.Option("--image", metavar="FILE", help="Attach a picture to the task.")
]


@with_run_options
def deploy(
    options: RunOptions,
    task: Annotated[str | None, _TASK] = None,
    run: Annotated[
        str | None, typer.Argument(metavar="RUN", help="With --continue: the run to follow up.")
    ] = None,
    follow_up: Annotated[
        bool, typer.Option("--continue", help="Start from the branch and conversation of RUN.")
    ] = False,
    team: Annotated[
        Path | None, typer.Option("-c", "--config", metavar="FILE", help="A team's file.")
    ] = None,
    images: _Images = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="With --dry-run: write it as a flow file.")
    ] = None,
) -> None:
    """Give the task with -t. Your checkout stays as it is until you apply the result."""
    if task is None:
        raise InputError("The task goes after -t.", 'For example: agentflow deploy -t "Add search"')
    if run and not follow_up:
        raise InputError(f"Unexpected argument {run!r}.", 'Quote the whole task: -t "TASK".')
    if save and not dry_run:
        raise InputError("--save writes the plan of a dry run.", "Add --dry-run.")
    if dry_run and follow_up:
        raise InputError("--dry-run cannot plan a follow-up.", "Use --review-plan with --continue.")
    goal = read_given(task)
    project = _project(options)
    if dry_run:
        _plan_only(project, goal, team, images or [], save, as_json=options.json)
    else:
        follows = (run or "") if follow_up else None
        _conduct(project.deploy(goal, team=team, images=images or [], follows=follows), options)


@with_run_options
def run(
    options: RunOptions,
    file: FlowArgument = None,
    config: FlowOption = None,
    inputs: Annotated[
        str | None, typer.Option(metavar="JSON", help="The flow's inputs, or @FILE.")
    ] = None,
    task: Annotated[str | None, _TASK] = None,
    images: _Images = None,
) -> None:
    """A file that lists tasks runs as written. One that describes a team needs -t."""
    path, values = flow_file(file, config), read_inputs(inputs)
    goal = None if task is None else read_given(task)
    _conduct(_project(options).run(path, values, task=goal, images=images or []), options)


@with_run_options
def resume(options: RunOptions, run: RunArgument = None) -> None:
    """It keeps the settings that it began with, but for the options given here."""
    _conduct(_project(options).resume(run), options)


def _project(options: RunOptions) -> "Project":
    from agentflow.api import Project

    if options.json:
        reserve_stdout()
    if options.pr:
        from agentflow.forges.github import preflight

        preflight(repository())
    if options.dashboard:
        from agentflow.server.app import given_token

        given_token(Path.cwd())  # A refusal must come before the run exists.
    return Project(Path.cwd(), confirm=confirm_trust, **options.settings())


def _plan_only(
    project: "Project",
    goal: str,
    team: Path | None,
    images: list[Path],
    save: Path | None,
    *,
    as_json: bool,
) -> None:
    from agentflow.flows.save import save_flow

    if save and (save.is_dir() or not save.parent.is_dir()):
        raise InputError(
            f"The plan cannot be saved as {save}.", "Name a file in a folder that exists."
        )
    with console(err=True).status("Planning"):
        plan = project.plan(goal, team=team, images=images, on_event=_show_remark)
    if as_json:
        print_json(plan_as_json(plan.tasks))
    else:
        show_plan(plan.tasks, plan.check, plan.notes)
    if save:
        save_flow(save, goal, plan.tasks, plan.check)
        show_commands([(f"agentflow run {shlex.quote(str(save))}", "run this plan")], err=as_json)


def _show_remark(event: Event) -> None:
    if isinstance(event, Remark):
        say((event.text, "yellow" if event.level == "warning" else ""), err=True)


def _conduct(run: "Run", options: RunOptions) -> None:
    with showing(run.id, err=options.json) if options.dashboard else nullcontext():
        _see_through(run, options)


def _see_through(run: "Run", options: RunOptions) -> None:
    """Watch the run to its end, report it, and hand over its result if that was asked for."""
    from agentflow.api import Project

    try:
        report = wait_for(run, verbose=options.verbose, as_json=options.json)
    except KeyboardInterrupt:
        show_next(run.stored.report(), err=options.json)
        raise
    if report["status"] == "succeeded":
        if options.pr and has_changes(report):
            say("Opened ", publish_result(report), err=options.json)
        # A follow-up's branch also holds the work of the runs before it.
        if options.apply and (has_changes(report) or run.state.start.follows):
            project = Project(Path.cwd(), confirm=confirm_trust, **options.settings())
            say(apply_result(project, run.id), err=options.json)
    show_next(report, applied=options.apply and report["status"] == "succeeded", err=options.json)
    if report["status"] != "succeeded":
        raise typer.Exit(FAILED)


def wait_for(run: "Run", *, verbose: bool, as_json: bool) -> Report:
    """Show the run as it works, and then its report, after Ctrl-C too."""
    try:
        with _stopped_by_signals(run), watching(run.stored, verbose=verbose, err=as_json) as show:
            report = run.wait(show)
    except KeyboardInterrupt:
        _show_report(run.stored.report(), as_json)
        raise
    _show_report(report, as_json)
    return report


def _show_report(report: Report, as_json: bool) -> None:
    if not as_json:
        show_results(report, brief=console().is_terminal)
        return
    print_json(report)
    if report["reason"]:
        say(f"Run {report['status']}: {report['reason']}", err=True)


@contextmanager
def _stopped_by_signals(run: "Run") -> Iterator[None]:
    # A signal that is ignored, as under nohup, stays so.
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda *_: run.stored.stop_if_live())
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
