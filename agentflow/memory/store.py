"""A run's memory. Whatever goes wrong in it costs one warning, and never the run."""

import asyncio
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from agentflow.core.errors import InputError
from agentflow.core.events import Emit, Remark
from agentflow.core.text import clip, headline
from agentflow.memory.backends import MemoryBackend, load_embedder, load_mem0
from agentflow.memory.factory import choose_backend, memory_kind
from agentflow.settings.config import Config

MAX_RECALLED = 4
MAX_MEMORY_CHARS = 700
MAX_QUERY_CHARS = 2_000
TIMEOUT_SECONDS = 10.0
COOLDOWN_SECONDS = 60.0  # After a failure, recalls are skipped so that not every worker waits.

_Operation = tuple[Callable[[MemoryBackend], Any], Future[Any]]


class Memories:
    def __init__(self, config: Config, emit: Emit) -> None:
        self._config = config
        self._emit = emit
        # Warnings have no listener yet, so the first use of the store reports this.
        self._failure: Exception | None = None
        self._open: Callable[[], MemoryBackend] | None = None
        try:
            self._open = choose_backend(config, memory_kind(config))
        except InputError as error:
            if config.settings.memory:
                raise
            self._failure = error  # Only a key turned memory on, and it may be another program's.
        self._is_on = bool(self._open or self._failure)
        self._backend: MemoryBackend | None = None
        self._queue: queue.SimpleQueue[_Operation | None] | None = None
        self._writes: dict[str, Future[Any]] = {}
        self._cooldown_until = 0.0
        self._warned = False

    def prepare(self) -> None:
        """Download and load what the store needs, so that no recall has to wait for that."""
        if not self._open:
            return
        try:
            load_mem0(self._config.paths.cache)
            if memory_kind(self._config) == "local":
                load_embedder(self._config.paths.cache)
        except Exception as error:
            self._failure = error

    async def recall(self, query: str) -> str:
        """The few memories that bear on `query`, as a Markdown list."""
        query = self._one_line(query, MAX_QUERY_CHARS) if self._is_on else ""
        if not query or time.monotonic() < self._cooldown_until:
            return ""
        try:
            found = await _wait(self._submit(lambda backend: backend.search(query, MAX_RECALLED)))
        except Exception as error:
            self._cooldown_until = time.monotonic() + COOLDOWN_SECONDS
            self._warn(str(error))
            return ""
        texts = (self._one_line(memory.text, MAX_MEMORY_CHARS) for memory in found[:MAX_RECALLED])
        return "\n".join(f"- {text}" for text in dict.fromkeys(texts))

    def remember(self, text: str) -> None:
        text = self._one_line(text, MAX_MEMORY_CHARS) if self._is_on else ""
        if text and text not in self._writes:
            self._writes[text] = self._submit(partial(_add_once, text))

    async def close(self) -> None:
        """Wait for the writes, and give those that failed one more chance."""
        writes, self._writes = self._writes, {}
        try:
            for text, write in writes.items():
                failed = write.done() and write.exception()
                await _wait(self._submit(partial(_add_once, text)) if failed else write)
        except Exception as error:
            self._warned = False
            self._warn(str(error), "Some of this run's memories were not stored")
        finally:
            for write in writes.values():
                write.cancel()
            if self._queue:
                self._queue.put(None)
                self._queue = None

    def _one_line(self, text: str, limit: int) -> str:
        line = " ".join(self._config.secrets.redact(text).split())
        # The mark that `clip` leaves must fit as well, or a second pass would cut again.
        return line if len(line) <= limit else clip(line, limit - 50).replace("\n", " ")

    def _warn(self, cause: str, effect: str = "The run goes on without its memory") -> None:
        if not self._warned:
            self._warned = True
            cause = headline(self._config.secrets.redact(cause), 500)
            text = f"{effect}. {cause or 'It did not answer in time.'}"
            self._emit(Remark(text=text, level="warning"))

    def _submit(self, action: Callable[[MemoryBackend], Any]) -> Future[Any]:
        if not self._queue:
            self._queue = queue.SimpleQueue()
            # Mem0 is not thread-safe. An executor's thread would hold up the exit if it hung.
            threading.Thread(target=self._run_operations, args=(self._queue,), daemon=True).start()
        future: Future[Any] = Future()
        self._queue.put((action, future))
        return future

    def _run_operations(self, operations: queue.SimpleQueue[_Operation | None]) -> None:
        for action, future in iter(operations.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    result = action(self._opened_backend())
                    self._cooldown_until = 0.0
                    future.set_result(result)
                except Exception as error:
                    future.set_exception(error)

    def _opened_backend(self) -> MemoryBackend:
        if self._failure:
            raise self._failure
        assert self._open
        self._backend = self._backend or self._open()
        return self._backend


async def _wait(future: Future[Any]) -> Any:
    return await asyncio.wait_for(asyncio.wrap_future(future), TIMEOUT_SECONDS)


def _add_once(text: str, backend: MemoryBackend) -> None:
    if all(known.text != text for known in backend.search(text, MAX_RECALLED)):
        backend.add(text)
