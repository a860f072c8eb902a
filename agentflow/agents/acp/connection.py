"""A running ACP program and its one session."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, cast

from acp import PROTOCOL_VERSION, Client, RequestError, connect_to_agent, schema
from pydantic import ValidationError

from agentflow import __version__
from agentflow.agents.acp.client import AgentClient
from agentflow.agents.acp.failures import Failures
from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.acp.transport import ProgramTransport
from agentflow.agents.external_model import ModelContext
from agentflow.agents.presets import SERVER
from agentflow.core.errors import RunHalted
from agentflow.core.messages import Image
from agentflow.process import script, script_environment

_START_SECONDS = 120
_CANCEL_SECONDS = 3
_BROKEN = (RequestError, ValidationError, OSError)
_CAPABILITIES: dict[str, Any] = {"session": {"tokenUsage": {}, "notices": {}}}

# The library logs a traceback for each update that it cannot read.
logging.getLogger("acp").addHandler(logging.NullHandler())


class AgentConnection:
    def __init__(self, program: AcpProgram, context: ModelContext, client: AgentClient) -> None:
        self.client, self.tools = client, client.server
        self.turn: asyncio.Task[schema.PromptResponse] | None = None
        self._program, self._preset, self._context = program, program.preset, context
        self._settings = program.config.settings
        self._record = context.state / "session"
        self._session = ""
        self._capabilities = schema.AgentCapabilities()
        self._turn_seconds = 0.0  # It excludes the time spent waiting for our tools or the user.
        self._transport = ProgramTransport()
        self._agent = connect_to_agent(
            cast(Client, client), self._transport, use_unstable_protocol=True
        )
        self._failures = Failures(program, self._transport)
        self._closing = AsyncExitStack()
        self._closing.push_async_callback(self._agent.close)

    async def open(self) -> bool:
        """Start the program. Return whether it has loaded the task's earlier session."""
        async with self._program.start_lock():
            await self._start()
            seconds = min(self._program.role.timeout or _START_SECONDS, _START_SECONDS)
            try:
                async with asyncio.timeout(min(seconds, self._settings.request_timeout)) as limit:
                    await self._initialize()
                    loaded = await self._open_session()
            except _BROKEN as error:
                if limit.expired():
                    raise self._failures.silent("did not answer as an ACP agent") from None
                raise await self._failures.explain(error, starting=True) from None
        await asyncio.sleep(self._preset.settle_seconds)
        return loaded

    async def _start(self) -> None:
        transport, closing = self._transport, self._closing
        await closing.enter_async_context(self.tools)
        running = self._program.run(
            transport.process,
            transport.stdin,
            self._context,
            may_write=any(spec.name in ("write", "edit") for spec in self.tools.specs),
            port=self.tools.port,
        )
        self._failures.hosts = await closing.enter_async_context(running)
        closing.callback(asyncio.create_task(transport.end_with_process()).cancel)

    @property
    def takes_images(self) -> bool:
        prompts = self._capabilities.prompt_capabilities
        return bool(prompts and prompts.image)

    def prompt(self, text: str, images: Sequence[Image]) -> None:
        blocks: list[Any] = [schema.TextContentBlock(type="text", text=text)]
        blocks += [
            schema.ImageContentBlock(type="image", data=image.base64, mime_type=image.media_type)
            for image in (images if self.takes_images else ())
        ]
        self.client.begin_turn()
        self._turn_seconds = 0
        self.turn = asyncio.create_task(self._agent.prompt(self._session, blocks))
        self.turn.add_done_callback(lambda _: self.client.changed.set())

    async def wait(self, on_change: Callable[[], None]) -> None:
        """Wait until it has called our tools, or has ended its turn."""
        assert self.turn
        client, timeout, since = self.client, self._program.role.timeout, time.monotonic()
        while True:
            client.changed.clear()
            if client.own_command is not None and self._program.has_extra_access:
                raise self._failures.unconfined(client.own_command)
            if self.turn.done():
                return
            now = time.monotonic()
            if timeout and self._turn_seconds + now - since > timeout:
                raise self._failures.timed_out(timeout)
            if self.tools.new_calls:
                self._turn_seconds += now - since
                self._store_session()
                return
            on_change()
            limit = self._settings.request_timeout
            if now - max(since, self._transport.heard) > limit and not client.runs_own_tool:
                raise self._failures.silent(f"was silent for {limit:g} s")
            with suppress(TimeoutError):
                await asyncio.wait_for(client.changed.wait(), 0.5)

    async def end_turn(self) -> None:
        """Raise unless the turn, which is over, ended with an answer."""
        try:
            stop_reason = self._finish_turn()
        except _BROKEN as error:
            raise await self._failures.explain(error, starting=False) from None
        if self.client.has_failed:
            raise self._failures.reported(self.client.last_text)
        if stop_reason != "end_turn":
            raise self._failures.stopped(stop_reason, self.client.last_text)

    async def cancel_turn(self) -> bool:
        """Ask the agent to end its turn and report its usage. Return whether it did in time."""
        if not (turn := self.turn):
            return True
        with suppress(*_BROKEN):
            async with asyncio.timeout(_CANCEL_SECONDS):
                await self._agent.cancel(self._session)
                await asyncio.wait([turn])
        obeyed = not turn.cancel()
        await asyncio.wait([turn])
        with suppress(*_BROKEN, asyncio.CancelledError):
            self._finish_turn()
        return obeyed

    async def close(self) -> None:
        async with self._closing:
            await self.cancel_turn()

    def _finish_turn(self) -> str:
        assert self.turn
        turn, self.turn = self.turn, None
        try:
            stop_reason = turn.result().stop_reason
            self.client.usage.end_turn(self._transport.last_result.get("usage"))
            return stop_reason
        finally:
            self.client.end_turn()
            self._store_session()

    def _store_session(self) -> None:
        self._record.write_text(json.dumps([self._session, self.client.usage.cost]))

    async def _initialize(self) -> None:
        agent = await self._agent.initialize(
            PROTOCOL_VERSION,
            schema.ClientCapabilities.model_validate(_CAPABILITIES),
            schema.Implementation(name="agentflow", version=__version__),
        )
        if agent.protocol_version != PROTOCOL_VERSION:
            raise self._failures.other_protocol(f"version {agent.protocol_version}")
        self._program.require_version(agent.agent_info.version if agent.agent_info else "")
        self._capabilities = agent.agent_capabilities or schema.AgentCapabilities()

    async def _open_session(self) -> bool:
        given: dict[str, Any] = {"cwd": str(self.client.folder), "mcp_servers": [self._server()]}
        given |= self._preset.session_meta
        opened: schema.LoadSessionResponse | schema.NewSessionResponse | None = None
        if self._capabilities.load_session and self._record.is_file():
            with suppress(RequestError, ValueError):  # A new session is told what has happened.
                self._session, cost = json.loads(self._record.read_text())
                opened = await self._agent.load_session(session_id=self._session, **given)
                self.client.usage.continue_from(cost)
        loaded = opened is not None
        if opened is None:
            opened = await self._agent.new_session(**given)
            self._session = opened.session_id
            self._store_session()
        if self._preset.mode:
            await self._agent.set_session_mode(self._session, self._preset.mode)
        await self._choose_model(opened.config_options or [])
        return loaded

    async def _choose_model(self, options: Sequence[Any]) -> None:
        model, preset = self._program.role.model, self._preset
        if not model or preset.model_option or preset.model_env:
            return
        option = next((one.id for one in options if one.category == "model"), "model")
        try:
            await self._agent.set_config_option(option, self._session, model)
        except RequestError as error:
            cause = f"{preset.title} does not take the model {model!r}: {error}."
            raise RunHalted(cause, "Fix the role's `model`.", code="agent_model") from None

    def _server(self) -> schema.HttpMcpServer | schema.McpServerStdio:
        port, login = self.tools.port, self.tools.login
        if self._capabilities.mcp_capabilities and self._capabilities.mcp_capabilities.http:
            header = schema.HttpHeader(name="Authorization", value=login)
            url = f"http://127.0.0.1:{port}/mcp"
            return schema.HttpMcpServer(type="http", name=SERVER, url=url, headers=[header])
        command, *args = script("mcp_bridge")
        env = {"AGENTFLOW_TOOLS_PORT": str(port), "AGENTFLOW_TOOLS_LOGIN": login}
        env |= script_environment()
        variables = [schema.EnvVariable(name=name, value=value) for name, value in env.items()]
        return schema.McpServerStdio(name=SERVER, command=command, args=args, env=variables)
