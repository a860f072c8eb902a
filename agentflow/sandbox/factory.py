"""Picks the sandbox for a run, and opens shells."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from agentflow.core.errors import InputError
from agentflow.core.protocols import Shell
from agentflow.prompts import render
from agentflow.sandbox.agent_sandbox import AgentSandbox
from agentflow.sandbox.backends.base import SandboxBackend
from agentflow.sandbox.backends.registry import candidates
from agentflow.sandbox.environment import (
    hide_index_tokens,
    unsandboxed_worker_variables,
    user_variables,
)
from agentflow.sandbox.sandboxed_shell import SandboxedShell
from agentflow.sandbox.shell import UnsandboxedShell
from agentflow.sandbox.spec import SandboxSpec
from agentflow.settings.config import Config
from agentflow.settings.schema import SandboxSettings


class ShellFactory(Protocol):
    def __call__(
        self, folder: Path, *, empty_cache: bool = False, readable: Sequence[Path] = ()
    ) -> Shell:
        """Nothing starts, and no folder is made, until a command runs.

        With `empty_cache`, a sandbox gets a package cache that it shares with no other.
        `readable` are further programs and folders of software that it may read.
        """


@dataclass(frozen=True)
class Sandbox:
    name: str
    summary: str  # One line that says which sandbox is active and what it leaves open.
    enabled: bool
    shell: ShellFactory
    network_note: str = ""  # What a worker is told of the network. It is empty if that is open.
    isolates: bool = False  # Its shells share no loopback, service or folder of the user's.
    for_agents: AgentSandbox | None = None
    is_weak: bool = False  # As in SandboxBackend.

    @property
    def offline(self) -> bool:
        return bool(self.network_note)


def create_sandbox(config: Config) -> Sandbox:
    hide_index_tokens(config)
    settings = config.settings.sandbox
    if not settings.enabled:
        summary = "No sandbox: commands can reach all your files and the network."
        return Sandbox("none", summary, False, partial(_unsandboxed_worker_shell, config))
    problems = []
    for backend in candidates(settings.backend, config.environ.get("PATH")):
        if problem := backend.problem():
            problems.append(f"{backend.name}: {problem}")
            continue
        spec = SandboxSpec(config, replaces_files=backend.replaces_files)
        shared = settings.network or settings.allow or settings.write
        return Sandbox(
            name=backend.name,
            summary=_summary(backend, settings),
            enabled=True,
            shell=partial(SandboxedShell, spec, backend),
            network_note=_network_note(backend, settings),
            isolates=backend.has_own_network and not shared,
            for_agents=AgentSandbox(spec, backend),
            is_weak=backend.is_weak,
        )
    raise InputError(
        f"No sandbox works here ({'; '.join(problems)}).",
        "Install bubblewrap, or pass --no-sandbox to run commands with all your rights.",
        code="no_sandbox",
    )


def create_unsandboxed_shell(config: Config, folder: Path) -> Shell:
    """Its commands get the caller's whole environment."""
    return UnsandboxedShell(config, folder, partial(user_variables, config))


@asynccontextmanager
async def unsandboxed_shell(config: Config, folder: Path) -> AsyncIterator[Shell]:
    """The shell is closed at the end of the block."""
    shell = create_unsandboxed_shell(config, folder)
    try:
        yield shell
    finally:
        await shell.close()


def _unsandboxed_worker_shell(config: Config, folder: Path, **_: object) -> Shell:
    return UnsandboxedShell(config, folder, partial(unsandboxed_worker_variables, config))


def _summary(backend: SandboxBackend, settings: SandboxSettings) -> str:
    opened = ["the network"] if settings.network else settings.allow
    gaps = [*opened, *backend.leaves_open(settings.network)]
    rest = (
        f"Left open: {'; '.join(gaps)}."
        if gaps
        else "They have no network, and setup has a filtered one."
    )
    if backend.limits_ports and not settings.network:
        rest += " A test's own server must listen on $PORT; install bubblewrap to lift that."
    if backend.refuses_unix_sockets():
        rest += " Unix sockets are refused, which stops Chromium; install bubblewrap to use them."
    return f"Sandbox: {backend.name}. Commands write only their worktree. {rest}"


def _network_note(backend: SandboxBackend, settings: SandboxSettings) -> str:
    if settings.network:
        return ""
    own = "localhost on $PORT only" if backend.limits_ports else "localhost"
    opened = f" and the user's {', '.join(settings.allow)}" if settings.allow else ""
    note = render("sandbox.network", hosts=own + opened)
    return f"{note} {render('sandbox.no_unix_sockets')}" if backend.refuses_unix_sockets() else note
