"""Finds what would stop a pull request, before any work is paid for."""

from agentflow.core.commands import Deploy, Rebase, RunFlow, StartCommand
from agentflow.core.errors import InputError
from agentflow.core.events import Emit
from agentflow.engine.pull_request.remote import RemoteState
from agentflow.forges.registry import find_hosting
from agentflow.git.repository import Repository
from agentflow.store.runs import RunStore


def require_publishable(
    repo: Repository, store: RunStore, command: StartCommand, emit: Emit
) -> None:
    if not repo.rev_parse("HEAD"):
        cause = "A pull request needs a branch to go into, and there is no commit."
        raise InputError(cause, "Commit and push something first.", code="no_commit")
    match command:
        # A rebase is how work gets a new pull request after the first has been merged.
        case Deploy(follows=None) | RunFlow() | Rebase():
            find_hosting(repo, emit, repo.current_branch())
            return
        case Deploy():
            stored, named = store.find(command.follows), command.branch
        case _:
            stored, named = store.find(command.run), None
    start = stored.start()
    tip = repo.tip(start.branch or "") or ""
    named = named or (start.own_branch and start.branch)
    RemoteState.read(repo, store, stored, emit).open_pull_request(repo, tip, named)
