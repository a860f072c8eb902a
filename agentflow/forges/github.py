"""GitHub and GitHub Enterprise, through `gh`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from agentflow.core.pull_requests import IssueLink
from agentflow.forges.base import (
    DELETED_USER,
    Comment,
    FailedCheck,
    Issue,
    Lines,
    PullRequest,
    Thread,
)
from agentflow.forges.client import ApiClient, Program


def _named_project(environ: Mapping[str, str]) -> tuple[str, str] | None:
    if not (found := re.fullmatch(r"(?:([^/]+)/)?([^/]+/[^/]+)", environ.get("GH_REPO", ""))):
        return None
    return found[1] or GH.named_host(environ) or "github.com", found[2]


GH: Program = Program(
    name="gh",
    public_hosts=r"github\.com|.+\.ghe\.com",
    host_variables=("GH_HOST",),
    print_token=("auth", "token", "--hostname"),
    missing_code="gh_missing",
    login_code="gh_not_logged_in",
    named_project=_named_project,
)

# Only GraphQL says whether a thread is resolved, and only it can change a draft.
_PAGE = "pageInfo { hasNextPage endCursor }"
_WRITTEN = "fullDatabaseId url body state isMinimized author { login }"
_COMMENTS = f"""{_PAGE} nodes {{
  {_WRITTEN} diffHunk pullRequestReview {{ authorCanPushToRepository }} }}"""
_THREADS = f"""query Threads($id: ID!, $after: String) {{ node(id: $id) {{ ... on PullRequest {{
  page: reviewThreads(first: 50, after: $after) {{ {_PAGE} nodes {{
    id isResolved path originalStartLine originalLine comments(first: 50) {{ {_COMMENTS} }}
  }} }} }} }} }}"""
_MORE_COMMENTS = f"""query Comments($id: ID!, $after: String) {{ node(id: $id) {{
  ... on PullRequestReviewThread {{
    page: comments(first: 100, after: $after) {{ {_COMMENTS} }} }} }} }}"""
_REVIEWS = f"""query Reviews($id: ID!, $after: String) {{ node(id: $id) {{ ... on PullRequest {{
  page: reviews(first: 100, after: $after) {{
    {_PAGE} nodes {{ {_WRITTEN} authorCanPushToRepository }} }} }} }} }}"""
_TO_DRAFT = """mutation ToDraft($id: ID!) {
  convertPullRequestToDraft(input: {pullRequestId: $id}) { clientMutationId } }"""
_TO_READY = """mutation ToReady($id: ID!) {
  markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }"""
_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.M)


class GitHub:
    templates: tuple[str, ...] = (
        *(rf"{folder}pull_request_template(\.md|\.txt)?" for folder in (r"\.github/", "", "docs/")),
        r"(\.github/|docs/)?pull_request_template/[^/]+\.md",
    )

    def __init__(self, api: ApiClient, project: str, fork: str) -> None:
        """Branches are pushed to `fork`, which may be `project` itself."""
        self._api = api
        found = {name: api.repository(f"repos/{quote(name)}", name) for name in {project, fork}}
        self.project: str = found[project]["full_name"]
        self.default_branch: str = found[project]["default_branch"]
        self._fork: str = found[fork]["full_name"]
        self._path = f"repos/{quote(self.project)}"
        self._writers: dict[tuple[str, str], bool] = {}

    def issue(self, project: str, number: int) -> Issue | None:
        found = self._api.get(f"repos/{quote(project)}/issues/{number}", none_for=(404, 410))
        if not found or "pull_request" in found:
            return None
        # An issue that was transferred has another repository and number.
        project, number = "/".join(found["repository_url"].split("/")[-2:]), found["number"]
        link = IssueLink(
            address=found["html_url"],
            project=project,
            number=number,
            title=found["title"],
            author=_login(found["user"]),
        )
        text, comments = found.get("body") or "", list(self._comments(project, number))
        return Issue(link=link, text=text, is_open=found["state"] == "open", comments=comments)

    def pull_request(self, number: int) -> PullRequest:
        return self._pull(self._api.get(f"{self._path}/pulls/{number}"))

    def find_pull_request(self, branch: str) -> PullRequest | None:
        query = urlencode({"state": "open", "head": self._head(branch)})
        return next(map(self._pull, self._api.get(f"{self._path}/pulls?{query}")), None)

    def create(self, branch: str, base: str, title: str, text: str, draft: bool) -> PullRequest:
        body = {"title": title, "body": text, "base": base, "draft": draft, "head": branch}
        if self._fork != self.project:
            body |= {"head": self._head(branch), "head_repo": self._fork}
        return self._pull(self._api.send("POST", f"{self._path}/pulls", body))

    def update(self, pull: PullRequest, title: str, text: str, draft: bool) -> None:
        if draft != pull.draft:
            self._graphql(_TO_DRAFT if draft else _TO_READY, id=pull.node)
        self._api.send("PATCH", f"{self._path}/pulls/{pull.number}", {"title": title, "body": text})

    def open_threads(self, pull: PullRequest) -> Iterator[Thread]:
        node = pull.node
        for thread in self._nodes(_THREADS, node):
            if thread["isResolved"] or not thread["comments"]["nodes"]:
                continue
            written = list(self._nodes(_MORE_COMMENTS, thread["id"], thread["comments"]))
            first, last = thread["originalStartLine"], thread["originalLine"]
            hunk = written[0]["diffHunk"]
            yield Thread(
                id=written[0]["fullDatabaseId"],
                comments=[
                    self._reviewed(one, one["pullRequestReview"])
                    for one in written
                    if one["state"] != "PENDING" and not one["isMinimized"]
                ],
                lines=Lines(path=thread["path"], first=first or last, last=last, hunk=hunk),
            )
        for review in self._nodes(_REVIEWS, node):
            if review["state"] in ("CHANGES_REQUESTED", "COMMENTED") and not review["isMinimized"]:
                yield Thread(id=None, comments=[self._reviewed(review, review)])
        for comment in self._comments(self.project, pull.number):
            yield Thread(id=None, comments=[comment])

    def failed_checks(self, pull: PullRequest) -> Iterator[FailedCheck]:
        commit = f"{self._path}/commits/{pull.head}"
        for run in self._api.items(f"{commit}/check-runs", "check_runs"):
            if run["conclusion"] in ("failure", "timed_out"):
                address, log = run["html_url"] or pull.address, self._log(run)
                yield FailedCheck(id=str(run["id"]), name=run["name"], address=address, log=log)
        for status in self._api.items(f"{commit}/status", "statuses"):
            if status["state"] in ("failure", "error"):
                yield FailedCheck(
                    id=f"status-{status['id']}",
                    name=status["context"],
                    address=status["target_url"] or pull.address,
                    log=status["description"] or "",
                )

    def reply(self, pull: PullRequest, thread: str | None, text: str) -> None:
        place = f"pulls/{pull.number}/comments/{thread}/replies"
        place = place if thread else f"issues/{pull.number}/comments"
        self._api.send("POST", f"{self._path}/{place}", {"body": text})

    def _head(self, branch: str) -> str:
        return f"{self._fork.partition('/')[0]}:{branch}"

    def _pull(self, found: Any) -> PullRequest:
        return PullRequest(
            number=found["number"],
            node=found["node_id"],
            address=found["html_url"],
            state="merged" if found["merged_at"] else found["state"],
            author=_login(found["user"]),
            title=found["title"],
            text=found["body"] or "",
            draft=found.get("draft", False),
            branch=found["head"]["ref"],
            base=found["base"]["ref"],
            head=found["head"]["sha"],
            merged_as=found["merge_commit_sha"] if found["merged_at"] else None,
        )

    def _comments(self, project: str, number: int) -> Iterator[Comment]:
        for one in self._api.items(f"repos/{quote(project)}/issues/{number}/comments"):
            author, is_owner = _login(one["user"]), one.get("author_association") == "OWNER"
            yield Comment(
                id=f"comment-{one['id']}",
                author=author,
                text=one.get("body") or "",
                address=one["html_url"],
                by_writer=is_owner or self._can_write(project, author),
            )

    def _can_write(self, project: str, login: str) -> bool:
        """Whether the user can push. A member or a collaborator may only be able to read.

        GitHub gives this answer only to a login that can push.
        """
        if (project, login) not in self._writers:
            path = f"repos/{quote(project)}/collaborators/{quote(login)}/permission"
            found = self._api.get(path, none_for=(403, 404)) or {}
            self._writers[project, login] = found.get("permission") in ("admin", "write")
        return self._writers[project, login]

    def _reviewed(self, written: Any, review: Any) -> Comment:
        return Comment(
            id=f"review-{written['fullDatabaseId']}",
            author=_login(written["author"]),
            text=written["body"],
            address=written["url"],
            by_writer=bool(review and review["authorCanPushToRepository"]),
        )

    def _log(self, run: Any) -> str:
        is_job = (run["app"] or {}).get("slug") == "github-actions"
        if is_job and (log := self._api.log(f"{self._path}/actions/jobs/{run['id']}/logs")):
            return _failed_step(_TIMESTAMP.sub("", log))
        lines = [run["output"][part] for part in ("title", "summary", "text")]
        if run["output"]["annotations_count"]:
            notes = self._api.items(f"{self._path}/check-runs/{run['id']}/annotations")
            lines += [f"{note['path']}:{note['start_line']}: {note['message']}" for note in notes]
        return "\n".join(filter(None, lines))

    def _nodes(self, query: str, node: str, page: Any = None) -> Iterator[Any]:
        """Those of every page. `page` is the first, if another query has given it."""
        after = None
        for _ in self._api.page_numbers():
            page = page or self._graphql(query, id=node, after=after)["node"]["page"]
            yield from filter(None, page["nodes"])
            if not page["pageInfo"]["hasNextPage"]:
                return
            page, after = None, page["pageInfo"]["endCursor"]

    def _graphql(self, query: str, **variables: object) -> Any:
        answer = self._api.send("POST", "graphql", {"query": query, "variables": variables})
        if errors := answer.get("errors"):
            raise self._api.failure(" ".join(error["message"] for error in errors))
        return answer["data"]


def _login(user: Any) -> str:
    return str(user["login"]) if user else DELETED_USER


def _failed_step(log: str) -> str:
    """The first step with an error, up to its last one. What follows that is the clean-up."""
    steps = re.split(r"^(?=##\[group\]Run )", log, flags=re.M)
    failed = next((step for step in steps if "##[error]" in step), None)
    if not failed:
        return log
    before, _, after = failed.rpartition("##[error]")
    text = before + "##[error]" + after.partition("\n")[0]
    return re.sub(r"##\[(end)?group\]", "", text)
