"""Carries httpx's requests over aiohttp, since httpx's own pool is slow with many workers."""

from collections.abc import AsyncIterator
from functools import cached_property
from types import SimpleNamespace
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from agentflow.models.errors import ErrorKind, ProviderError

CONNECT_SECONDS = 10
_UNREACHABLE = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
)


class AiohttpTransport(httpx2.AsyncBaseTransport):
    def __init__(self, url: str) -> None:
        self._proxy = _proxy(url)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        trace = aiohttp.TraceConfig()
        trace.on_connection_reuseconn.append(_note_reuse)
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            proxy=self._proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            trace_configs=[trace],
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        while True:
            connection = {"reused": False}
            try:
                response = await self._session.request(
                    request.method,
                    URL(str(request.url), encoded=True),
                    headers=request.headers.multi_items(),
                    data=await request.aread() or None,
                    allow_redirects=False,
                    trace_request_ctx=connection,
                )
            except _UNREACHABLE as error:
                raise ProviderError(ErrorKind.UNREACHABLE, str(error)) from None
            except aiohttp.ClientError as error:
                # A server may close an idle connection just as it is used again. That is no fault.
                if not (connection["reused"] and isinstance(error, aiohttp.ClientConnectionError)):
                    raise ProviderError(ErrorKind.TRANSIENT, f"no answer came: {error}") from None
            else:
                headers, body = response.raw_headers, _Body(response)
                return httpx2.Response(response.status, headers=headers, stream=body)

    async def aclose(self) -> None:
        if "_session" in vars(self):
            await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for data in self._response.content.iter_any():
                yield data
        except aiohttp.ClientError as error:
            raise ProviderError(ErrorKind.TRANSIENT, f"the reply broke off: {error}") from None

    async def aclose(self) -> None:
        self._response.release()


async def _note_reuse(_: object, context: SimpleNamespace, __: object) -> None:
    context.trace_request_ctx["reused"] = True


def _proxy(url: str) -> str | None:
    """aiohttp's `trust_env` would look this up for every request, and read .netrc too."""
    parts = urlsplit(url)
    if parts.hostname in ("localhost", "127.0.0.1", "::1") or proxy_bypass(parts.netloc):
        return None
    proxy = getproxies().get(parts.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
