"""The detached process that holds one run, so that the run outlives whoever asked for it.

It reads a request on standard input, makes the run, and replies with the run's id or with an error.
Since it takes the run's lock itself, the run is live from its first moment.
"""

import json
import os
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentflow.api import Project
from agentflow.core.commands import StartCommand
from agentflow.core.errors import AgentflowError, InputError
from agentflow.process import run_detached
from agentflow.store.codec import to_json, validate

TOKEN_VARIABLE = "AGENTFLOW_SERVER_TOKEN"


@dataclass(frozen=True)
class RunnerRequest:
    command: StartCommand
    settings: dict[str, Any]


def start_detached(folder: Path, request: RunnerRequest) -> str:
    """Start the process, and return the id of its run."""
    # With -P, no file of the repository can stand in for one of our modules.
    argv = [sys.executable, "-P", "-m", __name__]
    env = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    match json.loads(run_detached(argv, cwd=folder, env=env, input=to_json(request)) or "null"):
        case {"run": str(run)}:
            return run
        case {"cause": cause, "cure": cure, "code": code}:
            raise InputError(cause, cure, code=code)
    cause = "The run's process ended before the run began."
    raise AgentflowError(cause, "Start it from the command line to see why.", code="runner_died")


def main() -> None:
    if os.fork():  # An editor may end its server's descendants, but it does not find an orphan.
        return
    request, run = validate(RunnerRequest, json.load(sys.stdin)), None
    # The server may be gone before it has the reply.
    with suppress(BrokenPipeError), os.fdopen(os.dup(1), "w") as server:
        os.dup2(2, 1)  # The team's Python tools may print.
        try:
            run = Project(**request.settings).start(request.command)
            json.dump({"run": run.id}, server)
        except AgentflowError as error:
            json.dump({"cause": error.cause, "cure": error.cure, "code": error.code}, server)
    if run:
        signal.signal(signal.SIGTERM, lambda *_: run.stored.stop_if_live())
        run.wait()


if __name__ == "__main__":
    main()
