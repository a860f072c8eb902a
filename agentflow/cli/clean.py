"""`clean`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentflow.cli.output import say
from agentflow.cli.results import show_commands
from agentflow.cli.streams import can_ask
from agentflow.cli.words import count
from agentflow.cli.workplace import repository, runs
from agentflow.core.errors import AgentflowError

if TYPE_CHECKING:
    from agentflow.workspace.clean import Cleaned
    from agentflow.workspace.repository import Repository


def clean(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="Only this run.")] = None,
    purge: Annotated[bool, typer.Option("--purge", help="Drop the saved work too.")] = False,
    yes: Annotated[bool, typer.Option("-y", "--yes", help="Do not ask before a purge.")] = False,
) -> None:
    """Live runs are spared. Work is first saved under refs/agentflow/, so that diff, apply and
    resume still work."""
    from agentflow.workspace.clean import clean

    chosen = [runs().find(run)] if run else runs().all()
    branches = {stored: branch for stored in chosen if (branch := stored.report()["branch"])}
    if not branches:
        say("There is nothing to clean.")
        return
    repo = repository()
    question = f"Drop for good all that you have not applied of {count(len(branches), 'run')}?"
    if purge and not yes and can_ask() and not typer.confirm(question, err=True):
        raise AgentflowError("Nothing was removed.")
    results = []
    for stored, branch in branches.items():
        if stored.live:
            say(f"Run {stored.id} is live, so it is left alone.")
            continue
        with stored.claim():
            _clean_remote(repo, stored.folder)
            results.append(clean(repo, stored.id, branch, purge=purge))
    _show_cleaned(results)


def _clean_remote(repo: "Repository", run_folder: Path) -> None:
    from agentflow.remote.courier import remove_refs

    try:
        if removed := remove_refs(repo, run_folder):
            say(f"Removed {count(removed, 'ref')} of run {run_folder.name} from its remote.")
    except AgentflowError as error:
        say((f"Run {run_folder.name} keeps its refs on the remote. {error}", "yellow"), err=True)


def _show_cleaned(results: "list[Cleaned]") -> None:
    worktrees = sum(len(result.worktrees) for result in results)
    branches = sum(len(result.branches) for result in results)
    say(f"Removed {count(worktrees, 'worktree')} and {count(branches, 'branch', 'branches')}.")
    if dropped := sum(len(result.dropped) for result in results):
        say(f"Dropped {count(dropped, 'saved ref')}.")
    for branch in (branch for result in results for branch in result.kept):
        say(f"Kept {branch}, since it is checked out.")
    if saved := [ref for result in results for ref in result.saved]:
        say("Work that your branches lack is saved:")
        for ref in saved:
            say("  ", ref)
        show_commands([(f"git branch NAME {saved[0]}", "get it back")])
