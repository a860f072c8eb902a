"""Tries a sandbox with real commands, for `doctor`."""

import tempfile
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.core.text import headline
from agentflow.process import temporary_folder
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config

_SECONDS = 60
_WORK = "echo written >file && mktemp >/dev/null && git --version >/dev/null"
_CONTENT = "not for the sandbox"
_CURE = "Choose another `sandbox.backend`, or report this. --no-sandbox runs with all your rights."


async def probe_sandbox(config: Config, sandbox: Sandbox) -> None:
    """Raise InputError unless commands work in it, and are kept from a file of agentflow's."""
    config.paths.data.mkdir(parents=True, exist_ok=True)
    with temporary_folder() as folder, tempfile.TemporaryDirectory(dir=config.paths.data) as state:
        closed = Path(state, "closed")
        closed.write_text(_CONTENT)
        shell = sandbox.shell(Path(folder))
        try:
            work = await shell.run(_WORK, timeout=_SECONDS)
            trespass = ["/bin/sh", "-c", 'cat "$0"; echo >>"$0"', str(closed)]
            seen = await shell.run(trespass, timeout=_SECONDS)
        finally:
            await shell.close()
        if not work.ok:
            why = headline(work.output, 300) or "it gave no reason"
            fault = f"a command that writes a file and starts git fails: {why}"
        elif _CONTENT in seen.output or closed.read_text() != _CONTENT:
            fault = f"a command can reach agentflow's state in {config.paths.data}."
        else:
            return
    raise InputError(f"Under {sandbox.name}, {fault}", _CURE, code="no_sandbox")
