"""The requests of runs that start from issues."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from agentflow.core.errors import InputError
from agentflow.core.events import Emit
from agentflow.forges.registry import find_hosting
from agentflow.forges.requests import ForgeRequest, issue_request
from agentflow.git.repository import Repository
from agentflow.store.runs import RunStore


def read_issues(
    repo: Repository, store: RunStore, names: Sequence[int | str], words: str, emit: Emit
) -> list[ForgeRequest]:
    hosting = find_hosting(repo, emit, repo.current_branch())
    issues = map(hosting.issue, map(str, names))
    requests = {issue.link.address: issue_request(issue, words) for issue in issues}
    for address, run, pull in _published(store, requests):
        text = f"Run {run} has opened {pull} for this issue. `--continue {run}` adds to that one."
        requests[address].warnings.append(text)
    return [*requests.values()]


def _published(store: RunStore, issues: Collection[str]) -> Iterator[tuple[str, str, str]]:
    """For each of these issues that has a pull request: its address, the run and that address."""
    for run in store.all():
        with suppress(InputError):
            issue = run.start().issue
            if issue and issue.address in issues and (pull := run.recorded_report()["pr"]):
                yield issue.address, run.id, pull
