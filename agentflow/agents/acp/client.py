"""Our side of the protocol: it turns an agent's updates into events, and answers its requests."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from acp import schema

from agentflow.agents.acp.permissions import is_allowed, names_our_tool, server_of
from agentflow.agents.acp.program import AcpProgram
from agentflow.agents.acp.tool_server import ToolServer
from agentflow.agents.acp.usage import UsageMeter
from agentflow.agents.external_model import ModelContext
from agentflow.core import events as ev
from agentflow.core.messages import ToolSpec
from agentflow.core.text import clip, headline
from agentflow.models.stream import LiveText, StreamAccumulator
from agentflow.sandbox.program import SHOWN_CHARS


@dataclass
class _Call:
    state: schema.ToolCallUpdate
    ours_before: int  # How many calls our tools had received when it began.
    started: float | None = None  # Set while it is shown as running.
    ended: bool = False


@dataclass
class _Reply:
    stream: StreamAccumulator
    live: LiveText
    message_id: str | None = None
    began: float = field(default_factory=time.monotonic)


class AgentClient:
    def __init__(
        self,
        program: AcpProgram,
        context: ModelContext,
        task: str | None,
        tools: Sequence[ToolSpec],
    ) -> None:
        self.changed = asyncio.Event()
        self.server = ToolServer(tools, self.changed.set)
        self.folder = program.working_folder(context.folder, context.state)
        self.usage = UsageMeter(session_totals=program.preset.reports_session_tokens)
        self.last_text = ""
        self.has_failed = False  # Its last text is an error, even if the turn ends normally.
        self.own_command: str | None = None  # A command that it ran without asking.
        self._name, self._preset = program.name, program.preset
        self._secrets = program.config.secrets
        self._task, self._emit, self._budget = task, context.emit, context.budget
        self._tools = [spec.name for spec in self.server.specs]
        self._in_turn = False  # A session that is loaded repeats all its earlier updates.
        self._calls: dict[str, _Call] = {}
        self._reply: _Reply | None = None

    @property
    def runs_own_tool(self) -> bool:
        return any(call.started for call in self._calls.values())

    def begin_turn(self) -> None:
        self._in_turn, self.last_text, self.has_failed = True, "", False
        self.usage.begin_turn()

    def end_turn(self) -> None:
        self._in_turn = False
        self.end_reply()
        for call in self._calls.values():
            self._show_end(call)
        self._calls.clear()

    def begin_reply(self) -> _Reply:
        if not self._reply:
            stream = StreamAccumulator()
            self._reply = _Reply(stream, LiveText(stream, self._secrets, self._stream))
            self._emit(ev.ModelStarted(task=self._task, model=self._name))
        return self._reply

    def end_reply(self) -> str:
        """Report the agent's text and usage since the last reply, and return the text."""
        usage = self.usage.take()
        if not (self._reply or usage.tokens or usage.cost):
            return ""
        reply, self._reply = self.begin_reply(), None
        reply.live.stop()
        text = self._secrets.redact(reply.stream.text.strip())
        self.last_text = text or self.last_text
        # One request can lead to several calls, of which only the first has text or tokens.
        usage = replace(usage, requests=int(bool(text or usage.tokens)))
        self._budget.spent += usage
        seconds = time.monotonic() - reply.began
        self._emit(
            ev.ModelReplied(
                task=self._task, model=self._name, text=text, usage=usage, seconds=seconds
            )
        )
        return text

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        match update if self._in_turn else None:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                self._add_text(text, update.message_id)
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._show(self._merge(update))
            case schema.UsageUpdate() | schema.SessionUpdateTokenUsage():
                self.usage.update(update)
            case schema.SessionInfoUpdate() if pattern := self._preset.error_status:
                self.has_failed |= bool(re.search(pattern, str(update.field_meta)))
            case schema.SessionUpdateNotice(severity="warning" | "error"):
                text = f"{self._name}: {update.title} {update.description or ''}"
                self._emit(ev.Remark(task=self._task, text=self._shown(text), level="warning"))
        self.changed.set()

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        call = self._merge(tool_call) if self._in_turn else None
        allowed = call and is_allowed(call.state, self._tools, self.folder)
        if call and not allowed:
            self._show_start(call)
            self._show_end(call, "It was refused: the agent has our tools for this.")
        # An "always" would be stored, and would cover calls that we never see.
        wanted = ("allow_once",) if allowed else ("reject_once", "reject_always")
        outcome: Any = schema.DeniedOutcome(outcome="cancelled")
        if chosen := [one for kind in wanted for one in options if one.kind == kind]:
            outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen[0].option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    def _add_text(self, text: str, message_id: str | None) -> None:
        if self._preset.noise and re.fullmatch(self._preset.noise, text):
            return
        if self._preset.error_message:
            self.has_failed = bool(re.fullmatch(self._preset.error_message, text))
        reply = self.begin_reply()
        is_next = bool(reply.stream.pieces) and message_id != reply.message_id
        reply.stream.pieces.append("\n\n" * is_next + text)
        reply.message_id = message_id
        reply.live.update()

    def _stream(self, text: str) -> None:
        self._emit(ev.TextStreamed(task=self._task, text=text))

    def _merge(self, update: Any) -> _Call:
        """An update holds only the fields that have changed."""
        key = update.tool_call_id
        new = _Call(schema.ToolCallUpdate(tool_call_id=key), self.server.received)
        call = self._calls.setdefault(key, new)
        for name in schema.ToolCallUpdate.model_fields:
            if (value := getattr(update, name, None)) is not None:
                setattr(call.state, name, value)
        return call

    def _show(self, call: _Call) -> None:
        """Report a call of the agent's own tools. The toolbox reports those of ours."""
        state = call.state
        if call.ended or names_our_tool(state, self._tools):
            return
        self._show_start(call)
        if state.status in ("completed", "failed"):
            self._show_end(call)
            # Some agents give this kind to a call of any MCP server, ours included.
            by_itself = call.ours_before == self.server.received and not server_of(state)
            if state.kind == "execute" and state.status == "completed" and by_itself:
                self.own_command = self._shown(state.title or "")

    def _show_start(self, call: _Call) -> None:
        if call.started is None:
            self.end_reply()
            state, call.started = call.state, time.monotonic()
            self._emit(
                ev.ToolStarted(
                    task=self._task,
                    call=state.tool_call_id,
                    name=state.name or state.kind or "tool",
                    brief=headline(self._shown(state.title or ""), 120),
                    arguments=self._shown(json.dumps(state.raw_input or {}, ensure_ascii=False)),
                )
            )

    def _show_end(self, call: _Call, refusal: str = "") -> None:
        if call.started is None:
            return
        state, seconds = call.state, time.monotonic() - call.started
        blocks = [one.content for one in state.content or () if one.type == "content"]
        output = refusal or "\n".join(block.text for block in blocks if block.type == "text")
        call.started, call.ended = None, True
        self._emit(
            ev.ToolFinished(
                task=self._task,
                call=state.tool_call_id,
                name=state.name or state.kind or "tool",
                failed=state.status != "completed",
                output=self._shown(output),
                seconds=seconds,
                code="permission_refused" if refusal else None,
            )
        )

    def _shown(self, text: str) -> str:
        return clip(self._secrets.redact(text.strip()), SHOWN_CHARS)
