"""Carries the requests of OpenAI's and Anthropic's SDKs over our HttpTransport."""

from collections.abc import AsyncIterator

import aiohttp
import httpx2

from agentflow.models.transport import HttpTransport, wait_for_end

PASSED_HEADERS = ("anthropic-version", "anthropic-beta")


def http_client(transport: HttpTransport) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(transport=_TransportAdapter(transport), trust_env=False)


class _TransportAdapter(httpx2.AsyncBaseTransport):
    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        route = request.url.raw_path.decode().removeprefix("/v1")
        headers = {name: value for name, value in request.headers.items() if name in PASSED_HEADERS}
        response = await self._transport.post(route, await request.aread(), headers)
        return httpx2.Response(
            response.status,
            headers={"Content-Type": response.content_type},
            stream=_ResponseBody(response),
        )


class _ResponseBody(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._response.content.iter_any():
            if data.rstrip().endswith(b"data: [DONE]"):  # The SDK reads no further.
                await wait_for_end(self._response)
            yield data

    async def aclose(self) -> None:
        self._response.release()
