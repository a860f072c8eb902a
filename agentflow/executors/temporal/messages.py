"""What travels through Temporal.

Each order or check is one activity on the workers' queue. All that its worker has to say or ask is
a call: short activities on a queue that the supervisor serves. So no history grows with a task.
"""

import json
import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from agentflow.core.executor import CheckRequest, TaskRequest
from agentflow.core.secrets import Secrets
from agentflow.store.codec import to_json

T = TypeVar("T")

WORK, CALL = "agentflow.work", "agentflow.call"
CHUNK_BYTES = 256 * 1024  # Temporal warns of a payload at 512 KiB, and refuses it at 2 MiB.


@dataclass(frozen=True)
class JobAddress:
    """Where a worker can ask what it is to do."""

    version: str
    queue: str
    job: str


@dataclass(frozen=True)
class Frame:
    """One step of a call. The first `parts` carry the question, and from the last the answer."""

    job: str
    attempt: int  # Temporal's count. The supervisor listens only to the highest.
    call: int
    step: int
    parts: int


@dataclass(frozen=True)
class Assignment:
    run: str
    base: str  # The commit that the run started from.
    sitting: str  # New with each resume, as the settings may be.
    settings: dict[str, Any]
    work: TaskRequest | CheckRequest


@dataclass(frozen=True)
class Failure:
    cause: str
    cure: str = ""
    halts: bool = True  # Else it is only the task's.
    output: Any = None


def checks_queue(queue: str) -> str:
    """Checks have their own, so that the merge queue never waits behind tasks."""
    return f"{queue}-checks"


def pack(value: object, secrets: Secrets) -> bytes:
    return zlib.compress(secrets.redact_json(to_json(value)).encode())


def unpack(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))


def typed(kind: type[T], fields: object) -> T:
    return cast(T, _adapter(cast(type, kind)).validate_python(fields))


_adapter = cache(TypeAdapter)
