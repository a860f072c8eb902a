"""All HTTP to one endpoint.

Only this module uses the address and the key. The clients get placeholders for both, so none of the
many variables that their libraries read can move a request or add a credential to it.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from agentflow import __version__
from agentflow.models.errors import ErrorKind, ProviderError, parse_error
from agentflow.models.providers import ModelEndpoint

PLACEHOLDER_URL = "http://endpoint.invalid"
PLACEHOLDER_KEY = "none"
EOF_SECONDS = 0.2
CONNECT_SECONDS = 10
MAX_LINE_BYTES = 2**21
MAX_ERROR_BYTES = 2**14


class HttpTransport:
    def __init__(self, endpoint: ModelEndpoint) -> None:
        self.endpoint = endpoint
        self.reached = False

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            headers=_headers(self.endpoint),
            proxy=_proxy(self.endpoint.url),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            read_bufsize=MAX_LINE_BYTES // 2,
        )

    async def post(
        self, route: str, body: bytes, headers: Mapping[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        """Return a successful response, which the caller must release."""
        try:
            response = await self._session.post(
                self.endpoint.url + route, data=body, headers=headers, allow_redirects=False
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise ProviderError(ErrorKind.UNREACHABLE, str(error)) from error
        self.reached = True
        if response.status < 300:
            return response
        async with response:
            text = (await _read(response, MAX_ERROR_BYTES)).decode(errors="replace")
        raise parse_error(response.status, text, response.headers.get("Retry-After", ""))

    async def complete(self, payload: Mapping[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        """The chunks of a chat completion. Errors are raised wherever the server put them."""
        async with await self.post("/chat/completions", json.dumps(payload).encode()) as response:
            unframed = bytearray()
            streamed = finished = False
            async for line in response.content:
                data = line[5:].strip()
                if not line.startswith(b"data:"):
                    unframed += line[: MAX_LINE_BYTES - len(unframed)]
                elif data == b"[DONE]":
                    if not finished:
                        yield {"choices": [{"delta": {}, "finish_reason": "stop"}]}
                    await wait_for_end(response)
                    return
                elif data:
                    chunk = _parse_chunk(data)
                    streamed = True
                    finished |= any(choice.get("finish_reason") for choice in chunk["choices"])
                    yield chunk
            if not streamed:
                yield _parse_chunk(bytes(unframed))

    async def fetch_json(self, url: str, body: Mapping[str, Any] | None = None) -> Any:
        """The JSON at another address of the same server, or None if there is none."""
        try:
            async with self._session.request(
                "POST" if body else "GET", url, json=body, allow_redirects=False
            ) as response:
                self.reached = True
                return json.loads(await _read(response, MAX_LINE_BYTES)) if response.ok else None
        except (aiohttp.ClientError, ValueError):
            return None

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()


async def wait_for_end(response: aiohttp.ClientResponse) -> None:
    """A body ends just after its last event, and only then can its connection be used again."""
    with suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(EOF_SECONDS):
            await response.content.wait_eof()


def _parse_chunk(data: bytes) -> dict[str, Any]:
    """A whole completion, from a server that does not stream, becomes one chunk."""
    try:
        chunk = json.loads(data)
    except (ValueError, RecursionError):
        chunk = None
    if not isinstance(chunk, dict) or chunk.get("error") or chunk.get("object") == "error":
        raise parse_error(200, data[:MAX_ERROR_BYTES].decode(errors="replace"))
    chunk["choices"] = chunk.get("choices") or []
    for choice in chunk["choices"]:
        whole = not choice.get("delta")
        choice["delta"] = choice.get("delta") or choice.get("message") or {}
        for position, call in enumerate(choice["delta"].get("tool_calls") or []):
            # Gemini gives no index, and ChatOpenAI silently drops a call that has none.
            call["index"] = position if whole else call.get("index")
            function = call.setdefault("function", {})
            if isinstance(function.get("arguments"), dict):
                function["arguments"] = json.dumps(function["arguments"])
    return chunk


async def _read(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    data = b""
    while piece := await response.content.read(max_bytes - len(data)):
        data += piece
    return data


def _headers(endpoint: ModelEndpoint) -> dict[str, str]:
    product = f"agentflow/{__version__}"
    headers = {"Content-Type": "application/json", "User-Agent": product}
    if endpoint.provider.name == "copilot":  # It refuses a request that names no editor.
        headers["Editor-Version"] = product
    if endpoint.key and endpoint.provider.client == "anthropic":
        headers["X-Api-Key"] = endpoint.key
    elif endpoint.key:
        headers["Authorization"] = f"Bearer {endpoint.key}"
    return headers


def _proxy(url: str) -> str | None:
    """aiohttp's `trust_env` would look this up for every request, and read .netrc too."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    return getproxies().get(parts.scheme)
