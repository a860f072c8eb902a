"""Requests to a forge's API through `gh api` or `glab api`, which hold the user's login.

What is sent goes through a file as JSON, so no text is ever an argument of a command.
"""

import json
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.events import Emit, Remark
from agentflow.core.outcomes import CommandResult
from agentflow.core.secrets import Secrets
from agentflow.core.text import shorten
from agentflow.process import run_sync

PAGE_SIZE = 100
MAX_PAGES = 50
_TRIES = 4
_REQUEST_SECONDS = 120
_LONGEST_WAIT_SECONDS = 120
_USUAL_WAIT_SECONDS = 60  # GitHub asks for a minute where it names no time.
_RESPONSE = re.compile(r"HTTP/\S+ (\d{3})[^\n]*\n(.*?)^\r?\n(.*)", re.S | re.M)
_GRAPHQL_LIMIT = re.compile(r'\s*{.*"errors":.*"type":\s*"RATE_LIMIT', re.S)
_NO_TERMINAL = {"NO_COLOR": "1", "CLICOLOR_FORCE": "0", "GH_FORCE_TTY": "", "GH_DEBUG": ""}
_ALLOW_ESCAPES = "--allow-escape-sequences"  # Later versions of gh print no log without it.


@dataclass(frozen=True, kw_only=True)
class Program:
    name: str
    public_hosts: str  # A pattern.
    host_variables: tuple[str, ...]  # The first beats the others.
    print_token: tuple[str, ...]  # Its arguments, which the host follows.
    missing_code: str
    login_code: str
    # The host and the project that its variables name in the place of the remotes, if they do.
    named_project: Callable[[Mapping[str, str]], tuple[str, str] | None] = lambda _: None

    def named_host(self, environ: Mapping[str, str]) -> str:
        value = next(filter(None, map(environ.get, self.host_variables)), "")
        return value.rpartition("://")[2].rstrip("/").lower()

    def token(self, host: str, environ: Mapping[str, str]) -> str:
        """Empty if it is not installed or has none. No request is made."""
        if not shutil.which(self.name, path=environ.get("PATH")):
            return ""
        printed = self.run([*self.print_token, host], host, environ)
        return printed.output.strip() if printed.ok else ""

    def require(self, host: str, environ: Mapping[str, str]) -> str:
        if path := shutil.which(self.name, path=environ.get("PATH")):
            return path
        cause = f"The repository is on {host}, which needs {self.name}. That is not on PATH."
        cure = f"Install it, then run `{self.name} auth login`."
        raise InputError(cause, cure, code=self.missing_code)

    def run(self, arguments: list[str], host: str, environ: Mapping[str, str]) -> CommandResult:
        # `--hostname` takes no port, and inside a repository glab would prefer its remotes.
        chosen = {} if self.named_host(environ) == host else {self.host_variables[0]: host}
        env, argv = {**environ, **_NO_TERMINAL, **chosen}, [self.require(host, environ), *arguments]
        return run_sync(argv, cwd=Path("/"), env=env, timeout=_REQUEST_SECONDS, errors_apart=True)

    def not_logged_in(self, host: str) -> InputError:
        cure = f"Run `{self.name} auth login --hostname {host}`."
        return InputError(f"{self.name} is not logged in to {host}.", cure, code=self.login_code)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    text: str

    @property
    def wait(self) -> float | None:
        """The seconds until a rate limit ends, or None if this is no such refusal."""
        in_graphql = self.status == 200 and _GRAPHQL_LIMIT.match(self.text)
        says_so = "retry-after" in self.headers or "rate limit" in self.text.lower()
        if not (self.status == 429 or in_graphql or (self.status == 403 and says_so)):
            return None
        if (seconds := self.headers.get("retry-after", "")).isdigit():
            return int(seconds)
        reset = self.headers.get("ratelimit-reset", "")
        if self.headers.get("ratelimit-remaining") == "0" and reset.isdigit():
            return max(int(reset) - time.time(), 0) + 1
        return _USUAL_WAIT_SECONDS


