"""`worker`."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from agentflow.cli.options import NoSandbox, RunOptions
from agentflow.cli.output import say


def worker(
    temporal: Annotated[str, typer.Option(metavar="ADDRESS", help="The Temporal server.")],
    remote: Annotated[str, typer.Option(metavar="GIT_URL", help="How commits come and go.")],
    count: Annotated[
        int | None, typer.Option("-n", "--count", metavar="N", min=1, help="Tasks at once (4).")
    ] = None,
    network: Annotated[bool, typer.Option("--network", help="Open the sandbox's network.")] = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """It needs no checkout. Its keys, sandbox and MCP servers are its own, whatever a run asks."""
    import asyncio

    from agentflow.executors.temporal.policy import require_temporal

    require_temporal()
    from agentflow.executors.temporal.worker import work

    if Path(remote).is_dir():  # Git is run in the worker's clone, and not here.
        remote = str(Path(remote).resolve())
    options = RunOptions(
        temporal=temporal, remote=remote, count=count, network=network, no_sandbox=no_sandbox
    )

    async def until_stopped() -> None:
        working = asyncio.create_task(work(options.settings(), os.environ, _log))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, working.cancel)
        with suppress(asyncio.CancelledError):
            await working

    asyncio.run(until_stopped())


def _log(text: str) -> None:
    say(time.strftime("%H:%M:%S "), text, err=True)
