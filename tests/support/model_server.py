"""A scripted model behind an OpenAI-style endpoint on loopback, with the faults of real ones.

A script takes a Request and returns an answer: text, a `call`, a list of text and calls,
a `Say`, or a fault. An exception in a script is raised again when the server closes.
"""

import asyncio
import itertools
import json
import re
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property

from aiohttp import web

CHARS_PER_TOKEN = 4
OTHER_ROUTES = (
    "messages|responses|invoke-with-response-stream|streamRawPredict|streamGenerateContent"
)


def text_of(message):
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


@dataclass
class Request:
    body: dict
    headers: dict  # Names match in any case.
    size: int  # Bytes of the body.
    time: float = field(default_factory=time.monotonic)
    path: str = ""  # With its query.

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools") or []]

    @cached_property
    def task(self):
        first = next((text_of(m) for m in self.messages if m["role"] == "user"), "")
        match = re.match(r"Task (\S+?):(\s|$)", first)
        return match[1] if match else None

    @property
    def turn(self):
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def last(self):
        return text_of(self.messages[-1])

    @property
    def text(self):
        return "\n".join(map(text_of, self.messages))

    @property
    def tokens(self):
        return self.size // CHARS_PER_TOKEN


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    id: str | None = None  # By default, a new one.


@dataclass(frozen=True)
class Say:
    text: str = ""
    calls: tuple = ()
    reasoning: str = ""
    finish: str | None = None
    usage: tuple | bool = True  # (input, output[, cached]) tokens; True counts them; False omits.
    piece: int = 4000  # Characters in each streamed chunk.
    pause: float = 0.0  # Seconds between chunks.
    ending: str = "done"  # Or how it fails: drop, close, stall, error, endless.


@dataclass(frozen=True)
class Raw:
    """A response exactly as given."""

    status: int
    body: str | bytes
    headers: dict


HANG_UP = object()  # An answer: the connection is closed before any response.


def call(name, /, **arguments):
    return Call(name, json.dumps(arguments))


def broken_call(name, arguments):
    """A call whose arguments are this text, JSON or not."""
    return Call(name, arguments)


def plan(*tasks, check=None, notes=None):
    given = {key: value for key, value in [("check", check), ("notes", notes)] if value is not None}
    return call("submit_plan", tasks=list(tasks), **given)


def say(answer="", **how):
    """Text, a call or a list of both, with any of the other fields of Say."""
    if not isinstance(answer, Say):
        parts = answer if isinstance(answer, list | tuple) else [answer]
        text = "".join(part for part in parts if isinstance(part, str))
        answer = Say(text, tuple(part for part in parts if not isinstance(part, str)))
    return replace(answer, **how)


