"""The parts of GitHub's REST and GraphQL APIs that agentflow uses, on a Unix socket."""

import re
import socketserver
import tempfile

from tests.forges.server import HOST, PAGE, PROJECT, TOKEN, USERS, WRITERS, Forge, route
from tests.support.repos import git, write_files

REPO = r"/api/v3/repos/([^/]+/[^/]+)"
ASSOCIATIONS = {"me": "MEMBER", "maintainer": "MEMBER", "reader": "MEMBER"}


class GitHub(Forge):
    program = "gh"
    template = ".github/PULL_REQUEST_TEMPLATE.md"

    def __init__(self, folder):
        super().__init__(folder)
        self.reviews, self.statuses, self.annotations = [], [], []
        self.tells_permissions = True  # GitHub does so only to those who can push.

    def listen(self, stack):
        socket = f"{stack.enter_context(tempfile.TemporaryDirectory(dir='/tmp'))}/socket"
        settings = {
            "config.yml": f'version: "1"\nhttp_unix_socket: {socket}\n',
            "hosts.yml": f"{HOST}:\n  user: me\n  oauth_token: {TOKEN}\n",
        }
        write_files(self.folder / "gh", settings)
        self.login_file = self.folder / "gh/hosts.yml"
        return socketserver.ThreadingUnixStreamServer(socket, self.handler())

    def address(self, pull):
        return f"https://{HOST}/{PROJECT}/pull/{pull.number}"

    def issue_address(self, number, project=PROJECT):
        return f"https://{HOST}/{project}/issues/{number}"

    @route("GET", REPO)
    def get_repository(self, call, name):
        return self.bare(name).exists() and (200, {"full_name": name, "default_branch": "main"})

    @route("GET", rf"{REPO}/issues/(\d+)")
    def get_issue(self, call, name, number):
        if not (issue := self.find_issue(name, number)):
            return None
        return 200, {
            "number": issue.number,
            "repository_url": f"https://{HOST}/api/v3/repos/{name}",
            "html_url": self.issue_address(number, name),
            "title": issue.title,
            "body": issue.text or None,
            "state": "open",
            "user": {"login": "reporter"},
        }

    @route("GET", rf"{REPO}/issues/(\d+)/comments")
    def get_comments(self, call, name, number):
        if issue := self.find_issue(name, number):
            notes = issue.notes
        else:
            notes = [one.notes[0] for one in self.find_pull(number).threads if not one.path]
        return self.page(call, [self._comment(note, number) for note in notes])

    @route("POST", rf"{REPO}/issues/(\d+)/comments")
    def post_comment(self, call, name, number):
        thread = self.comment(self.find_pull(number), "me", call.body["body"])
        return 201, self._comment(thread.notes[0], number)

    @route("GET", rf"{REPO}/collaborators/([^/]+)/permission")
    def get_permission(self, call, name, user):
        if not self.tells_permissions:
            return 403, {"message": "Must have push access to view collaborator permission."}
        return user in USERS and (200, {"permission": "write" if user in WRITERS else "read"})

    @route("GET", rf"{REPO}/pulls")
    def get_pulls(self, call, name):
        pulls = (one for one in self.pulls if one.state == call.query["state"])
        head = call.query["head"]
        return 200, [self._pull(p) for p in pulls if f"{p.source.split('/')[0]}:{p.branch}" == head]

    @route("POST", rf"{REPO}/pulls")
    def post_pull(self, call, name):
        assert name == PROJECT
        body, (owner, _, branch) = call.body, call.body["head"].rpartition(":")
        source = f"{owner}/shop" if owner else name
        pull = self.open_pull(source, branch, *map(body.get, ("base", "title", "body", "draft")))
        return (201, self._pull(pull)) if pull else (422, {"message": "Validation Failed"})

    @route("GET", rf"{REPO}/pulls/(\d+)")
    def get_pull(self, call, name, number):
        return name == PROJECT and (200, self._pull(self.find_pull(number)))

    @route("PATCH", rf"{REPO}/pulls/(\d+)")
    def patch_pull(self, call, name, number):
        pull = self.find_pull(number)
        pull.title, pull.text = call.body["title"], call.body["body"]
        return 200, self._pull(pull)

    @route("POST", rf"{REPO}/pulls/(\d+)/comments/(\d+)/replies")
    def post_reply(self, call, name, number, first):
        threads = (one for one in self.find_pull(number).threads if one.id == int(first))
        thread = next(threads, None)
        return thread and (201, {"id": self.reply(thread, "me", call.body["body"]).id})

    @route("GET", rf"{REPO}/commits/(\w+)/check-runs")
    def get_check_runs(self, call, name, commit):
        runs = [
            {
                "id": job.id,
                "name": job.name,
                "html_url": f"https://{HOST}/{name}/runs/{job.id}",
                "conclusion": "failure" if job.failed else "success",
                "app": {"slug": "other" if self.annotations else "github-actions"},
                "output": {
                    **{"title": None, "text": None, "annotations_count": len(self.annotations)},
                    "summary": job.output if self.annotations else None,
                },
            }
            for job in self.jobs
            if job.commit == commit
        ]
        return self.page(call, runs, lambda part: {"total_count": len(runs), "check_runs": part})

    @route("GET", rf"{REPO}/check-runs/(\d+)/annotations")
    def get_annotations(self, call, name, run):
        return self.page(call, self.annotations)

    @route("GET", rf"{REPO}/commits/(\w+)/status")
    def get_statuses(self, call, name, commit):
        return self.page(call, self.statuses, lambda part: {"statuses": part})

    @route("GET", rf"{REPO}/actions/jobs/(\d+)/logs")
    def get_log_address(self, call, name, job):
        return 302, "", {"Location": f"https://{HOST}/logs/{job}"}

    @route("GET", r"/logs/(\d+)")
    def get_log(self, call, number):
        [job] = (job for job in self.jobs if job.id == int(number))
        lines = [
            *("##[group]Run actions/checkout", "##[endgroup]", "Preparing the job"),
            *("##[group]Run make test", "##[endgroup]", *job.output.split("\n")),
            *("##[error]Process completed with exit code 1.", "Cleaning up the job"),
        ]
        return 200, "".join(f"2026-01-05T10:00:00.1234567Z {line}\r\n" for line in lines)

    @route("POST", "/api/graphql")
    def graphql(self, call):
        name, given = re.match(r"\w+ (\w+)", call.body["query"])[1], call.body["variables"]
        number, after = int(given["id"].partition("_")[2]), given.get("after")
        if name == "Comments":
            [thread] = (one for pull in self.pulls for one in pull.threads if one.id == number)
            return 200, {"data": {"node": {"page": self._thread_comments(thread, after)}}}
        pull = self.find_pull(number)
        if name in ("ToDraft", "ToReady"):
            pull.draft = name == "ToDraft"
            field = "convertPullRequestToDraft" if pull.draft else "markPullRequestReadyForReview"
            return 200, {"data": {field: {"clientMutationId": None}}}
        reviews = [
            {**_written(note, state), "authorCanPushToRepository": note.author in WRITERS}
            for state, note in self.reviews
        ]
        threads = [self._thread(one) for one in pull.threads if one.path]
        nodes = {"Threads": threads, "Reviews": reviews}[name]
        return 200, {"data": {"node": {"page": _connection(nodes, after)}}}

    def _comment(self, note, number):
        return {
            "id": note.id,
            "body": note.text,
            "html_url": f"{self.issue_address(number)}#issuecomment-{note.id}",
            "user": {"login": note.author},
            "author_association": ASSOCIATIONS.get(note.author, "NONE"),
        }

    def _pull(self, pull):
        return {
            "number": pull.number,
            "node_id": f"PR_{pull.number}",
            "html_url": self.address(pull),
            "state": "open" if pull.state == "open" else "closed",
            "user": {"login": "me"},
            "title": pull.title,
            "body": pull.text,
            "draft": pull.draft,
            "head": {"ref": pull.branch, "sha": self.tip(pull)},
            "base": {"ref": pull.base},
            "merged_at": pull.merged_as and "2026-01-05T10:00:00Z",
            "merge_commit_sha": pull.merged_as,
        }

    def _thread(self, thread):
        first, last = thread.lines or (None, None)
        return {
            "id": f"PRRT_{thread.id}",
            "isResolved": thread.resolved,
            "path": thread.path,
            "originalStartLine": None if first == last else first,
            "originalLine": last,
            "comments": self._thread_comments(thread, None),
        }

    def _thread_comments(self, thread, after):
        [pull] = (pull for pull in self.pulls if thread in pull.threads)
        lines = git(self.bare(pull.source), "show", f"{thread.commit}:{thread.path}").split("\n")
        shown = lines[: thread.lines[1]] if thread.lines else []
        hunk = "\n".join([f"@@ -0,0 +1,{len(lines)} @@", *(f"+{line}" for line in shown)])
        nodes = [
            {
                **_written(note, "SUBMITTED"),
                "diffHunk": hunk,
                "pullRequestReview": {"authorCanPushToRepository": note.author in WRITERS},
            }
            for note in thread.notes
        ]
        return _connection(nodes, after)


def _written(note, state):
    return {
        "fullDatabaseId": str(note.id),
        "url": f"https://{HOST}/{PROJECT}/pull/900#discussion_r{note.id}",
        "body": note.text,
        "state": state,
        "isMinimized": False,
        "author": {"login": note.author},
    }


def _connection(nodes, after):
    end = int(after or 0) + PAGE
    info = {"hasNextPage": end < len(nodes), "endCursor": str(end)}
    return {"pageInfo": info, "nodes": nodes[end - PAGE : end]}
