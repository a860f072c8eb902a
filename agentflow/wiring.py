"""Puts a run's parts together. What can be refused is refused here, before anything starts."""

import resource
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from secrets import token_hex

from agentflow.agents.context_window import ContextWindow
from agentflow.agents.dependencies import equip
from agentflow.agents.external import ExternalAgent
from agentflow.agents.registry import expand_roles, find_role
from agentflow.checks.detect import find_check
from agentflow.core import events as ev
from agentflow.core.executor import Executor
from agentflow.core.messages import Usage
from agentflow.core.protocols import Middleware, Model, Tool
from agentflow.core.threads import in_thread
from agentflow.engine.context import RunContext
from agentflow.engine.questions import Approvals
from agentflow.engine.run import conduct
from agentflow.executors.local.executor import LocalExecutor
from agentflow.executors.temporal import policy
from agentflow.git.repository import Repository
from agentflow.memory.store import Memories
from agentflow.models.registry import ModelRegistry
from agentflow.planner.conversation import Plan, Planner
from agentflow.planner.external import ExternalPlanner
from agentflow.sandbox.factory import create_sandbox
from agentflow.settings.config import Config
from agentflow.settings.schema import Role
from agentflow.settings.secret_sources import exempt_committed
from agentflow.store.journal import Journal
from agentflow.store.spec import RunSpec
from agentflow.tools.skills import find_skills

OpenExecutor = Callable[[Journal, AsyncExitStack], Executor]


@dataclass(frozen=True)
class Extensions:
    """What a Python caller adds. It is code, so a run does not store it."""

    tools: Sequence[Tool] = ()
    middleware: Sequence[Middleware] = ()
    models: type[ModelRegistry] = ModelRegistry


