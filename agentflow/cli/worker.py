"""`worker`."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from agentflow.cli.options import Network, NoSandbox, RunOptions, option
from agentflow.cli.output import say


def worker(
    temporal: Annotated[str, option("ADDRESS", "The Temporal server.")],
    remote: Annotated[str, option("GIT_URL", "The git remote shared with the runs.")],
    count: Annotated[
        int | None, option("N", "Tasks to run at once. Default: 4.", "-n", "--count", min=1)
    ] = None,
    network: Network = False,
    no_sandbox: NoSandbox = False,
) -> None:
    """A worker needs no checkout. It always uses its own keys, sandbox and MCP servers."""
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
