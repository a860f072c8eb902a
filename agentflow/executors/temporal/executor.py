"""Has Temporal's workers run agents and checks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from itertools import count
from secrets import token_hex
from time import monotonic
from typing import Self, TypeVar

from temporalio import activity
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import ActivityFailureError
from temporalio.common import RetryPolicy
from temporalio.service import RPCError

from agentflow import __version__
from agentflow.core import events as ev
from agentflow.core.errors import RunHalted, TaskFailed
from agentflow.core.executor import CheckRequest, EngineClient, TaskRequest, TaskResult
from agentflow.core.outcomes import CheckResult
from agentflow.core.task_groups import in_background
from agentflow.executors.temporal import policy
from agentflow.executors.temporal.connection import (
    HEARTBEAT_TIMEOUT,
    UNBOUNDED,
    connect,
    heartbeat,
    outcome,
    serve,
)
from agentflow.executors.temporal.git_transport import GitTransport, keep_receipt, require_remote
from agentflow.executors.temporal.job import Job, Office, dismissal
from agentflow.executors.temporal.messages import (
    CALL,
    WORK,
    Assignment,
    Failure,
    Frame,
    JobAddress,
    checks_queue,
    typed,
)
from agentflow.git.repository import Repository
from agentflow.models.budget import Budget
from agentflow.settings.config import Config
from agentflow.settings.stored import storable
from agentflow.store.journal import Journal

T = TypeVar("T")

# A task that takes its worker down with it must not go round for ever.
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=2), maximum_attempts=10)
_WIND_DOWN_SECONDS = 10
_SILENCE_SECONDS = 30


class RemoteExecutor:
    def __init__(self, config: Config, repo: Repository, budget: Budget) -> None:
        """Raise InputError unless both the remote and the server answer."""
        assert config.settings.remote
        self._config = config
        self._repo = repo
        self._budget = budget
        self._remote = config.settings.remote
        require_remote(repo, self._remote)
        with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
            self._client = thread.submit(asyncio.run, connect(config)).result()
        self._queue = policy.queue_name(repo, self._remote)
        self._sitting = token_hex(4)
        self._numbers = count(1)
        self._jobs: dict[str, Job] = {}
        self._heard = monotonic()
        self._warned = False
        self._said: set[str] = set()

    def open(self, journal: Journal) -> Self:
        """A resume serves the same queue, and so dismisses whatever an earlier sitting left."""
        self._journal, self._run = journal, journal.run.id
        keep_receipt(journal.run.folder, storable(self._config)["remote"])
        courier = GitTransport(self._repo, self._remote, self._run)
        self._office = Office(self._repo, courier, self._budget, self._config.secrets, self._emit)
        self._own_queue = f"{self._queue}-run-{self._run}"
        self._server = serve(
            self._client, self._own_queue, self._receive, 2 * self._config.settings.count + 16
        )
        self._serving = asyncio.create_task(self._server.run())
        self._watching = asyncio.create_task(self._watch())
        return self

    async def produce(self, order: TaskRequest, link: EngineClient) -> TaskResult:
        return await self._dispatch(self._queue, order.key, order, link, TaskResult)

    async def check(self, request: CheckRequest) -> CheckResult:
        return await self._dispatch(checks_queue(self._queue), "_check", request, None, CheckResult)

    async def release(self, key: str, *, keep: bool) -> None:
        """A worker keeps nothing of an order, and its work is on the branch by now."""

    def worktree(self, key: str) -> str | None:
        return None

    async def close(self) -> None:
        self._watching.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._server.shutdown(), _WIND_DOWN_SECONDS)
        self._serving.cancel()

    async def _dispatch(
        self,
        queue: str,
        key: str,
        work: TaskRequest | CheckRequest,
        link: EngineClient | None,
        kind: type[T],
    ) -> T:
        name = f"{self._run}/{key}/{self._sitting}-{next(self._numbers)}"
        settings = policy.asked_of_workers(self._config)
        if not self._jobs:
            self._heard = monotonic()
        base = self._journal.state.start.base
        assert base
        job = Job(self._office, Assignment(self._run, base, self._sitting, settings, work), link)
        self._jobs[name] = job
        try:
            await self._see_through(name, queue)
        finally:
            del self._jobs[name]
            await job.close()
        if job.error:
            raise job.error
        if "failure" not in job.ending:
            return typed(kind, job.ending["result"])
        failure = typed(Failure, job.ending["failure"])
        if failure.halts:
            raise RunHalted(f"Worker {job.worker}: {failure.cause}", failure.cure)
        raise TaskFailed(failure.cause, failure.cure, output=failure.output)

    async def _see_through(self, name: str, queue: str) -> None:
        try:
            handle = await self._client.start_activity(
                WORK,
                JobAddress(__version__, self._own_queue, name),
                id=name,
                task_queue=queue,
                start_to_close_timeout=UNBOUNDED,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRIES,
            )
            await outcome(handle)
        except ActivityFailureError as error:
            raise RunHalted(f"No worker could finish {name}: {error.__cause__}") from error
        except RPCError as error:
            cause = f"The Temporal server at {self._config.settings.temporal} fails: {error}."
            raise RunHalted(cause, "Mend that, then resume.") from error
        except asyncio.CancelledError:
            await self._cancel(name)
            raise

    async def _cancel(self, name: str) -> None:
        """Give the worker a moment to hand in its unfinished work."""
        handle = self._client.get_activity_handle(name)
        with suppress(TimeoutError, RPCError, ActivityFailureError):
            async with asyncio.timeout(_WIND_DOWN_SECONDS):
                await handle.cancel()
                await outcome(handle)

    @activity.defn(name=CALL)
    async def _receive(self, frame: Frame, part: bytes) -> bytes:
        if frame.job not in self._jobs:
            raise dismissal()
        self._heard, self._warned = monotonic(), False
        async with in_background(heartbeat()):
            return await self._jobs[frame.job].receive(frame, part)

    def _emit(self, event: ev.Event) -> None:
        if isinstance(event, ev.Remark) and event.task is None:  # Many workers say the same.
            if event.text in self._said:
                return
            self._said.add(event.text)
        self._journal.emit(event)

    async def _watch(self) -> None:
        question = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=checks_queue(self._queue)),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        with suppress(RPCError):
            if not (await self._client.workflow_service.describe_task_queue(question)).pollers:
                self._warn("No worker is listening")
        # Temporal goes on listing a worker for minutes after it has died.
        while True:
            await asyncio.sleep(1)
            if any(job.in_a_call for job in self._jobs.values()):
                self._heard = monotonic()
            if self._jobs and monotonic() - self._heard > _SILENCE_SECONDS and not self._warned:
                self._warn(f"For {_SILENCE_SECONDS} s no worker has been free and listening")

    def _warn(self, what: str) -> None:
        self._warned = True
        start = (
            f"agentflow worker --temporal {self._config.settings.temporal} --remote {self._remote}"
        )
        text = f"{what} on the queue {self._queue}, so the run waits. Start one with `{start}`."
        self._journal.emit(ev.Remark(text=text, level="warning"))
