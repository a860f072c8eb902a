"""`open`, `apply` and `pr`."""

from typing import TYPE_CHECKING, Annotated

from agentflow.cli.context import open_project, run_and_tasks, runs
from agentflow.cli.event_format import Level, format_event
from agentflow.cli.options import AsJson, NoSandbox, RunArgument, argument, flag, sandbox_settings
from agentflow.cli.output import print_json, say
from agentflow.cli.streams import reserve_stdout
from agentflow.core.errors import AgentflowError
from agentflow.core.events import CheckStarted, Emit, Event, PullRequestOpened
from agentflow.core.text import headline
from agentflow.store.runs import StoredRun

if TYPE_CHECKING:
    from agentflow.api import Project


def open_result(
    run: RunArgument = None,
    task: Annotated[str | None, argument("TASK", "Open the result as of this task.")] = None,
    no_sandbox: NoSandbox = False,
) -> None:
    """The worktree has its dependencies installed. Use it as in `cd "$(agentflow open)"`. For a
    failed task you get that task's own worktree, and `retry` continues from your edits there."""
    run, tasks = (run, [task]) if task else run_and_tasks([run] if run else [])
    project = open_project(**sandbox_settings(no_sandbox))
    say(str(project.open(run, *tasks, on_event=_progress_printer())))


def apply(
    run: RunArgument = None,
    no_check: Annotated[bool, flag("--no-check", "Do not test the merged result.")] = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """If your branch has moved, the tests first run on the merged result. Nothing is changed if
    they do worse than on your branch, or if the merge conflicts or would overwrite your edits."""
    report = runs().find(run).recorded_report()
    project = open_project(**sandbox_settings(no_sandbox))
    say(apply_result(project, report["run"], check=not no_check))
    if report["status"] != "succeeded":
        say((f"The run's status is {report['status']}, so its work is incomplete.", "yellow"))


def apply_result(project: "Project", run: str, *, check: bool = True) -> str:
    return project.apply(run, check=check, on_event=_progress_printer())


def _progress_printer() -> Emit:
    named: set[str] = set()

    def show(event: Event) -> None:
        if isinstance(event, CheckStarted) and event.command not in named:
            named.add(event.command)
            running = f"Running `{headline(event.command)}`"
            say(("Installing dependencies" if event.kind == "setup" else running, "dim"), err=True)
        for line in format_event(event, Level.PROGRESS):
            say((line.text, line.style), err=True)

    return show


def pull_request(
    run: RunArgument = None,
    draft: Annotated[bool, flag("--draft", "Make it a draft even if verified.")] = False,
    as_json: AsJson = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """This pushes the run's branch. Follow-ups, retries and rebases update the same pull request.
    Commits that someone else has pushed there are merged and checked first."""
    if as_json:
        reserve_stdout()
    project = open_project(**sandbox_settings(no_sandbox))
    stored = project.runs.find(run)
    say(publish_result(project, stored, draft=draft), err=as_json)
    if as_json:
        print_json(stored.report())


def require_not_confidential(run: StoredRun) -> None:
    """`--pr` publishes a result that nobody has read, so it refuses a confidential issue."""
    if (issue := run.start().issue) and issue.confidential and not run.state().published:
        cause = f"{issue.address} is confidential, and a pull request would not be."
        cure = f"Read the result, and then open one with `agentflow pr {run.id}`."
        raise AgentflowError(cause, cure, code="issue_confidential")


def publish_result(project: "Project", run: StoredRun, *, draft: bool = False) -> str:
    """Open or update the pull request, and say which."""
    progress = _progress_printer()

    def show(event: Event) -> None:
        if not isinstance(event, PullRequestOpened):
            progress(event)

    project.pull_request(run.id, draft=draft, on_event=show)
    published = run.state().published
    assert published
    return published.summary
