"""Linux's Landlock, for a machine that does not allow namespaces."""

import contextlib
import platform
from collections.abc import Iterator
from pathlib import Path

from agentflow.process import script
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.scripts.landlock import SOCKET_CALLS

_FIRST_TO_LIMIT_UNIX_SOCKETS = 9


class Landlock:
    name = "landlock"
    replaces_files = False
    has_own_network = False
    limits_ports = True
    is_weak = True

    def problem(self) -> str | None:
        import landlockpy

        return None if landlockpy.supported() else "this kernel has no Landlock"

    def refuses_unix_sockets(self) -> bool:
        """An older kernel cannot tell the task's sockets from Docker's, which are a way out."""
        import landlockpy

        has_filter = platform.machine() in SOCKET_CALLS
        return has_filter and landlockpy.abi_version() < _FIRST_TO_LIMIT_UNIX_SOCKETS

    def leaves_open(self, network: bool) -> list[str]:
        import landlockpy

        version, has_filter = landlockpy.abi_version(), platform.machine() in SOCKET_CALLS
        gaps = {
            "other hosts, on the few TCP ports that a task is given": version >= 4 and not network,
            "all TCP connections": version < 4 and not network,
            "UDP": version < 10 and not has_filter and not network,
            "changes to file modes": True,
            "emptying files": version < 3,
            "signals to other processes": version < 6,
            "Unix sockets such as Docker's": version < _FIRST_TO_LIMIT_UNIX_SOCKETS
            and not has_filter,
        }
        return [gap for gap, is_open in gaps.items() if is_open]

    def confine(
        self,
        policy: Policy,
        *,
        network: bool,
        for_reaper: bool = False,
        network_of: int | None = None,
    ) -> list[str]:
        import landlockpy

        library = Path(landlockpy.__file__).parent.parent
        ports = [f"port={port}" for port in policy.ports]
        mode = "online" if network else "offline"
        unix = "no-unix" if self.refuses_unix_sockets() else "unix"
        return script("landlock", library, mode, unix, *ports, *_grants(policy), "--")


def _grants(policy: Policy) -> Iterator[str]:
    """Landlock cannot deny a path below an allowed one, so we allow the path's siblings instead."""
    rules = policy.outermost_first()
    above_hidden = {up for path, access in rules if access == "none" for up in path.parents}

    def read(path: Path) -> Iterator[str]:
        if path not in above_hidden:
            yield f"read={path}"
            return
        yield f"list={path}"
        with contextlib.suppress(OSError):
            for entry in path.iterdir():
                if not entry.is_symlink() and policy.rules.get(entry) != "none":
                    yield from read(entry)

    for path, access in rules:
        if access == "write":
            yield f"write={path}"
        # Below a writable folder it would add nothing, and may by now be a link to anything.
        elif access == "read" and policy.access(path.parent) != "write":
            yield from read(path)
