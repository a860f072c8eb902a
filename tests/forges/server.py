"""A forge of our own, for the real `gh` and `glab`. Its repositories are bare ones on disk.

This holds its record, and what tests do as its users. `github.py` and `gitlab.py` hold the APIs.
"""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from tests.support.repos import commit_files, git

HOST = "forge.localhost"
TOKEN = "login-4f9a7c1e2b8d6035"
PROJECT, FORK = "team/shop", "me/shop"
# `me` is the one who is logged in. A `reader` is a member who cannot push.
USERS = {"me": 1, "maintainer": 2, "reporter": 3, "reader": 4, "stranger": 5}
WRITERS = ("me", "maintainer")
PAGE = 3  # A forge may give fewer than it is asked for, so every longer list has several pages.


@dataclass
class Note:
    id: int
    author: str
    text: str
    internal: bool = False


@dataclass
class Thread:
    id: int
    notes: list
    path: str | None = None  # With none, it is about the whole pull request.
    lines: tuple = ()
    commit: str = ""
    resolved: bool = False


@dataclass
class Job:
    id: int
    name: str
    commit: str
    output: str
    failed: bool = True


@dataclass
class Issue:
    number: int
    title: str
    text: str
    project: str = PROJECT
    notes: list = field(default_factory=list)


@dataclass
class Pull:
    number: int
    source: str
    branch: str
    base: str
    title: str
    text: str
    draft: bool
    state: str = "open"
    merged_as: str | None = None
    threads: list = field(default_factory=list)


@dataclass
class Call:
    method: str
    path: str
    query: dict
    body: dict | None
    answer: tuple = ()


def route(method, pattern):
    def mark(function):
        function.route = method, pattern
        return function

    return mark


class Forge:
    def __init__(self, folder):
        self.folder = folder
        self.issues, self.pulls, self.jobs, self.calls = [], [], [], []
        self.fault = lambda call: None  # It may give a status, a body and headers.
        self.ids = itertools.count(101)
        self.failures = []
        self._lock = threading.Lock()

    def bare(self, project=PROJECT):
        return self.folder / f"{project}.git"

    def tip(self, pull):
        return git(self.bare(pull.source), "rev-parse", pull.branch)

    def branches(self, project=PROJECT):
        return git(self.bare(project), "branch", "--format=%(refname:short)").split()

    def clone(self, branch, project=PROJECT):
        folder = self.folder / f"clone-{next(self.ids)}"
        git(self.folder, "clone", "-q", "-b", branch, self.bare(project), folder)
        return folder

    def push(self, branch, files, message="A commit of someone else's"):
        commit = commit_files(clone := self.clone(branch), files, message)
        git(clone, "push", "-q")
        return commit

    def add_issue(self, number, title, text="", comments=(), project=PROJECT):
        notes = [Note(next(self.ids), *comment) for comment in comments]
        self.issues.append(Issue(number, title, text, project, notes))

    def comment(self, pull, author, text, path=None, lines=(), **more):
        note = Note(next(self.ids), author, text)
        pull.threads.append(Thread(note.id, [note], path, lines, self.tip(pull), **more))
        return pull.threads[-1]

    def reply(self, thread, author, text):
        thread.notes.append(Note(next(self.ids), author, text))
        return thread.notes[-1]

    def add_job(self, pull, name, output, failed=True):
        self.jobs.append(Job(next(self.ids), name, self.tip(pull), output, failed))

    def squash_merge(self, pull):
        clone = self.clone(pull.base)
        git(clone, "merge", "-q", "--squash", f"origin/{pull.branch}")
        pull.state, pull.merged_as = "merged", commit_files(clone, {}, pull.title)
        git(clone, "push", "-q")

    def answers(self, pull):
        return [n.text for thread in pull.threads for n in thread.notes if n.author == "me"]

    # What both APIs need

    def find_issue(self, project, number):
        found = (one for one in self.issues if (one.project, one.number) == (project, int(number)))
        return next(found, None)

    def find_pull(self, number):
        return next((pull for pull in self.pulls if pull.number == int(number)), None)

    def open_pull(self, source, branch, base, title, text, draft):
        """None where a forge refuses: for a missing branch, or one that has a pull request."""
        taken = [(pull.source, pull.branch) for pull in self.pulls if pull.state == "open"]
        is_there = branch in self.branches(source) and base in self.branches()
        if not is_there or (source, branch) in taken or len(title) > 255 or len(text) > 65_536:
            return None
        self.pulls.append(Pull(900 + len(self.pulls), source, branch, base, title, text, draft))
        return self.pulls[-1]

    def page(self, call, items, wrap=lambda items: items):
        number = int(call.query.get("page", 1))
        link = f'<http://{HOST}{call.path}?page={number + 1}>; rel="next"'
        headers = {"Link": link} if number * PAGE < len(items) else {}
        return 200, wrap(items[(number - 1) * PAGE : number * PAGE]), headers

    def answer(self, call, headers):
        self.calls.append(call)
        if TOKEN not in f"{headers['Authorization']} {headers['Private-Token']}":
            return 401, {"message": "Bad credentials"}
        if fault := self.fault(call):
            return fault
        for method in vars(type(self)).values():
            verb, pattern = getattr(method, "route", ("", ""))
            if verb == call.method and (found := re.fullmatch(pattern, call.path)):
                return method(self, call, *found.groups()) or (404, {"message": "Not Found"})
        raise AssertionError(f"no route for {call}")

    def handler(self):
        forge = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
                url = urlsplit(self.path)
                query, data = dict(parse_qsl(url.query)), json.loads(sent or "null")
                call = Call(self.command, url.path, query, data)
                with forge._lock:
                    try:
                        assert not sent or "application/json" in self.headers["Content-Type"]
                        call.answer = forge.answer(call, self.headers)
                    except Exception as error:
                        forge.failures.append(error)
                        call.answer = 400, {"message": repr(error)}
                status, body, headers = (*call.answer, {})[:3]
                is_text = isinstance(body, str)
                content = (body if is_text else json.dumps(body)).encode()
                self.send_response(status)
                self.send_header("Content-Type", "text/plain" if is_text else "application/json")
                for name, value in {**headers, "Content-Length": len(content)}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_PUT = do_PATCH = respond

            def log_message(self, *_):
                pass

        return Handler
