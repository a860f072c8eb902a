"""`diff`, `open`, `apply` and `pr`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from agentflow.cli.context import confirm_trust, repository, run_and_tasks, runs
from agentflow.cli.error_handler import UsageError
from agentflow.cli.event_format import Level, format_event
from agentflow.cli.options import AsJson, NoSandbox, RunArgument, argument, flag, sandbox_settings
from agentflow.cli.output import page, print_json, say, text
from agentflow.cli.streams import reserve_stdout
from agentflow.core.errors import AgentflowError
from agentflow.core.events import CheckStarted, Emit, Event, PullRequestOpened
from agentflow.core.report import base_and_branch
from agentflow.core.text import headline
from agentflow.git.command import ANY_STATUS
from agentflow.git.run_diff import APPLICABLE, READABLE, STAT, RunDiff
from agentflow.store.runs import StoredRun

if TYPE_CHECKING:
    from agentflow.api import Project
    from agentflow.git.repository import Repository

_DIFF_STYLES = (
    (("diff --git ", "+++ ", "--- "), "bold"),
    ("@@", "cyan"),
    ("+", "green"),
    ("-", "red"),
)


def diff(
    names: Annotated[
        list[str] | None, argument("RUN TASK -- PATH...", "Each may be left out.")
    ] = None,
    stat: Annotated[bool, flag("--stat", "Only list the files.")] = False,
) -> None:
    """With no task, it is what `apply` would add to your checkout now. Piped, it is a patch for
    `git apply`."""
    # The parser drops the `--`.
    paths = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    given = names or []
    run, tasks = run_and_tasks(given[: len(given) - len(paths)])
    if len(tasks) > 1:
        raise UsageError(f"Unexpected argument {tasks[1]!r}.", "Paths go after `--`.")
    store = runs()
    stored = store.find(run)
    base_and_branch(stored.recorded_report())  # A run in place may have no repository.
    found = RunDiff.of(repository(), store, stored, tasks[0] if tasks else None)
    form = STAT if stat else READABLE if sys.stdout.isatty() else APPLICABLE
    patch = found.patch(form, paths, Path.cwd())
    if form is APPLICABLE:
        sys.stdout.buffer.write(patch)
    elif stat:
        for line in patch.decode(errors="replace").splitlines():
            say(line)
    elif patch:
        lines = patch.decode(errors="replace").split("\n")[:-1]
        coloured = ((line.removesuffix("\r") + "\n", _diff_style(line)) for line in lines)
        page(text(*coloured), _pager(found.repo))
    if note := found.note or ("No change is in those paths." if paths and not patch else ""):
        say((note, "yellow"), err=True)


def _pager(repo: "Repository") -> str:
    """The command that git would use, or `cat` for none."""
    own = repo.git.run("config", "pager.diff", accept=ANY_STATUS).line
    if own.lower() in ("false", "no", "off", "0"):
        return "cat"
    if own.lower() in ("", "true", "yes", "on", "1") or "GIT_PAGER" in os.environ:
        return repo.git.run("var", "GIT_PAGER", accept=ANY_STATUS).line or "cat"
    return own


def _diff_style(line: str) -> str:
    return next((style for starts, style in _DIFF_STYLES if line.startswith(starts)), "")


def open_result(
    run: RunArgument = None,
    task: Annotated[str | None, argument("TASK", "Only as far as this task.")] = None,
    no_sandbox: NoSandbox = False,
) -> None:
    """Its dependencies are installed. Use it as in `cd "$(agentflow open)"`. For a task that has
    failed it is that task's own worktree, and `retry` goes on from your edits there."""
    from agentflow.api import Project

    run, tasks = (run, [task]) if task else run_and_tasks([run] if run else [])
    project = Project(Path.cwd(), confirm=confirm_trust, **sandbox_settings(no_sandbox))
    say(str(project.open(run, *tasks, on_event=_progress_printer())))


def apply(
    run: RunArgument = None,
    no_check: Annotated[bool, flag("--no-check", "Do not test the merged result.")] = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """If your branch has moved, it first runs the check on the merged result. It changes nothing
    if that is worse than your branch, conflicts, or would overwrite your own changes."""
    from agentflow.api import Project

    report = runs().find(run).recorded_report()
    project = Project(Path.cwd(), confirm=confirm_trust, **sandbox_settings(no_sandbox))
    say(apply_result(project, report["run"], check=not no_check))
    if report["status"] != "succeeded":
        say((f"The run's status is {report['status']}, so its work is not whole.", "yellow"))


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
    draft: Annotated[bool, flag("--draft", "Make it a draft, though it is verified.")] = False,
    as_json: AsJson = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """It pushes the run's branch. Follow-ups, retries and rebases all go to the same pull request.
    Commits that someone else has pushed there are merged and checked first."""
    from agentflow.api import Project

    if as_json:
        reserve_stdout()
    project = Project(Path.cwd(), confirm=confirm_trust, **sandbox_settings(no_sandbox))
    stored = project.runs.find(run)
    say(publish_result(project, stored, draft=draft), err=as_json)
    if as_json:
        print_json(stored.report())


def require_not_confidential(run: StoredRun) -> None:
    """For `--pr`, which publishes what nobody has read."""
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
