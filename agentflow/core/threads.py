"""Blocking work, such as git, from async code."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but a cancellation waits, so that clean-up never races the call."""
    bound = partial(function, *args, **kwargs)
    return await uninterrupted(
        asyncio.get_running_loop().run_in_executor(None, copy_context().run, bound)
    )


async def uninterrupted(work: Awaitable[T]) -> T:
    """A cancellation waits for `work`, and is raised after it."""
    call = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(call)
    except asyncio.CancelledError:
        await asyncio.gather(call, return_exceptions=True)
        raise
