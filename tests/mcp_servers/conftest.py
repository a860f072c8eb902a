from contextlib import AsyncExitStack

import pytest

from agentflow.sandbox.factory import create_sandbox
from agentflow.tools.mcp.hub import McpHub
from tests.mcp_servers.support import Worker
from tests.support import needs
from tests.support.repos import git, make_config


@pytest.fixture
def packages(tmp_path):
    """The real servers are installed once, for all tests."""
    for program in ("node", "npm", "uv"):
        needs.program(program)
    (needs.DOWNLOADS / "mcp").mkdir(parents=True, exist_ok=True)
    (tmp_path / "state" / "cache").mkdir(parents=True)
    (tmp_path / "state" / "cache" / "mcp").symlink_to(needs.DOWNLOADS / "mcp")


@pytest.fixture(autouse=True)
def no_database(monkeypatch):
    monkeypatch.delenv("POSTGRES_CONNECTION_STRING", raising=False)


@pytest.fixture
async def start(repo):
    """`start(**mcp_settings)` gives a run's first worker, and `.another_worker()` one more."""
    async with AsyncExitStack() as stack:

        def start(env=None, only=None, **mcp):
            config = make_config(repo, env, mcp=mcp)
            events = []
            hub = McpHub(config, events.append)
            stack.push_async_callback(hub.close)

            def another_worker():
                run = config.paths.worktrees / "run"
                folder = run / f"task-{len(list(run.glob('*')))}"
                git(repo, "worktree", "add", "-q", "--detach", folder)
                worker = Worker(hub, config, create_sandbox(config).shell(folder), only)
                worker.hub, worker.events, worker.another_worker = hub, events, another_worker
                stack.push_async_callback(worker.shell.close)
                stack.push_async_callback(worker.servers.close)
                return worker

            return another_worker()

        yield start
