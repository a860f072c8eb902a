"""A run, as one worker holds it: a LocalExecutor on the worker's own clone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from secrets import token_hex
from time import monotonic

from agentflow.agents.dependencies import AgentDependencies
from agentflow.core import events as ev
from agentflow.core.checkpoints import CheckpointRecord, Position
from agentflow.core.commands import Answer
from agentflow.core.errors import RunHalted, TaskFailed
from agentflow.core.executor import (
    CheckRequest,
    SyncRequest,
    SyncResponse,
    TaskRequest,
    TaskResult,
)
from agentflow.core.messages import Usage
from agentflow.core.outcomes import CheckResult
from agentflow.core.plan import SAFE_ID, Task
from agentflow.core.state import TaskState
from agentflow.core.threads import in_thread
from agentflow.executors.local.executor import LocalExecutor
from agentflow.executors.temporal import policy
from agentflow.executors.temporal.channel import Channel, SharedBudget, current_channel
from agentflow.executors.temporal.git_transport import GitTransport
from agentflow.executors.temporal.job import commits_needed
from agentflow.executors.temporal.messages import JobSpec
from agentflow.git.command import ANY_STATUS
from agentflow.git.repository import Repository
from agentflow.models.registry import ModelRegistry
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config
from agentflow.store.codec import validate


@dataclass(frozen=True)
class _RemoteEngineClient:
    channel: Channel
    transport: GitTransport

    def emit(self, event: ev.Event) -> None:
        self.channel.emit(event)

    async def ask_user(self, subject: str, assumption: str | None = None) -> Answer:
        return validate(Answer, await self.channel.call("ask_user", subject, assumption))

    async def sync(self, request: SyncRequest) -> SyncResponse:
        response = validate(SyncResponse, await self.channel.call("sync", request))
        await self.transport.fetch(response.tip)
        return response

    async def save(self, record: CheckpointRecord) -> None:
        if isinstance(record, Position):
            await self.transport.push(record.commit, record.saved_commit)
        await self.channel.call("save", record)

    async def run_parts(self, parts: Sequence[Task], name: str) -> list[TaskState]:
        raise TaskFailed("A remote worker cannot split a task.", code="remote_unsupported")

    async def keep(self, commit: str | None, saved: str | None = None) -> None:
        await self.transport.push(commit, saved)
        await self.channel.call("keep", commit, saved)


class WorkerRun:
    def __init__(self, own: Config, repo: Repository, sandbox: Sandbox, first: JobSpec) -> None:
        self._name = f"{first.run}-{first.session}"
        if not SAFE_ID.fullmatch(self._name):
            raise RunHalted(f"{self._name!r} cannot name a run.", code="worker_refused")
        assert own.settings.remote
        self.jobs = 0
        self.used = monotonic()
        self._own = own.settings
        self._repo = repo
        self._unsearched_base: str | None = first.base  # It arrives with the first job.
        self._transport = GitTransport(repo, own.settings.remote, first.run)
        config = policy.worker_config(own, first.settings)
        models = ModelRegistry(config, _emit, budget=SharedBudget(config.settings, Usage()))
        self._dependencies = AgentDependencies(config, models, _emit, sandbox)
        self._executor = LocalExecutor(self._dependencies, repo, repo.paths.root)
        self._executor.open(self._name, first.base)

    async def run_job(
        self, work: TaskRequest | CheckRequest, channel: Channel
    ) -> TaskResult | CheckResult:
        self.jobs += 1
        try:
            if isinstance(work, CheckRequest):
                await self._fetch(work)
                return await self._executor.check(work)
            return await self._run_task(work, _RemoteEngineClient(channel, self._transport))
        finally:
            self.jobs, self.used = self.jobs - 1, monotonic()

    async def close(self) -> None:
        await self._executor.close()
        await self._dependencies.models.close()
        with suppress(OSError):  # A worktree stays if its files could not be saved.
            self._repo.paths.worktrees_of(self._name).rmdir()

    async def _fetch(self, work: TaskRequest | CheckRequest) -> None:
        newest, *others = commits_needed(work)
        await self._transport.fetch(newest, *others)
        if base := self._unsearched_base:
            await in_thread(self._repo.exempt_committed_secrets, base)
            self._unsearched_base = None
        # With a ref to offer, the next fetch brings only what is new.
        mark = ("update-ref", "refs/heads/fetched", str(newest))
        await in_thread(self._repo.git.run, *mark, accept=ANY_STATUS)

    async def _run_task(self, request: TaskRequest, engine: _RemoteEngineClient) -> TaskResult:
        policy.require_allowed(request, self._dependencies.config, self._own)
        await self._fetch(request)
        # An attempt that was given up on may still be winding down here, in a folder of its own.
        key = token_hex(4)
        try:
            result = await self._executor.run_task(replace(request, branch=None), engine, key)
        except BaseException:
            with suppress(RunHalted):  # The checkpoint is safe, and the first failure says more.
                await self._push_unfinished(key, engine)
            raise
        else:
            await engine.keep(result.commit)
            return result
        finally:
            await self._executor.release(key, keep=False)

    async def _push_unfinished(self, key: str, engine: _RemoteEngineClient) -> None:
        """Send unfinished work to the task's branch."""
        if work := await self._executor.commit_unfinished(key):
            commit, saved = work
            # This raises for a worker that was given up on, which must push nothing more.
            await engine.channel.call("listen")
            await engine.keep(commit, saved.commit)


def _emit(event: ev.Event) -> None:
    current_channel.get().emit(event)
