"""The client for OpenAI and for every provider that is compatible with it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from langchain_core.outputs import ChatGenerationChunk
from langchain_openai import ChatOpenAI
from pydantic import SecretStr

from agentflow.core.messages import ToolSpec
from agentflow.models.clients.base import REASONING_FIELDS, ChatClient
from agentflow.models.clients.httpx_adapter import http_client
from agentflow.models.transport import PLACEHOLDER_KEY, PLACEHOLDER_URL

# Gemini refuses these keywords. They only narrow the arguments, which the tool checks anyway.
NOT_FOR_GEMINI = ("additionalProperties", "propertyNames", "exclusiveMinimum", "exclusiveMaximum")


class OpenAiClient(ChatClient):
    def create_chat(self, model: str) -> ChatOpenAI:
        is_openai = self.provider.name == "openai"
        chat = _CompatibleChat(
            model=model,
            base_url=PLACEHOLDER_URL,
            api_key=SecretStr(PLACEHOLDER_KEY),
            client=object(),  # Otherwise it builds a blocking client, which nothing here calls.
            http_async_client=http_client(self.transport),
            openai_proxy=None,
            http_socket_options=(),  # Otherwise it warns of any proxy variable, which we do obey.
            max_retries=0,
            stream_usage=True,
            stream_chunk_timeout=None,
            output_version=None,
            # Some OpenAI models take tools only on the Responses API. None lets the library choose.
            use_responses_api=None if is_openai else False,
            limit_name="max_completion_tokens" if is_openai else "max_tokens",
        )
        # The SDK's own client validates every message, which more than doubles a call's CPU time.
        chat.async_client = SimpleNamespace(create=self._create_completion)
        return chat

    def tool(self, spec: ToolSpec) -> dict[str, Any]:
        if self.provider.name == "gemini":
            spec = replace(spec, parameters=_for_gemini(spec.parameters))
        return super().tool(spec)

    async def _create_completion(self, **payload: Any) -> aclosing[AsyncGenerator[Any, None]]:
        return aclosing(self.transport.complete(payload))


def _for_gemini(schema: Any, *, names: bool = False) -> Any:
    """`names` says that this object's keys are the names of properties, and not keywords."""
    if isinstance(schema, list):
        return [_for_gemini(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _for_gemini(value, names=key == "properties" and not names)
        for key, value in schema.items()
        if names or key not in NOT_FOR_GEMINI
    }


class _CompatibleChat(ChatOpenAI):
    """Keeps the fields that other providers add to OpenAI's format and require back."""

    limit_name: str

    def _get_request_payload(self, input_: Any, **options: Any) -> dict[str, Any]:
        payload = super()._get_request_payload(input_, **options)
        if "messages" not in payload:
            return {**payload, "store": False}  # The Responses API keeps conversations by default.
        if "max_completion_tokens" in payload:
            payload[self.limit_name] = payload.pop("max_completion_tokens")
        for message, sent in zip(input_, payload["messages"], strict=True):
            extras = message.additional_kwargs
            sent |= {key: extras[key] for key in (*REASONING_FIELDS, "tool_calls") if key in extras}
        return payload

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], *arguments: Any, **options: Any
    ) -> ChatGenerationChunk | None:
        converted = super()._convert_chunk_to_generation_chunk(chunk, *arguments, **options)
        if converted and chunk["choices"]:
            delta = chunk["choices"][0]["delta"]
            reasoning = {name: delta[name] for name in REASONING_FIELDS if delta.get(name)}
            extras = [call.get("extra_content") for call in delta.get("tool_calls") or []]
            converted.message.additional_kwargs |= {
                **reasoning,
                "_reasoning_api_fields": list(reasoning),
                "call_extras": dict(enumerate(extras)),
            }
        return converted
