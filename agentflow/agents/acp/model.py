"""An ACP session in the place of a model."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from agentflow.agents.acp.client import AgentClient
from agentflow.agents.acp.connection import AgentConnection
from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.external_model import ModelContext, conversation_text
from agentflow.agents.presets import SERVER
from agentflow.core.events import Remark
from agentflow.core.messages import Message, ModelLimits, ModelRequest, Reply, ToolResult, Usage
from agentflow.core.text import clip
from agentflow.core.threads import uninterrupted
from agentflow.prompts import render
from agentflow.sandbox.program import with_retries

_REPLY_TOKENS = 4_000  # What a budget keeps free for a reply, whose length we cannot limit.
_HISTORY_CHARS = 100_000
_BATCH_SECONDS = 0.02  # Calls that a model made together arrive one by one.


@dataclass
class AcpModel:
    """The program starts with the first request, and runs until `close`."""

    program: AcpProgram
    context: ModelContext
    _connection: AgentConnection | None = None

    @property
    def name(self) -> str:
        return self.program.name

    async def limits(self) -> ModelLimits:
        return ModelLimits(vision=True)  # With no window: the agent shortens its own history.

    async def reply(self, request: ModelRequest) -> Reply:
        return await with_retries(self.program.role.retries, partial(self._reply, request))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await uninterrupted(connection.close())

    async def _reply(self, request: ModelRequest) -> Reply:
        tokens = self._connection.client.usage.context if self._connection else 0
        async with self.context.budget.reserve(tokens, _REPLY_TOKENS, None), self.context.writing():
            try:
                message = await self._receive(await self._send(request))
            except BaseException:
                await self.close()  # Inside the reservation, since it reports what it has used.
                raise
        return Reply(message, Usage(), self.name)

    async def _send(self, request: ModelRequest) -> AgentConnection:
        messages = request.messages
        replies = [index for index, one in enumerate(messages) if one.role == "assistant"]
        news = messages[replies[-1] + 1 :] if replies else messages
        if (connection := self._connection) and connection.turn:
            self._answer_calls(connection, news)
            if not connection.turn.done():
                return connection
            await connection.end_turn()  # It did not wait for the results, so they are a prompt.
        # A result must not begin a prompt, where a slash would make it one of the agent's commands.
        has_results = any(message.role == "tool" for message in news)
        text = conversation_text(news) if has_results else "\n\n".join(one.text for one in news)
        if not connection:
            connection = self._connection = self._connect(request)
            loaded = await connection.open(self.context.folder, self.context.state)
            if loaded and replies:
                text = render("acp.loaded", news=conversation_text(messages[replies[-1] :]))
            else:
                text, news = self._first_prompt(request), messages
        images = [image for message in news for image in message.images]
        if images and not connection.takes_images:
            self._warn(f"{self.program.preset.title} cannot see an image, so it is left out.")
        connection.prompt(self.program.config.secrets.redact(text), images)
        return connection

    def _connect(self, request: ModelRequest) -> AgentConnection:
        def spend(usage: Usage) -> None:
            self.context.budget.spent += usage

        program, task, emit = self.program, request.task, self.context.emit
        client = AgentClient(
            self.name,
            program.preset,
            task=task,
            emit=emit,
            spend=spend,
            secrets=program.config.secrets,
        )
        return AgentConnection(program, client, request.tools)

    def _first_prompt(self, request: ModelRequest) -> str:
        system, first, *later = request.messages
        names = ", ".join(f"`{spec.name}`" for spec in request.tools)
        own = "acp.own_tools" if self.program.preset.has_own_tools else "acp.no_own_tools"
        tools = render("acp.tools", server=SERVER, names=names, own=render(own))
        history = clip(conversation_text(later), _HISTORY_CHARS)
        parts = [first.text, render("acp.duties", duties=system.text), tools]
        return "\n\n".join(parts + [render("acp.history", history=history)] * bool(later))

    def _answer_calls(self, connection: AgentConnection, news: Sequence[Message]) -> None:
        """The protocol takes no prompt during a turn, so notices go with the last result."""
        results = [message for message in news if message.role == "tool"]
        notices = [message.text for message in news if message.role != "tool"]
        for result in results:
            added = notices if result is results[-1] else []
            text = self.program.config.secrets.redact("\n\n".join([result.text, *added]))
            connection.tools.answer(result.call_id, ToolResult(text, images=result.images))

    async def _receive(self, connection: AgentConnection) -> Message:
        client, budget = connection.client, self.context.budget
        client.begin_reply()
        await connection.wait(lambda: budget.require_room(client.usage.untaken))
        if connection.tools.new_calls:
            await asyncio.sleep(_BATCH_SECONDS)
            calls, connection.tools.new_calls = connection.tools.new_calls, []
            return Message("assistant", client.end_reply(), tuple(calls))
        await connection.end_turn()
        settings, usage = self.program.config.settings, client.usage
        for limit, reported, what in [
            (settings.max_tokens, usage.has_tokens, "tokens"),
            (settings.max_cost, usage.has_cost, "cost"),
        ]:
            if limit and not reported:
                self._warn(f"{self.name} reports no {what}, so --max-{what} does not bound it.")
        return Message("assistant", client.last_words or "It ended its turn with no message.")

    def _warn(self, text: str) -> None:
        self.context.emit(Remark(text=text, level="warning"))
