"""Linux's namespaces, through bubblewrap or through a script of our own."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from agentflow.process import script
from agentflow.sandbox.backends.base import try_to_start
from agentflow.sandbox.policy import Policy


class Namespaces:
    """Linux's namespaces, set up by a script of ours that takes bubblewrap's options."""

    name = "namespaces"
    replaces_files = True
    has_own_network = True
    limits_ports = False
    is_weak = False

    def __init__(self) -> None:
        self._launcher = script("namespaces")

    def problem(self) -> str | None:
        return try_to_start(self.confine(Policy({Path("/"): "read"}), network=False))

    def refuses_unix_sockets(self) -> bool:
        return False

    def leaves_open(self, network: bool) -> list[str]:
        return []

    def confine(
        self,
        policy: Policy,
        *,
        network: bool,
        for_reaper: bool = False,
        network_of: int | None = None,
    ) -> list[str]:
        argv = [*self._launcher, "--unshare-all", "--die-with-parent", "--new-session"]
        argv += ["--cap-drop", "ALL", "--tmpfs", "/tmp", "--dir", "/var", *_mounts(policy)]
        argv += ["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/", "--chdir", "/"]
        if os.geteuid() == 0:  # Root can change the kernel's settings without any capability.
            argv += ["--ro-bind", "/proc/sys", "/proc/sys"]
        if for_reaper:
            argv.append("--as-pid-1")  # Nothing in the sandbox can kill its process 1.
        if network or network_of:
            argv.append("--share-net")
        if network_of and not network:
            return script("join", network_of, *argv, "--")
        return [*argv, "--"]


class Bubblewrap(Namespaces):
    name = "bubblewrap"

    def __init__(self, search_path: str | None) -> None:
        program = shutil.which("bwrap", path=search_path)
        self._launcher = [program] if program else []

    def problem(self) -> str | None:
        return super().problem() if self._launcher else "bwrap is not installed"


def _mounts(policy: Policy) -> Iterator[str]:
    emptied = []
    for path, access in policy.outermost_first():
        if access != "none":
            yield from ("--bind" if access == "write" else "--ro-bind", str(path), str(path))
        elif path.is_dir():
            emptied.append(path)
            yield from ("--tmpfs", str(path))
        elif policy.access(path.parent) != "none":
            yield from ("--ro-bind", "/dev/null", str(path))
    for path, replacement in policy.replacements.items():
        yield from ("--ro-bind", str(replacement), str(path))
    mounted = {up for path in policy.rules for up in (path, *path.parents)}
    for link, target in policy.links.items():
        if policy.access(link.parent) == "none" and link not in mounted:
            yield from ("--symlink", str(target), str(link))
    for path in emptied:
        yield from ("--remount-ro", str(path))
