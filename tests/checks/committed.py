"""A repository whose commits are set up and checked as in a run, for a user with a new home."""

import socket
import threading
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from agentflow.checks.checker import Checker
from agentflow.checks.compare import compare
from agentflow.checks.detect import find_check
from agentflow.checks.setup.runner import SetupRunner
from agentflow.core.executor import CheckRequest
from agentflow.git.repository import Repository
from agentflow.sandbox.factory import create_sandbox
from tests.support.repos import commit_files, make_config, make_repo, write_files


class Committed:
    def __init__(self, folder, env, **settings):
        self.folder, self.events = folder, []
        config = make_config(folder, env, **settings)
        self.sandbox = create_sandbox(config)
        self.repo = Repository.open(config.paths, config.environ)
        parts = self.repo, self.sandbox
        self.setups = SetupRunner(config, self.events.append, *parts, "run", self.repo.head())
        self.checker = Checker(config, *parts, self.setups, "run")
        self.last = None

    @property
    def command(self):
        return find_check(self.repo, self.repo.head()).command

    @property
    def setups_run(self):
        return sum(getattr(event, "kind", "") == "setup" for event in self.events) // 2

    def commit(self, files):
        """None deletes a file."""
        for name in (name for name, text in files.items() if text is None):
            (self.folder / name).unlink()
        commit_files(self.folder, {name: text for name, text in files.items() if text is not None})

    async def check(self, only=(), command=None):
        request = CheckRequest(self.repo.head(), command or self.command, tuple(only))
        result = await self.checker.check(request)
        self.last = self.last if only else result
        return result

    async def judge(self, files):
        """Compare a change with the last whole check."""
        before = self.last
        self.commit(files)
        return compare(before, await self.check())


@asynccontextmanager
async def committed(top, files, home=None, env=None, **settings):
    """Its proxy takes no connection, so no mistake in a test can reach a registry."""
    (top / "home").mkdir(exist_ok=True)
    write_files(top / "home", home or {})
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        own = {"HOME": str(top / "home"), "http_proxy": proxy, "https_proxy": proxy}
        env = {**own, "no_proxy": "127.0.0.1", **(env or {})}
        made = Committed(make_repo(top / "project", files), env, **settings)
        try:
            yield made
        finally:
            await made.checker.close()
            await made.setups.close()


@contextmanager
def mirror(folder):
    """Serve a folder on the loopback. Yields its address, and the paths that are asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


def statuses(result):
    assert result.tests and not result.setup_error, result.output
    return {name: test.status for name, test in result.tests.items()}
