"""The parts of one run."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property

from agentflow.agents.external import ExternalAgent, require_external
from agentflow.agents.registry import COMMAND_KINDS, roles_in_use
from agentflow.core import events as ev
from agentflow.core.errors import InputError
from agentflow.core.messages import Usage
from agentflow.core.plan import Task
from agentflow.core.protocols import Middleware, Model, Tool
from agentflow.engine.limits import Limits
from agentflow.engine.questions import Questions
from agentflow.engine.slots import Slots
from agentflow.executors.factory import create_executor
from agentflow.git.repository import Repository
from agentflow.memory.store import Memories
from agentflow.models.registry import ModelRegistry
from agentflow.planner.conversation import supervisor_model
from agentflow.settings.config import Config
from agentflow.store.journal import Journal
from agentflow.store.runs import StoredRun
from agentflow.store.spec import RunSpec


@dataclass(frozen=True)
class Extensions:
    """What the calling process adds. A run does not store it."""

    tools: Sequence[Tool] = ()
    middleware: Sequence[Middleware] = ()
    models: type[ModelRegistry] = ModelRegistry
    attended: bool = False  # Somebody watches, and can answer an agent's question.
    limits: Limits | None = None  # Set for runs that share them.


class RunContext:
    """One run's settings, repository, models, executor and journal, for all of the engine.

    The constructor raises InputError for bad setup, before anything is stored or started.
    """

    def __init__(self, config: Config, spec: RunSpec, extensions: Extensions, spent: Usage) -> None:
        self.config, self.settings, self.spec = config, config.settings, spec
        self.middleware = extensions.middleware
        self._asks = extensions.attended if self.settings.ask is None else self.settings.ask
        self.first_events: list[ev.Event] = []  # They wait here until the work begins.
        self._emit: ev.Emit = self.first_events.append
        self.limits = limits = extensions.limits or Limits(self.settings, spent)
        self.slots = Slots(limits.workers)
        self.setup_settled = asyncio.Event()  # Workers wait while the `setup` conversation lasts.
        self.setup_settled.set()
        self.repo = (
            None if spec.in_place else Repository.open(config.paths, config.environ, config.secrets)
        )
        self.models = extensions.models(
            config,
            self.emit,
            middleware=self.middleware,
            budget=limits.budget,
            limiters=limits.rates,
        )
        self.supervisor_model = None if spec.tasks else supervisor_model(config, self.models)
        self.executor = create_executor(
            config, spec, self.repo, self.models, self.emit, extensions.tools, self.middleware
        )
        self.memories = Memories(config, self.emit)
        self.memories.prepare()

    def attach(self, stored: StoredRun, lock: ExitStack) -> None:
        """Take over the stored run, whose lock is held until the work ends."""
        self.journal = Journal(stored, self.config.secrets)
        self.state = self.journal.state
        timeout = self.settings.approval_timeout
        self.questions = Questions(self.journal, timeout, wait_for_words=self._asks)
        self.lock = lock.pop_all()

    def open(self) -> None:
        self._emit = self.journal.emit
        for event in self.first_events:
            self.emit(event)
        self.executor.open(self.state.start.run, self.state.start.base)

    async def close(self) -> None:
        async with AsyncExitStack() as closing:
            for part in (self.models, self.memories, self.executor):
                closing.push_async_callback(part.close)

    @cached_property
    def has_commands(self) -> bool:
        roles = roles_in_use(self.settings, self.spec.tasks)
        return any(role.kind in COMMAND_KINDS for role in roles)

    def setup_model(self) -> Model | ExternalAgent | None:
        """The supervisor's, or in a flow that of its first agent. A flow of commands has none."""
        if self.supervisor_model:
            return self.supervisor_model
        for role in roles_in_use(self.settings, self.spec.tasks):
            with suppress(InputError):  # With remote workers, this machine may have no key.
                if role.kind == "builtin":
                    return self.models.get(role.model)
                if role.external:
                    return require_external(role, self.config)
        return None

    def emit(self, event: ev.Event) -> None:
        self._emit(event)

    def warn(self, text: str) -> None:
        if text not in self.state.warnings:
            self.emit(ev.Remark(text=text, level="warning"))

    def add_tasks(
        self, tasks: list[Task], origin: str, *, by: str | None = None, notes: str = ""
    ) -> None:
        """Add tasks to the plan, once: `origin` is an idempotency key, for resumes."""
        if tasks and origin not in self.state.origins:
            self.emit(ev.TasksAdded(task=by, tasks=tasks, origin=origin, notes=notes))
