"""The shell whose commands run in a sandbox, which lasts until the shell is closed."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from agentflow.core.network import Endpoint, HostFilter, refusal
from agentflow.core.outcomes import CommandResult
from agentflow.core.threads import in_thread
from agentflow.process import Process
from agentflow.sandbox.backends.base import SandboxBackend
from agentflow.sandbox.environment import (
    command_proxy_variables,
    network_variables,
    setup_proxy_variables,
)
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.running import RunningSandbox
from agentflow.sandbox.shell import UnsandboxedShell
from agentflow.sandbox.spec import SandboxSpec


class SandboxedShell(UnsandboxedShell):
    """Commands are children of a reaper inside the sandbox, so they share its loopback.

    A program that needs other hosts or more files gets a sandbox of its own.
    """

    def __init__(
        self,
        spec: SandboxSpec,
        backend: SandboxBackend,
        folder: Path,
        *,
        empty_cache: bool = False,
        readable: Sequence[Path] = (),
    ) -> None:
        super().__init__(spec.config, folder, lambda _: self._sandbox_variables)
        self._spec = spec
        self._backend = backend
        self._empty_cache = empty_cache
        self._readable = readable
        self._online = spec.config.settings.sandbox.network
        self._hosts = HostFilter(spec.config.settings.sandbox.endpoints)
        self._policy: Policy | None = None
        self._sandbox_variables: dict[str, str] = {}
        self._sandbox: RunningSandbox | None = None
        self._lock = asyncio.Lock()

    async def run(
        self,
        command: str | Sequence[str],
        *,
        timeout: float | None,
        network: HostFilter | None = None,
        env: Mapping[str, str] | None = None,
        errors_apart: bool = False,
        on_output: Callable[[bytes], None] | None = None,
    ) -> CommandResult:
        hosts = network or self._hosts
        earlier = len(hosts.refused)
        result = await super().run(
            command,
            timeout=timeout,
            network=network,
            env=env,
            errors_apart=errors_apart,
            on_output=on_output,
        )
        return _with_refusal(result, hosts.refused[earlier:], errors_apart)

    async def wrap(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        readable: Sequence[Path] = (),
    ) -> tuple[list[str], dict[str, str]]:
        sandbox = await self._task_sandbox()
        network_of = await sandbox.inner_pid()
        policy = await in_thread(self._spec.widen, sandbox.policy, readable)
        prefix = self._backend.confine(policy, network=self._online, network_of=network_of)
        whole = {**self._variables(sandbox), **(env or {})}
        return self._with_shell_lifetime([*prefix, *self._in_folder(argv)]), whole

    async def stop_processes(self) -> None:
        async with self._lock:
            await super().stop_processes()
            await self._end_sandbox()

    @asynccontextmanager
    async def _launched(
        self,
        process: Process,
        argv: Sequence[str],
        env: Mapping[str, str],
        network: HostFilter | None,
    ) -> AsyncIterator[None]:
        if network is None or self._online:
            sandbox = await self._task_sandbox()
            self._track(process)
            whole = {**self._without_unneeded_port(self._variables(sandbox), argv), **env}
            await process.start(argv, cwd=self.folder, env=whole, reaper=sandbox.reaper)
            yield
            return
        policy = (await self._prepare()).copy()
        policy.set("write", self._spec.beside(self.folder))  # Installers build in the source.
        sandbox = await self._start_sandbox(policy, network, "setup-network")
        try:
            self._track(process)
            whole = {**self._environment, **setup_proxy_variables(str(sandbox.proxy_url)), **env}
            await process.start(argv, cwd=self.folder, env=whole, reaper=sandbox.reaper)
            yield
        finally:
            try:
                await process.stop()
            finally:
                await sandbox.stop()

    async def _result(self, process: Process) -> CommandResult:
        result = await super()._result(process)
        if process.lost and (sandbox := self._sandbox) and await sandbox.process.wait(0.2):
            why = sandbox.process.result(self._config.secrets).output
            return replace(result, output=f"{result.output}The sandbox ended. {why}")
        return result

    def _variables(self, sandbox: RunningSandbox) -> dict[str, str]:
        variables = {**network_variables(self._config, self._online), **self._environment}
        # Proxy variables confuse tests that mock HTTP, so they are set only where they are of use.
        if sandbox.proxy_url and not all(one.is_loopback for one in self._hosts.allowed):
            variables.update(command_proxy_variables(sandbox.proxy_url))
        return variables

    def _without_unneeded_port(
        self, variables: dict[str, str], argv: Sequence[str]
    ) -> dict[str, str]:
        """Drop PORT if the sandbox has its own loopback, where it would only override a default."""
        shared = self._online or not self._backend.has_own_network
        named = "PORT" in self._sandbox_variables or re.search(r"\bPORT\b", " ".join(argv))
        return {k: v for k, v in variables.items() if k != "PORT" or shared or named}

    async def _prepare(self) -> Policy:
        async with self._lock:
            if self._policy is None:
                await in_thread(self._fill_private_folder)
            assert self._policy
            return self._policy

    def _fill_private_folder(self) -> None:
        policy, self._sandbox_variables = self._spec.prepare(
            self.folder, self.scratch, self.private, empty_cache=self._empty_cache
        )
        self._policy = self._spec.widen(policy, self._readable)

    async def _task_sandbox(self) -> RunningSandbox:
        policy = await self._prepare()
        async with self._lock:
            self._require_open()
            if not (self._sandbox and self._sandbox.reaper.alive):
                await self._end_sandbox()
                hosts = self._hosts if self._hosts.allowed and not self._online else None
                self._sandbox = await self._start_sandbox(policy, hosts, "network")
            return self._sandbox

    async def _start_sandbox(
        self, policy: Policy, hosts: HostFilter | None, folder: str
    ) -> RunningSandbox:
        own = self._environment["PORT"]
        ports = [one.port for one in self._hosts.allowed if one.is_loopback and one.port]
        policy = replace(policy, ports=[*ports, *([int(own)] if own.isdecimal() else [])])
        sandbox = RunningSandbox(self._backend, policy, self._config.secrets)
        try:
            if hosts:
                proxies = self._spec.user_proxies
                await sandbox.start_filtered(hosts, proxies, self.private / folder)
            else:
                await sandbox.start(online=self._online)
        except BaseException:
            await sandbox.stop()
            raise
        return sandbox

    async def _end_sandbox(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            await sandbox.stop()


def _with_refusal(result: CommandResult, refused: list[Endpoint], apart: bool) -> CommandResult:
    if not refused:
        return result
    note = f"\n[{refusal(refused)}]\n"
    if apart:
        return replace(result, errors=result.errors + note)
    return replace(result, output=result.output.rstrip("\n") + note)
