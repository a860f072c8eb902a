"""Connects to a host for a sandbox: directly, or through the user's own proxy."""

import asyncio
import socket
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Address, ip_address, ip_network
from urllib.parse import SplitResult, unquote, urlsplit

from agentflow.core.network import LOOPBACK, Endpoint

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".home.arpa")
_NAT64 = ip_network("64:ff9b::/96")


async def resolve(host: str) -> list[str]:
    """The list is empty if this machine cannot resolve it, as is usual behind a proxy."""
    if host in LOOPBACK:  # We try both families, since the client cannot once we have accepted it.
        return ["::1", "127.0.0.1"] if host == "::1" else ["127.0.0.1", "::1"]
    with suppress(OSError):
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(address[0]) for *_, address in found))
    return []


def is_public(text: str) -> bool:
    """This machine's own addresses are not public, since its services listen on them."""
    import psutil

    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = ip_address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    own = {one.address for each in psutil.net_if_addrs().values() for one in each}
    return address.is_global and not address.is_multicast and str(address) not in own


async def connect(addresses: list[str], port: int | None) -> Streams:
    """It takes addresses, because a name could resolve to others the second time."""
    from aiohappyeyeballs import start_connection

    if not addresses:
        raise OSError("its name cannot be resolved")
    flags = socket.AI_NUMERICHOST
    targets = [
        socket.getaddrinfo(one, port, type=socket.SOCK_STREAM, flags=flags)[0] for one in addresses
    ]
    connected = await start_connection(targets, happy_eyeballs_delay=0.25)
    return await asyncio.open_connection(sock=connected)


@dataclass(frozen=True)
class UserProxy:
    """The user's own HTTP or SOCKS proxy. Its login stays in this process."""

    url: SplitResult

    @classmethod
    def choose(
        cls, settings: Mapping[str, str], scheme: str, endpoint: Endpoint
    ) -> "UserProxy | None":
        """`settings` has the keys http, https, all and no, as the usual variables have."""
        url = settings.get(scheme) or settings.get("all")
        exceptions = settings.get("no", "").replace(",", " ").split()
        if not url or any(_is_excepted(endpoint, one) for one in exceptions):
            return None
        return cls(urlsplit(url if "://" in url else f"http://{url}"))

    @property
    def speaks_http(self) -> bool:
        return self.url.scheme.startswith("http")

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        login = b"Basic " + b64encode(b":".join(self._login))
        return [(b"proxy-authorization", login)] if self.url.username else []

    async def open(self) -> Streams:
        host, port = Endpoint.of_url(self.url.geturl())
        return await asyncio.open_connection(host, port, ssl=self.url.scheme == "https" or None)

    async def tunnel(self, endpoint: Endpoint) -> Streams:
        reader, writer = await self.open()
        try:
            await (self._connect if self.speaks_http else self._socks)(reader, writer, endpoint)
        except BaseException:
            writer.close()
            raise
        return reader, writer

    @property
    def _login(self) -> list[bytes]:
        return [unquote(part or "").encode() for part in (self.url.username, self.url.password)]

    async def _connect(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, endpoint: Endpoint
    ) -> None:
        head = [f"CONNECT {endpoint} HTTP/1.1".encode(), f"Host: {endpoint}".encode()]
        writer.write(b"\r\n".join([*head, *map(b": ".join, self.headers), b"", b""]))
        status = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")[2][:3]
        if not status.startswith(b"2"):
            raise OSError(f"your proxy answered {status.decode(errors='replace')}")

    async def _socks(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, endpoint: Endpoint
    ) -> None:
        """RFC 1928, with the login of RFC 1929."""
        writer.write(b"\5\2\0\2" if self.url.username else b"\5\1\0")
        if (await reader.readexactly(2))[1] == 2:
            writer.write(b"\1" + b"".join(bytes([len(part)]) + part for part in self._login))
            await reader.readexactly(2)
        host = endpoint.host.encode()
        writer.write(b"\5\1\0\3" + bytes([len(host)]) + host + (endpoint.port or 0).to_bytes(2))
        _, error, _, kind, length = await reader.readexactly(5)
        if error:
            raise OSError(f"your proxy answered with the SOCKS error {error}")
        await reader.readexactly({1: 3, 4: 15}.get(kind, length) + 2)


def _is_excepted(endpoint: Endpoint, exception: str) -> bool:
    with suppress(ValueError):
        return ip_address(endpoint.host) in ip_network(exception, strict=False)
    with suppress(ValueError):
        host, port = Endpoint.parse(exception.lstrip("*."))
        return any(Endpoint(form, port).covers(endpoint) for form in (host, f"*.{host}"))
    return exception == "*"
