"""The shell whose commands run in a sandbox that lasts as long as it does."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from agentflow.core.errors import TaskFailed
from agentflow.core.outcomes import CommandResult
from agentflow.core.threads import in_thread
from agentflow.process import Keeper, Process, script, script_environment
from agentflow.sandbox.backends import Backend
from agentflow.sandbox.environment import network_variables
from agentflow.sandbox.layout import Layout
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.shell import OpenShell


class ConfinedShell(OpenShell):
    """Commands are children of a keeper inside the sandbox, so they share its loopback.

    What needs more than that sandbox has (the network, more files) gets one of its own.
    """

    def __init__(self, layout: Layout, backend: Backend, folder: Path) -> None:
        super().__init__(layout.config, folder, lambda _: self._furnished)
        self._layout = layout
        self._backend = backend
        self._online = layout.config.settings.sandbox.network
        self._policy: Policy | None = None
        self._furnished: dict[str, str] = {}
        self._keeper: Keeper | None = None
        self._sandbox: Process | None = None
        self._lock = asyncio.Lock()

    async def wrap(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        readable: Sequence[Path] = (),
    ) -> tuple[list[str], dict[str, str]]:
        ready = await self.run("true", timeout=None)
        if not ready.ok or not self._sandbox:
            raise TaskFailed(f"The sandbox did not start: {ready.output.strip()}")
        policy = await in_thread(self._layout.widen, await self._prepare(), readable)
        beside = await self._sandbox.pid()
        prefix = self._backend.confine(policy, network=self._online, beside=beside)
        whole = self._variables(env or {}, self._online)
        return self._tethered([*prefix, *self._in_folder(argv)]), whole

    async def stop_processes(self) -> None:
        async with self._lock:
            await super().stop_processes()
            await self._end_sandbox()

    async def _launch(
        self, process: Process, argv: Sequence[str], env: Mapping[str, str], network: bool
    ) -> None:
        policy = await self._prepare()
        keeper = None
        if network and not self._online:
            argv = [*self._backend.confine(policy, network=True), *self._in_folder(argv)]
        else:
            keeper = await self._lasting_keeper(policy)
        self._track(process)
        whole = self._variables(env, network or self._online)
        await process.start(argv, cwd=self.folder, env=whole, keeper=keeper)

    async def _result(self, process: Process) -> CommandResult:
        result = await super()._result(process)
        if process.lost and self._sandbox and await self._sandbox.wait(0.2):
            why = self._sandbox.result(self._config.secrets).output
            return replace(result, output=f"{result.output}The sandbox ended. {why}")
        return result

    def _variables(self, extra: Mapping[str, str], online: bool) -> dict[str, str]:
        return {**network_variables(self._config, online), **self._environment, **extra}

    async def _prepare(self) -> Policy:
        async with self._lock:
            if self._policy is None:
                await in_thread(self._furnish)
            assert self._policy
            return self._policy

    def _furnish(self) -> None:
        self._policy, self._furnished = self._layout.furnish(
            self.folder, self.scratch, self.private
        )

    async def _lasting_keeper(self, policy: Policy) -> Keeper:
        async with self._lock:
            self._require_open()
            if self._keeper and self._keeper.alive:
                return self._keeper
            await self._end_sandbox()
            self._keeper, self._sandbox = Keeper(), Process()
            prefix = self._backend.confine(policy, network=self._online, lasting=True)
            with self._keeper.far_end as requests:
                argv = [*prefix, *script("keeper", "serve")]
                await self._sandbox.start(
                    argv, cwd=Path("/"), env=script_environment(), stdin=requests
                )
            return self._keeper

    async def _end_sandbox(self) -> None:
        if self._keeper and self._sandbox:
            self._keeper.close()
            await self._sandbox.wait(0.5)
            await self._sandbox.stop()
        self._keeper = self._sandbox = None
