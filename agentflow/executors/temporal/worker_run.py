"""A run, as one worker holds it: the same Workshop as on a laptop, on the worker's own clone."""

from contextlib import suppress
from dataclasses import dataclass, replace
from secrets import token_hex
from time import monotonic

from agentflow.agents.dependencies import equip
from agentflow.core import events as ev
from agentflow.core.errors import RunHalted
from agentflow.core.executor import (
    CheckRequest,
    Record,
    SyncRequest,
    SyncResponse,
    TaskRequest,
    TaskResult,
)
from agentflow.core.messages import Usage
from agentflow.core.outcomes import CheckResult
from agentflow.core.plan import SAFE_ID
from agentflow.core.threads import in_thread
from agentflow.executors.local.executor import LocalExecutor
from agentflow.executors.temporal import policy
from agentflow.executors.temporal.channel import Channel, SharedBudget, current_channel
from agentflow.executors.temporal.git_transport import GitTransport
from agentflow.executors.temporal.job import commits_needed
from agentflow.executors.temporal.messages import Assignment, typed
from agentflow.git.command import ANY_STATUS
from agentflow.git.repository import Repository
from agentflow.models.registry import ModelRegistry
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config
from agentflow.settings.secret_sources import exempt_committed


@dataclass(frozen=True)
class _Link:
    line: Channel
    courier: GitTransport

    def emit(self, event: ev.Event) -> None:
        self.line.emit(event)

    async def approve(self, subject: str) -> bool:
        return bool(await self.line.call("approve", subject))

    async def exchange(self, update: SyncRequest) -> SyncResponse:
        news = typed(SyncResponse, await self.line.call("exchange", update))
        await self.courier.fetch(news.tip)
        return news

    async def save(self, record: Record) -> None:
        await self.courier.push(record.get("commit"), (record.get("saved") or {}).get("commit"))
        await self.line.call("save", record)

    async def keep(self, commit: str | None, saved: str | None = None) -> None:
        await self.courier.push(commit, saved)
        await self.line.call("keep", commit, saved)


class WorkerRun:
    def __init__(self, own: Config, repo: Repository, sandbox: Sandbox, first: Assignment) -> None:
        self._name = f"{first.run}-{first.sitting}"
        if not SAFE_ID.fullmatch(self._name):
            raise RunHalted(f"{self._name!r} cannot name a run.")
        assert own.settings.remote
        self.jobs = 0
        self.used = monotonic()
        self._own = own.settings
        self._repo = repo
        self._unsearched_base: str | None = first.base  # It arrives with the first job.
        self._courier = GitTransport(repo, own.settings.remote, first.run)
        config = policy.granted(own, first.settings)
        models = ModelRegistry(config, _emit, budget=SharedBudget(config.settings, Usage()))
        self._equipment = equip(config, models, _emit, sandbox)
        self._workshop = LocalExecutor(
            self._name, repo.paths.root, self._equipment, _emit, repo, sandbox, first.base
        )

    async def do(self, work: TaskRequest | CheckRequest, line: Channel) -> TaskResult | CheckResult:
        self.jobs += 1
        try:
            if isinstance(work, CheckRequest):
                await self._fetch(work)
                return await self._workshop.check(work)
            return await self._produce(work, _Link(line, self._courier))
        finally:
            self.jobs, self.used = self.jobs - 1, monotonic()

    async def close(self) -> None:
        for part in (self._workshop, self._equipment.hub, self._equipment.models):
            await part.close()
        with suppress(OSError):  # A worktree stays if its files could not be saved.
            (self._repo.paths.worktrees / self._name).rmdir()

    async def _fetch(self, work: TaskRequest | CheckRequest) -> None:
        newest, *others = commits_needed(work)
        await self._courier.fetch(newest, *others)
        if base := self._unsearched_base:
            repo = self._repo
            await in_thread(exempt_committed, repo.secrets, repo.paths.root, repo.environ, base)
            self._unsearched_base = None
        # With a ref to offer, the next fetch brings only what is new.
        mark = ("update-ref", "refs/heads/fetched", str(newest))
        await in_thread(self._repo.git.run, *mark, accept=ANY_STATUS)

    async def _produce(self, order: TaskRequest, link: _Link) -> TaskResult:
        policy.admit(order, self._equipment.config, self._own)
        await self._fetch(order)
        # An attempt that was given up on may still be winding down here, in a folder of its own.
        key = token_hex(4)
        try:
            delivery = await self._workshop.produce(replace(order, branch=None), link, key)
        except BaseException:
            with suppress(RunHalted):  # The checkpoint is safe, and the first failure says more.
                await self._hand_in(key, link)
            raise
        else:
            await link.keep(delivery.commit)
            return delivery
        finally:
            await self._workshop.release(key, keep=False)

    async def _hand_in(self, key: str, link: _Link) -> None:
        """Send unfinished work to the task's branch."""
        if work := await self._workshop.break_off(key):
            commit, saved = work
            await link.line.call("listen")  # A worker that was given up on pushes nothing more.
            await link.keep(commit, saved.commit)


def _emit(event: ev.Event) -> None:
    current_channel.get().emit(event)
