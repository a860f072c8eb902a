"""Runs the setups of one run's worktrees, and decides which hosts they may reach.

A worker can change what a setup runs through any file, installed package or shared cache. So no
worktree's setup is trusted. When one wants a host that is not an index, the setup of the user's
own commit is run separately, and the hosts which that reaches are admitted.
"""

import asyncio
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

from agentflow.checks.setup.index_hosts import IndexHosts
from agentflow.checks.setup.install import Setup
from agentflow.checks.setup.lock_files import BaseManifests
from agentflow.checks.setup.shared_install import SharedInstall
from agentflow.checks.setup.trusted import TrustedSetup
from agentflow.core.errors import AgentflowError
from agentflow.core.events import Emit, Remark
from agentflow.core.network import Endpoint, HostFilter, Reach, refusal
from agentflow.core.outcomes import CommandResult
from agentflow.core.plan import Task
from agentflow.core.protocols import Shell
from agentflow.core.threads import in_thread
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.manifests import MANIFESTS, affects_install, index_settings
from agentflow.git.commits import own_commit
from agentflow.git.repository import Repository
from agentflow.git.worktree import Worktree
from agentflow.git.worktree_paths import WorktreePaths
from agentflow.prompts import render
from agentflow.sandbox.factory import Sandbox
from agentflow.settings.config import Config

CLIENT_TIMEOUT_SECONDS = 5.0  # A program that is kept waiting for longer may have given up.
# What a program prints when it was stopped before the filter could see its host, and our advice.
_ADVICE = {
    r"ECONNREFUSED|connection refused|connect:? (EACCES|permission)": "checks.port_closed",
    r"EAI_AGAIN|failure in name resolution|could not resolve host|UnknownHostException": (
        "checks.lookup_failed"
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
    name: str = "_setup"  # The trusted setup's worktree. No task's id starts with an underscore.
    _shared: tuple[IndexHosts, TrustedSetup] | None = None
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        self._manifests = BaseManifests(self.repo, self.base)
        self._install = SharedInstall()

    def create(self, worktree: Worktree, shell: Shell, task: Task | None) -> Setup:
        run = partial(self._run, shell, task)
        sharing = self._install, partial(self._installs_like_base, worktree)
        return Setup(shell, self.config, self.emit, task, run, self._manifests, *sharing)

    async def close(self) -> None:
        self._install.close()
        for part in reversed(self._shared or ()):
            await part.close()

    def _installs_like_base(self, worktree: Worktree) -> bool:
        is_base = worktree.head == self.base
        changed = [] if is_base else self.repo.changed_files(self.base, worktree.head)
        return not any(map(affects_install, changed))

    async def _run(
        self, shell: Shell, task: Task | None, command: str, project: ProjectFiles
    ) -> CommandResult:
        run = partial(shell.run, command, timeout=self.config.settings.check_timeout)
        if not self.sandbox.offline:
            return await run()
        async with self._lock:
            indexes, own = self._shared = self._shared or await in_thread(self._prepare)
        indexes.forget_failures()
        downloads = await in_thread(indexes.downloads, project, command)
        delayed: set[Endpoint] = set()
        errors: list[Exception] = []

        async def reach(endpoint: Endpoint) -> Reach:
            if indexes.known(endpoint) == "none" and endpoint in own.hosts:
                return "public"
            began = time.monotonic()
            try:
                found = await indexes.reach(endpoint, downloads)
                return await own.reach(endpoint) if found == "none" else found
            except (AgentflowError, OSError) as error:  # The proxy cannot report it.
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
            text = f"Setup: {refusal(hosts.refused)}"
            self.emit(Remark(task=task.id if task else None, text=text, level="warning"))
        elif not result.ok:
            for sign, advice in _ADVICE.items():
                if re.search(sign, result.output, re.I):
                    return replace(result, output=f"{result.output}\n[{render(advice)}]")
        return result

    def _prepare(self) -> tuple[IndexHosts, TrustedSetup]:
        repo, commit = self.repo, own_commit(self.repo, self.base)
        committed, copied = repo.ls_tree(commit), index_settings(repo.local_files())

        def read(path: str) -> bytes | None:
            with suppress(OSError):
                if path in copied:
                    return (repo.paths.root / path).read_bytes()
            return repo.cat_file(commit, path)

        project = ProjectFiles({*committed, *copied}, cache(read))
        indexes = IndexHosts(self.config, project, partial(self.sandbox.shell, empty_cache=True))
        manifests = [committed[path] for path in project.named(*MANIFESTS) if path in committed]
        folders = WorktreePaths.of(repo, self.run, self.name)
        return indexes, TrustedSetup(self.config, self.sandbox, indexes, folders, commit, manifests)
