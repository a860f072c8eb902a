"""JSON-RPC messages, a line each, to and from a program."""

import asyncio
import json
import socket
import time
from collections import deque
from typing import Any

from agentflow.process import Process

MAX_MESSAGE_BYTES = 64 * 2**20


class ProgramTransport:
    """Replaces the library's transport, which has no size limit and skips a broken message."""

    def __init__(self) -> None:
        self.process = Process(errors_apart=True, on_output=self._feed)
        self._input, self.stdin = socket.socketpair()
        self._input.setblocking(False)
        self.heard = time.monotonic()
        self.fault = ""  # How it broke the protocol.
        self.other_lines: deque[str] = deque(maxlen=10)  # Some programs log to standard output.
        self.last_result: Any = None  # Kept raw, since the library drops unknown fields.
        self._line = bytearray()
        self._messages: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._sending = asyncio.Lock()

    async def send(self, message: dict[str, Any]) -> None:
        async with self._sending:
            line = json.dumps(message).encode() + b"\n"
            await asyncio.get_running_loop().sock_sendall(self._input, line)

    async def receive(self) -> dict[str, Any] | None:
        message = await self._messages.get()
        self.heard = time.monotonic()
        if message and "result" in message:
            self.last_result = message["result"]
        return message

    async def close(self) -> None:
        self._input.close()
        self.stdin.close()

    async def end_with_process(self) -> None:
        self.stdin.close()
        await self.process.wait(None)
        self._messages.put_nowait(None)

    def _feed(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._take(bytes(self._line + end).strip())
            self._line.clear()
        self._line += rest
        if len(self._line) > MAX_MESSAGE_BYTES:
            self._line.clear()
            self._break(f"it sent a message of over {MAX_MESSAGE_BYTES:,} bytes")

    def _take(self, line: bytes) -> None:
        if not line.startswith(b"{"):
            self.other_lines.append(line[:500].decode(errors="replace"))
            return
        try:
            self._messages.put_nowait(json.loads(line))
        except (ValueError, RecursionError):
            self._break("it sent a message that is not JSON")

    def _break(self, fault: str) -> None:
        self.fault = self.fault or fault
        self._messages.put_nowait(None)
