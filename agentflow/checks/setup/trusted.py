"""The setup of the user's own commit, which is the only one that may reach any public host."""

import asyncio
import hashlib
import json
from contextlib import suppress
from functools import partial

from agentflow.checks.setup.index_hosts import IndexHosts
from agentflow.checks.setup.install import Setup
from agentflow.checks.setup.lock_files import BaseManifests
from agentflow.core.errors import AgentflowError
from agentflow.core.events import ignore
from agentflow.core.network import Endpoint, HostFilter, Reach
from agentflow.core.outcomes import CommandResult
from agentflow.core.protocols import Shell
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles
from agentflow.git.worktree import Worktree
from agentflow.git.worktree_paths import WorktreePaths
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config
from agentflow.store.lines import replace_text


class TrustedSetup:
    """It runs at most once, in a fresh worktree and with a package cache that no worker has had."""

    def __init__(
        self,
        config: Config,
        sandbox: Sandbox,
        indexes: IndexHosts,
        folders: WorktreePaths,
        commit: str,
        manifests: list[str],
    ) -> None:
        self.allowed = [*config.settings.sandbox.endpoints, *indexes.configured]
        self._config = config
        self._sandbox = sandbox
        self._indexes = indexes
        self._folders = folders
        self._commit = commit
        self._running: asyncio.Task[None] | None = None
        # Later runs reuse the hosts until the manifests or the command change.
        self._file = config.paths.cache / "setup-hosts" / f"{config.paths.project.name}.json"
        self._key = hashlib.sha256(repr([config.settings.setup, manifests]).encode()).hexdigest()
        self.hosts: set[Endpoint] = set()
        with suppress(OSError, ValueError, LookupError, TypeError):
            self.hosts = {Endpoint(*one) for one in json.loads(self._file.read_bytes())[self._key]}

    async def reach(self, endpoint: Endpoint) -> Reach:
        self._running = self._running or asyncio.create_task(self._learn())
        await asyncio.shield(self._running)
        return "public" if endpoint in self.hosts else self._indexes.known(endpoint)

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.gather(self._running, return_exceptions=True)

    async def _learn(self) -> None:
        try:
            shell = self._sandbox.shell((await in_thread(self._open)).path, empty_cache=True)
            try:
                base = BaseManifests(self._folders.repo, self._commit)
                setup = Setup(shell, self._config, ignore, None, partial(self._run, shell), base)
                await setup.ensure(force=True)  # A worker may ask for any project, and its tools.
            finally:
                await shell.close()
        finally:
            with suppress(AgentflowError, OSError):  # If this fails, `clean` removes it.
                await in_thread(self._folders.remove)

    def _open(self) -> Worktree:
        folders = self._folders
        folders.remove()  # A killed run may have left it.
        return Worktree.add(folders.repo, folders.top.parent.name, folders.top.name, self._commit)

    async def _run(self, shell: Shell, command: str, project: ProjectFiles) -> CommandResult:
        downloads = await in_thread(self._indexes.downloads, project, command)

        async def reach(endpoint: Endpoint) -> Reach:
            return "any" if await self._indexes.reach(endpoint, downloads) == "any" else "public"

        hosts = HostFilter(self.allowed, reach)
        result = await shell.run(
            command, timeout=self._config.settings.check_timeout, network=hosts
        )
        self.hosts |= {endpoint for endpoint, took in hosts.reached.items() if took == "public"}
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            replace_text(self._file, json.dumps({self._key: sorted(self.hosts)}))
        return result
