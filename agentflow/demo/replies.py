"""A model's endpoint on loopback that answers from `replies.yaml`."""

import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

Json = dict[str, Any]
_POLL_SECONDS = 0.02


class Replies:
    def __init__(self, script: Mapping[str, list[Json]], pause: float) -> None:
        self.has_ended: Callable[[str], bool] = lambda task: False
        self._script = script
        self._pause = pause
        self._given: dict[str, int] = {}

    def next(self, messages: list[Json]) -> Json | None:
        """The reply for this task and turn, whatever else the conversation holds."""
        opening = next(message["content"] for message in messages if message["role"] == "user")
        task = re.match(r"Task ([\w-]+):", opening)
        name = task[1] if task else "supervisor"
        turn = sum(message["role"] == "assistant" for message in messages)
        if turn >= len(self._script[name]):
            return None
        step = self._script[name][turn]
        time.sleep(self._pause)
        while "after" in step and not self._has_reached(**step["after"]):
            time.sleep(_POLL_SECONDS)
        self._given[name] = turn + 1
        return _chunk(step, turn)

    def _has_reached(self, task: str, replies: float = math.inf) -> bool:
        return self._given.get(task, 0) >= replies or self.has_ended(task)


def _chunk(step: Json, turn: int) -> Json:
    calls = [
        {
            "index": index,
            "id": f"call-{turn}-{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for index, call in enumerate(step.get("calls", ()))
        for name, arguments in call.items()
    ]
    delta = {"role": "assistant", "content": step.get("text", ""), "tool_calls": calls}
    choice = {"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}
    return {"object": "chat.completion.chunk", "choices": [choice]}


@contextmanager
def serving(replies: Replies) -> Iterator[str]:
    """Yield the endpoint's address."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            chunk = replies.next(request["messages"])
            with suppress(ConnectionError):  # The demo was interrupted.
                if chunk is None:
                    self.send_error(HTTPStatus.BAD_REQUEST, "The demo has no reply for this")
                    return
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", "text/event-stream")
                self.end_headers()
                self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()
