"""An external agent in the place of the supervisor's model."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from secrets import token_hex

from agentflow.agents.external import ExternalAgent
from agentflow.agents.external_model import (
    LIMITS,
    TOOL_TAGS,
    ExternalModel,
    ModelContext,
    tagged_tool,
)
from agentflow.agents.reply_tags import extract_tag, parse_json
from agentflow.core.errors import RunHalted, TaskFailed
from agentflow.core.events import Emit
from agentflow.core.messages import Message, ModelLimits, ModelRequest, Reply, ToolCall
from agentflow.core.protocols import Model
from agentflow.core.threads import in_thread, uninterrupted
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.models.budget import RunBudget


@dataclass
class ExternalPlanner:
    """It reads a throwaway checkout of the run's tip, which lasts until `close`."""

    agent: ExternalAgent
    repo: Repository
    run: str
    tip: Callable[[], str]
    emit: Emit
    budget: RunBudget
    _worktree: Worktree | None = None
    _model: ExternalModel | None = None

    @property
    def name(self) -> str:
        return self.agent.name

    async def limits(self) -> ModelLimits:
        return LIMITS

    async def reply(self, request: ModelRequest) -> Reply:
        tool = tagged_tool(request).name
        if not self._model:
            name = f"_{TOOL_TAGS[tool]}"  # No task's id starts with an underscore.
            self._worktree = await in_thread(Worktree.add, self.repo, self.run, name, self.tip())
            folder, state = self._worktree.path, self._worktree.paths.agents_folder
            context = ModelContext(folder, state / token_hex(4), self.emit, self.budget)
            self._model = await self.agent.model(context)
        try:
            reply = await self._model.reply(request)
        except TaskFailed as failure:
            cure = failure.cure or f"\nSee that {self.name} works on its own."
            raise RunHalted(failure.cause, cure, code=failure.code) from None
        written, text = extract_tag(TOOL_TAGS[tool], reply.message.text)
        if reply.message.calls or not written:
            return reply
        call = ToolCall(token_hex(4), tool, _arguments(written[-1]))
        return replace(reply, message=Message("assistant", text, (call,)))

    async def close(self) -> None:
        """The next request starts it again, at the tip of that time."""
        model, worktree, self._model, self._worktree = self._model, self._worktree, None, None
        try:
            if model:
                await model.close()
        finally:
            if worktree:
                await in_thread(worktree.remove)


@asynccontextmanager
async def closing_external(model: Model) -> AsyncIterator[None]:
    """Close an external agent after the block, or it would wait for its last call's result."""
    try:
        yield
    finally:
        if isinstance(model, ExternalPlanner):
            await uninterrupted(model.close())


def _arguments(plan: str) -> str:
    try:
        value = parse_json(plan)
    except ValueError:
        return plan  # The tool says what is wrong with it.
    return json.dumps({"tasks": value} if isinstance(value, list) else value, ensure_ascii=False)
