"""Runs the set-ups of one run's worktrees, and decides which hosts they may reach.

A worker can change what a set-up runs through any file, installed package or shared cache. So no
worktree's set-up is taken for the user's own. When one wants a host that is no index, the set-up
of the user's commit is run apart, and the hosts which that reaches are admitted.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

from agentflow.checks.indexes import settings_files
from agentflow.checks.setup.index_hosts import IndexHosts
from agentflow.checks.setup.install import MANIFESTS, Setup
from agentflow.checks.setup.trusted import TrustedSetup, own_commit
from agentflow.core.errors import AgentflowError
from agentflow.core.events import Emit, Remark
from agentflow.core.network import Endpoint, HostFilter, Reach, refusal
from agentflow.core.outcomes import CommandResult
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.git.worktree_paths import WorktreePaths
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config

CLIENT_TIMEOUT_SECONDS = 5.0  # A program that is kept waiting for longer may have given up.
# What a program prints when it was stopped before the filter could see its host, and our advice.
_ADVICE = {
    r"ECONNREFUSED|connection refused|connect:? (EACCES|permission)": (
        "A set-up reaches other hosts and ports than an index's only with `sandbox.allow`."
    ),
    r"EAI_AGAIN|failure in name resolution|could not resolve host|UnknownHostException": (
        "In this sandbox only programs that honour `https_proxy` reach other hosts, even those in "
        "`sandbox.allow`. The user can install bubblewrap, or pass --network."
    ),
}


@dataclass
class SetupRunner:
    config: Config
    emit: Emit
    repo: Repository
    sandbox: Sandbox
    run: str
    base: str  # The commit that the run started from.
    name: str = "_setup"  # Of the worktree for the user's own commit. No task's id starts so.
    _shared: tuple[IndexHosts, TrustedSetup] | None = None
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def create(self, worktree: Worktree, shell: Shell, task: Task | None) -> Setup:
        return Setup(shell, self.config, self.emit, task, partial(self._run, shell, task))

    async def close(self) -> None:
        for part in reversed(self._shared or ()):
            await part.close()

    async def _run(
        self, shell: Shell, task: Task | None, command: str, tree: ProjectFiles
    ) -> CommandResult:
        run = partial(shell.run, command, timeout=self.config.settings.check_timeout)
        if not self.sandbox.offline:
            return await run()
        async with self._lock:
            indexes, own = self._shared = self._shared or await in_thread(self._prepare)
        indexes.forget_failures()
        downloads = await in_thread(indexes.downloads, tree, command)
        delayed: set[Endpoint] = set()
        errors: list[Exception] = []

        async def reach(endpoint: Endpoint) -> Reach:
            if indexes.known(endpoint) == "none" and endpoint in own.hosts:
                return "public"
            began = time.monotonic()
            try:
                found = await indexes.reach(endpoint, downloads)
                return await own.reach(endpoint) if found == "none" else found
            except (AgentflowError, OSError) as error:  # The proxy has nobody to tell.
                errors.append(error)
                return "none"
            finally:
                if time.monotonic() - began > CLIENT_TIMEOUT_SECONDS:
                    delayed.add(endpoint)

        hosts = HostFilter(own.allowed, reach)
        result = await run(network=hosts)
        if not result.ok and {await reach(endpoint) for endpoint in list(delayed)} - {"none"}:
            hosts = HostFilter(own.allowed, reach)
            result = await run(network=hosts)
        if errors:
            raise errors[0]
        if hosts.refused:
            text = f"Set-up: {refusal(hosts.refused)}"
            self.emit(Remark(task=task.id if task else None, text=text, level="warning"))
        elif not result.ok:
            for sign, advice in _ADVICE.items():
                if re.search(sign, result.output, re.I):
                    return replace(result, output=f"{result.output}\n[{advice}]")
        return result

    def _prepare(self) -> tuple[IndexHosts, TrustedSetup]:
        repo, commit = self.repo, own_commit(self.repo, self.base)
        committed, copied = repo.files(commit), settings_files(repo.local_files())

        def read(path: str) -> bytes | None:
            with suppress(OSError):
                if path in copied:
                    return (repo.paths.root / path).read_bytes()
            return repo.read(commit, path)

        tree = ProjectFiles({*committed, *copied}, cache(read))
        indexes = IndexHosts(self.config, tree, partial(self.sandbox.shell, empty_cache=True))
        manifests = [committed[path] for path in tree.named(*MANIFESTS) if path in committed]
        folders = WorktreePaths.of(repo, self.run, self.name)
        return indexes, TrustedSetup(self.config, self.sandbox, indexes, folders, commit, manifests)
