"""What travels through Temporal.

Each task or check is one activity on the workers' queue. All that its worker has to say or ask is
a call: short activities on a queue that the supervisor serves. So no history grows with a task.
"""

import json
import zlib
from dataclasses import dataclass
from typing import Any

from agentflow import __version__
from agentflow.core.executor import CheckRequest, TaskRequest
from agentflow.core.secrets import Secrets
from agentflow.store.codec import FORMAT, to_json

WORK, CALL = "agentflow.work", "agentflow.call"
# A checkout between two releases may differ from them in the records that it sends.
VERSION = f"{__version__} (format {FORMAT})"
CHUNK_BYTES = 256 * 1024  # Temporal warns of a payload at 512 KiB, and refuses it at 2 MiB.


@dataclass(frozen=True)
class JobAddress:
    """Where a worker can ask what it is to do."""

    version: str
    queue: str
    job: str


@dataclass(frozen=True)
class Frame:
    """One step of a call. The first `parts` steps send the request. The response comes back in
    chunks, starting with the last of those steps."""

    job: str
    attempt: int  # Temporal's count. The supervisor listens only to the highest.
    call: int
    step: int
    parts: int


@dataclass(frozen=True)
class JobSpec:
    run: str
    base: str  # The commit that the run started from.
    session: str  # Each resume has a new one, since its settings may differ.
    settings: dict[str, Any]
    work: TaskRequest | CheckRequest


@dataclass(frozen=True)
class JobFailure:
    cause: str
    cure: str
    code: str
    halts: bool = True  # If not, only the task fails.
    output: Any = None


def checks_queue(queue: str) -> str:
    """Checks have their own, so that the merge queue never waits behind tasks."""
    return f"{queue}-checks"


def pack(value: object, secrets: Secrets) -> bytes:
    return zlib.compress(secrets.redact_json(to_json(value)).encode())


def unpack(data: bytes) -> Any:
    return json.loads(zlib.decompress(data))
