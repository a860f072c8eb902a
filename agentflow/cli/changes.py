"""`diff` and `apply`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from agentflow.cli.output import console, say, text
from agentflow.cli.results import caveats, has_changes
from agentflow.cli.workplace import RunArgument, repository, runs
from agentflow.core.errors import InputError
from agentflow.core.state import Report, base_and_branch
from agentflow.core.text import headline

if TYPE_CHECKING:
    pass

_DIFF_STYLES = (
    (("diff --git ", "+++ ", "--- "), "bold"),
    ("@@", "cyan"),
    ("+", "green"),
    ("-", "red"),
)


def diff(
    run: RunArgument = None,
    stat: Annotated[bool, typer.Option("--stat", help="Only list the files.")] = False,
) -> None:
    """Piped, it is a patch that `git apply` takes."""
    report = runs().find(run).report()
    base, branch = base_and_branch(report)
    repo = repository()
    tip = repo.require_tip(branch) if has_changes(report) else repo.tip(branch)
    if not tip or tip == base:
        say("The run has changed nothing.", err=True)
    elif stat:
        say(repo.diff(base, tip, stat=True).rstrip())
    elif sys.stdout.isatty():
        lines = repo.diff(base, tip).removesuffix("\n").split("\n")
        coloured = ((line.removesuffix("\r") + "\n", _diff_style(line)) for line in lines)
        console().print(text(*coloured), soft_wrap=True, end="")
    else:
        patch = repo.git.run("diff-tree", "-r", "-M", "--binary", base, tip, "--")
        sys.stdout.buffer.write(patch.data)


def _diff_style(line: str) -> str:
    return next((style for starts, style in _DIFF_STYLES if line.startswith(starts)), "")


def apply(run: RunArgument = None) -> None:
    """It changes nothing if it would overwrite your own changes, or conflict."""
    stored = runs().find(run)
    if stored.live:
        raise InputError(f"Run {stored.id} is still running.", "Wait for it, or `agentflow stop`.")
    report = stored.report()
    say(apply_result(report))
    if report["status"] != "succeeded":
        say((f"The run's status is {report['status']}, so its work is not whole.", "yellow"))


def apply_result(report: Report) -> str:
    from agentflow.workspace.apply import apply

    return apply(repository(), *base_and_branch(report))


def publish_result(report: Report) -> str:
    """Open a pull request, and give its address."""
    from agentflow.workspace.publish import open_pull_request

    tasks = [f"- **{task['id']}**: {headline(task['summary'], 200)}" for task in report["tasks"]]
    body = "\n\n".join([report["answer"], "\n".join(tasks), "\n\n".join(caveats(report))])
    return open_pull_request(repository(), report["branch"], headline(report["goal"]), body.strip())
