"""Finds the hosts of the package managers' indexes, and the hosts that those link to.

It has a package manager download a package, and sees where that connects. So each manager's own
defaults, settings, certificates and logins apply. This happens in a sandbox that holds only the
user's package settings and an empty cache, so that nothing a worker wrote has a say.
"""

import asyncio
import shlex
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from agentflow.checks.indexes import DOWNLOAD_VARIABLES, Download, ProjectIndexes, settings_files
from agentflow.core.network import Endpoint, HostFilter, Reach
from agentflow.core.protocols import Shell
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles
from agentflow.process import temporary_folder
from agentflow.sandbox.environment import user_indexes
from agentflow.settings.config import Config

# An index keeps its files on few hosts, and a refusal must not wait for a hundred downloads.
MAX_PACKAGES = 8
_DOWNLOAD_SECONDS = 60


class IndexHosts:
    def __init__(
        self, config: Config, own: ProjectFiles, open_shell: Callable[[Path], Shell]
    ) -> None:
        """`own` is the user's own commit, with the files that are copied into its worktrees."""
        self._own = own
        self._setup = config.settings.setup or ""
        self._project = ProjectIndexes(own, self._setup)
        self.configured = [*user_indexes(config), *self._project.endpoints]
        self._open_shell = open_shell
        self._found: dict[Endpoint, Reach] = {}
        self._downloads: dict[Download, asyncio.Task[None]] = {}
        self._failed: set[Download] = set()
        self._shell: Shell | None = None
        self._turn = asyncio.Lock()
        self._closing = AsyncExitStack()

    def downloads(self, tree: ProjectFiles, command: str) -> dict[Download, bool]:
        """What to try for this set-up, each with whether a worker chose the package."""
        users = self._project.declared(self._own, self._setup)
        declared = {one: one not in users for one in self._project.declared(tree, command)}
        newest_first = sorted(declared, key=lambda one: not declared[one])[:MAX_PACKAGES]
        samples = dict.fromkeys(self._project.samples(tree, command), False)
        return {**samples, **{one: declared[one] for one in newest_first if one not in samples}}

    def forget_failures(self) -> None:
        """An index that was down for a moment must not stay unknown for the rest of the run."""
        while self._failed:
            del self._downloads[self._failed.pop()]

    def known(self, endpoint: Endpoint) -> Reach:
        return self._found.get(endpoint, "none")

    async def reach(self, endpoint: Endpoint, downloads: dict[Download, bool]) -> Reach:
        for download, by_worker in downloads.items():
            if endpoint in self._found:
                break
            if download not in self._downloads:
                self._downloads[download] = asyncio.create_task(self._watch(download, by_worker))
            await asyncio.shield(self._downloads[download])
        return self.known(endpoint)

    async def close(self) -> None:
        for download in self._downloads.values():
            download.cancel()
        await asyncio.gather(*self._downloads.values(), return_exceptions=True)
        await self._closing.aclose()

    async def _watch(self, download: Download, by_worker: bool) -> None:
        async def linked(endpoint: Endpoint) -> Reach:
            # Anyone can publish on a public index, so its links must not lead to private addresses.
            if not by_worker or "any" in (self.known(endpoint), *hosts.reached.values()):
                return "any"
            return "public"

        hosts = HostFilter(list(self.configured), linked)
        async with self._turn:
            self._shell = self._shell or await in_thread(self._prepare)
            line = f"cd ./{shlex.quote(download.folder)} 2>/dev/null; {download.command}"
            result = await self._shell.run(
                line, timeout=_DOWNLOAD_SECONDS, network=hosts, env=DOWNLOAD_VARIABLES
            )
        if not result.ok:
            self._failed.add(download)
        self._found = {**hosts.reached, **self._found}

    def _prepare(self) -> Shell:
        private = temporary_folder()
        self._closing.push_async_callback(partial(in_thread, private.cleanup))
        for name in settings_files(self._own.files):
            path = Path(private.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._own.read(name) or b"")
        shell = self._open_shell(Path(private.name))
        self._closing.push_async_callback(shell.close)
        return shell
