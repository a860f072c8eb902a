"""Has Temporal's workers run agents and checks."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import count
from secrets import token_hex
from time import monotonic
from typing import TypeVar

from temporalio import activity
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import ActivityFailureError
from temporalio.common import RetryPolicy
from temporalio.service import RPCError

from agentflow.core import events as ev
from agentflow.core.errors import RunHalted, TaskFailed
from agentflow.core.executor import (
    CheckRequest,
    EngineClient,
    SpareChecker,
    TaskRequest,
    TaskResult,
)
from agentflow.core.outcomes import CheckResult
from agentflow.core.task_groups import in_background
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.executors.local.attempt_state import AttemptState
from agentflow.executors.local.open_worktree import files_record, open_worktree
from agentflow.executors.temporal import policy
from agentflow.executors.temporal.connection import (
    HEARTBEAT_TIMEOUT,
    UNBOUNDED,
    activity_result,
    connect,
    heartbeat,
    serve,
)
from agentflow.executors.temporal.git_transport import GitTransport, record_remote, require_remote
from agentflow.executors.temporal.job import RemoteJob, abandoned
from agentflow.executors.temporal.messages import (
    CALL,
    VERSION,
    WORK,
    Frame,
    JobAddress,
    JobFailure,
    JobSpec,
    checks_queue,
)
from agentflow.git.edits import PendingEdits
from agentflow.git.repository import Repository
from agentflow.git.worktree_paths import WorktreePaths
from agentflow.models.budget import RunBudget
from agentflow.settings.config import Config
from agentflow.settings.stored import storable
from agentflow.store.codec import validate

T = TypeVar("T")

# A task that crashes its worker must not be retried forever.
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=2), maximum_attempts=10)
_WIND_DOWN_SECONDS = 10
_SILENCE_SECONDS = 30


class RemoteExecutor:
    def __init__(self, config: Config, repo: Repository, budget: RunBudget, emit: ev.Emit) -> None:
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
        self._session = token_hex(4)
        self._numbers = count(1)
        self._jobs: dict[str, RemoteJob] = {}
        self._last_call = monotonic()
        self._warned = False
        self._remarks: set[str] = set()
        self._emit = emit
        if missing := policy.missing_on_workers(config, repo):
            emit(ev.Remark(text=f"Remote workers do not get {listing(missing)}.", level="warning"))

    def open(self, run: str, base: str | None) -> None:
        """A resume serves the same queue, and so abandons the jobs that an earlier process left."""
        assert base
        self._run, self._base = run, base
        record_remote(self._config.paths.runs / run, storable(self._config)["remote"])
        self._transport = GitTransport(self._repo, self._remote, run)
        self._own_queue = f"{self._queue}-run-{self._run}"
        self._server = serve(
            self._client, self._own_queue, self._receive, 2 * self._config.settings.count + 16
        )
        self._serving = asyncio.create_task(self._server.run())
        self._watching = asyncio.create_task(self._watch())

    async def run_task(self, request: TaskRequest, engine: EngineClient) -> TaskResult:
        request = await self._with_local_edits(request, engine)
        return await self._dispatch(self._queue, request.key, request, engine, TaskResult)

    async def check(self, request: CheckRequest) -> CheckResult:
        return await self._dispatch(checks_queue(self._queue), "_check", request, None, CheckResult)

    def spare_checkers(self) -> Sequence[SpareChecker]:
        return ()

    async def release(self, key: str, *, keep: bool) -> None:
        """A worker keeps nothing of a task, and its work is on the branch by now."""

    def worktree(self, key: str) -> str | None:
        return None

    async def close(self) -> None:
        self._watching.cancel()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._server.shutdown(), _WIND_DOWN_SECONDS)
        self._serving.cancel()

    async def _with_local_edits(self, request: TaskRequest, engine: EngineClient) -> TaskRequest:
        """`open` gives the user a worktree on this machine, in which to fix a task by hand."""
        repo, run, key = self._repo, self._run, request.key
        edits = PendingEdits(repo, run, key)
        if not (WorktreePaths.of(repo, run, key).exist or edits.all()):
            return request
        state = AttemptState.replay(request.checkpoint)
        tracker = await in_thread(open_worktree, repo, run, key, request, state)
        await engine.save(record := await in_thread(files_record, tracker, state))
        tracker.uncommitted.report(engine.emit)
        edits.clear()
        await in_thread(tracker.worktree.remove)
        return replace(request, checkpoint=(*request.checkpoint, record))

    async def _dispatch(
        self,
        queue: str,
        key: str,
        work: TaskRequest | CheckRequest,
        engine: EngineClient | None,
        kind: type[T],
    ) -> T:
        name = f"{self._run}/{key}/{self._session}-{next(self._numbers)}"
        settings = policy.settings_for_workers(self._config)
        if not self._jobs:
            self._last_call = monotonic()
        spec = JobSpec(self._run, self._base, self._session, settings, work)
        job = RemoteJob(spec, engine, self._transport, self._budget, self._relay)
        self._jobs[name] = job
        try:
            await self._run_activity(name, queue)
        finally:
            del self._jobs[name]
            await job.close()
        if job.error:
            raise job.error
        if "failure" not in job.ending:
            return validate(kind, job.ending["result"])
        failure = validate(JobFailure, job.ending["failure"])
        if failure.halts:
            raise RunHalted(
                f"Worker {job.worker}: {failure.cause}", failure.cure, code=failure.code
            )
        raise TaskFailed(failure.cause, failure.cure, output=failure.output, code=failure.code)

    async def _run_activity(self, name: str, queue: str) -> None:
        try:
            handle = await self._client.start_activity(
                WORK,
                JobAddress(VERSION, self._own_queue, name),
                id=name,
                task_queue=queue,
                start_to_close_timeout=UNBOUNDED,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRIES,
            )
            await activity_result(handle)
        except ActivityFailureError as error:
            cause = f"No worker could finish {name}: {error.__cause__}"
            raise RunHalted(cause, code="remote_failed") from error
        except RPCError as error:
            cause = f"The Temporal server at {self._config.settings.temporal} fails: {error}."
            raise RunHalted(cause, "Fix that, then resume.", code="temporal_failed") from error
        except asyncio.CancelledError:
            await self._cancel(name)
            raise

    async def _cancel(self, name: str) -> None:
        """Give the worker a moment to push its unfinished work."""
        handle = self._client.get_activity_handle(name)
        with suppress(TimeoutError, RPCError, ActivityFailureError):
            async with asyncio.timeout(_WIND_DOWN_SECONDS):
                await handle.cancel()
                await activity_result(handle)

    @activity.defn(name=CALL)
    async def _receive(self, frame: Frame, part: bytes) -> bytes:
        if frame.job not in self._jobs:
            raise abandoned()
        self._last_call, self._warned = monotonic(), False
        async with in_background(heartbeat()):
            return await self._jobs[frame.job].receive(frame, part)

    def _relay(self, event: ev.Event) -> None:
        if isinstance(event, ev.Remark) and event.task is None:  # Each worker sends these.
            if event.text in self._remarks:
                return
            self._remarks.add(event.text)
        self._emit(event)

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
                self._last_call = monotonic()
            if self._jobs and monotonic() - self._last_call > _SILENCE_SECONDS and not self._warned:
                self._warn(f"For {_SILENCE_SECONDS} s no worker has been free and listening")

    def _warn(self, what: str) -> None:
        self._warned = True
        start = (
            f"agentflow worker --temporal {self._config.settings.temporal} --remote {self._remote}"
        )
        text = f"{what} on the queue {self._queue}, so the run waits. Start one with `{start}`."
        self._emit(ev.Remark(text=text, level="warning"))
