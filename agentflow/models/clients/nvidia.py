"""The client for NVIDIA's API."""

import json
import warnings
from collections.abc import AsyncGenerator
from typing import Any, Self

from langchain_nvidia_ai_endpoints import ChatNVIDIA

from agentflow.models.clients.base import ChatClient
from agentflow.models.transport import PLACEHOLDER_KEY, PLACEHOLDER_URL, HttpTransport


class NvidiaClient(ChatClient):
    needs_output_limit = True  # The default is 1,024 tokens, which cuts files short.

    def create_chat(self, model: str) -> ChatNVIDIA:
        # It warns about <think> tags, which we strip, and from a stale table of models.
        warnings.filterwarnings("ignore", module="langchain_nvidia_ai_endpoints")
        chat = ChatNVIDIA(
            model=model,
            base_url=PLACEHOLDER_URL,
            api_key=PLACEHOLDER_KEY,
            usage_telemetry_enabled=False,
        )
        chat._async_client.get_async_session_fn = lambda: _SessionAdapter(self.transport)
        return chat


class _SessionAdapter:
    """Acts as aiohttp's session, response and body for one request of ChatNVIDIA's.

    The library's own session reconnects for each call, loses the status of an error, and takes an
    error inside a stream for an empty reply.
    """

    status = 200
    _chunks: AsyncGenerator[dict[str, Any], None]

    def __init__(self, transport: HttpTransport) -> None:
        self._transport = transport

    @property
    def content(self) -> Self:
        return self

    async def post(self, **request: Any) -> Self:
        self._chunks = self._transport.complete(request["json"])
        return self

    async def readline(self) -> bytes:
        chunk = await anext(self._chunks, None)
        return b"" if chunk is None else json.dumps(chunk).encode()

    async def close(self) -> None:
        await self._chunks.aclose()