def cut(whole, finish="length"):
    """A call that stops halfway through its arguments. Some providers report that as "stop"."""
    half = whole.arguments[: len(whole.arguments) // 2]
    return say(replace(whole, arguments=half), finish=finish)


def empty():
    return Say()


def dropped(answer="Half a rep", *, cleanly=False):
    """The connection breaks, or the body just ends, before the reply has finished."""
    return say(answer, ending="close" if cleanly else "drop")


def stalled(answer="Half a rep"):
    return say(answer, ending="stall")


def endless(text="again and "):
    return say(text * 100, ending="endless")


def error_mid_stream(answer="Half a rep"):
    return say(answer, ending="error")


def error_in_200(message="The upstream model failed.", code=500):
    return http_error(200, body={"error": {"message": message, "code": code}})


def http_error(status, message="A scripted error.", *, retry_after=None, body=None):
    """`body` is a dict for JSON, or text for an HTML page."""
    body = {"error": {"message": message}} if body is None else body
    headers = {"Content-Type": "text/html" if isinstance(body, str) else "application/json"}
    if retry_after is not None:
        headers["Retry-After"] = str(retry_after)
    return Raw(status, body if isinstance(body, str) else json.dumps(body), headers)


def raw_stream(*events):
    """These events and no others, for formats and oddities that Say does not cover."""
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    body = "".join(name + _event(event).decode() for name, event in zip(names, events, strict=True))
    return Raw(200, body, {"Content-Type": "text/event-stream"})


def overflow(window, tokens=None):
    message = (
        f"This model's maximum context length is {window} tokens. "
        f"However, your messages resulted in {tokens or window + 1} tokens."
    )
    return http_error(400, body={"error": {"message": message, "code": "context_length_exceeded"}})


def by_task(answers):
    """A script with no state. It picks by task and turn, and past the end repeats the last.

    Unless it is given answers, the `setup` conversation comes to no conclusion.
    """

    def script(request):
        turns = {"setup": ["I cannot tell."], **answers}[request.task]
        return turns[min(request.turn, len(turns) - 1)]

    return script


def in_order(*answers):
    """A script that gives each request the next answer, retries included. The last repeats."""
    count = itertools.count()
    return lambda request: answers[min(next(count), len(answers) - 1)]


class ModelServer:
    """`rate_limit` is (requests, seconds), over a sliding window. `context_window` is in tokens.

    `pages` maps other paths to their JSON. `requests` holds every request for a reply, and
    `refused` those of them that met one of the two limits.
    """

    def __init__(
        self, script, delay=0.0, *, rate_limit=None, context_window=None, pages=None, port=0
    ):
        self.script = script
        self.delay = delay
        self.rate_limit = rate_limit
        self.context_window = context_window
        self.pages = pages or {}
        self.port = port
        self.requests = []
        self.refused = []
        self.connections = set()
        self._admitted = deque()
        self._ids = itertools.count(1)
        self._failures = []

    def __enter__(self):
        started = Future()
        self._thread = threading.Thread(target=asyncio.run, args=[self._run(started)], daemon=True)
        self._thread.start()
        self.port = started.result(timeout=60)
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.env = {"AGENTFLOW_BASE_URL": self.url, "AGENTFLOW_MODEL": "openai:scripted"}
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        if self._failures:
            raise self._failures[0]

    async def _run(self, started):
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/{prefix:.*}chat/completions", self._complete)
        app.router.add_post(f"/{{prefix:.*}}{{api:{OTHER_ROUTES}}}", self._complete)
        app.router.add_route("*", "/{path:.*}", self._page)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self.port, backlog=1024).start()
        started.set_result(runner.addresses[0][1])
        await self._closing.wait()
        await runner.cleanup()

    async def _page(self, http):
        if http.path in self.pages:
            return web.json_response(self.pages[http.path])
        return web.json_response({"error": {"message": "No such page."}}, status=404)

    async def _complete(self, http):
        data = await http.read()
        request = Request(json.loads(data), http.headers, len(data), path=http.path_qs)
        self.requests.append(request)
        self.connections.add(http.transport.get_extra_info("peername"))
        if answer := self._over_limit(request):
            self.refused.append(request)
        else:
            answer = await self._ask_script(request)
            await asyncio.sleep(request.time + self.delay - time.monotonic())
        if answer is HANG_UP:
            http.transport.close()
            return web.Response()
        if isinstance(answer, Raw):
            body = {"text" if isinstance(answer.body, str) else "body": answer.body}
            return web.Response(status=answer.status, headers=answer.headers, **body)
        if request.body.get("stream"):
            return await self._stream(http, request, say(answer))
        return web.json_response(self._whole(request, say(answer)))

    def _over_limit(self, request):
        if self.rate_limit:
            most, seconds = self.rate_limit
            while self._admitted and self._admitted[0] <= request.time - seconds:
                self._admitted.popleft()
            if len(self._admitted) >= most:
                return http_error(429, body={"status": 429, "title": "Too Many Requests"})
            self._admitted.append(request.time)
        if self.context_window and request.tokens > self.context_window:
            return overflow(self.context_window, request.tokens)
        return None

    async def _ask_script(self, request):
        result = Future()
        result.set_running_or_notify_cancel()

        def ask():
            answer = self.script
            try:
                while callable(answer):
                    answer = answer(request)
            except BaseException as failure:
                self._failures.append(failure)
                answer = http_error(400, f"The script failed: {failure!r}")
            result.set_result(answer)

        # A daemon, so that a script that is never released cannot hold up the tests' exit.
        threading.Thread(target=ask, daemon=True).start()
        return await asyncio.wrap_future(result)

    def _calls(self, answer):
        return [
            {
                "id": f"call_{next(self._ids)}" if one.id is None else one.id,
                "type": "function",
                "function": {"name": one.name, "arguments": one.arguments},
            }
            for one in answer.calls
        ]

    def _whole(self, request, answer):
        message = {"role": "assistant", "content": answer.text}
        if answer.calls:
            message["tool_calls"] = self._calls(answer)
        choice = {"index": 0, "message": message, "finish_reason": _finish(answer)}
        return _envelope(request, "chat.completion", [choice], usage=_usage(request, answer))

    def _deltas(self, answer):
        yield {"role": "assistant", "content": ""}
        for piece in _pieces(answer.reasoning, answer.piece):
            yield {"reasoning_content": piece}
        for piece in _pieces(answer.text, answer.piece):
            yield {"content": piece}
        for index, one in enumerate(self._calls(answer)):
            opening = {**one["function"], "arguments": ""}
            yield {"tool_calls": [{**one, "index": index, "function": opening}]}
            for piece in _pieces(one["function"]["arguments"], answer.piece):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

    async def _stream(self, http, request, answer):
        events = [_chunk(request, delta) for delta in self._deltas(answer)]
        if answer.ending == "error":
            events.append(_event({"error": {"message": "The model crashed.", "code": 500}}))
        elif answer.ending == "done":
            events.append(_chunk(request, {}, _finish(answer)))
            if usage := _usage(request, answer):
                events.append(_event(_envelope(request, "chat.completion.chunk", [], usage=usage)))
            events.append(b"data: [DONE]\n\n")
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            await response.prepare(http)
            for data in events if answer.pause else [b"".join(events)]:
                await response.write(data)
                await asyncio.sleep(answer.pause)
            while answer.ending == "endless":
                await response.write(events[-1])
                await asyncio.sleep(answer.pause)
            if answer.ending == "stall":
                await self._closing.wait()
            if answer.ending == "drop":
                http.transport.close()
        except ConnectionError:
            pass  # The client hung up, as it should on some of these.
        return response


def _pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


def _finish(answer):
    return answer.finish or ("tool_calls" if answer.calls else "stop")


def _usage(request, answer):
    if answer.usage is False:
        return None
    written = len(answer.text) + sum(len(one.arguments) for one in answer.calls)
    counted = (request.tokens, written // CHARS_PER_TOKEN + 1)
    read, wrote, *cached = counted if answer.usage is True else answer.usage
    return {
        "prompt_tokens": read,
        "completion_tokens": wrote,
        "total_tokens": read + wrote,
        "prompt_tokens_details": {"cached_tokens": sum(cached)},
    }


def _envelope(request, kind, choices, **more):
    model = request.body.get("model")
    return {"id": "reply", "object": kind, "created": 0, "model": model, "choices": choices, **more}


def _chunk(request, delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return _event(_envelope(request, "chat.completion.chunk", [choice]))


def _event(data):
    return f"data: {json.dumps(data)}\n\n".encode()
