"""What a server that the user runs says about its model: llama.cpp, Ollama, LM Studio or vLLM."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentflow.models.quirks import quirks_of

if TYPE_CHECKING:
    from agentflow.models.http_client import HttpClient
    from agentflow.models.providers import ModelEndpoint

QUERY_SECONDS = 2
OLLAMA_SMALLEST_DEFAULT = 4096


@dataclass(frozen=True)
class ServerCapabilities:
    window: int | None = None
    vision: bool | None = None
    ollama: bool = False


async def query_server(http: HttpClient, endpoint: ModelEndpoint, model: str) -> ServerCapabilities:
    """Try each kind of server's pages at once. The result is empty if none of them answers."""
    root = endpoint.url.removesuffix("/v1")

    async def query(reader: Any, url: str) -> Any:
        # The pages of another kind of server can hold anything.
        with suppress(TimeoutError, LookupError, TypeError, AttributeError, ValueError):
            async with asyncio.timeout(QUERY_SECONDS):
                return await reader(http, url, model)

    own_pages = (query(reader, root) for reader in (_llama_cpp, _ollama, _lm_studio))
    answers = await asyncio.gather(*own_pages, query(_model_list, endpoint.url))
    unknown = ServerCapabilities(ollama=quirks_of(endpoint.provider).is_ollama)
    return next((it for it in answers if it not in (None, ServerCapabilities())), unknown)


async def load_in_ollama(
    http: HttpClient, endpoint: ModelEndpoint, model: str, seconds: float
) -> int:
    """Return the model's window. Ollama chooses it at loading, from the memory that is free."""
    root = endpoint.url.removesuffix("/v1")
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await http.fetch_json(f"{root}/api/generate", {"model": model})
    return (await query_server(http, endpoint, model)).window or OLLAMA_SMALLEST_DEFAULT


async def _llama_cpp(http: HttpClient, root: str, model: str) -> ServerCapabilities:
    props = await http.fetch_json(f"{root}/props")
    window = int(props["default_generation_settings"]["n_ctx"])
    return ServerCapabilities(window or None, props.get("modalities", {}).get("vision"))


async def _ollama(http: HttpClient, root: str, model: str) -> ServerCapabilities:
    running = (await http.fetch_json(f"{root}/api/ps"))["models"]
    shown = await http.fetch_json(f"{root}/api/show", {"model": model}) or {}
    # The length under `model_info` is what the model was trained for, not what it is given.
    windows = [m.get("context_length") for m in running if m["name"] in (model, f"{model}:latest")]
    windows += re.findall(r"num_ctx\s+(\d+)", shown.get("parameters", ""))
    vision = "vision" in shown["capabilities"] if "capabilities" in shown else None
    return ServerCapabilities(next(map(int, filter(None, windows)), None), vision, ollama=True)


async def _lm_studio(http: HttpClient, root: str, model: str) -> ServerCapabilities:
    entry = _entry(await http.fetch_json(f"{root}/api/v0/models"), model)
    window = int(entry.get("loaded_context_length", 0))
    return ServerCapabilities(window or None, entry["type"] == "vlm")


async def _model_list(http: HttpClient, url: str, model: str) -> ServerCapabilities:
    entry = _entry(await http.fetch_json(f"{url}/models"), model)
    return ServerCapabilities(int(entry.get("max_model_len") or entry["context_length"]))


def _entry(page: Any, model: str) -> Any:
    return {entry["id"]: entry for entry in page["data"]}[model]
