"""The client on Anthropic's SDK, for its own service, Bedrock and Vertex."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from anthropic import AsyncAnthropic, AsyncAnthropicBedrock, AsyncAnthropicVertex, AsyncStream

from agentflow.core.messages import ModelRequest
from agentflow.models.clients.base import NO_KEY, ModelClient
from agentflow.models.formats import messages
from agentflow.models.http_client import HttpClient, read_events
from agentflow.models.options import RequestOptions
from agentflow.models.providers import ModelEndpoint
from agentflow.models.stream import StreamAccumulator


class AnthropicClient(ModelClient):
    needs_output_limit = True

    def __init__(self, http: HttpClient, endpoint: ModelEndpoint, model: str) -> None:
        super().__init__(http, endpoint, model)
        self._sdk = _create_sdk(http, endpoint)

    async def events(
        self, request: ModelRequest, options: RequestOptions
    ) -> AsyncGenerator[Any, None]:
        cloud = bool(self.endpoint.cloud)

        async def send(body: dict[str, Any]) -> AsyncStream[object]:
            route = "/v1/messages" if cloud else "/messages"
            return await self._sdk.post(
                route, cast_to=object, body=body, stream=True, stream_cls=AsyncStream[object]
            )

        body = messages.request_body(request, options, self.model, automatic_cache=not cloud)
        async with await self.post(send, body) as stream:
            # Bedrock frames its events in a binary format, which the SDK decodes.
            if "amazon.eventstream" in stream.response.headers.get("Content-Type", ""):
                async for event in stream:
                    yield event
            else:
                async with aclosing(read_events(stream.response)) as events:
                    async for event in events:
                        yield event

    def add_event(self, reply: StreamAccumulator, event: Any) -> None:
        messages.add_event(reply, event)


def _create_sdk(
    http: HttpClient, endpoint: ModelEndpoint
) -> AsyncAnthropic | AsyncAnthropicBedrock | AsyncAnthropicVertex:
    shared: dict[str, Any] = {
        "base_url": endpoint.url,
        "http_client": http,
        "max_retries": 0,
        "open_telemetry": False,
    }
    if not (cloud := endpoint.cloud):
        return AsyncAnthropic(api_key=NO_KEY, default_query=endpoint.query, **shared)
    if endpoint.provider.name == "vertex":
        return AsyncAnthropicVertex(region=cloud["region"], project_id=cloud["project"], **shared)
    return AsyncAnthropicBedrock(aws_region=cloud["region"], api_key=endpoint.key, **shared)
