"""The one module that imports Mem0. Its classes block, and are used by one thread at a time."""

import logging
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agentflow.core.errors import AgentflowError

EMBEDDING_MODEL = "Xenova/all-MiniLM-L6-v2"
MODEL_FILES = (
    "onnx/model.onnx",
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
)
DIMENSIONS = 384
MIN_SIMILARITY = 0.2  # Goals on other subjects score about 0.1, and reworded ones 0.2 to 0.5.
WAIT_SECONDS = 8
PAGE_SIZE = 100


@dataclass(frozen=True)
class Memory:
    id: str
    text: str
    created: str


class MemoryBackend(ABC):
    """Mem0's hosted client and its local store take the same calls, except for listing."""

    _owner: dict[str, str]

    @abstractmethod
    def _open(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def all(self) -> list[Memory]: ...

    def search(self, query: str, limit: int) -> list[Memory]:
        with self._open() as mem0:
            reply = mem0.search(query, filters=self._owner, top_k=limit, threshold=MIN_SIMILARITY)
        return _memories(reply)

    def add(self, text: str) -> None:
        with self._open() as mem0:
            mem0.add(text, **self._owner, infer=False)

    def delete(self, id: str) -> None:
        with self._open() as mem0:
            mem0.delete(id)


def load_mem0(cache_folder: Path) -> Any:
    # Mem0 reads these as it is imported.
    os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(cache_folder / "mem0"))
    logging.getLogger("mem0").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():  # It turns on the whole process's deprecation warnings.
        import mem0  # type: ignore[import-untyped]
    return mem0


def _memories(reply: Any) -> list[Memory]:
    return [
        Memory(each["id"], each["memory"], each.get("created_at") or "")
        for each in reply["results"]
    ]


class HostedBackend(MemoryBackend):
    def __init__(self, key: str, host: str | None, owner: str, cache_folder: Path) -> None:
        import httpx

        http = httpx.Client(timeout=WAIT_SECONDS)
        self._client = load_mem0(cache_folder).MemoryClient(key, host, http)
        self._owner = {"user_id": owner}

    def _open(self) -> AbstractContextManager[Any]:
        return nullcontext(self._client)

    def all(self) -> list[Memory]:
        found = []
        for page in count(1):
            reply = self._client.get_all(filters=self._owner, page=page, page_size=PAGE_SIZE)
            found += _memories(reply)
            if not reply.get("next"):
                break
        return found


def _download_model(cache_folder: Path) -> Path:
    """Download the embedding model's missing files, and return their folder."""
    folder = cache_folder / "models" / EMBEDDING_MODEL
    for name in MODEL_FILES:
        if not (folder / name).exists():
            os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
            from huggingface_hub import hf_hub_download

            try:
                hf_hub_download(EMBEDDING_MODEL, name, local_dir=folder)
            except Exception as error:
                cause = f"{EMBEDDING_MODEL} could not be downloaded: {error}"
                raise AgentflowError(cause, code="download_failed") from error
    return folder


@cache
def _embedding_class() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=EMBEDDING_MODEL)
    TextEmbedding.add_custom_model(EMBEDDING_MODEL, PoolingType.MEAN, True, source, DIMENSIONS)
    return TextEmbedding


class _Embedder:
    """Mem0's own wrapper of fastembed keeps the model in the temporary folder."""

    def __init__(self, folder: Path) -> None:
        self._model = _embedding_class()(
            EMBEDDING_MODEL, cache_dir=str(folder), specific_model_path=str(folder), threads=1
        )

    def embed(self, text: str, memory_action: str | None = None) -> Any:
        return next(iter(self._model.embed(text))).tolist()


@cache
def load_embedder(cache_folder: Path) -> _Embedder:
    return _Embedder(_download_model(cache_folder))


class LocalBackend(MemoryBackend):
    """Only one process can have the store open, so it is open for one operation at a time."""

    def __init__(self, folder: Path, cache_folder: Path) -> None:
        embedder = load_embedder(cache_folder)
        mem0 = load_mem0(cache_folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._path = str(folder / "qdrant")
        self._lock = FileLock(folder / "lock", timeout=WAIT_SECONDS)
        self._owner = {"user_id": "repository"}
        store = {"path": self._path, "on_disk": True, "embedding_model_dims": DIMENSIONS}
        # Mem0 insists on building these two clients. Neither is ever called.
        unused = {"provider": "openai", "config": {"api_key": "unused"}}
        with self._locked():
            self._mem0 = mem0.Memory.from_config(
                {
                    "vector_store": {"provider": "qdrant", "config": store},
                    "history_db_path": ":memory:",
                    "llm": unused,
                    "embedder": unused,
                }
            )
            self._mem0.vector_store.client.close()
        self._mem0.embedding_model = embedder
        self._mem0.vector_store._bm25_encoder = False  # Otherwise it downloads a second model.

    def all(self) -> list[Memory]:
        with self._open() as mem0:
            return _memories(mem0.get_all(filters=self._owner, top_k=1_000_000))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except Timeout:
            raise AgentflowError("Another process holds the store.", code="memory_locked") from None

    @contextmanager
    def _open(self) -> Iterator[Any]:
        from qdrant_client import QdrantClient

        with self._locked():
            client = self._mem0.vector_store.client = QdrantClient(path=self._path)
            try:
                yield self._mem0
            finally:
                client.close()
