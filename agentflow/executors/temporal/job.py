"""Answers the calls of whichever worker has one task or check now."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any

from temporalio.exceptions import ApplicationError

from agentflow.core import events as ev
from agentflow.core.checkpoints import Position, last_position
from agentflow.core.commands import Answer
from agentflow.core.executor import (
    CheckRequest,
    EngineClient,
    SyncRequest,
    SyncResponse,
    TaskRequest,
)
from agentflow.core.messages import Usage
from agentflow.core.threads import in_thread
from agentflow.executors.temporal.git_transport import GitTransport
from agentflow.executors.temporal.messages import (
    CHUNK_BYTES,
    Frame,
    JobSpec,
    pack,
    unpack,
)
from agentflow.git.repository import Repository
from agentflow.git.saved_refs import SAVED, saved_ref
from agentflow.models.budget import RunBudget, worst_case
from agentflow.models.prices import Tokens
from agentflow.store.codec import decode, decode_record, validate


def abandoned() -> ApplicationError:
    return ApplicationError("it has given up on this attempt.", non_retryable=True)


@dataclass
class _Call:
    number: tuple[int, int]  # The attempt, and the call within it.
    parts: dict[int, bytes] = field(default_factory=dict)
    answer: asyncio.Task[bytes] | None = None


class RemoteJob:
    def __init__(
        self,
        spec: JobSpec,
        engine: EngineClient | None,
        transport: GitTransport,
        budget: RunBudget,
        emit: ev.Emit,
    ) -> None:
        self.worker: str | None = None
        self.ending: dict[str, Any] = {}  # It counts only once Temporal accepts the attempt.
        self.error: Exception | None = None  # Raised here, while a call was answered.
        self._transport, self._repo = transport, transport.repo
        self._budget = budget
        self._emit = emit
        self._spec = spec
        self._engine = engine
        self._call = _Call((0, 0))
        self._answering = asyncio.Lock()
        self._reservation = AsyncExitStack()
        self._unsettled = Usage()
        self._kept: str | None = None
        self._saved: str | None = None
        self._begun: dict[str, ev.ToolStarted | ev.CheckStarted] = {}

    @property
    def in_a_call(self) -> bool:
        return self._answering.locked()

    async def receive(self, frame: Frame, part: bytes) -> bytes:
        """Temporal may deliver a frame twice, and its call is still answered once."""
        number = (frame.attempt, frame.call)
        if number < self._call.number:
            raise abandoned()
        if number > self._call.number:
            self._cancel_call()
            self._call = _Call(number)
        call, chunk = self._call, frame.step - frame.parts + 1
        call.parts[frame.step] = part
        if chunk < 0:
            return b""
        call.answer = call.answer or asyncio.create_task(self._answer(call))
        await asyncio.wait([call.answer])
        if call.answer.cancelled():
            raise abandoned()
        return call.answer.result()[chunk * CHUNK_BYTES :][:CHUNK_BYTES]

    async def close(self) -> None:
        self._cancel_call()
        async with self._answering:
            await self._settle(vars(self._unsettled))

    def _cancel_call(self) -> None:
        if self._call.answer:
            self._call.answer.cancel()

    async def _answer(self, call: _Call) -> bytes:
        methods: dict[str, Callable[..., Awaitable[object]]] = {
            "begin": self._begin,
            "listen": self._listen,
            "ask_user": self._ask_user,
            "sync": self._sync,
            "save": self._save,
            "keep": self._keep,
            "reserve": self._reserve,
            "settle": self._settle,
            "end": self._end,
        }
        async with self._answering:
            try:
                events, method, arguments = unpack(b"".join(call.parts.values()))
                for event in events:
                    self._relay(decode(event))
                return pack([None, await methods[method](*arguments)], self._repo.secrets)
            except Exception as error:
                self.error = self.error or error
                return pack([str(error) or repr(error), None], self._repo.secrets)

    def _relay(self, event: ev.Event) -> None:
        match event:
            case ev.ToolStarted(call=step) | ev.CheckStarted(kind=step):
                self._begun[step] = event
            case ev.ToolFinished(call=step) | ev.CheckFinished(kind=step):
                self._begun.pop(step, None)
            case ev.Remark(level="warning") if event.task:
                event = replace(event, text=f"Worker {self.worker}: {event.text}")
            case ev.FilesFlagged(place=str(place)):
                event = replace(event, place=self._place_here(place))
        self._emit(event)

    async def _begin(self, worker: str) -> JobSpec:
        work = self._spec.work
        if self.worker:
            for step in list(self._begun.values()):  # Or the run would seem to wait for them.
                self._relay(_failed_end(step))
            task = work.task.id if isinstance(work, TaskRequest) else None
            what = f"Task {task} goes on from its last round" if task else "The check runs again"
            text = f"Worker {self.worker} was lost. {what} on {worker}."
            self._emit(ev.Remark(task=task, text=text))
        self.worker, self.ending = worker, {}
        await self._settle(vars(self._unsettled))  # A lost request may have cost all it could.
        await self._transport.push(*commits_needed(work))
        return self._spec

    async def _listen(self) -> None:
        """The call only brings events."""

    async def _ask_user(self, subject: str, assumption: str | None) -> Answer:
        assert self._engine
        return await self._engine.ask_user(subject, assumption)

    async def _sync(self, request: object) -> SyncResponse:
        assert self._engine
        response = await self._engine.sync(validate(SyncRequest, request))
        await self._transport.push(response.tip)
        return response

    async def _save(self, fields: object) -> None:
        request, record = self._spec.work, decode_record(fields)
        assert self._engine and isinstance(request, TaskRequest)
        if isinstance(record, Position) and record.commit:
            await self._keep(record.commit, record.saved_commit)
        await self._engine.save(record)
        saved = replace(request, checkpoint=(*request.checkpoint, record))
        self._spec = replace(self._spec, work=saved)

    async def _keep(self, commit: str, saved: str | None) -> None:
        request = self._spec.work
        assert isinstance(request, TaskRequest) and request.branch
        if commit != self._kept:
            await self._transport.fetch(commit)
            await in_thread(_advance, self._repo, request.branch, commit)
            self._kept = commit
        if saved and saved != self._saved:
            await self._transport.fetch(saved)
            await in_thread(self._repo.save_commit, self._attempt_name(), saved)
            self._saved = saved

    def _attempt_name(self) -> str:
        request = self._spec.work
        assert isinstance(request, TaskRequest)
        return f"{self._spec.run}-{request.key}"

    def _place_here(self, place: str) -> str:
        """Saved files come here under a ref of ours. A folder of them stays on the worker."""
        if place.startswith(SAVED):
            return saved_ref(self._attempt_name(), place.rpartition("-")[2])
        return f"{place}, on worker {self.worker}"

    async def _reserve(self, prompt: int, output: int, least: float, most: float) -> int:
        def price(tokens: Tokens) -> float:
            return least + (most - least) * tokens.output / output

        reply = await self._reservation.enter_async_context(
            self._budget.reserve(prompt, output, price)
        )
        self._unsettled = worst_case(prompt, reply, price)
        return reply

    async def _settle(self, spent: object) -> None:
        self._budget.spent += validate(Usage, spent)
        self._unsettled = Usage()
        await self._reservation.aclose()

    async def _end(self, ending: dict[str, Any]) -> None:
        self.ending = ending


def commits_needed(work: TaskRequest | CheckRequest) -> list[str | None]:
    if isinstance(work, CheckRequest):
        return [work.commit]
    last = last_position(work.checkpoint)
    return [work.tip, last.base, last.commit, last.saved_commit]


def _failed_end(step: ev.ToolStarted | ev.CheckStarted) -> ev.Event:
    end: dict[str, Any] = {"task": step.task, "output": "Its worker was lost.", "seconds": 0}
    if isinstance(step, ev.ToolStarted):
        return ev.ToolFinished(call=step.call, name=step.name, failed=True, **end)
    return ev.CheckFinished(kind=step.kind, command=step.command, passed=False, **end)


def _advance(repo: Repository, branch: str, commit: str) -> None:
    """What the branch held beyond the checkpoint that a worker started from is saved first."""
    if (tip := repo.ensure_branch(branch, commit)) != commit:
        if not repo.contains(commit, tip):
            repo.save_commit(branch, tip)
        repo.update_branch(branch, commit, tip)
