"""The ways to enforce a policy. Each gives the start of an argv that runs a program in it."""

import contextlib
import os
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from agentflow.core.text import headline
from agentflow.process import run_sync, script
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.scripts.landlock import SOCKET_CALLS
from agentflow.sandbox.seatbelt import profile


class SandboxBackend(Protocol):
    name: str
    replaces_files: bool  # Whether it honours a policy's links and replacements.
    has_own_loopback: bool
    has_own_network: bool

    def problem(self) -> str | None:
        """Why it does not work on this machine, or None if it works."""

    def leaves_open(self, network: bool) -> list[str]: ...

    def confine(
        self,
        policy: Policy,
        *,
        network: bool,
        for_reaper: bool = False,
        network_of: int | None = None,
    ) -> list[str]:
        """`for_reaper` marks the sandbox's first process. `network_of` is the id of a process
        whose loopback the sandbox shares.
        """


def _try_to_start(prefix: list[str]) -> str | None:
    result = run_sync([*prefix, "/bin/sh", "-c", ":"], cwd=Path("/"), timeout=30)
    return None if result.ok else headline(result.output, 200) or "it does not start"


class Namespaces:
    """Linux's namespaces, set up by a script of ours that takes bubblewrap's options."""

    name = "namespaces"
    replaces_files = True
    has_own_loopback = True
    has_own_network = True

    def __init__(self) -> None:
        self._launcher = script("namespaces")

    def problem(self) -> str | None:
        return _try_to_start(self.confine(Policy({Path("/"): "read"}), network=False))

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


class Landlock:
    name = "landlock"
    replaces_files = False
    has_own_loopback = False
    has_own_network = False

    def problem(self) -> str | None:
        import landlockpy

        return None if landlockpy.supported() else "this kernel has no Landlock"

    def leaves_open(self, network: bool) -> list[str]:
        import landlockpy

        version = landlockpy.abi_version()
        gaps = {
            "other hosts, on the few TCP ports that a task is given": version >= 4 and not network,
            "all TCP connections": version < 4 and not network,
            "UDP": version < 10 and platform.machine() not in SOCKET_CALLS and not network,
            "changes to file modes": True,
            "emptying files": version < 3,
            "signals to other processes": version < 6,
            "Unix sockets such as Docker's": version < 9,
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
        return script("landlock", library, mode, *ports, *_grants(policy), "--")


def _grants(policy: Policy) -> Iterator[str]:
    """Landlock cannot deny a path below one that it allows, so its siblings are allowed."""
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


class Seatbelt:
    name = "seatbelt"
    replaces_files = False
    has_own_loopback = False
    has_own_network = False

    def problem(self) -> str | None:
        return _try_to_start(self.confine(Policy({Path("/"): "read"}), network=False))

    def leaves_open(self, network: bool) -> list[str]:
        return [] if network else ["the machine's loopback"]

    def confine(
        self,
        policy: Policy,
        *,
        network: bool,
        for_reaper: bool = False,
        network_of: int | None = None,
    ) -> list[str]:
        return ["/usr/bin/sandbox-exec", "-p", profile(policy, network=network)]


def candidates(choice: str, search_path: str | None) -> list[SandboxBackend]:
    """The backends to try, best first."""
    kernel: list[SandboxBackend] = (
        [Seatbelt()] if sys.platform == "darwin" else [Namespaces(), Landlock()]
    )
    bubblewrap: list[SandboxBackend] = [Bubblewrap(search_path)]
    landlock: list[SandboxBackend] = [Landlock()]
    options = {"bubblewrap": bubblewrap, "kernel": kernel, "landlock": landlock}
    return options.get(choice, bubblewrap + kernel)
