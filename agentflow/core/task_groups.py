"""Task groups that raise plain exceptions."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    """The first failure cancels the rest and is raised alone, since they often share a cause."""
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except BaseExceptionGroup as failures:
        first = failures.exceptions[0]
        raise first from first.__cause__


@asynccontextmanager
async def in_background(*work: Coroutine[Any, Any, object] | None) -> AsyncIterator[None]:
    """Run `work` for as long as the block does."""
    async with task_group() as group:
        tasks = [group.create_task(one) for one in work if one]
        yield
        for task in tasks:
            task.cancel()
