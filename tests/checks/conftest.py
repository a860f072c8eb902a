import os
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from agentflow.checks.compare import compare
from agentflow.checks.detect import detect_checks, joined
from agentflow.checks.run import run_check
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.plan import Task
from agentflow.ecosystems.files import scan
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.sandbox.factory import create_sandbox
from tests.support import needs
from tests.support.repos import make_config, make_repo, write_files

NODE_TOOLS = ("jest@29", "vitest@3", "pnpm@9", "yarn@1")
NODE_RUNNERS = ("mocha@11", "ava@6", "tap@16", "tape@5", "c8@10", "bun@1")


class Project:
    """A folder with a sandboxed shell, as a worktree has."""

    def __init__(self, top, files, env, **options):
        self.folder = top / "project"
        self.folder.mkdir()
        self.write(files)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        config = make_config(make_repo(top / "repo"), {"PATH": path, **env}, **options)
        sandbox, repo = create_sandbox(config), Repository.open(config.paths, config.environ)
        self.shell = sandbox.shell(self.folder)
        self.events = []
        self.setups = SetupRunner(config, self.events.append, repo, sandbox, "run", repo.head())
        worktree = Worktree(repo, "run", "task", repo.head())
        self.setup = self.setups.create(worktree, self.shell, Task(id="task", goal="Go."))

    def write(self, files):
        """None deletes a file."""
        write_files(self.folder, {name: text for name, text in files.items() if text is not None})
        for name in (name for name, text in files.items() if text is None):
            (self.folder / name).unlink()

    @property
    def detected(self):
        return joined(detect_checks(scan(self.folder))).command

    async def check(self, command=None, timeout=200, **options):
        return await run_check(self.shell, command or self.detected, timeout=timeout, **options)

    async def judge(self, change, command=None):
        command = command or self.detected
        before = await self.check(command)
        self.write(change)
        return compare(before, await self.check(command))


@pytest.fixture
async def project(tmp_path):
    made = []

    def make(files, env=None, **options):
        made.append(Project(tmp_path, files, env or {}, **options))
        return made[-1]

    yield make
    for each in made:
        await each.shell.close()
        await each.setups.close()


def installed_programs(name, packages):
    npm, folder = needs.program("npm"), needs.DOWNLOADS / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "node_modules" / ".package-lock.json").exists():
            subprocess.run([npm, "install", "--prefix", folder, *packages], check=True)
    return folder / "node_modules" / ".bin"


@pytest.fixture(scope="session")
def node_tools():
    """The environment in which Jest, Vitest, pnpm and yarn are on the path."""
    return {"PATH": f"{installed_programs('node-runners', NODE_TOOLS)}:{os.environ['PATH']}"}


@pytest.fixture(scope="session")
def node_runners(node_tools):
    """The same with Mocha, AVA, tap, tape, c8 and Bun."""
    return {"PATH": f"{installed_programs('more-runners', NODE_RUNNERS)}:{node_tools['PATH']}"}
