"""`deploy`, `run` and `resume`."""

import shlex
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentflow.cli.changes import apply_result, publish_result, require_not_confidential
from agentflow.cli.context import open_project
from agentflow.cli.error_handler import FAILED, UsageError
from agentflow.cli.event_format import print_remark
from agentflow.cli.inputs import FlowArgument, FlowOption, flow_file, read_given, read_inputs
from agentflow.cli.options import RunArgument, RunOptions, argument, flag, option, with_run_options
from agentflow.cli.output import console, print_json, say
from agentflow.cli.plans import plan_as_json, show_plan
from agentflow.cli.results import has_changes, show_commands, show_next, show_outcome
from agentflow.cli.serve import serve_dashboard
from agentflow.cli.streams import can_ask, reserve_stdout
from agentflow.cli.watch import stopped_by_signals, watching
from agentflow.core.commands import Deploy, Resume, RunFlow, StartCommand, nothing_to_do
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.report import Report

if TYPE_CHECKING:
    from agentflow.api import Project, Run

_TASK = option("TASK", "What to do. Give - to read stdin, or @FILE to read a file.", "-t", "--task")
_Images = Annotated[list[str] | None, option("FILE", "Attach an image to the task.", "--image")]
_Branch = Annotated[
    str | None, option("NAME", "The result's branch. Default: agentflow/RUN.", "--branch")
]


@with_run_options
def deploy(
    options: RunOptions,
    task: Annotated[str | None, _TASK] = None,
    run: Annotated[str | None, argument("RUN", "With --continue: the run to follow up.")] = None,
    follow_up: Annotated[
        bool, flag("--continue", "Build on the branch, conversation and options of RUN.")
    ] = False,
    issues: Annotated[
        list[str] | None,
        option(
            "NUMBER|URL", "Take the task from an issue. Repeat it to start several runs.", "--issue"
        ),
    ] = None,
    from_pr: Annotated[
        bool, flag("--from-pr", "With --continue: address review comments and failed checks.")
    ] = False,
    team: Annotated[str | None, option("FILE", "A team file to use.", "-c", "--config")] = None,
    images: _Images = None,
    branch: _Branch = None,
    dry_run: Annotated[bool, flag("--dry-run", "Only show the plan.")] = False,
    save: Annotated[Path | None, option("FILE", "With --dry-run: write it as a flow file.")] = None,
) -> None:
    """Give the task with -t, --issue or --from-pr. Your checkout stays as it is until you apply
    the result."""
    issues = issues or []
    if task is None and not (issues or from_pr):
        raise UsageError("The task goes after -t.", 'For example: agentflow deploy -t "Add search"')
    if run and not follow_up:
        raise UsageError(f"Unexpected argument {run!r}.", 'Quote the whole task: -t "TASK".')
    if save and not dry_run:
        raise UsageError("--save writes the plan of a dry run.", "Add --dry-run.")
    if dry_run and follow_up:
        raise UsageError("--dry-run cannot plan a follow-up.", "Use --review-plan with --continue.")
    if from_pr and (issues or not follow_up):
        raise UsageError("--from-pr goes with --continue, and not with --issue.")
    if len(issues) > 1 and (follow_up or dry_run or branch):
        raise UsageError("--continue, --dry-run and --branch take one issue at most.")
    if save and issues:
        raise UsageError("A flow file cannot hold an issue.", "Use --review-plan with --issue.")
    follows, text = (run or "") if follow_up else None, "" if task is None else read_given(task)
    issue = issues[0] if issues else None
    command = Deploy(text, team, tuple(images or ()), follows, branch, issue, from_pr)
    if dry_run:
        _plan_only(command, options, save)
    elif len(issues) > 1:
        from agentflow.cli.issues import show_issues

        project = _project(options, command)
        runs = project.deploy_issues(
            issues, text, team=team, images=command.images, on_event=print_remark
        )
        show_issues(project, runs, options)
    else:
        start_and_show(command, options)


@with_run_options
def run(
    options: RunOptions,
    file: FlowArgument = None,
    config: FlowOption = None,
    inputs: Annotated[str | None, option("JSON", "The flow's inputs, as JSON or @FILE.")] = None,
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
    """The run keeps its settings, except for the options given here."""
    start_and_show(Resume(run), options)


def _project(options: RunOptions, command: StartCommand) -> "Project":
    if options.json:
        reserve_stdout()
    if options.dashboard:
        from agentflow.server.app import given_token

        given_token(Path.cwd())  # A refusal must come before the run exists.
    attended = can_ask() or options.dashboard
    project = open_project(attended=attended, **options.settings())
    if options.pr:
        project.check_pull_request(command, print_remark)
    return project


def _plan_only(command: Deploy, options: RunOptions, save: Path | None) -> None:
    from agentflow.flows.save import save_flow

    project = _project(options, command)
    if save and (save.is_dir() or not save.parent.is_dir()):
        cause = f"The plan cannot be saved as {save}."
        raise InputError(cause, "Name a file in a folder that exists.", code="cannot_write")
    with console(err=True).status("Planning"):
        plan = project.plan(
            command.task,
            team=command.team,
            images=command.images,
            issue=command.issue,
            on_event=print_remark,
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
    project, err = _project(options, command), options.json
    run = project.start(command, print_remark)  # The work is done below, while `wait_for` waits.
    if not run.has_work:
        say((nothing_to_do(command, run.id), "yellow"), err=True)
    with serve_dashboard(run.id, err=err) if options.dashboard else nullcontext():
        # As JSON there is one report, which must hold the pull request's address.
        holds_back = options.json and options.pr
        try:
            report = wait_for(
                run, verbose=options.verbose, as_json=options.json, show=not holds_back
            )
            # A follow-up's branch also holds the work of the runs before it.
            has_result = has_changes(report) or run.state.start.follows
            if report["status"] == "succeeded" and options.pr and (has_result or report["pr"]):
                say(_publish(project, run), err=err)
                report = run.stored.report()  # Others' commits may have changed the verdict.
        except KeyboardInterrupt:
            show_next(run.stored.report(), err=err)
            raise
        finally:
            if holds_back:
                _show_report(run.stored.report(), as_json=True)
        if report["status"] != "succeeded":
            show_next(report, err=err)
            raise typer.Exit(FAILED)
        if options.apply and has_result:
            say(apply_result(project, run.id), err=err)
        show_next(report, applied=options.apply, pushed=options.pr, err=err)


def _publish(project: "Project", run: "Run") -> str:
    require_not_confidential(run.stored)
    try:
        return publish_result(project, run.stored)
    except InputError as error:
        if error.code == "nothing_to_propose":
            return error.cause
        # The exit status of bad input would say that nothing was started.
        raise AgentflowError(error.cause, error.cure, code=error.code) from None


def wait_for(run: "Run", *, verbose: bool, as_json: bool, show: bool = True) -> Report:
    """Show the run as it works, and then with `show` its report, after Ctrl-C too."""
    stored = [run.stored]
    try:
        with stopped_by_signals(stored), watching(stored, verbose=verbose, err=as_json) as [to]:
            report = run.wait(to)
    except KeyboardInterrupt:
        if show:
            _show_report(run.stored.report(), as_json)
        raise
    if show:
        _show_report(report, as_json)
    return report


def _show_report(report: Report, as_json: bool) -> None:
    if as_json:
        print_json(report)
    show_outcome(report, as_json=as_json)