@dataclass(frozen=True)
class ApiClient:
    program: Program
    host: str
    environ: Mapping[str, str]
    secrets: Secrets
    emit: Emit

    def get(self, path: str, *, none_for: Container[int] = ()) -> Any:
        response = self._request("GET", path, None, none_for)
        return None if response.status in none_for else self._parse(response)

    def send(self, method: str, path: str, body: Mapping[str, object]) -> Any:
        return self._parse(self._request(method, path, json.dumps(body)))

    def log(self, path: str) -> str:
        """Empty if it has expired, or is not for this user to read."""
        response = self._request("GET", path, None, (403, 404, 410))
        return response.text if response.status == 200 else ""

    def items(self, path: str, key: str | None = None) -> Iterator[Any]:
        """Those of every page. `key` names the list, where a page is an object."""
        start = f"{path}{'&' if '?' in path else '?'}per_page={PAGE_SIZE}"
        for page in self.page_numbers():
            response = self._request("GET", f"{start}&page={page}", None)
            found = self._parse(response)
            yield from found[key] if key else found
            if 'rel="next"' not in response.headers.get("link", ""):
                return

    def page_numbers(self) -> Iterator[int]:
        yield from range(1, MAX_PAGES + 1)
        raise self.failure(f"it has a list of more than {MAX_PAGES * PAGE_SIZE:,} entries")

    def repository(self, path: str, name: str) -> Any:
        if found := self.get(path, none_for=(404,)):
            return found
        cause = f"{self.host} has no repository {name} that your login can read."
        cure = f"See `git remote -v` and `{self.program.name} auth status`."
        raise InputError(cause, cure, code="unknown_repository")

    def failure(self, reason: str) -> AgentflowError:
        said = shorten(" ".join(self.secrets.redact(reason).split()), 600).rstrip(".")
        return AgentflowError(f"A request to {self.host} failed: {said}.", code="forge_failed")

    def _request(
        self, method: str, path: str, body: str | None, allowed: Container[int] = ()
    ) -> Response:
        for tries in range(1, _TRIES + 1):
            response = self._call(method, path, body)
            if (wait := response.wait) is not None:
                self._await_limit(wait, is_last=tries == _TRIES)
            elif response.status >= 500 and method == "GET" and tries < _TRIES:
                time.sleep(tries)  # Only a GET is repeated, since a POST may have taken effect.
            else:
                break
        if response.status == 401:
            raise self.program.not_logged_in(self.host)
        if response.status >= 300 and response.status not in allowed:
            raise self.failure(f"{method} {path} gave {response.status}: {response.text}")
        return response

    def _await_limit(self, seconds: float, *, is_last: bool) -> None:
        cause = f"The rate limit of {self.host} is reached."
        if is_last or seconds > _LONGEST_WAIT_SECONDS:
            cure = (
                f"Try again after {time.strftime('%H:%M', time.localtime(time.time() + seconds))}."
            )
            raise AgentflowError(cause, cure, code="forge_rate_limited")
        self.emit(Remark(text=f"{cause} Waiting {seconds:.0f} s."))
        time.sleep(seconds)

    def _call(self, method: str, path: str, body: str | None) -> Response:
        arguments = ["api", "--include", "--method", method, path]
        # From standard input a body would be sent in chunks, which some proxies refuse.
        with tempfile.NamedTemporaryFile(prefix="agentflow-") as file:
            if body is not None:
                Path(file.name).write_text(body, encoding="ascii")
                arguments += ["--header", "Content-Type: application/json", "--input", file.name]
            done = self.program.run(arguments, self.host, self.environ)
        if method == "GET" and _ALLOW_ESCAPES in done.errors:
            done = self.program.run([*arguments, _ALLOW_ESCAPES], self.host, self.environ)
        if done.code is None or not (found := _RESPONSE.match(done.output)):
            raise self.failure(done.errors or f"{self.program.name} gave no answer")
        lines = (line.partition(":") for line in found[2].splitlines())
        headers = {name.lower().removeprefix("x-"): value.strip() for name, _, value in lines}
        return Response(int(found[1]), headers, found[3])

    def _parse(self, response: Response) -> Any:
        try:
            return json.loads(response.text)
        except ValueError:
            raise self.failure(f"its answer is not JSON: {response.text}") from None
