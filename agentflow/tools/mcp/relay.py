"""A program that stands between the MCP client and a local server: `relay.py LOG ARGV...`.

The client buffers a line without limit, sends a server's errors to our terminal, and adds to its
environment. So the relay passes on only requests and replies of a bounded size, leaves the end of
all other output in LOG, and starts the server with exactly the variables in ENVIRONMENT.
It runs in a bare interpreter, and imports nothing of agentflow.
"""

import json
import os
import signal
import sys
import threading
from collections import deque

ENVIRONMENT = "AGENTFLOW_SERVER_ENVIRONMENT"
MAX_MESSAGE_BYTES = 16_000_000
TOO_LARGE = f"It sent a message of over {MAX_MESSAGE_BYTES:,} bytes."
TAIL_BYTES = 2000


class Relay:
    def __init__(self, log: str, argv: list[str]) -> None:
        self._log = log
        self._tail: deque[bytes] = deque(maxlen=20)
        self._output, output = os.pipe()
        self._errors, errors = os.pipe()
        env = json.loads(bytes.fromhex(os.environ[ENVIRONMENT]))
        streams = [(os.POSIX_SPAWN_DUP2, output, 1), (os.POSIX_SPAWN_DUP2, errors, 2)]
        try:
            self._server = os.posix_spawn(
                argv[0], argv, env, file_actions=streams, setsigdef=[signal.SIGPIPE]
            )
        except (OSError, ValueError) as error:
            self._tail.append(os.fsencode(str(error)))
            self._write_log_and_exit()
        os.close(output)
        os.close(errors)

    def run(self) -> None:
        pumps = [threading.Thread(target=f, daemon=True) for f in (self._read_out, self._read_err)]
        for pump in pumps:
            pump.start()
        os.waitpid(self._server, 0)
        for pump in pumps:
            pump.join(timeout=0.5)  # The server's children may hold the pipes open.
        self._write_log_and_exit()

    def _read_out(self) -> None:
        with os.fdopen(self._output, "rb") as lines:
            while line := lines.readline(MAX_MESSAGE_BYTES + 1):
                if len(line) > MAX_MESSAGE_BYTES:
                    self._tail = deque([TOO_LARGE.encode()])
                    self._write_log_and_exit()
                self._forward_or_log(line)

    def _forward_or_log(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict) or "jsonrpc" not in message:
            self._tail.append(line[-TAIL_BYTES:])
        elif "id" in message:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()

    def _read_err(self) -> None:
        while chunk := os.read(self._errors, 1 << 16):
            self._tail.append(chunk[-TAIL_BYTES:])

    def _write_log_and_exit(self) -> None:
        with open(self._log, "wb") as log:  # noqa: PTH123
            log.write(b"".join(self._tail.copy()))
        os._exit(0)


if __name__ == "__main__":
    Relay(sys.argv[1], sys.argv[2:]).run()
