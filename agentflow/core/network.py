"""Which hosts a sandbox may connect to."""

import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from agentflow.core.text import listing

# "public" admits a host only at its public addresses. "any" admits loopback and private ones too.
Reach = Literal["none", "public", "any"]

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_NAME = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_URL = re.compile(r"""https?://[^\s"',|]+""")
# A command that could connect to the user's proxy could reach any host through it.
_NOT_AN_INDEX = re.compile(r"""(^|\s)[#;].*|^[\w."' \t-]*(?<!go)proxy\b.*""", re.M | re.I)
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


def normal_host(text: str) -> str:
    """The one spelling of a name or an address. Raises ValueError if it is neither."""
    with suppress(ValueError):
        return str(ip_address(text.partition("%")[0]))
    name = text.removesuffix(".").encode("idna").decode().lower()
    if not _NAME.fullmatch(name):
        raise ValueError(f"{text[:80]!r} is not a host's name.")
    return name


class Endpoint(NamedTuple):
    host: str
    port: int | None = None  # None stands for every port.

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """HOST or HOST:PORT, where the host may begin with `*.`. Raises ValueError."""
        wildcard = "*." * text.startswith("*.")
        parts = urlsplit(f"//{text.removeprefix(wildcard)}")
        if f"{wildcard}{parts.netloc}" != text or "@" in text or parts.port == 0:
            raise ValueError(f"{text[:80]!r} is not a host and a port.")
        return cls(wildcard + normal_host(parts.hostname or ""), parts.port)

    @classmethod
    def of_url(cls, url: str) -> "Endpoint":
        """Raises ValueError."""
        parts = urlsplit(url)
        if parts.scheme not in _DEFAULT_PORTS:
            raise ValueError(f"The scheme {parts.scheme[:80]!r} is not supported.")
        return cls(normal_host(parts.hostname or ""), parts.port or _DEFAULT_PORTS[parts.scheme])

    @property
    def is_loopback(self) -> bool:
        return self.host in LOOPBACK

    @property
    def is_address(self) -> bool:
        """Whether the host is an IP address or `localhost`, and so names no particular site."""
        with suppress(ValueError):
            return bool(ip_address(self.host))
        return self.is_loopback

    def covers(self, other: "Endpoint") -> bool:
        same_host = self.host == other.host or (self.is_loopback and other.is_loopback)
        below = self.host.startswith("*.") and other.host.endswith(self.host[1:])
        return (same_host or below) and self.port in (None, other.port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


@dataclass
class HostFilter:
    """Decides which connections a sandbox may make, and records those made and refused."""

    allowed: list[Endpoint] = field(default_factory=list)  # At any address.
    others: Callable[[Endpoint], Awaitable[Reach]] | None = None  # By default they are refused.
    # The endpoints that were connected to, each with the reach that it needed.
    reached: dict[Endpoint, Reach] = field(default_factory=dict)
    refused: list[Endpoint] = field(default_factory=list)

    async def reach(self, endpoint: Endpoint) -> Reach:
        if any(one.covers(endpoint) for one in self.allowed):
            return "any"
        return await self.others(endpoint) if self.others else "none"

    def may_admit(self, host: str) -> bool:
        named = any(one.covers(Endpoint(host, one.port)) for one in self.allowed)
        return named or self.others is not None


def endpoints_in(settings: str) -> list[Endpoint]:
    """The web addresses in a package manager's settings, but for comments and proxies."""
    found = []
    for url in _URL.findall(_NOT_AN_INDEX.sub("", settings)):
        with suppress(ValueError):
            found.append(Endpoint.of_url(url))
    return list(dict.fromkeys(found))


def refusal(endpoints: Iterable[Endpoint]) -> str:
    names = listing([str(endpoint) for endpoint in dict.fromkeys(endpoints)])
    return f"The sandbox refused {names}. Only the user can open a host, with `sandbox.allow`."
