"""The sandbox of an external agent's program. The commands that its model chooses have another."""

import asyncio
import os
import re
import shutil
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from agentflow.core.network import Endpoint, HostFilter, Reach, endpoints_in
from agentflow.core.threads import in_thread
from agentflow.process import Process, temporary_folder
from agentflow.sandbox.agent_home import AgentHome
from agentflow.sandbox.backends.base import SandboxBackend
from agentflow.sandbox.environment import command_proxy_variables
from agentflow.sandbox.git_view import allow_git, git_folders, write_launcher
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.running import RunningSandbox
from agentflow.sandbox.spec import SandboxSpec
from agentflow.settings.schema import Access

_LOGIN_SECONDS = 0.2
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b")


@dataclass(frozen=True, kw_only=True)
class AgentLaunch:
    argv: Sequence[str]
    env: Mapping[str, str]
    access: Access
    folder: Path  # Its working folder.
    shown: Path  # What it finds there: `folder` itself, or a folder to take its place.
    hidden: Sequence[str]  # Names in `shown` that it must not find.
    may_write: bool
    home: Path
    cache: Path
    port: int | None = None  # Of our tools, on the loopback.
    uses_git: bool = False  # It may read the repository, and stage files in a throwaway index.


@dataclass(frozen=True)
class AgentSandbox:
    spec: SandboxSpec
    backend: SandboxBackend

    @asynccontextmanager
    async def run(
        self, launch: AgentLaunch, process: Process, stdin: socket.socket | None = None
    ) -> AsyncIterator[HostFilter]:
        """Start the program. All that it starts ends with the block."""
        config = self.spec.config
        environ = {**config.environ, **launch.env}
        home = AgentHome(launch.home, launch.access, environ)
        await in_thread(home.link, launch.cache)
        settings = await in_thread(home.settings_text)
        patterns = [*launch.access.env, *_VARIABLE.findall(settings), *launch.env]
        own = {k: v for k, v in environ.items() if any(fnmatchcase(k, one) for one in patterns)}
        hosts = self._hosts(launch, "\n".join([settings, *own.values()]))
        with temporary_folder() as private:
            scratch = Path(private, "tmp")
            scratch.mkdir()
            policy = await in_thread(self._policy, launch, home, scratch, hosts)
            git = (
                await in_thread(self._open_git, launch, policy, scratch) if launch.uses_git else {}
            )
            sandbox = RunningSandbox(self.backend, policy, config.secrets)
            keeping = asyncio.create_task(_keep_renewed_logins(home))
            try:
                await sandbox.start_filtered(hosts, self.spec.user_proxies, Path(private, "names"))
                env = {**self.spec.toolchain_variables, **own, **git}
                env |= command_proxy_variables(str(sandbox.proxy_url))
                env |= {"HOME": str(home.folder), "TMPDIR": str(scratch), "PWD": str(launch.folder)}
                # A relative folder would find programs that a model has written.
                env["PATH"] = ":".join(filter(os.path.isabs, env["PATH"].split(":")))
                await process.start(
                    launch.argv, cwd=launch.folder, env=env, reaper=sandbox.reaper, stdin=stdin
                )
                yield hosts
            finally:
                await process.stop()
                await sandbox.stop()
                keeping.cancel()
                home.keep_renewed_logins()

    def _hosts(self, launch: AgentLaunch, settings: str) -> HostFilter:
        """An address in the user's settings for the program is taken to be its provider's."""
        sandbox = self.spec.config.settings.sandbox
        named = [*map(Endpoint.parse, launch.access.allow + sandbox.allow), *endpoints_in(settings)]
        others = _any_host if sandbox.network else None
        tools = [Endpoint("127.0.0.1", launch.port)] if launch.port else []
        return HostFilter([*tools, *named], others)

    def _open_git(self, launch: AgentLaunch, policy: Policy, scratch: Path) -> dict[str, str]:
        """Let it read the repository as a command can. Return the variables that git needs."""
        folder, private, path = launch.folder, scratch.parent, self.spec.toolchain_variables["PATH"]
        policy.set("read", [private])
        folders = git_folders(folder)
        if not (
            folders and allow_git(policy, folder, self.spec.config.paths.root, private / "git")
        ):
            return {}
        if not self.backend.replaces_files and (git := shutil.which("git", path=path)):
            write_launcher(private / "bin" / "git", git, folder, private / "git")
            path = f"{private / 'bin'}:{path}"
        (scratch / "objects").mkdir()
        return {
            "PATH": path,
            "GIT_INDEX_FILE": str(scratch / "index"),
            "GIT_OBJECT_DIRECTORY": str(scratch / "objects"),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(folders[1] / "objects"),
        }

    def _policy(
        self, launch: AgentLaunch, home: AgentHome, scratch: Path, hosts: HostFilter
    ) -> Policy:
        """The package cache and git are left out, since a command could plant code in them."""
        files = [path for path in map(Path, launch.argv) if path.is_absolute()]
        policy = self.spec.widen(self.spec.shared_policy, [*filter(os.path.isfile, files)])
        policy.set("read", home.readable.values())
        policy.set("write", [home.folder, launch.cache, scratch, *home.writable.values()])
        policy.set("write" if launch.may_write else "read", [launch.shown])
        if launch.shown != launch.folder:
            policy.replacements[launch.folder] = launch.shown
        policy.set("none", (launch.shown / name for name in launch.hidden))
        if not (git := launch.shown / ".git").is_symlink():
            policy.set("read", [git])
        policy.ports = [one.port for one in hosts.allowed if one.is_loopback and one.port]
        return policy


async def _keep_renewed_logins(home: AgentHome) -> None:
    """Copy a renewed login back at once, since renewing revokes the one that others still use."""
    while home.writable:
        await asyncio.sleep(_LOGIN_SECONDS)
        with suppress(OSError):
            home.keep_renewed_logins()


async def _any_host(_: Endpoint) -> Reach:
    return "any"
