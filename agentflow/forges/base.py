"""What agentflow asks of a forge, and what it gets back."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

from agentflow.core.pull_requests import IssueLink

DELETED_USER = "ghost"  # Both forges show every deleted account under this one name.


@dataclass(frozen=True, kw_only=True)
class Comment:
    id: str
    author: str
    text: str
    address: str
    by_writer: bool  # Its author can write to the repository.
    internal: bool = False  # Not everyone who can read the pull request may read it.


@dataclass(frozen=True, kw_only=True)
class Issue:
    link: IssueLink
    text: str
    is_open: bool
    comments: list[Comment]


@dataclass(frozen=True, kw_only=True)
class Lines:
    """What a review comment is about. The forge gives either a `hunk` or a `commit`."""

    path: str
    first: int | None = None  # None, like `last`, for the whole file.
    last: int | None = None
    hunk: str = ""  # A diff that ends with the last line.
    commit: str = ""  # The commit whose file has these lines.


@dataclass(frozen=True, kw_only=True)
class Thread:
    id: str | None  # None for a comment that takes no replies of its own.
    comments: list[Comment]
    lines: Lines | None = None


@dataclass(frozen=True, kw_only=True)
class FailedCheck:
    id: str
    name: str
    address: str
    log: str  # That of the step that failed, where the forge tells steps apart.


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    number: int
    address: str
    state: Literal["open", "closed", "merged"]
    author: str
    title: str
    text: str
    draft: bool
    branch: str
    base: str  # The branch that it goes into.
    head: str  # Its last commit.
    merged_as: str | None
    node: str = ""  # Its id in GitHub's GraphQL API.


class Forge(Protocol):
    """One repository on a forge. Making one checks the login, and that the repository exists."""

    project: str  # Where pull requests go, such as `team/shop`.
    default_branch: str
    templates: tuple[str, ...]  # Patterns for the path of its template, the preferred one first.

    def issue(self, project: str, number: int) -> Issue | None: ...

    def pull_request(self, number: int) -> PullRequest: ...

    def find_pull_request(self, branch: str) -> PullRequest | None:
        """The open one from this branch."""

    def create(self, branch: str, base: str, title: str, text: str, draft: bool) -> PullRequest: ...

    def update(self, pull: PullRequest, title: str, text: str, draft: bool) -> None: ...

    def open_threads(self, pull: PullRequest) -> Iterator[Thread]: ...

    def failed_checks(self, pull: PullRequest) -> Iterator[FailedCheck]: ...

    def reply(self, pull: PullRequest, thread: str | None, text: str) -> None: ...
