"""Finds the hosts of the package managers' indexes, and the hosts that those link to.

It has a package manager download a package, and sees where that connects. So each manager's own
defaults, settings, certificates and logins apply. This happens in a sandbox that holds only the
user's package settings and an empty cache, so that nothing a worker wrote affects it.
"""

import asyncio
import re
import shlex
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from agentflow.core.network import Endpoint, HostFilter, Reach, endpoints_in
from agentflow.core.protocols import Shell
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.manifests import INDEX_FILES, index_settings
from agentflow.ecosystems.packages import URL, Download, DownloadRequest, settings_named
from agentflow.ecosystems.registry import ecosystems
from agentflow.process import temporary_folder
from agentflow.sandbox.environment import user_indexes
from agentflow.settings.config import Config

# An index keeps its files on few hosts, and a refusal must not wait for a hundred downloads.
MAX_PACKAGES = 8
_DOWNLOAD_SECONDS = 60
_INDEX_VARIABLE = re.compile(rf"\b\w*(?:INDEX|REGISTRY)\w*={URL}", re.I)
_MANAGERS = [ecosystem.packages for ecosystem in ecosystems()]
# A setup waits for these downloads, and retries against an index that is closed take minutes.
_NO_RETRIES = {name: value for one in _MANAGERS for name, value in one.no_retries.items()}


class IndexHosts:
    def __init__(
        self, config: Config, own: ProjectFiles, open_shell: Callable[[Path], Shell]
    ) -> None:
        """`own` is the user's own commit, with the files that are copied into its worktrees."""
        self._own = own
        self._setup = config.settings.setup or ""
        self.configured = [*user_indexes(config), *_project_indexes(own, self._setup)]
        self._open_shell = open_shell
        self._found: dict[Endpoint, Reach] = {}
        self._downloads: dict[Download, asyncio.Task[None]] = {}
        self._failed: set[Download] = set()
        self._shell: Shell | None = None
        self._lock = asyncio.Lock()
        self._closing = AsyncExitStack()

    def downloads(self, project: ProjectFiles, command: str) -> dict[Download, bool]:
        """The downloads to try for this setup, each with whether a worker chose the package."""
        request = DownloadRequest(project, command, self._own, self._setup)
        users = _declared(DownloadRequest(self._own, self._setup, self._own, self._setup))
        declared = {one: one not in users for one in _declared(request)}
        newest_first = sorted(declared, key=lambda one: not declared[one])[:MAX_PACKAGES]
        samples = {one: False for each in _MANAGERS for one in each.sample_downloads(request)}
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
                self._downloads[download] = asyncio.create_task(self._download(download, by_worker))
            await asyncio.shield(self._downloads[download])
        return self.known(endpoint)

    async def close(self) -> None:
        for download in self._downloads.values():
            download.cancel()
        await asyncio.gather(*self._downloads.values(), return_exceptions=True)
        await self._closing.aclose()

    async def _download(self, download: Download, by_worker: bool) -> None:
        async def linked(endpoint: Endpoint) -> Reach:
            # Anyone can publish on a public index, so its links must not lead to private addresses.
            if not by_worker or "any" in (self.known(endpoint), *hosts.reached.values()):
                return "any"
            return "public"

        hosts = HostFilter(list(self.configured), linked)
        async with self._lock:
            self._shell = self._shell or await in_thread(self._prepare)
            line = f"cd ./{shlex.quote(download.folder)} 2>/dev/null; {download.command}"
            result = await self._shell.run(
                line, timeout=_DOWNLOAD_SECONDS, network=hosts, env=_NO_RETRIES
            )
        if not result.ok:
            self._failed.add(download)
        self._found = {**hosts.reached, **self._found}

    def _prepare(self) -> Shell:
        private = temporary_folder()
        self._closing.push_async_callback(partial(in_thread, private.cleanup))
        for name in index_settings(self._own.files):
            path = Path(private.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._own.read(name) or b"")
        shell = self._open_shell(Path(private.name))
        self._closing.push_async_callback(shell.close)
        return shell


def _project_indexes(project: ProjectFiles, setup: str) -> list[Endpoint]:
    urls = [url for manager in _MANAGERS for url in manager.index_urls(project, setup)]
    settings = project.text(*settings_named(project.files, INDEX_FILES))
    return endpoints_in("\n".join([*urls, *_INDEX_VARIABLE.findall(setup), settings]))


def _declared(request: DownloadRequest) -> list[Download]:
    return [one for manager in _MANAGERS for one in manager.declared_downloads(request)]
