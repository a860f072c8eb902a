"""A real Temporal server on loopback, and `agentflow worker` processes with homes of their own."""

import os
import subprocess
import zlib
from contextlib import ExitStack

from temporalio.api.workflowservice.v1 import DescribeActivityExecutionRequest
from temporalio.client import Client

from tests.support import cli
from tests.support.needs import program
from tests.support.ports import reserved_port
from tests.support.repos import git
from tests.support.waiting import until


class Temporal:
    def __init__(self, folder):
        self.folder = folder
        self.port = reserved_port()
        self.address = f"127.0.0.1:{self.port}"
        self.program = program("temporal")
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}

    def start(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        command = [self.program, "server", "start-dev", *options, "--db-filename", "temporal.db"]
        with (self.folder / "temporal.log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=log, stderr=log
            )
        until(self._serves, "the Temporal server")

    def kill(self):
        self.process.kill()
        self.process.wait()

    async def payloads(self, run):
        """All that the server holds of a run's activities, uncompressed."""
        client, found = await Client.connect(self.address), b""
        async for listed in client.list_activities(f"ActivityId STARTS_WITH '{run}'"):
            question = DescribeActivityExecutionRequest(
                namespace="default",
                activity_id=listed.activity_id,
                include_input=True,
                include_outcome=True,
            )
            about = await client.workflow_service.describe_activity_execution(question)
            for payload in [*about.input.payloads, *about.outcome.result.payloads]:
                packed = payload.metadata["encoding"] == b"binary/plain"
                found += zlib.decompress(payload.data) if packed else payload.data
        return found

    def _serves(self):
        assert self.process.poll() is None, (self.folder / "temporal.log").read_text()
        ask = [self.program, "operator", "namespace", "describe", "-n", "default"]
        done = subprocess.run([*ask, "--address", self.address], env=self.env, capture_output=True)
        return done.returncode == 0


class Worker:
    def __init__(self, home, options, env):
        self.home = home
        home.mkdir(exist_ok=True)
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "AGENTFLOW_HOME": str(home), **env}
        with (home / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*cli.COMMAND, "worker", *options], cwd=home, env=env, stdout=log, stderr=log
            )

    @property
    def log(self):
        return (self.home / "log").read_text()

    def is_listening(self):
        assert self.process.poll() is None, self.log
        return "is listening" in self.log

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster(ExitStack):
    """A bare remote, whose name gives it queues of its own on a server that tests share."""

    def __init__(self, temporal, folder):
        super().__init__()
        self.temporal = temporal
        self.folder = folder
        self.remote = folder / f"{folder.name}.git"
        git(folder, "init", "-q", "--bare", self.remote)
        self.settings = {"temporal": temporal.address, "remote": str(self.remote)}
        self.options = ["--temporal", temporal.address, "--remote", self.remote]

    def start_worker(self, *names, env=None, options=()):
        workers = [
            Worker(self.folder / name, [*self.options, *options], env or {}) for name in names
        ]
        for worker in workers:
            self.callback(worker.kill)
        for worker in workers:
            until(worker.is_listening, "a worker")
        return workers

    def refs(self):
        return git(self.remote, "for-each-ref", "--format=%(refname)").split()
