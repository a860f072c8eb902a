"""What a sandbox backend must provide. To add one, write a module and name it in `registry.py`."""

from pathlib import Path
from typing import Protocol

from agentflow.core.text import headline
from agentflow.process import run_sync
from agentflow.sandbox.policy import Policy


class SandboxBackend(Protocol):
    name: str
    replaces_files: bool  # Whether it honours a policy's links and replacements.
    has_own_network: bool  # It has its own loopback too, so its ports clash with no others.
    limits_ports: bool  # Offline, a command can listen and connect only on the policy's ports.
    is_weak: bool  # It leaves so much open that `doctor` warns of it.

    def problem(self) -> str | None:
        """Why it does not work on this machine, or None if it works."""

    def refuses_unix_sockets(self) -> bool:
        """Whether a command cannot use even Unix sockets of its own."""

    def leaves_open(self, network: bool) -> list[str]: ...

    def confine(
        self,
        policy: Policy,
        *,
        network: bool,
        for_reaper: bool = False,
        network_of: int | None = None,
    ) -> list[str]:
        """Return the start of an argv that runs a program under the policy.

        `for_reaper` marks the sandbox's first process. `network_of` is the id of a process whose
        loopback the sandbox shares.
        """


def try_to_start(prefix: list[str]) -> str | None:
    result = run_sync([*prefix, "/bin/sh", "-c", ":"], cwd=Path("/"), timeout=30)
    return None if result.ok else headline(result.output, 200) or "it does not start"
