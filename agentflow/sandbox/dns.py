"""The name server of a sandbox that has a network of its own.

It looks nothing up, since a query can carry data. Each name gets a loopback address of its own, by
which the proxy knows where a program that ignores proxy variables wants to connect.
"""

import asyncio
import struct
from contextlib import suppress
from ipaddress import IPv4Address
from typing import Any, cast

from agentflow.core.network import Endpoint, HostFilter, normal_host

_FIRST_ADDRESS = IPv4Address("127.128.0.1")
_MAX_NAMES = 10_000
_HEADER_BYTES = 12
_FOUND, _NO_SUCH_NAME = 0x8180, 0x8183
_TYPE_A = b"\0\1"
# A pointer to the question's name, the type, the class, a minute to live, and the length.
_ANSWER = struct.pack("!HHHIH", 0xC000 | _HEADER_BYTES, 1, 1, 60, 4)


class NameServer(asyncio.DatagramProtocol):
    def __init__(self, hosts: HostFilter) -> None:
        self._hosts = hosts
        self._addresses: dict[str, IPv4Address] = {}

    def host_at(self, address: str) -> str:
        """The name that was given this address, or else the address."""
        address = address.removeprefix("::ffff:")
        return next((name for name, at in self._addresses.items() if str(at) == address), address)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, query: bytes, sender: Any) -> None:
        with suppress(IndexError, ValueError):  # A malformed query gets no answer.
            self._transport.sendto(self._answer(query), sender)

    def _answer(self, query: bytes) -> bytes:
        labels, at = [], _HEADER_BYTES
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode())
            at += 1 + length
        name, question = normal_host(".".join(labels)), query[_HEADER_BYTES : at + 5]
        wants_address = question[-4:-2] == _TYPE_A
        status, answer = _FOUND, b""
        if not self._hosts.may_admit(name) or len(self._addresses) >= _MAX_NAMES:
            status = _NO_SUCH_NAME
            self._hosts.refused += [Endpoint(name)] * wants_address
        elif wants_address:
            address = self._addresses.setdefault(name, _FIRST_ADDRESS + len(self._addresses))
            answer = _ANSWER + address.packed
        return query[:2] + struct.pack("!5H", status, 1, bool(answer), 0, 0) + question + answer
