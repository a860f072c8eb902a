"""`deploy`, `run` and `resume`."""

import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentflow.cli.changes import apply_result, publish_result
from agentflow.cli.context import confirm_trust, repository
from agentflow.cli.error_handler import FAILED, UsageError
from agentflow.cli.event_format import print_remark
from agentflow.cli.inputs import FlowArgument, FlowOption, flow_file, read_given, read_inputs
from agentflow.cli.options import RunArgument, RunOptions, argument, flag, option, with_run_options
from agentflow.cli.output import console, print_json, say
from agentflow.cli.plans import plan_as_json, show_plan
from agentflow.cli.results import has_changes, show_commands, show_next, show_results
from agentflow.cli.serve import serve_dashboard
from agentflow.cli.streams import can_ask, reserve_stdout
from agentflow.cli.watch import watching
from agentflow.core.commands import Deploy, Resume, RunFlow, StartCommand, nothing_to_do
from agentflow.core.errors import InputError
from agentflow.core.report import Report

if TYPE_CHECKING:
    from agentflow.api import Project, Run

_TASK = option("TASK", "What to do. - is stdin, @FILE a file.", "-t", "--task")
_Images = Annotated[list[str] | None, option("FILE", "Attach a picture to the task.", "--image")]
_Branch = Annotated[str | None, option("NAME", "The result's branch (agentflow/RUN).", "--branch")]


@with_run_options
def deploy(
    options: RunOptions,
    task: Annotated[str | None, _TASK] = None,
    run: Annotated[str | None, argument("RUN", "With --continue: the run to follow up.")] = None,
    follow_up: Annotated[
        bool, flag("--continue", "Go on from the branch, conversation and options of RUN.")
    ] = False,
    team: Annotated[str | None, option("FILE", "A team's file.", "-c", "--config")] = None,
    images: _Images = None,
    branch: _Branch = None,
    dry_run: Annotated[bool, flag("--dry-run", "Only show the plan.")] = False,
    save: Annotated[Path | None, option("FILE", "With --dry-run: write it as a flow file.")] = None,
) -> None:
    """Give the task with -t. Your checkout stays as it is until you apply the result."""
    if task is None:
        raise UsageError("The task goes after -t.", 'For example: agentflow deploy -t "Add search"')
    if run and not follow_up:
        raise UsageError(f"Unexpected argument {run!r}.", 'Quote the whole task: -t "TASK".')
    if save and not dry_run:
        raise UsageError("--save writes the plan of a dry run.", "Add --dry-run.")
    if dry_run and follow_up:
        raise UsageError("--dry-run cannot plan a follow-up.", "Use --review-plan with --continue.")
    follows = (run or "") if follow_up else None
    command = Deploy(read_given(task), team, tuple(images or ()), follows, branch)
    if dry_run:
        _plan_only(command, options, save)
    else:
        start_and_show(command, options)


@with_run_options
def run(
    options: RunOptions,
    file: FlowArgument = None,
    config: FlowOption = None,
    inputs: Annotated[str | None, option("JSON", "The flow's inputs, or @FILE.")] = None,
    task: Annotated[str | None, _TASK] = None,
    images: _Images = None,
    branch: _Branch = None,
) -> None:
    """A file that lists tasks runs as written. One that describes a team needs -t."""
    path, values = flow_file(file, config), read_inputs(inputs)
    goal = None if task is None else read_given(task)
    start_and_show(RunFlow(str(path), values, goal, tuple(images or ()), branch), options)


@with_run_options
def resume(options: RunOptions, run: RunArgument = None) -> None:
    """It keeps the settings that it began with, except for the options given here."""
    start_and_show(Resume(run), options)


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
    attended = can_ask() or options.dashboard
    return Project(Path.cwd(), confirm=confirm_trust, attended=attended, **options.settings())


def _plan_only(command: Deploy, options: RunOptions, save: Path | None) -> None:
    from agentflow.flows.save import save_flow

    project = _project(options)
    if save and (save.is_dir() or not save.parent.is_dir()):
        cause = f"The plan cannot be saved as {save}."
        raise InputError(cause, "Name a file in a folder that exists.", code="cannot_write")
    with console(err=True).status("Planning"):
        plan = project.plan(
            command.task, team=command.team, images=command.images, on_event=print_remark
        )
    if options.json:
        print_json(plan_as_json(plan.tasks))
    else:
        show_plan(plan.tasks, plan.check, plan.notes)
    if save:
        save_flow(save, command.task, plan.tasks, plan.check, plan.notes)
        next_step = (f"agentflow run {shlex.quote(str(save))}", "run this plan")
        show_commands([next_step], err=options.json)


def start_and_show(command: StartCommand, options: RunOptions) -> None:
    """Show the run to its end, and then apply or publish its result if that was asked for."""
    project, err = _project(options), options.json
    run = project.start(command)  # The work is done below, while `wait_for` waits.
    if not run.has_work:
        say((nothing_to_do(command, run.id), "yellow"), err=True)
    with serve_dashboard(run.id, err=err) if options.dashboard else nullcontext():
        try:
            report = wait_for(run, verbose=options.verbose, as_json=options.json)
        except KeyboardInterrupt:
            show_next(run.stored.report(), err=err)
            raise
        if report["status"] != "succeeded":
            show_next(report, err=err)
            raise typer.Exit(FAILED)
        if options.pr and has_changes(report):
            say("Opened ", publish_result(run.stored, report), err=err)
        # A follow-up's branch also holds the work of the runs before it.
        if options.apply and (has_changes(report) or run.state.start.follows):
            say(apply_result(project, run.id), err=err)
        show_next(report, applied=options.apply, err=err)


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
