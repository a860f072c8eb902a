"""`clean`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from agentflow.cli.context import config, paths, repository, runs
from agentflow.cli.format import count
from agentflow.cli.options import argument, flag
from agentflow.cli.output import say
from agentflow.cli.results import show_commands
from agentflow.cli.streams import can_ask
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.secrets import Secrets
from agentflow.executors.temporal.git_transport import remove_refs, runs_with_refs
from agentflow.git.clean import Cleaned
from agentflow.git.clean import clean as clean_git
from agentflow.git.leftovers import find_leftovers
from agentflow.git.repository import Repository
from agentflow.settings.secret_sources import find_secrets
from agentflow.store.runs import StoredRun


def clean(
    run: Annotated[str | None, argument("RUN", "Clean only this run.")] = None,
    purge: Annotated[bool, flag("--purge", "Delete the saved work too.")] = False,
    yes: Annotated[bool, flag("--yes", "Do not ask before a purge.", "-y")] = False,
) -> None:
    """Live runs are left alone. Work is first saved under refs/agentflow/, so that diff, apply
    and resume still work."""
    # Leftovers are found in git, not in a run's own files, so a damaged run is cleaned too.
    chosen = [runs().find(run)] if run else list(map(StoredRun, sorted(paths().runs.glob("*/"))))
    if not chosen or not (paths().root / ".git").exists():
        say("There is nothing to clean.")
        return
    repo = repository()
    found = find_leftovers(repo, (stored.id for stored in chosen))
    dirty = {*found.with_worktrees, *found.branches}
    dirty.update(found.with_saved_work if purge or run else ())
    dirty.update(runs_with_refs(repo.paths.runs))
    if not (chosen := [stored for stored in chosen if stored.id in dirty]):
        say("There is nothing to clean.")
        return
    for stored in runs().all():
        if stored.id in dirty:
            stored.recorded_report()  # Reading it names any file that is damaged.
    question = f"Drop for good all that you have not applied of {count(len(chosen), 'run')}?"
    if purge and not yes and can_ask() and not typer.confirm(question, err=True):
        raise AgentflowError("Nothing was removed.", code="declined")
    if found.with_worktrees and not purge:
        repo.secrets = _secrets()
    results = []
    for stored in chosen:
        if stored.live:
            say(f"Run {stored.id} is live, so it is left alone.")
        else:
            branch = found.branches.get(stored.id, f"agentflow/{stored.id}")
            results.append(_clean_run(repo, stored, branch, purge=purge))
    _show_cleaned(results)
    if failures := [failure for result in results for failure in result.failures]:
        cure = "Fix that, then run `agentflow clean` again."
        raise AgentflowError("\n".join(failures), cure, code="clean_failed")


def _secrets() -> Secrets:
    """Files that hold a secret are saved outside git. Faulty settings must not stop `clean`."""
    try:
        return config(ask=False).secrets
    except InputError:
        return find_secrets(paths().root, os.environ, {})


def _clean_run(repo: Repository, stored: StoredRun, branch: str, *, purge: bool) -> Cleaned:
    try:
        with stored.lock():
            _clean_remote(repo, stored.folder)
            named = stored.recorded_report()["branch"]
            return clean_git(repo, stored.id, branch, purge=purge, named=named)
    except (AgentflowError, OSError) as error:
        return Cleaned(failures=[f"Run {stored.id} could not be cleaned. {error}"])


def _clean_remote(repo: Repository, run_folder: Path) -> None:
    try:
        if removed := remove_refs(repo, run_folder):
            say(f"Removed {count(removed, 'ref')} of run {run_folder.name} from its remote.")
    except AgentflowError as error:
        say((f"Run {run_folder.name} keeps its refs on the remote. {error}", "yellow"), err=True)


def _show_cleaned(results: list[Cleaned]) -> None:
    worktrees = sum(len(result.worktrees) for result in results)
    branches = sum(len(result.branches) for result in results)
    say(f"Removed {count(worktrees, 'worktree')} and {count(branches, 'branch', 'branches')}.")
    if dropped := sum(len(result.dropped) for result in results):
        say(f"Dropped {count(dropped, 'saved ref')}.")
    for branch in (branch for result in results for branch in result.kept):
        say(f"Kept {branch}, since it is checked out.")
    if folders := [folder for result in results for folder in result.folders]:
        say("Files that are too large for git, or may hold a secret, are saved in:")
        for folder in folders:
            say("  ", folder)
    if saved := [ref for result in results for ref in result.saved]:
        say("Work that your branches lack is saved:")
        for ref in saved:
            say("  ", ref)
        show_commands([(f"git branch NAME {saved[0]}", "get it back")])
