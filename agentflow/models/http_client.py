"""The HTTP client that every request to one endpoint goes through, whichever library makes it."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing, suppress
from typing import Any

import httpx2

from agentflow import __version__
from agentflow.models.errors import MAX_ERROR_BYTES, ErrorKind, ProviderError, parse_error
from agentflow.models.transport import AiohttpTransport

END_SECONDS = 0.2
MAX_EVENT_BYTES = 2**23
DONE: dict[str, Any] = {"type": "done"}  # Stands for the `[DONE]` that ends a chat completion.
# The SDKs' other headers describe the user's machine, or come from variables that may hold a key.
_SDK_HEADERS = ("accept", "content-type", "anthropic-version")


class HttpClient(httpx2.AsyncClient):
    """Sends the given headers, follows no redirect, and raises ProviderError for any refusal."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        super().__init__(transport=AiohttpTransport(url), timeout=None, trust_env=False)
        self.headers["User-Agent"] = f"agentflow/{__version__}"
        for name, value in headers.items():
            self.headers[name] = value
        self.reached = False

    def build_request(self, *arguments: Any, **options: Any) -> httpx2.Request:
        given = httpx2.Headers(options.get("headers"))
        options["headers"] = {name: given[name] for name in _SDK_HEADERS if name in given}
        return super().build_request(*arguments, **options)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        """The response is always streamed, and the caller closes it."""
        response = await super().send(request, stream=True, follow_redirects=False)
        self.reached = True
        if response.status_code < 300:
            return response
        body = (await _read(response, MAX_ERROR_BYTES)).decode(errors="replace")
        raise parse_error(response.status_code, body, response.headers.get("Retry-After", ""))

    async def fetch_json(self, url: str, body: Mapping[str, Any] | None = None) -> Any:
        """The JSON at another address of the same server, or None if there is none."""
        with suppress(ProviderError, httpx2.HTTPError, ValueError):
            request = self.build_request("POST" if body else "GET", url, json=body)
            return json.loads(await _read(await self.send(request), MAX_EVENT_BYTES))
        return None


async def read_events(response: httpx2.Response) -> AsyncGenerator[dict[str, Any], None]:
    """A stream's events, or as one event the body of a server that does not stream.

    The SDKs' readers take such a body, or an error in it, for an empty reply.
    """
    unframed, streamed = bytearray(), False
    async with aclosing(response), aclosing(_lines(response)) as lines:
        async for line in lines:
            data = line[5:].strip()
            if not line.startswith(b"data:"):
                unframed += line[: MAX_EVENT_BYTES - len(unframed)]
            elif data == b"[DONE]":
                yield DONE
                await _wait_for_end(lines)
                return
            elif data:
                streamed = True
                yield _parse_event(data)
    if not streamed:
        yield _parse_event(bytes(unframed))


async def _lines(response: httpx2.Response) -> AsyncGenerator[bytes, None]:
    """httpx's `aiter_lines` has no bound, and also splits at U+2028, which JSON text may hold."""
    rest = b""
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            yield line
        if len(rest) > MAX_EVENT_BYTES:
            raise ProviderError(ErrorKind.TRANSIENT, "the reply has a line that does not end")
    yield rest


async def _wait_for_end(lines: AsyncIterator[bytes]) -> None:
    """A body ends just after its last event, and only then can its connection be used again."""
    with suppress(TimeoutError, ProviderError):
        async with asyncio.timeout(END_SECONDS):
            async for _ in lines:
                pass


def _parse_event(data: bytes) -> dict[str, Any]:
    try:
        event = json.loads(data)
    except (ValueError, RecursionError):
        event = None
    if isinstance(event, dict):
        kinds = (event.get("object"), event.get("type"))
        if not event.get("error") and "error" not in kinds:
            return event
    raise parse_error(200, data[:MAX_ERROR_BYTES].decode(errors="replace"))


async def _read(response: httpx2.Response, max_bytes: int) -> bytes:
    body = b""
    async with aclosing(response):
        async for data in response.aiter_bytes():
            body += data
            if len(body) >= max_bytes:
                break
    return body[:max_bytes]
