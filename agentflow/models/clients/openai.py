"""The clients on OpenAI's SDK, for chat completions and for Responses."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import httpx2
from openai import AsyncOpenAI

from agentflow.core.messages import ModelRequest
from agentflow.models.clients.base import NO_KEY, ModelClient
from agentflow.models.formats import chat, responses
from agentflow.models.http_client import HttpClient, read_events
from agentflow.models.options import RequestOptions
from agentflow.models.providers import ModelEndpoint
from agentflow.models.quirks import quirks_of
from agentflow.models.stream import StreamAccumulator


class _OpenAiClient(ModelClient):
    route: str

    def __init__(self, http: HttpClient, endpoint: ModelEndpoint, model: str) -> None:
        super().__init__(http, endpoint, model)
        if endpoint.cloud and "/" not in model:
            self.model = quirks_of(endpoint.provider).default_publisher + model
        self._sdk = AsyncOpenAI(http_client=http, max_retries=0, **self._destination())

    def _destination(self) -> dict[str, Any]:
        endpoint, cloud = self.endpoint, self.endpoint.cloud
        if not cloud:
            url = endpoint.url
            # Azure's dated versions name the deployment in the address, except for Responses.
            if endpoint.query and self.route == chat.ROUTE and url.endswith("/openai"):
                url += f"/deployments/{quote(self.model, safe='')}"
            elif endpoint.query and self.route == responses.ROUTE:
                url = url.partition("/deployments/")[0]
            return {"base_url": url, "api_key": NO_KEY, "default_query": endpoint.query}
        if endpoint.provider.name == "vertex":
            from openai.providers.vertex import vertex

            path = "projects/{project}/locations/{region}/endpoints/openapi".format(**cloud)
            return {"provider": vertex(base_url=f"{endpoint.url}/{path}")}
        from openai.providers.bedrock import bedrock

        mantle = self.route == responses.ROUTE
        url = str(endpoint.provider.responses_url).format(**cloud) if mantle else endpoint.url
        provider = bedrock(
            endpoint="mantle" if mantle else "runtime",
            region=cloud["region"],
            base_url=f"{url}/openai/v1",
            api_key=endpoint.key,
        )
        return {"provider": provider}

    async def _stream(self, body: dict[str, Any]) -> AsyncGenerator[dict[str, Any], None]:
        # The SDK's typed methods check each message again, which doubles a call's CPU time.
        async def send(body: dict[str, Any]) -> httpx2.Response:
            return await self._sdk.post(self.route, cast_to=httpx2.Response, body=body, stream=True)

        async with aclosing(read_events(await self.post(send, body))) as events:
            async for event in events:
                yield event


class ChatClient(_OpenAiClient):
    route = chat.ROUTE

    def events(self, request: ModelRequest, options: RequestOptions) -> AsyncGenerator[Any, None]:
        quirks = quirks_of(self.endpoint.provider)
        return self._stream(chat.request_body(request, options, quirks, self.model))

    def add_event(self, reply: StreamAccumulator, event: Any) -> None:
        chat.add_chunk(reply, chat.normalised(event))


class ResponsesClient(_OpenAiClient):
    route = responses.ROUTE

    def events(self, request: ModelRequest, options: RequestOptions) -> AsyncGenerator[Any, None]:
        return self._stream(responses.request_body(request, options, self.model))

    def add_event(self, reply: StreamAccumulator, event: Any) -> None:
        responses.add_event(reply, event)