class Wiring:
    def __init__(
        self, config: Config, request: RunSpec, extensions: Extensions, spent: Usage
    ) -> None:
        self.config = config
        self.request = request
        self._extensions = extensions
        self._sink: ev.Emit | None = None
        self.remarks: list[ev.Event] = []  # What the user is told as the run begins.
        self.repo = (
            None
            if request.in_place
            else Repository.open(config.paths, config.environ, config.secrets)
        )
        self._models = extensions.models(
            config, self._emit, spent=spent, middleware=extensions.middleware
        )
        self._memories = Memories(config, self._emit)
        self.model = None if request.tasks else self._supervisor()

    def equip(self) -> None:
        """Get ready what workers need, which planning alone does not."""
        settings = self.config.settings
        remote = settings.temporal or settings.remote
        self._open_executor = self._equip_remote() if remote else self._equip_local()
        self._memories.prepare()

    def _equip_local(self) -> OpenExecutor:
        config, settings = self.config, self.config.settings
        roles = list(expand_roles(settings, self._role_names()))
        self.remarks = self._external_remarks(roles)
        wanted = [role.model for role in roles if role.kind == "builtin"]
        if wanted and settings.summary_model:
            wanted.append(settings.summary_model)
        models = [self._models.get(name) for name in wanted]
        self.model = self.model or next(iter(models), None)
        sandbox = None if self.request.in_place else create_sandbox(config)
        if sandbox:
            remark = ev.Remark(text=sandbox.summary, topic="sandbox" if sandbox.confined else None)
            self.remarks.insert(0, remark)
        for role in filter(lambda role: role.skills, roles):
            find_skills(config.paths.root, config.paths.user_settings, role.skills)
        tools, middleware = self._extensions.tools, self._extensions.middleware
        equipment = equip(config, self._models, self._emit, sandbox, tools, middleware)

        def open_workshop(journal: Journal, closing: AsyncExitStack) -> Executor:
            closing.push_async_callback(equipment.hub.close)
            run, folder = journal.state.start.run, Path(self.request.folder)
            base = journal.state.start.base
            return LocalExecutor(run, folder, equipment, journal.emit, self.repo, sandbox, base)

        return open_workshop

    def _equip_remote(self) -> OpenExecutor:
        """Keys, sandbox and tools are each worker's own, so none is needed here."""
        has_code = bool(self._extensions.tools or self._extensions.middleware)
        policy.require_portable(self.config.settings, self.request.tasks, has_code=has_code)
        assert self.repo
        policy.refuse_lfs(self.repo)
        policy.require_temporal()
        from agentflow.executors.temporal.executor import RemoteExecutor

        executor = RemoteExecutor(self.config, self.repo, self._models.budget)
        self.remarks = policy.left_behind(self.config, self.repo)
        return lambda journal, _: executor.open(journal)

    async def conduct(self, journal: Journal) -> None:
        self._sink, start = journal.emit, journal.state.start
        _allow_open_files(self.config.settings.count)
        if (repo := self.repo) and start.base and start.base != repo.head():
            exempt_committed(repo.secrets, repo.paths.root, repo.environ, start.base)
        closing = AsyncExitStack()
        for part in (self._models, self._memories):
            closing.push_async_callback(part.close)
        executor = self._open_executor(journal, closing)
        closing.push_async_callback(executor.close)
        approvals = Approvals(journal, self.config.settings.approval_timeout)
        context = RunContext(
            self.config, self.request, journal, executor, approvals, self._memories, self.repo
        )
        await conduct(context, partial(self._planner, start.run), closing.aclose)

    async def plan(self, commit: str, on_event: ev.Emit | None) -> Plan:
        assert self.repo
        self._sink, check = on_event, self.config.settings.check
        if check is None and (found := await in_thread(find_check, self.repo, commit)):
            check = found.command
        self._memories.prepare()
        name = f"plan-{token_hex(4)}"  # Of the folder for an external planner's checkout.
        try:
            memories = await self._memories.recall(self.request.goal)
            planner = await self._planner(name, lambda: commit)
            return await planner.plan(self.request, check or None, memories)
        finally:
            with suppress(OSError):
                (self.config.paths.worktrees / name).rmdir()
            await self._memories.close()
            await self._models.close()

    def _supervisor(self) -> Model | ExternalAgent:
        """Where the default agent is a preset it plans too, so that no other key is needed."""
        settings = self.config.settings
        default = find_role(settings, settings.agent or "")
        if settings.supervisor.model or not default.preset:
            return self._models.get(settings.supervisor.model)
        agent = ExternalAgent(default, self.config)
        agent.require()
        return agent

    def _external_remarks(self, roles: Sequence[Role]) -> list[ev.Event]:
        agents = [ExternalAgent(role, self.config) for role in roles if role.preset]
        remarks = [ev.Remark(text=text) for text in {agent.require(): None for agent in agents}]
        unseen = ev.Remark(text="External agents are not shown the images.", level="warning")
        return [*remarks, unseen] if agents and self.request.images else [*remarks]

    async def _planner(self, run: str, tip: Callable[[], str]) -> Planner:
        assert self.repo and self.model
        model, summary_model = self.model, self.config.settings.summary_model
        if isinstance(model, ExternalAgent):
            model, summary_model = ExternalPlanner(model, self.repo, run, tip, self._emit), None
        summariser = self._models.get(summary_model) if summary_model else model
        return Planner(
            config=self.config,
            repo=self.repo,
            window=await ContextWindow.of(model, summariser, None, self._emit),
            tip=tip,
            emit=self._emit,
            middleware=self._extensions.middleware,
        )

    def _role_names(self) -> set[str]:
        """Every role that may get work."""
        settings, tasks = self.config.settings, self.request.tasks
        default = settings.agent or ""
        names = {task.agent or default for task in tasks} or {default, *settings.agents}
        return names | {settings.review} if settings.review else names

    def _emit(self, event: ev.Event) -> None:
        if self._sink:
            self._sink(event)


def _allow_open_files(workers: int) -> None:
    """A command holds a few and an install hundreds, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1024 + 256 * workers
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a ceiling below an unlimited `hard`.
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
