"""Records a trial's replies, and replays them.

Requests differ from one run to the next, in timing, notices and tool output, so none is stored or
compared. A recording is one list of steps, and a replay holds each task back until its turn: tasks
then merge in the same order, and meet the same conflicts.
"""

import asyncio
import hashlib
import json
import re
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from agentflow.core import events as ev
from agentflow.core.errors import InputError, RunHalted
from agentflow.core.messages import Message, ModelLimits, ModelRequest, Reply, ToolResult, Usage
from agentflow.core.protocols import CallModel, CallTool, Middleware, ToolRequest
from agentflow.core.secrets import Secrets
from agentflow.models.connection import ModelConnection
from agentflow.models.providers import ModelEndpoint, Provider
from agentflow.models.rate_limiter import RateLimiter
from agentflow.models.registry import ModelRegistry
from agentflow.store.lines import replace_text

SUFFIX = ".recording.json"
_WORKTREES = "<the run's worktrees>"
_LONGEST_WAIT = 300  # Seconds with no step, after which a replay counts as diverged.


class _RecordedStep(BaseModel):
    task: str | None = None
    kind: Literal["reply", "tool", "sent back", "finished"]
    reply: Reply | None = None


class _Recording(BaseModel):
    format: Literal[1]
    task_digest: str
    steps: list[_RecordedStep]


class Cassette(Middleware):
    """The base class does nothing. It is for a trial that is neither recorded nor replayed."""

    models = ModelRegistry
    worktrees = _WORKTREES  # Models name this folder in their calls, and each run has its own.

    def on_event(self, event: ev.Event) -> None:
        pass


class Recorder(Cassette):
    def __init__(self) -> None:
        self._steps: list[_RecordedStep] = []
        self._queued: set[str | None] = set()

    async def model(self, request: ModelRequest, call: CallModel) -> Reply:
        reply = await call(request)
        if not _asks_for_summary(request):
            kept = _replace_folder(reply, self.worktrees, _WORKTREES)
            self._steps.append(_RecordedStep(task=request.task, kind="reply", reply=kept))
        return reply

    async def tool(self, request: ToolRequest, call: CallTool) -> ToolResult:
        try:
            return await call(request)
        finally:
            self._steps.append(_RecordedStep(task=request.task, kind="tool"))

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TaskQueued):
            self._queued.add(event.task)
        elif isinstance(event, ev.TaskStarted):
            self._queued.clear()  # It may have started on their work, which must then come first.
        elif isinstance(event, ev.TaskSentBack | ev.TaskFinished):
            own = [index for index, step in enumerate(self._steps) if step.task == event.task]
            if own and event.task in self._queued:
                # A merge cannot be held back, but the reply that leads to it can.
                self._steps.append(self._steps.pop(own[-1]))
            self._queued.discard(event.task)
            ended = isinstance(event, ev.TaskFinished)
            self._steps.append(
                _RecordedStep(task=event.task, kind="finished" if ended else "sent back")
            )

    def save(self, path: Path, task: str, secrets: Secrets) -> None:
        steps = [vars(step) for step in self._steps]
        recording = {"format": 1, "task_digest": _digest(task), "steps": steps}
        text = json.dumps(recording, default=asdict, indent=1)
        replace_text(path, secrets.redact(text) + "\n")


class _NullConnection(ModelConnection):
    async def limits(self) -> ModelLimits:
        return ModelLimits()


class _OfflineModels(ModelRegistry):
    def connect(self, provider: Provider, models: tuple[str, ...]) -> list[ModelConnection]:
        nowhere = ModelEndpoint(provider, "", None, None)
        return [_NullConnection(self.config, nowhere, models[0], RateLimiter(), self.loader)]


class Player(Cassette):
    models = _OfflineModels

    def __init__(self, path: Path, task: str) -> None:
        recording = _load(path, task)
        self._path = path
        self._left = dict(enumerate(recording.steps))
        self._advanced = asyncio.Event()

    async def model(self, request: ModelRequest, call: CallModel) -> Reply:
        if _asks_for_summary(request):
            return Reply(Message("assistant", ""), Usage(), "replayed")
        own = self._own(request.task)
        for count, index in enumerate(own, 1):
            if reply := self._left[index].reply:
                self._drop(own[: count - 1])
                await self._take_turn(index)
                return _replace_folder(reply, _WORKTREES, self.worktrees)
        cause = f"{self._path} has no more replies for {request.task or 'the supervisor'}."
        cure = "The run went another way this time: record it again."
        raise RunHalted(cause, cure, code="replay_diverged")

    async def tool(self, request: ToolRequest, call: CallTool) -> ToolResult:
        try:
            return await call(request)
        finally:
            own, task = self._own(request.task), asyncio.current_task()
            if own and self._left[own[0]].kind == "tool" and not (task and task.cancelling()):
                await self._take_turn(own[0])

    def on_event(self, event: ev.Event) -> None:
        if isinstance(event, ev.TaskFinished):
            self._drop(self._own(event.task))
        elif isinstance(event, ev.TaskSentBack):
            self._drop([i for i in self._own(event.task)[:1] if self._left[i].kind == "sent back"])

    def _own(self, task: str | None) -> list[int]:
        """The steps that this try of the task has left."""
        own = [index for index, step in self._left.items() if step.task == task]
        ends = (count for count, i in enumerate(own, 1) if self._left[i].kind == "finished")
        return own[: next(ends, None)]

    async def _take_turn(self, index: int) -> None:
        with suppress(TimeoutError):
            while min(self._left, default=index) < index:
                # Python 3.11's `wait_for` begins to wait a moment later, and can miss the step.
                async with asyncio.timeout(_LONGEST_WAIT):
                    await self._advanced.wait()
        self._drop([earlier for earlier in self._left if earlier <= index])

    def _drop(self, indexes: list[int]) -> None:
        for index in indexes:
            del self._left[index]
        self._advanced.set()
        self._advanced.clear()


def _load(path: Path, task: str) -> _Recording:
    try:
        recording = _Recording.model_validate(json.loads(path.read_bytes()))
        if recording.task_digest == _digest(task):
            return recording
        cause = f"{path} was recorded for another task."
    except OSError as error:
        cause = f"{path}: {error.strerror}."
    except ValueError:
        cause = f"{path} is not a recording in format 1."
    cure = "Record it with --record, and the same cases and options."
    raise InputError(cause, cure, code="bad_recording")


def file_name(case: str, configuration: str, repeat: int) -> str:
    """The name is short and safe whatever the case is called. The digest keeps it unique."""
    plain = re.sub(r"[^A-Za-z0-9.]+", "-", f"{case}.{configuration}")[:120]
    return f"{plain}.{repeat}.{_digest(repr((case, configuration)))}{SUFFIX}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _asks_for_summary(request: ModelRequest) -> bool:
    """Summaries are not recorded: tool output decides when one is due, and no reply needs it."""
    return request.messages[0].role != "system"


def _replace_folder(reply: Reply, old: str, new: str) -> Reply:
    calls = tuple(replace(c, arguments=c.arguments.replace(old, new)) for c in reply.message.calls)
    return replace(reply, message=Message("assistant", reply.message.text.replace(old, new), calls))
