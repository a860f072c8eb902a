"""The real `agentflow` command, in a process of its own."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "agentflow"]


def start(folder, *args, env=None, **popen):
    """Start the command with text pipes. `env` is laid over this process's environment."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [*COMMAND, *map(str, args)],
        cwd=folder,
        env={**os.environ, **(env or {})},
        encoding="utf-8",
        **{**pipes, **popen},
    )


def agentflow(folder, *args, env=None, input=None):
    """Run the command to its end."""
    with start(folder, *args, env=env, stdin=subprocess.PIPE) as process:
        try:
            stdout, stderr = process.communicate(input)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
