"""A worker's calls to the supervisor."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import timedelta
from itertools import count
from time import monotonic
from typing import Any

from temporalio.client import ActivityFailureError, Client
from temporalio.common import RetryPolicy
from temporalio.service import RPCError

from agentflow.core.errors import RunHalted
from agentflow.core.events import Event
from agentflow.core.messages import Usage
from agentflow.core.secrets import Secrets
from agentflow.executors.temporal.connection import HEARTBEAT_TIMEOUT, UNBOUNDED, activity_result
from agentflow.executors.temporal.messages import CALL, CHUNK_BYTES, Frame, JobAddress, pack, unpack
from agentflow.models.budget import RunBudget, worst_case
from agentflow.models.prices import Price
from agentflow.store.codec import encode

_UNANSWERED = timedelta(seconds=30)  # After this, the supervisor is taken to be gone.
_BATCH_SECONDS = 0.5
_QUIET_SECONDS = 5

# Models and MCP servers serve a whole run, and report to whichever job is using them.
current_channel: ContextVar["Channel"] = ContextVar("channel")


class ConnectionLost(RunHalted):
    """The supervisor cannot be reached, or no longer listens to this worker."""

    code = "connection_lost"


class Channel:
    """Calls go one at a time, each with the events since the last, so that all stays in order."""

    def __init__(self, client: Client, address: JobAddress, attempt: int, secrets: Secrets) -> None:
        self.answered = False
        self._client = client
        self._address = address
        self._attempt = attempt
        self._secrets = secrets
        self._events: list[str] = []
        self._calls = count()
        self._calling = asyncio.Lock()
        self._called = monotonic()
        self._lost: ConnectionLost | None = None

    def emit(self, event: Event) -> None:
        self._events.append(encode(event))

    async def keep_open(self) -> None:
        """Send events that no call has taken along, and find out if the supervisor has gone."""
        while True:
            await asyncio.sleep(_BATCH_SECONDS)
            quiet = monotonic() - self._called
            due = _BATCH_SECONDS if self._events else _QUIET_SECONDS
            if quiet >= due and not self._calling.locked():
                await asyncio.shield(self.call("listen"))  # Cancelling it would lose events.

    async def call(self, method: str, *arguments: object) -> Any:
        async with self._calling:
            if self._lost:
                raise self._lost
            events, self._events = self._events, []
            try:
                answer = await self._send(pack([events, method, arguments], self._secrets))
            except (ActivityFailureError, RPCError) as error:
                self._lost = ConnectionLost(f"The supervisor is lost: {error.__cause__ or error}")
                raise self._lost from error
            self.answered, self._called = True, monotonic()
        halt, value = unpack(answer)
        if halt:
            raise RunHalted(halt, code="remote_failed")
        return value

    async def _send(self, question: bytes) -> bytes:
        parts = [question[at : at + CHUNK_BYTES] for at in range(0, len(question), CHUNK_BYTES)]
        job, call, answer = self._address.job, next(self._calls), b""
        for step in count():
            handle = await self._client.start_activity(
                CALL,
                args=[
                    Frame(job, self._attempt, call, step, len(parts)),
                    b"".join(parts[step:][:1]),
                ],
                id=f"{job}/{self._attempt}/{call}/{step}",
                task_queue=self._address.queue,
                schedule_to_start_timeout=_UNANSWERED,
                start_to_close_timeout=UNBOUNDED,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=RetryPolicy(maximum_attempts=5),
            )
            answer += (chunk := await activity_result(handle))
            if step >= len(parts) - 1 and len(chunk) < CHUNK_BYTES:
                break
        return answer


class SharedBudget(RunBudget):
    """Reserves from the supervisor's budget, which is the only one."""

    @asynccontextmanager
    async def reserve(self, prompt: int, output: int, price: Price | None) -> AsyncIterator[int]:
        if not self.limited:
            yield output
            return
        channel = current_channel.get()
        costs = [worst_case(prompt, reply, price).cost or 0 for reply in (0, output)]
        most = await channel.call("reserve", prompt, output, *costs)
        try:
            yield most
        finally:
            # The request has added its usage just now, with no await in between.
            spent, self.spent = self.spent, Usage()
            await channel.call("settle", spent)
