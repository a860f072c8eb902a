"""Finds the forge that hosts the repository, from its remotes and the user's logins."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.core.events import Emit
from agentflow.core.text import headline
from agentflow.forges.base import Forge, Issue
from agentflow.forges.client import ApiClient, Program
from agentflow.forges.github import GH, GitHub
from agentflow.forges.gitlab import GLAB, GitLab
from agentflow.git.command import without_repository
from agentflow.git.remotes import push_remote, remote_urls, upstream_remote
from agentflow.git.repository import Repository
from agentflow.process import run_sync

FORGES: dict[Program, Callable[[ApiClient, str, str], Forge]] = {GH: GitHub, GLAB: GitLab}

_HOST = r"(?P<host>\w[\w.-]*)"
_PROJECT = r"(?P<project>\w[\w.-]*(/(?!\.\.?/|-/)[\w.-]+?)+?)"
_WEB = rf"https?://([^/]*@)?{_HOST}(?P<port>:\d+)?/{_PROJECT}"
_REMOTES = (
    _WEB,
    rf"(ssh|git|git\+ssh)://([^/]*@)?{_HOST}(:\d+)?/{_PROJECT}",
    rf"([^/]*@)?{_HOST}:/?{_PROJECT}",
)
_NUMBER = r"(?P<number>[1-9]\d{,9})"
_ISSUE = re.compile(rf"{_WEB}(/-)?/(issues|work_items)/{_NUMBER}/?([?#].*)?")
_PULL_REQUEST = re.compile(rf"{_WEB}(/-)?/(pull|merge_requests)/{_NUMBER}")


@dataclass(frozen=True)
class Location:
    host: str
    port: str  # With its colon, and only for HTTP.
    project: str

    @classmethod
    def of(cls, found: re.Match[str]) -> "Location":
        return cls(found["host"].lower(), found.groupdict().get("port") or "", found["project"])


@dataclass(frozen=True)
class Hosting:
    forge: Forge
    hosts: frozenset[str]  # The names that the forge goes by.
    push_remote: str
    base_remote: str  # It holds the branch that a pull request goes into.

    def issue(self, name: str) -> Issue:
        """`name` is its number or its address."""
        project, name = self.forge.project, name.strip()
        if found := _ISSUE.fullmatch(name):
            # The address must not decide where the user's token goes.
            if (host := found["host"].lower().removeprefix("www.")) not in self.hosts:
                cause = f"That issue is on {host}, and this repository is not."
                raise InputError(cause, "Give its text with -t.", code="unknown_issue")
            project = found["project"]
        elif not (found := re.fullmatch(f"#?{_NUMBER}", name)):
            cause = f"{headline(name)!r} is neither the number nor the address of an issue."
            raise InputError(cause, code="unknown_issue")
        if issue := self.forge.issue(project, int(found["number"])):
            return issue
        cause = f"{project} has no issue {found['number']} that your login can read."
        raise InputError(cause, code="unknown_issue")


def pull_request_number(address: str) -> int:
    return int(address.rpartition("/")[2])


def find_hosting(repo: Repository, emit: Emit, branch: str, pull: str | None = None) -> Hosting:
    """`branch` is the user's. The address of a `pull` request settles which repository is meant."""
    environ, pushes_to = without_repository(repo.environ), push_remote(repo, branch)
    named = _named_projects(environ)
    if not (fork := _locate(repo, pushes_to, push=True) or next(iter(named.values()), None)):
        cause = f"The remote {pushes_to} is not an address on GitHub or GitLab."
        raise InputError(cause, "See `git remote -v`.", code="unknown_forge")
    program, host = _login(fork, environ)
    hosts = frozenset([fork.host, host.partition(":")[0]])
    base_remote = upstream_remote(repo) or pushes_to
    base = _locate(repo, base_remote, push=False)
    if not base or (base.host not in hosts and hosts.isdisjoint(_host_names(base, environ))):
        base_remote, base = pushes_to, fork
    project = named.get(program, base).project
    if found := _PULL_REQUEST.fullmatch(pull or ""):
        project = found["project"]
    program.require(host, environ)
    if not (token := program.token(host, environ)):
        raise program.not_logged_in(host)
    repo.secrets.add(token)
    api = ApiClient(program, host, environ, repo.secrets, emit)
    return Hosting(FORGES[program](api, project, fork.project), hosts, pushes_to, base_remote)


def _locate(repo: Repository, remote: str, *, push: bool) -> Location | None:
    urls = (url.rstrip("/").removesuffix(".git") for url in remote_urls(repo, remote, push=push))
    matches = (re.fullmatch(pattern, url) for url in urls for pattern in _REMOTES)
    return next((Location.of(found) for found in matches if found), None)


def _named_projects(environ: Mapping[str, str]) -> dict[Program, Location]:
    named = {program: program.named_project(environ) for program in FORGES}
    return {program: Location(one[0], "", one[1]) for program, one in named.items() if one}


def _login(location: Location, environ: Mapping[str, str]) -> tuple[Program, str]:
    """The program that serves the host, and the host's name in that program."""
    # These programs would send a token from the environment to any host at all.
    stored = {name: value for name, value in environ.items() if not name.endswith("_TOKEN")}
    for host in _host_names(location, environ):
        for program in FORGES:
            if re.fullmatch(program.public_hosts, host) or program.named_host(environ) == host:
                return program, host
        for program in FORGES:
            if program.token(host, stored):
                return program, host
    cause = f"Neither gh nor glab is installed and logged in to {location.host}."
    cure = f"Run `gh auth login --hostname {location.host}`, or for GitLab the same with glab."
    raise InputError(cause, cure, code="unknown_forge")


def _host_names(location: Location, environ: Mapping[str, str]) -> Iterator[str]:
    """The remote may name an alias from the user's SSH settings, or a host that is only for SSH."""
    yield from dict.fromkeys([location.host + location.port, location.host])
    host = location.host
    if ssh := shutil.which("ssh", path=environ.get("PATH")):
        settings = run_sync([ssh, "-G", host], cwd=Path("/"), env=environ).output
        host = found[1] if (found := re.search(r"^hostname (\S+)", settings, re.M)) else host
    yield re.sub(r"^(ssh|altssh|www)\.", "", host)
