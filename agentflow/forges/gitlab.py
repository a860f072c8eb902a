"""GitLab, hosted or self-managed, through `glab`. Its merge requests are pull requests here."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from agentflow.core.pull_requests import IssueLink
from agentflow.forges.base import Comment, FailedCheck, Issue, Lines, PullRequest, Thread
from agentflow.forges.client import ApiClient, Program

GLAB = Program(
    name="glab",
    public_hosts=r"gitlab\.com",
    host_variables=("GITLAB_HOST", "GITLAB_URI", "GL_HOST"),
    print_token=("config", "get", "token", "--host"),
    missing_code="glab_missing",
    login_code="glab_not_logged_in",
)

_DEVELOPER = 30  # The lowest role that can push.
_DRAFT = re.compile(r"^\s*((draft:|\[draft\]|\(draft\))\s*)+", re.I)
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z \w{3}[ +]", re.M)
_SCRIPT = re.compile(r"section_start:\d+:step_script\S*(.*?)(section_end:\d+:step_script|\Z)", re.S)


class GitLab:
    templates: tuple[str, ...] = (
        r"\.gitlab/merge_request_templates/default\.md",
        r"\.gitlab/merge_request_templates/[^/]+\.md",
    )

    def __init__(self, api: ApiClient, project: str, fork: str) -> None:
        """Branches are pushed to `fork`, which may be `project` itself."""
        self._api = api
        api.get("user")  # A public project can be read with no login.
        found = {name: api.repository(_path(name), name) for name in {project, fork}}
        self.project: str = found[project]["path_with_namespace"]
        self.default_branch: str = found[project].get("default_branch") or "main"
        self._id, self._fork_id = found[project]["id"], found[fork]["id"]
        self._requests = f"projects/{self._id}/merge_requests"
        self._writers: dict[tuple[int, int], bool] = {}

    def issue(self, project: str, number: int) -> Issue | None:
        path = f"{_path(project)}/issues/{number}"
        if not (found := self._api.get(path, none_for=(404,))):
            return None
        link = IssueLink(
            address=found["web_url"],
            project=project,
            number=number,
            title=found["title"],
            author=found["author"]["username"],
            confidential=bool(found.get("confidential")),
        )
        notes = self._api.items(f"{path}/notes?sort=asc")
        return Issue(
            link=link,
            text=found["description"] or "",
            is_open=found["state"] == "opened",
            comments=self._comments(list(notes), found["project_id"], link.address),
        )

    def pull_request(self, number: int) -> PullRequest:
        return _pull(self._api.get(f"{self._requests}/{number}"))

    def find_pull_request(self, branch: str) -> PullRequest | None:
        query = urlencode({"state": "opened", "source_branch": branch})
        found = self._api.items(f"{self._requests}?{query}")
        return next(
            (_pull(one) for one in found if one["source_project_id"] == self._fork_id), None
        )

    def create(self, branch: str, base: str, title: str, text: str, draft: bool) -> PullRequest:
        body = {"source_branch": branch, "target_branch": base, "target_project_id": self._id}
        path = f"projects/{self._fork_id}/merge_requests"
        return _pull(self._api.send("POST", path, body | _content(title, text, draft)))

    def update(self, pull: PullRequest, title: str, text: str, draft: bool) -> None:
        self._api.send("PUT", f"{self._requests}/{pull.number}", _content(title, text, draft))

    def open_threads(self, pull: PullRequest) -> Iterator[Thread]:
        for discussion in self._api.items(f"{self._requests}/{pull.number}/discussions"):
            first = discussion["notes"][0]
            if not first.get("resolved"):
                comments = self._comments(discussion["notes"], self._id, pull.address)
                lines = _lines(first["position"]) if first.get("position") else None
                yield Thread(id=discussion["id"], comments=comments, lines=lines)

    def failed_checks(self, pull: PullRequest) -> Iterator[FailedCheck]:
        pipeline = self._api.get(f"{self._requests}/{pull.number}").get("head_pipeline")
        if not pipeline:
            return
        yield from (jobs := list(self._failed_jobs(pipeline)))
        if pipeline["status"] == "failed" and not jobs:
            name, log = f"pipeline-{pipeline['id']}", pipeline.get("yaml_errors") or ""
            yield FailedCheck(id=name, name=name, address=pipeline["web_url"], log=log)

    def reply(self, pull: PullRequest, thread: str | None, text: str) -> None:
        path = f"{self._requests}/{pull.number}/discussions/{thread}/notes"
        self._api.send("POST", path, {"body": text})

    def _failed_jobs(self, pipeline: Any) -> Iterator[FailedCheck]:
        project = f"projects/{pipeline['project_id']}"  # A fork's pipeline runs in the fork.
        path = f"{project}/pipelines/{pipeline['id']}"
        for job in self._api.items(f"{path}/jobs?scope=failed"):
            if not job["allow_failure"]:
                log = _TIMESTAMP.sub("", self._api.log(f"{project}/jobs/{job['id']}/trace"))
                log = script[1] if (script := _SCRIPT.search(log)) else log
                yield FailedCheck(
                    id=str(job["id"]), name=job["name"], address=job["web_url"], log=log
                )
        for bridge in self._api.items(f"{path}/bridges?scope=failed"):
            child = bridge["downstream_pipeline"]
            # Another project's log is not about this change, and may not be for its readers.
            if (
                child
                and child["project_id"] == pipeline["project_id"]
                and not bridge["allow_failure"]
            ):
                yield from self._failed_jobs(child)

    def _comments(self, notes: list[Any], project: int, page: str) -> list[Comment]:
        return [
            Comment(
                id=f"note-{note['id']}",
                author=note["author"]["username"],
                text=note["body"],
                address=f"{page}#note_{note['id']}",
                by_writer=self._can_write(project, note["author"]["id"]),
                internal=bool(note.get("internal") or note.get("confidential")),
            )
            for note in notes
            if not note["system"]
        ]

    def _can_write(self, project: int, user: int) -> bool:
        if (project, user) not in self._writers:
            found = self._api.get(f"projects/{project}/members/all/{user}", none_for=(403, 404))
            self._writers[project, user] = bool(found) and found["access_level"] >= _DEVELOPER
        return self._writers[project, user]


def _path(project: str) -> str:
    return f"projects/{quote(project, safe='')}"


def _content(title: str, text: str, draft: bool) -> dict[str, str]:
    return {"title": "Draft: " * draft + _DRAFT.sub("", title), "description": text}


def _pull(found: Any) -> PullRequest:
    state = found["state"]
    merged_as = found["merge_commit_sha"] or found.get("squash_commit_sha") or found["sha"]
    return PullRequest(
        number=found["iid"],
        address=found["web_url"],
        state=state if state in ("closed", "merged") else "open",
        author=found["author"]["username"],
        title=_DRAFT.sub("", found["title"]),
        text=found["description"] or "",
        draft=found["draft"],
        branch=found["source_branch"],
        base=found["target_branch"],
        head=found["sha"],
        merged_as=merged_as if state == "merged" else None,
    )


def _lines(position: Any) -> Lines:
    """A line that the change removes has only its old number."""
    is_old = position.get("old_line") and not position.get("new_line")
    side, commit = ("old", position["base_sha"]) if is_old else ("new", position["head_sha"])
    start = (position.get("line_range") or {}).get("start") or {}
    last = position.get(f"{side}_line")
    first = start.get(f"{side}_line") or last
    return Lines(path=position[f"{side}_path"], first=first, last=last, commit=commit)
