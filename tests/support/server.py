"""The real `agentflow serve`, on a free port."""

import json
import os
import re
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from subprocess import Popen

import httpx

from agentflow.core.errors import InputError
from agentflow.settings.paths import locate
from agentflow.store.runs import RunStore
from tests.support.cli import start
from tests.support.waiting import WAIT_SECONDS


@dataclass
class RunningServer:
    url: str
    token: str
    process: Popen
    runs: RunStore

    def request(self, method, path, body=None, **more):
        """`path` is under /api/v1. `headers` are laid over the token's."""
        headers = {"Authorization": f"Bearer {self.token}", **more.pop("headers", {})}
        with httpx.Client(timeout=WAIT_SECONDS, trust_env=False, verify=False) as client:
            address = f"{self.url}/api/v1{path}"
            return client.request(method, address, json=body, headers=headers, **more)

    def get(self, path, **more):
        return self._ok(self.request("GET", path, **more))

    def post(self, path, body=None):
        return self._ok(self.request("POST", path, body))

    def events(self, run, **more):
        """The run's stream, to its end."""
        lines = self.request("GET", f"/runs/{run}/stream", **more).text.split("\n")
        return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]

    def state_updates(self, run, after=0):
        """Yields each message of the page's stream as it comes."""
        headers = {"Authorization": f"Bearer {self.token}", "Last-Event-ID": str(after)}
        address = f"{self.url}/api/v1/runs/{run}/state"
        how = {"timeout": WAIT_SECONDS, "trust_env": False, "verify": False}
        with httpx.stream("GET", address, headers=headers, **how) as response:
            lines = response.iter_lines()
            yield from (json.loads(line[6:]) for line in lines if line.startswith("data: "))

    def _ok(self, response):
        assert response.status_code == 200, response.text
        return response.json()


@contextmanager
def serving(folder, env=None, *options):
    """At the end, the runs that are still live are stopped too."""
    environ = {**os.environ, **(env or {})}
    runs = RunStore(locate(folder, environ).runs)
    with start(folder, "serve", "--port", "0", *options, env=env, stderr=None) as process:
        try:
            found = re.search(r"(http://\S+)/#token=(\S+)", process.stdout.readline())
            assert found, "The server did not start."
            token = environ.get("AGENTFLOW_SERVER_TOKEN") or found[2]
            yield RunningServer(found[1], token, process, runs)
        finally:
            process.kill()
            for run in runs.all():
                with suppress(InputError):
                    run.stop()
