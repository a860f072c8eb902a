"""The parts of GitLab's REST API that agentflow uses, on loopback."""

from http.server import ThreadingHTTPServer
from urllib.parse import unquote

from tests.forges.server import FORK, HOST, PROJECT, TOKEN, USERS, WRITERS, Forge, route
from tests.support.repos import write_files

IDS = {PROJECT: 11, FORK: 12, "team/tracker": 13}
API = r"/api/v4/projects/([^/]+)"
REQUEST = rf"/api/v4/projects/{IDS[PROJECT]}/merge_requests/(\d+)"
OWN_PIPELINE, CHILD_PIPELINE = 1000, 2000  # Each is followed by a merge request's number.


class GitLab(Forge):
    program = "glab"
    template = ".gitlab/merge_request_templates/Default.md"

    def listen(self, stack):
        server = ThreadingHTTPServer(("127.0.0.1", 0), self.handler())
        host = f"token: {TOKEN}, api_host: '127.0.0.1:{server.server_port}', api_protocol: http"
        settings = f"check_update: false\nhost: {HOST}\nhosts:\n  {HOST}: {{{host}}}\n"
        write_files(self.folder, {"glab/config.yml": settings})
        self.login_file = self.folder / "glab/config.yml"
        self.login_file.chmod(0o600)
        return server

    def address(self, pull):
        return f"https://{HOST}/{PROJECT}/-/merge_requests/{pull.number}"

    def issue_address(self, number, project=PROJECT):
        return f"https://{HOST}/{project}/-/issues/{number}"

    @route("GET", "/api/v4/user")
    def get_user(self, call):
        return 200, _user("me")

    @route("GET", API)
    def get_project(self, call, name):
        name = _name(name)
        fields = {"id": IDS.get(name), "path_with_namespace": name, "default_branch": "main"}
        return self.bare(name).exists() and (200, fields)

    @route("GET", rf"{API}/members/all/(\d+)")
    def get_member(self, call, name, user):
        levels = {USERS["reader"]: 20, **{USERS[writer]: 30 for writer in WRITERS}}
        return int(user) in levels and (200, {"access_level": levels[int(user)]})

    @route("GET", rf"{API}/issues/(\d+)")
    def get_issue(self, call, name, number):
        if not (issue := self.find_issue(_name(name), number)):
            return None
        return 200, {
            "project_id": IDS[issue.project],
            "web_url": self.issue_address(number, issue.project),
            "title": issue.title,
            "confidential": "confidential" in issue.title,
            "description": issue.text or None,
            "state": "opened",
            "author": _user("reporter"),
        }

    @route("GET", rf"{API}/issues/(\d+)/notes")
    def get_notes(self, call, name, number):
        notes = [*map(_note, self.find_issue(_name(name), number).notes)]
        notes.append({"id": 1, "body": "changed the label", "author": _user("me"), "system": True})
        return self.page(call, notes if call.query.get("sort") == "asc" else notes[::-1])

    @route("GET", rf"{API}/merge_requests")
    def get_requests(self, call, name):
        assert call.query["state"] == "opened"
        pulls = (one for one in self.pulls if one.state == "open")
        wanted = call.query["source_branch"]
        return self.page(call, [self._request(one) for one in pulls if one.branch == wanted])

    @route("POST", rf"{API}/merge_requests")
    def post_request(self, call, name):
        body = call.body
        assert body["target_project_id"] == IDS[PROJECT]
        branches = body["source_branch"], body["target_branch"]
        pull = self.open_pull(_name(name), *branches, *_content(body))
        return (201, self._request(pull)) if pull else (409, {"message": ["It exists already"]})

    @route("GET", REQUEST)
    def get_request(self, call, number):
        pull = self.find_pull(number)
        return 200, {**self._request(pull), "head_pipeline": self._pipeline(pull, OWN_PIPELINE)}

    @route("PUT", REQUEST)
    def put_request(self, call, number):
        pull = self.find_pull(number)
        pull.title, pull.text, pull.draft = _content(call.body)
        return 200, self._request(pull)

    @route("GET", rf"{REQUEST}/discussions")
    def get_discussions(self, call, number):
        return self.page(call, [*map(_discussion, self.find_pull(number).threads)])

    @route("POST", rf"{REQUEST}/discussions/(\w+)/notes")
    def post_note(self, call, number, name):
        threads = (one for one in self.find_pull(number).threads if one.id == int(name, 16))
        thread = next(threads, None)
        return thread and (201, _note(self.reply(thread, "me", call.body["body"])))

    @route("GET", rf"{API}/pipelines/(\d+)/jobs")
    def get_jobs(self, call, name, pipeline):
        """A job whose name says so is in a child pipeline, or may fail."""
        assert call.query["scope"] == "failed"
        jobs = [
            {
                "id": job.id,
                "name": job.name,
                "allow_failure": "optional" in job.name,
                "web_url": f"https://{HOST}/{PROJECT}/-/jobs/{job.id}",
            }
            for job in self._failed_jobs(self.find_pull(int(pipeline) % 1000))
            if ("child" in job.name) == (int(pipeline) > CHILD_PIPELINE)
        ]
        return self.page(call, jobs)

    @route("GET", rf"{API}/pipelines/(\d+)/bridges")
    def get_bridges(self, call, name, pipeline):
        pull = self.find_pull(int(pipeline) % 1000)
        has_child = any("child" in job.name for job in self._failed_jobs(pull))
        bridge = {
            "allow_failure": False,
            "downstream_pipeline": self._pipeline(pull, CHILD_PIPELINE),
        }
        return self.page(call, [bridge] * (has_child and int(pipeline) < CHILD_PIPELINE))

    @route("GET", rf"{API}/jobs/(\d+)/trace")
    def get_trace(self, call, name, number):
        [job] = (job for job in self.jobs if job.id == int(number))
        sections = {
            "get_sources": "Preparing the job",
            "step_script": f"$ make test\n{job.output}",
            "cleanup_file_variables": "Cleaning up the job",
        }
        return 200, "".join(
            f"section_start:1767607200:{key}\r\x1b[0K{text}\nsection_end:1767607201:{key}\r\x1b[0K"
            for key, text in sections.items()
        )

    def _failed_jobs(self, pull):
        return [job for job in self.jobs if job.failed and job.commit == self.tip(pull)]

    def _pipeline(self, pull, kind):
        has_failed = any("optional" not in job.name for job in self._failed_jobs(pull))
        return {
            "id": kind + pull.number,
            "project_id": IDS[pull.source],
            "status": "failed" if has_failed else "success",
            "web_url": f"https://{HOST}/{PROJECT}/-/pipelines/{kind + pull.number}",
        }

    def _request(self, pull):
        return {
            "iid": pull.number,
            "web_url": self.address(pull),
            "state": "opened" if pull.state == "open" else pull.state,
            "author": _user("me"),
            "title": "Draft: " * pull.draft + pull.title,
            "description": pull.text,
            "draft": pull.draft,
            "source_project_id": IDS[pull.source],
            "source_branch": pull.branch,
            "target_branch": pull.base,
            "sha": self.tip(pull),
            "merge_commit_sha": None,
            "squash_commit_sha": pull.merged_as,
        }


def _name(given):
    return {str(number): name for name, number in IDS.items()}.get(given, unquote(given))


def _content(body):
    title = body["title"]
    return title.removeprefix("Draft: "), body["description"], title.startswith("Draft: ")


def _user(name):
    return {"id": USERS[name], "username": name}


def _note(note):
    fields = {"id": note.id, "body": note.text, "author": _user(note.author)}
    return {**fields, "system": False, "internal": note.internal}


def _discussion(thread):
    more = {}
    if thread.path:
        position = {"base_sha": thread.commit, "head_sha": thread.commit}
        position |= {"old_path": thread.path, "new_path": thread.path}
        if thread.lines:
            start, end = ({"old_line": None, "new_line": line} for line in thread.lines)
            position |= {**end, "line_range": {"start": start, "end": end}}
        more = {"resolved": thread.resolved, "position": position}
    return {"id": f"{thread.id:040x}", "notes": [_note(note) | more for note in thread.notes]}
