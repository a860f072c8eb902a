"""One sandbox while it runs: the reaper inside it, and the proxy for its connections."""

import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from agentflow.core.errors import TaskFailed
from agentflow.core.network import HostFilter
from agentflow.core.secrets import Secrets
from agentflow.process import Process, Reaper, script, script_environment
from agentflow.sandbox.backends.base import SandboxBackend
from agentflow.sandbox.policy import Policy
from agentflow.sandbox.proxy import WEB_PORTS, Proxy
from agentflow.sandbox.shell import free_port, shell_line

_ROOT = Path("/")
_GIT_PORTS = (22, 9418)


class RunningSandbox:
    def __init__(self, backend: SandboxBackend, policy: Policy, secrets: Secrets) -> None:
        self.policy = policy
        self.reaper = Reaper()
        self.process = Process()
        self.proxy_url: str | None = None
        self._backend = backend
        self._secrets = secrets
        self._proxy: Proxy | None = None

    async def start(self, *, online: bool) -> None:
        prefix = self._backend.confine(self.policy, network=online, for_reaper=True)
        with self.reaper.far_end as requests:
            argv = [*prefix, *script("reaper", "serve")]
            await self.process.start(argv, cwd=_ROOT, env=script_environment(), stdin=requests)

    async def start_filtered(
        self, hosts: HostFilter, user_proxies: Mapping[str, str], folder: Path
    ) -> None:
        """`folder` takes the files that send the sandbox's lookups to our name server."""
        self._proxy = proxy = Proxy(hosts, user_proxies)
        if not self._backend.has_own_network:
            listener = socket.create_server(("127.0.0.1", 0))
            ports = [*self.policy.ports, listener.getsockname()[1]]
            is_setup = hosts.others is not None
            self.policy = replace(self.policy, ports=ports, is_setup=is_setup, has_proxy=True)
            self.proxy_url = await proxy.serve_http(listener, with_login=True)
            await self.start(online=False)
            return
        self.policy = self.policy.copy()
        self.policy.replacements.update(_resolver_files(hosts, folder))
        await self.start(online=False)
        names, listener, *direct = await self._listen_inside(_direct_ports(hosts))
        await proxy.serve_names(names)
        self.proxy_url = await proxy.serve_http(listener, with_login=False)
        for listener in direct:
            await proxy.serve_direct(listener)

    async def inner_pid(self) -> int:
        """A process that is inside the sandbox's namespaces, once those are ready."""
        import psutil

        probe = Process()
        await probe.start(shell_line(":"), cwd=_ROOT, env={}, reaper=self.reaper)
        await self._require_success(probe, self.process)
        launcher = psutil.Process(await self.process.pid())
        return (launcher.children()[0] if self._backend.has_own_network else launcher).pid

    async def stop(self) -> None:
        self.reaper.close()
        try:
            await self.process.wait(0.5)
            await self.process.stop()
        finally:
            if self._proxy:
                await self._proxy.close()

    async def _listen_inside(self, ports: set[int]) -> list[socket.socket]:
        while (proxy_port := free_port()) in ports:
            pass
        argv = script("listen", await self.inner_pid(), proxy_port, *ports)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            opener = Process()
            await opener.start(argv, cwd=_ROOT, env=script_environment(), stdin=theirs)
            await self._require_success(opener, opener)
            received = [socket.recv_fds(ours, 1, 1)[1][0] for _ in range(2 + len(ports))]
        listeners = [socket.socket(fileno=descriptor) for descriptor in received]
        for listener in listeners:
            listener.set_inheritable(False)
        return listeners

    async def _require_success(self, process: Process, error_source: Process) -> None:
        try:
            await process.wait(None)
        finally:
            await process.stop()
        if process.code:
            await error_source.wait(0.2)
            why = error_source.result(self._secrets).output.strip()
            raise TaskFailed(f"The sandbox did not start: {why}", code="sandbox_start_failed")


def _direct_ports(hosts: HostFilter) -> set[int]:
    """The ports on which a program that ignores proxy variables gets through."""
    ports = {endpoint.port for endpoint in hosts.allowed}
    usual = {*WEB_PORTS, *_GIT_PORTS} if hosts.others or None in ports else set()
    return usual | set(filter(None, ports))


def _resolver_files(hosts: HostFilter, folder: Path) -> dict[Path, Path]:
    """The sandbox keeps only the machine's own name and the loopback's from /etc/hosts."""
    allowed = {endpoint.host for endpoint in hosts.allowed if not endpoint.is_loopback}
    known = []
    with suppress(OSError):
        known = Path("/etc/hosts").read_text(errors="replace").splitlines()
    lines = [
        " ".join(word for word in line.split() if word not in allowed)
        for line in (*known, f"127.0.0.1 {socket.gethostname()}")
        if line.startswith(("127.", "::1"))
    ]
    # With no search list, the machine's own domain would be added to a short name such as `db`.
    texts = {"hosts": "\n".join(lines), "resolv.conf": "nameserver 127.0.0.1\nsearch ."}
    folder.mkdir(exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(f"{text}\n")
    places = {name: Path("/etc", name).resolve() for name in texts}
    return {place: folder / name for name, place in places.items() if place.is_file()}
