"""How a run's pull request stands on the forge."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from agentflow.core.errors import InputError
from agentflow.core.events import Emit
from agentflow.engine.pull_request.related_runs import RelatedRuns
from agentflow.forges.base import PullRequest
from agentflow.forges.registry import Hosting, find_hosting, pull_request_number
from agentflow.git.repository import Repository
from agentflow.store.runs import RunStore, StoredRun

FindPullRequest = Callable[[str], PullRequest | None]


@dataclass(frozen=True)
class RemoteState:
    related: RelatedRuns
    hosting: Hosting
    user_branch: str  # The one that the work builds on.
    pull: PullRequest | None  # The last that the work had, open or not.
    find_pull_request: FindPullRequest  # It asks the forge about each branch only once.

    @classmethod
    def read(cls, repo: Repository, store: RunStore, run: StoredRun, emit: Emit) -> "RemoteState":
        related = RelatedRuns.of(store, run)
        is_rebased = any(
            one.start.base != store.find(one.start.run).start().base for one in related.chain
        )
        started_on = None if is_rebased else related.chain[0].start.started_on
        branch = started_on or repo.current_branch()
        address = related.published.address if related.published else related.chain[-1].pull_request
        hosting = find_hosting(repo, emit, branch, address)
        find = cache(hosting.forge.find_pull_request)
        if address:
            pull = hosting.forge.pull_request(pull_request_number(address))
            return cls(related, hosting, branch, pull, find)
        return cls(related, hosting, branch, _unrecorded(related, find), find)

    def open_pull_request(
        self, repo: Repository, tip: str, named: str | None
    ) -> PullRequest | None:
        """None if the work needs a new one. `named` is the branch that the user gave it, if any."""
        pull = self.pull
        if not pull or pull.state == "open":
            return pull
        if pull.state == "closed":
            if named and named != pull.branch:
                return None
            cure = "Reopen it. For a new one, give a follow-up a new name with --branch."
            raise InputError(f"{pull.address} is closed.", cure, code="pull_request_closed")
        merged = repo.rev_parse(f"{pull.merged_as}^{{commit}}")
        if merged and merged != tip and repo.contains(tip, merged):
            return None
        cause = f"{pull.address} has been merged."
        cure = (
            f"Update your {pull.base} and start a new run there. A follow-up that exists already"
            " gets a new pull request after `agentflow rebase`."
        )
        raise InputError(cause, cure, code="pull_request_merged")


def _unrecorded(related: RelatedRuns, find: FindPullRequest) -> PullRequest | None:
    """A pull request that no journal has: opened by hand, or by a run that was then killed."""
    ours = {head.commit for head in related.heads}
    named = {run.start.branch: run.start.own_branch for run in reversed(related.chain)}
    for branch, is_named in named.items():
        pull = find(branch) if branch else None
        # Somebody else may have a branch of the name that the user chose.
        if pull and (pull.head in ours or not is_named):
            return pull
    return None
