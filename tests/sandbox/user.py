"""A made-up user: a home, a checkout with a worktree, and a key."""

import asyncio
import os
import sys
import uuid
from dataclasses import replace
from pathlib import Path

import psutil

from agentflow.core.errors import InputError
from agentflow.sandbox.factory import create_sandbox, create_unsandboxed_shell
from tests.support import needs
from tests.support.repos import git, make_config, make_repo, write_files

KEY = "made-up-key-0123456789"
FILES = {
    ".gitignore": ".env\n.venv\n__pycache__\n",
    "src/shop/__init__.py": "WHERE = 'checkout'\n",
}


class FakeUser:
    def __init__(self, folder):
        self.home = folder / "home"
        self.root = make_repo(self.home / "my project", FILES)
        write_files(self.home, {".ssh/id": "classified-ssh", "my project/.env": "classified-env"})
        self.env = {
            "HOME": str(self.home),
            "AGENTFLOW_HOME": str(self.home / "state"),
            "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
            "NVIDIA_API_KEY": KEY,
        }
        self.worktree = self.add_worktree("one")
        self.shells = []

    def config(self, **sandbox):
        config = make_config(self.root, self.env, [KEY], sandbox=sandbox)
        return replace(config, environ=self.env, env=self.env)

    def add_worktree(self, name):
        path = self.config().paths.worktrees / name
        git(self.root, "worktree", "add", "-q", path)
        return path

    def shell(self, kind, folder=None, **sandbox):
        folder = folder or self.worktree
        if kind in ("bubblewrap", "landlock"):
            needs.linux(kind)
        if kind == "open":
            shell = create_unsandboxed_shell(self.config(), folder)
        else:
            choice = {"enabled": False} if kind == "none" else {"backend": kind}
            try:
                shell = create_sandbox(self.config(**choice, **sandbox)).shell(folder)
            except InputError as error:
                needs.missing(error.cause)
        self.shells.append(shell)
        return shell

    def put_on_path(self, folder):
        self.env["PATH"] = f"{folder}:{self.env['PATH']}"


async def output_of(shell, command, **options):
    """What a command that has to succeed prints."""
    result = await shell.run(command, timeout=120, **options)
    assert result.ok, result.output
    return result.output.strip()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


class Sleepers:
    """Three sleepers: a child, a child that ignores SIGTERM if `stubborn`, and a daemon."""

    def __init__(self, stubborn=False):
        self._argv = ["sleep", f"600.{uuid.uuid4().int}"]
        sleep = " ".join(self._argv)
        trap = "trap '' TERM;" * stubborn
        daemon = "setsid" if sys.platform == "linux" else ""
        self.command = f"({daemon} env -i {sleep} >/dev/null 2>&1 &); ({trap} {sleep}) & {sleep}"

    def running(self):
        return sum(p.info["cmdline"] == self._argv for p in psutil.process_iter(["cmdline"]))

    async def started(self):
        await until(lambda: self.running() == 3)

    async def ended(self):
        await until(lambda: self.running() == 0)
