"""The client on ChatNVIDIA."""

import json
import warnings
from collections.abc import AsyncGenerator
from typing import Any, Self, cast

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ChatMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk
from langchain_nvidia_ai_endpoints import ChatNVIDIA

from agentflow.core.messages import ModelRequest
from agentflow.models.clients.base import NO_KEY, ModelClient
from agentflow.models.formats import chat
from agentflow.models.http_client import HttpClient, read_events
from agentflow.models.options import RequestOptions
from agentflow.models.providers import ModelEndpoint
from agentflow.models.quirks import quirks_of
from agentflow.models.stream import StreamAccumulator

# Given NVIDIA's own address, the constructor would block on a request for its list of models.
_PLACEHOLDER_URL = "http://endpoint.invalid"
_FIELDS = "_reasoning_api_fields"  # Names the reasoning that the library is to send back.


class NvidiaClient(ModelClient):
    needs_output_limit = True  # The default is 1,024 tokens, which cuts files short.

    def __init__(self, http: HttpClient, endpoint: ModelEndpoint, model: str) -> None:
        super().__init__(http, endpoint, model)
        # It warns about <think> tags, which we strip, and from a stale table of models.
        warnings.filterwarnings("ignore", module="langchain_nvidia_ai_endpoints")
        self._chat = ChatNVIDIA(
            model=model, base_url=_PLACEHOLDER_URL, api_key=NO_KEY, usage_telemetry_enabled=False
        )
        self._chat._async_client.get_async_session_fn = lambda: _SessionAdapter(http, endpoint)
        profile = self._chat.profile or {}
        self.window = profile.get("max_input_tokens")
        self.max_output = profile.get("max_output_tokens")
        self.vision = profile.get("image_inputs")

    def events(self, request: ModelRequest, options: RequestOptions) -> AsyncGenerator[Any, None]:
        body = chat.request_body(request, options, quirks_of(self.endpoint.provider), self.model)
        history = [_to_langchain(message) for message in body.pop("messages")]
        for set_by_the_library in ("model", "stream", "stream_options"):
            body.pop(set_by_the_library, None)
        # `astream` would keep every chunk, and "repair" a truncated call so that it runs.
        return cast("AsyncGenerator[Any, None]", self._chat._astream(history, **body))

    def add_event(self, reply: StreamAccumulator, event: ChatGenerationChunk) -> None:
        message = cast(AIMessageChunk, event.message)
        extras = message.additional_kwargs
        reply.add_text(event.text)
        chat.add_reasoning(reply, {name: extras[name] for name in extras.get(_FIELDS, ())})
        for call in message.tool_call_chunks:
            reply.add_to_call(call["index"], call["id"], call["name"], call["args"])
        chat.set_finish(reply, message.response_metadata.get("finish_reason"))
        if (usage := message.usage_metadata) and usage["input_tokens"]:
            reply.tokens = chat.tokens(
                usage["input_tokens"], usage["output_tokens"], usage["total_tokens"]
            )


def _to_langchain(message: dict[str, Any]) -> BaseMessage:
    fields = dict(message)
    role, content = fields.pop("role"), fields.pop("content") or ""
    if role == "assistant":
        reply = AIMessage(content)
        # Given to the constructor, the calls would be parsed, and then serialised again.
        reply.additional_kwargs = {**fields, _FIELDS: list(fields)}
        return reply
    if role == "tool":
        return ToolMessage(content, **fields)
    return ChatMessage(content=content, role=role)


class _SessionAdapter:
    """Acts as aiohttp's session, response and body for one request of ChatNVIDIA's.

    The library's own session reconnects for each call, loses the status of an error, and takes an
    error inside a stream for an empty reply.
    """

    status = 200
    _events: AsyncGenerator[dict[str, Any], None] | None = None

    def __init__(self, http: HttpClient, endpoint: ModelEndpoint) -> None:
        self._http = http
        self._endpoint = endpoint

    @property
    def content(self) -> Self:
        return self

    async def post(self, **given: Any) -> Self:
        request = self._http.build_request(
            "POST",
            self._endpoint.url + chat.ROUTE,
            params=self._endpoint.query or None,
            headers={"Content-Type": "application/json"},
            content=json.dumps(given["json"]),
        )
        self._events = read_events(await self._http.send(request))
        return self

    async def readline(self) -> bytes:
        event = await anext(self._events, None) if self._events else None
        return b"" if event is None else json.dumps(chat.normalised(event)).encode()

    async def close(self) -> None:
        if self._events:
            await self._events.aclose()
