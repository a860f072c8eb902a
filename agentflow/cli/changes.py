"""`diff` and `apply`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from agentflow.cli.context import confirm_trust, repository, runs
from agentflow.cli.event_format import Level, format_event
from agentflow.cli.options import NoSandbox, RunArgument, flag, sandbox_settings
from agentflow.cli.output import console, say, text
from agentflow.cli.results import caveats
from agentflow.core.events import CheckStarted, Event
from agentflow.core.report import Report, base_and_branch
from agentflow.core.text import headline
from agentflow.git.apply_plan import preview, run_result

if TYPE_CHECKING:
    from agentflow.api import Project

_DIFF_STYLES = (
    (("diff --git ", "+++ ", "--- "), "bold"),
    ("@@", "cyan"),
    ("+", "green"),
    ("-", "red"),
)


def diff(
    run: RunArgument = None,
    stat: Annotated[bool, flag("--stat", "Only list the files.")] = False,
) -> None:
    """It is what `apply` would add to your checkout now. Piped, it is a patch for `git apply`."""
    store = runs()
    result = run_result(store, store.find(run))
    repo = repository()
    shown = preview(repo, result)
    before, after = shown.before, shown.after
    if stat:
        for line in repo.diff(before, after, stat=True).splitlines():
            say(line)
    elif sys.stdout.isatty():
        lines = repo.diff(before, after).split("\n")[:-1]
        coloured = ((line.removesuffix("\r") + "\n", _diff_style(line)) for line in lines)
        console().print(text(*coloured), soft_wrap=True, end="")
    else:
        patch = repo.git.run("diff-tree", "-r", "-M", "--binary", before, after, "--")
        sys.stdout.buffer.write(patch.data)
    if shown.note:
        say((shown.note, "yellow"), err=True)


def _diff_style(line: str) -> str:
    return next((style for starts, style in _DIFF_STYLES if line.startswith(starts)), "")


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
    named: set[str] = set()

    def show(event: Event) -> None:
        if isinstance(event, CheckStarted) and event.command not in named:
            named.add(event.command)
            say((f"Running `{headline(event.command)}`", "dim"), err=True)
        for line in format_event(event, Level.PROGRESS):
            say((line.text, line.style), err=True)

    return project.apply(run, check=check, on_event=show)


def publish_result(report: Report) -> str:
    """Open a pull request, and return its address."""
    from agentflow.forges.github import open_pull_request

    tasks = [f"- **{task['id']}**: {headline(task['summary'], 200)}" for task in report["tasks"]]
    parts = [report["answer"], "\n".join(tasks), *caveats(report)]
    if report["stale"]:
        parts.insert(0, f"**Not verified.** {report['reason']} What follows was written before.")
    body = "\n\n".join(parts)
    _, branch = base_and_branch(report)
    return open_pull_request(repository(), branch, headline(report["goal"]), body.strip())
