"""The process behind `agentflow worker`: it takes tasks and checks from any number of runs."""

import asyncio
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

from filelock import FileLock, Timeout
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from agentflow.core import events as ev
from agentflow.core.errors import AgentflowError, TaskFailed
from agentflow.core.task_groups import in_background
from agentflow.executors.temporal import policy
from agentflow.executors.temporal.channel import Channel, ConnectionLost, current_channel
from agentflow.executors.temporal.connection import connect, heartbeat, serve
from agentflow.executors.temporal.git_transport import require_remote
from agentflow.executors.temporal.messages import (
    VERSION,
    WORK,
    JobAddress,
    JobFailure,
    JobSpec,
    checks_queue,
)
from agentflow.executors.temporal.worker_run import WorkerRun
from agentflow.git.command import Git
from agentflow.git.files import delete
from agentflow.git.repository import Repository
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config
from agentflow.settings.load import load_config
from agentflow.settings.paths import locate
from agentflow.store.codec import validate

_IDLE_SECONDS = 600  # How long a run's check folder and MCP servers are kept without a job.
Log = Callable[[str], None]


async def work(options: Mapping[str, Any], environ: Mapping[str, str], log: Log) -> None:
    """Work until cancelled. The settings are `options`, `environ` and the user's: no project's."""
    with _clone(environ) as folder:
        config = load_config(folder, options=options, environ=environ)
        await RemoteWorker(config, await connect(config), log).serve()


@contextmanager
def _clone(environ: Mapping[str, str]) -> Iterator[Path]:
    """The first clone that no other worker on this machine is using."""
    for number in count(1):
        home = locate(Path("/"), environ).data / "workers" / f"worker-{number}"
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            lock = FileLock(home / "lock").acquire(blocking=False)
        except Timeout:
            continue
        with lock:
            Git.find(home, environ).run("init", "--quiet", "--template=", "clone")
            delete(home / "clone" / ".git" / "worktrees")
            yield home / "clone"
        return


class RemoteWorker:
    def __init__(self, config: Config, client: Client, log: Log) -> None:
        assert config.settings.remote
        self._config = config
        self._client = client
        self._log: Log = lambda text: log(config.secrets.redact(text))
        self._name = f"{os.getpid()}@{socket.gethostname()}"
        self._repo = Repository.open(config.paths, config.environ, config.secrets)
        require_remote(self._repo, config.settings.remote)
        self._queue = policy.queue_name(self._repo, config.settings.remote)
        self._sandbox = create_sandbox(config)
        self._runs: dict[tuple[str, str], WorkerRun] = {}

    async def serve(self) -> None:
        slots = self._config.settings.count
        tasks = serve(self._client, self._queue, self._work, slots)
        checks = serve(self._client, checks_queue(self._queue), self._work, slots)
        try:
            async with tasks, checks:
                self._log(self._sandbox.summary)
                self._log(f"Worker {self._name} is listening on {self._queue}, {slots} at once.")
                while True:
                    await asyncio.sleep(10)
                    await self._close_runs(_IDLE_SECONDS)
        finally:
            await self._close_runs(0)

    async def _close_runs(self, idle: float) -> None:
        for key, run in list(self._runs.items()):
            if not run.jobs and monotonic() - run.used >= idle:
                with suppress(AgentflowError, OSError):
                    await self._runs.pop(key).close()

    @activity.defn(name=WORK)
    async def _work(self, address: JobAddress) -> None:
        if address.version != VERSION:
            cause = f"{self._name} has agentflow {VERSION}, and the run {address.version}."
            raise ApplicationError(cause)
        channel = Channel(self._client, address, activity.info().attempt, self._config.secrets)
        current_channel.set(channel)
        self._log(f"Began {address.job}.")
        try:
            async with in_background(heartbeat()):
                await channel.call("end", await self._ending(channel))
        except ConnectionLost as lost:
            self._log(f"Dropped {address.job}. {lost}")
            # If nobody has ever answered, the job is one that a dead supervisor left behind.
            raise ApplicationError(str(lost), non_retryable=not channel.answered) from None
        except asyncio.CancelledError:
            self._log(f"Dropped {address.job}. It was cancelled.")
            raise
        self._log(f"Ended {address.job}.")

    async def _ending(self, channel: Channel) -> dict[str, object]:
        try:
            spec = validate(JobSpec, await channel.call("begin", self._name))
            async with in_background(channel.keep_open()):
                return {"result": await self._worker_run(spec, channel).run_job(spec.work, channel)}
        except TaskFailed as error:
            return {"failure": JobFailure(error.cause, error.cure, error.code, False, error.output)}
        except AgentflowError as error:
            return {"failure": JobFailure(error.cause, error.cure, error.code)}
        except Exception as error:
            return {"failure": JobFailure(f"{type(error).__name__}: {error}", "", "crashed")}

    def _worker_run(self, spec: JobSpec, channel: Channel) -> WorkerRun:
        key = (spec.run, spec.session)
        if key not in self._runs:
            self._runs[key] = WorkerRun(self._config, self._repo, self._sandbox, spec)
            channel.emit(ev.Remark(text=f"Worker {self._name} has joined. {self._sandbox.summary}"))
        return self._runs[key]
