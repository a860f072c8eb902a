"""An ACP session in the place of a model."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from agentflow.agents.acp.client import AgentClient
from agentflow.agents.acp.connection import AgentConnection
from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.acp.prompts import (
    first_prompt,
    later_prompt,
    resuming_prompt,
    since_last_reply,
)
from agentflow.agents.acp.usage import UsageMeter
from agentflow.agents.external_model import LIMITS, ModelContext
from agentflow.core.events import Remark
from agentflow.core.messages import Message, ModelLimits, ModelRequest, Reply, ToolResult, Usage
from agentflow.core.threads import uninterrupted
from agentflow.models.budget import estimate_tokens
from agentflow.sandbox.program import with_retries

_REPLY_TOKENS = 4_000  # What a budget keeps free for a reply, whose length we cannot limit.
_BATCH_SECONDS = 0.02  # Calls that a model made together arrive one by one.
_HIGHEST_PRICE = 20e-6  # US dollars for a token, until the agent has reported a cost.


@dataclass
class AcpModel:
    """The program starts with the first request, and runs until `close`."""

    program: AcpProgram
    context: ModelContext
    _connection: AgentConnection | None = None
    _estimated: int = 0  # This turn's tokens that the budget counts until the agent reports.

    @property
    def name(self) -> str:
        return self.program.name

    async def limits(self) -> ModelLimits:
        return LIMITS

    async def reply(self, request: ModelRequest) -> Reply:
        return await with_retries(self.program.role.retries, partial(self._reply, request))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await uninterrupted(connection.close())
            self._replace_estimate(connection)

    async def _reply(self, request: ModelRequest) -> Reply:
        reported = self._connection.client.usage.context if self._connection else 0
        tokens, context = max(reported, estimate_tokens(request)), self.context
        async with context.budget.reserve(tokens, _REPLY_TOKENS, None), context.writing():
            try:
                message = await self._receive(await self._send(request), tokens)
            except BaseException:
                await self.close()  # Closing reports usage, which the reservation must cover.
                raise
        return Reply(message, Usage(), self.name)

    async def _send(self, request: ModelRequest) -> AgentConnection:
        news = since_last_reply(request.messages)
        if not (connection := self._connection):
            return await self._connect(request)
        if not connection.turn:
            self._prompt(connection, later_prompt(news), news)
        elif connection.turn.done():  # It did not wait for its results.
            await self._end_turn(connection)
            self._prompt(connection, later_prompt(news), news)
        elif not self._may_pass_cost_limit(connection.client.usage):
            self._answer_calls(connection, news)
        elif await connection.cancel_turn():
            self._replace_estimate(connection)
            self.context.budget.require_room(Usage())
            connection.tools.new_calls.clear()  # It is told to send them again.
            self._prompt(connection, resuming_prompt("acp.paused", request.messages), news)
        else:
            await self.close()
            return await self._connect(request)
        return connection

    def _may_pass_cost_limit(self, usage: UsageMeter) -> bool:
        """The presets report a cost only when a turn ends, and a whole task is one turn."""
        settings = self.program.config.settings
        if not (settings.max_cost and self.program.role.preset):
            return False
        price = 2 * usage.cost / usage.priced_tokens if usage.priced_tokens else _HIGHEST_PRICE
        share = (settings.max_cost - (self.context.budget.spent.cost or 0)) / settings.count
        return max(usage.turn_tokens, self._estimated) * price > share

    async def _connect(self, request: ModelRequest) -> AgentConnection:
        client = AgentClient(self.program, self.context, request.task, request.tools)
        connection = self._connection = AgentConnection(self.program, self.context, client)
        messages, loaded = request.messages, await connection.open()
        if loaded and len(news := since_last_reply(messages)) < len(messages):
            self._prompt(connection, resuming_prompt("acp.loaded", messages), news)
        else:
            self._prompt(connection, first_prompt(self.program, self.context, request), messages)
        return connection

    def _prompt(self, connection: AgentConnection, text: str, told: Sequence[Message]) -> None:
        images = [image for message in told for image in message.images]
        if images and not connection.takes_images:
            self._warn(f"{self.program.preset.title} cannot see an image, so it is left out.")
        text, connection.tools.notices = "\n\n".join([text, *connection.tools.notices]), []
        connection.prompt(self.program.config.secrets.redact(text.strip()), images)

    def _answer_calls(self, connection: AgentConnection, news: Sequence[Message]) -> None:
        """The protocol takes no prompt during a turn, so notices go with the results."""
        for message in news:
            text = self.program.config.secrets.redact(message.text)
            if message.role == "tool":
                connection.tools.answer(message.call_id, ToolResult(text, images=message.images))
            else:
                connection.tools.notices.append(text)

    async def _receive(self, connection: AgentConnection, tokens: int) -> Message:
        client, budget = connection.client, self.context.budget
        while True:
            client.begin_reply()
            await connection.wait(lambda: budget.require_room(client.usage.untaken))
            if connection.tools.new_calls:
                break
            await self._end_turn(connection)
            if not connection.tools.notices:
                return Message("assistant", client.last_text)
            self._prompt(connection, "", ())  # It ended its turn before it got the notices.
        await asyncio.sleep(_BATCH_SECONDS)
        calls, connection.tools.new_calls = connection.tools.new_calls, []
        text, client.last_text = client.end_reply(), ""
        if not client.usage.turn_tokens:
            self._estimated += tokens
            budget.spent += Usage(0, tokens)
        return Message("assistant", text, tuple(calls))

    async def _end_turn(self, connection: AgentConnection) -> None:
        await connection.end_turn()
        self._replace_estimate(connection)
        settings, usage = self.program.config.settings, connection.client.usage
        if settings.max_tokens and not usage.has_tokens:
            self._warn(f"{self.name} reports no tokens, so --max-tokens has only an estimate.")
        if settings.max_cost and not usage.has_cost:
            self._warn(f"{self.name} reports no cost, so --max-cost does not bound it.")

    def _replace_estimate(self, connection: AgentConnection) -> None:
        """The budget keeps the larger of our estimate and the agent's report."""
        counted_twice = min(self._estimated, connection.client.usage.turn_tokens)
        self.context.budget.spent += Usage(0, -counted_twice)
        self._estimated = 0

    def _warn(self, text: str) -> None:
        self.context.emit(Remark(text=text, level="warning"))
