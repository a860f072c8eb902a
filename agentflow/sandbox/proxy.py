"""The one way out of a sandbox: it carries the connections that a HostFilter admits.

It runs in our process, on sockets that may listen inside the sandbox. It does not open TLS.
"""

import asyncio
import re
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from secrets import compare_digest, token_hex
from urllib.parse import urlsplit

import h11

from agentflow.core.network import Endpoint, HostFilter, normal_host, refusal
from agentflow.core.task_groups import in_background, task_group
from agentflow.sandbox import upstream
from agentflow.sandbox.dns import NameServer
from agentflow.sandbox.tls import read_hello
from agentflow.sandbox.upstream import Streams, UserProxy

WEB_PORTS = {80: "http", 443: "https"}
MAX_CONNECTIONS = 256  # A command must not use up our file descriptors.
_CONNECT_SECONDS = 30
_CHUNK_BYTES = 2**18
_FOR_THE_PROXY = {b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"upgrade"}
_INTERIM = re.compile(rb"\S+ 1\d\d")
_KEEP_ALIVE = re.compile(rb"^((proxy-)?connection|keep-alive):.*\n", re.I | re.M)
_BROKEN = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, h11.ProtocolError)

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


class _Rejected(Exception):
    def __init__(self, status: int, text: str) -> None:
        # Of a tunnel's answer, most clients show only the status line.
        line = " ".join(text.split()).encode("ascii", "replace")
        challenge = b'Proxy-Authenticate: Basic realm="sandbox"\r\n' * (status == 407)
        head = b"HTTP/1.1 %d %b\r\nContent-Length: %d\r\n" % (status, line, len(line) + 1)
        self.response = head + challenge + b"Connection: close\r\n\r\n" + line + b"\n"


class Proxy:
    def __init__(self, hosts: HostFilter, user_proxies: Mapping[str, str]) -> None:
        self._hosts = hosts
        self._user_proxies = user_proxies
        self._names = NameServer(hosts)
        self._authorization = b""
        self._listeners: list[asyncio.Server | asyncio.BaseTransport] = []
        self._connections: set[asyncio.Task[None]] = set()
        self._lookups: dict[str, asyncio.Task[list[str]]] = {}

    async def serve_http(self, listener: socket.socket, *, with_login: bool) -> str:
        """Returns the proxy's URL. A login keeps out others who share the loopback."""
        login = f"sandbox:{token_hex(16)}" * with_login
        self._authorization = b64encode(login.encode())
        await self._serve(listener, self._proxied)
        return f"http://{login}{'@' * with_login}127.0.0.1:{listener.getsockname()[1]}"

    async def serve_direct(self, listener: socket.socket) -> None:
        """Take the connections of programs that know of no proxy."""
        await self._serve(listener, self._direct)

    async def serve_names(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        transport, _ = await loop.create_datagram_endpoint(lambda: self._names, sock=listener)
        self._listeners.append(transport)

    async def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        tasks = [*self._connections, *self._lookups.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, listener: socket.socket, handler: Handler) -> None:
        accept = partial(self._accept, handler)
        self._listeners.append(await asyncio.start_server(accept, sock=listener))

    def _accept(
        self, handler: Handler, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        async def handle() -> None:
            with suppress(*_BROKEN):
                if len(self._connections) <= MAX_CONNECTIONS:
                    await handler(reader, writer)

        connection = asyncio.create_task(handle())
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)
        connection.add_done_callback(lambda _: writer.close())

    async def _direct(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address, port, *_ = writer.get_extra_info("sockname")
        endpoint = Endpoint(self._names.host_at(address), port)
        via = None
        if port in WEB_PORTS and not endpoint.is_loopback:
            via = UserProxy.choose(self._user_proxies, WEB_PORTS[port], endpoint)
        with suppress(_Rejected):
            far = await self._open(endpoint, via, tunnel=True)
            await self._tunnel(endpoint, (reader, writer), far, b"")

    async def _proxied(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = h11.Connection(h11.SERVER)
        if not isinstance(request := await _next_event(client, reader), h11.Request):
            return
        try:
            login = dict(request.headers).get(b"proxy-authorization", b"").partition(b" ")[2]
            if self._authorization and not compare_digest(login, self._authorization):
                raise _Rejected(407, "Proxy Authentication Required")
            if request.method != b"CONNECT":
                await self._forward(request, client, (reader, writer))
                return
            endpoint = Endpoint.of_url(f"https://{request.target.decode()}")
            via = UserProxy.choose(self._user_proxies, "https", endpoint)
            far = await self._open(endpoint, via, tunnel=True)
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await self._tunnel(endpoint, (reader, writer), far, client.trailing_data[0])
        except _Rejected as rejected:
            writer.write(rejected.response)

    async def _tunnel(self, endpoint: Endpoint, near: Streams, far: Streams, sent: bytes) -> None:
        # On a port that the user named, another protocol may begin as TLS does.
        named = endpoint.port != 443 and endpoint.port in {one.port for one in self._hosts.allowed}
        unread = named or endpoint.is_address

        async def send() -> None:
            first, site = (sent, None) if unread else await read_hello(near[0], sent)
            # A CDN serves whichever of its customers the handshake names, at any of its addresses.
            if site and normal_host(site) != endpoint.host:
                self._hosts.refused.append(Endpoint(normal_host(site), endpoint.port))
                raise ConnectionAbortedError
            far[1].write(first)
            await _copy(near[0], far[1])

        with closing(far[1]):
            async with task_group() as group:
                group.create_task(send())
                group.create_task(_copy(far[0], near[1]))

    async def _forward(self, request: h11.Request, client: h11.Connection, near: Streams) -> None:
        """Forward only one request, since the next on this connection could name another host."""
        url = urlsplit(request.target.decode())
        endpoint = Endpoint.of_url(url.geturl())
        via = UserProxy.choose(self._user_proxies, url.scheme, endpoint)
        host = str(endpoint if url.port else Endpoint(endpoint.host))
        target = f"{url.path or '/'}{'?' * bool(url.query)}{url.query}"
        headers = [(b"Host", host.encode()), (b"Connection", b"close")]
        headers += [it for it in request.headers.raw_items() if it[0].lower() not in _FOR_THE_PROXY]
        if via and via.speaks_http:
            target, headers = f"{url.scheme}://{host}{target}", headers + via.headers
        reader, writer = await self._open(endpoint, via, tunnel=not (via and via.speaks_http))

        async def send() -> None:
            server = h11.Connection(h11.CLIENT)
            event: object = h11.Request(method=request.method, target=target, headers=headers)
            with suppress(ConnectionError):  # A server may answer before it has read the body.
                while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                    writer.write(server.send(event) or b"")
                    await writer.drain()
                    if isinstance(event, h11.EndOfMessage):
                        break
                    event = await _next_event(client, near[0])

        with closing(writer):
            async with in_background(send()):
                while _INTERIM.match(head := await reader.readuntil(b"\r\n\r\n")):
                    near[1].write(head)
                # Without this header the client would send its next request into a closing socket.
                near[1].write(_KEEP_ALIVE.sub(b"", head[:-2]) + b"Connection: close\r\n\r\n")
                await _copy(reader, near[1])

    async def _open(self, endpoint: Endpoint, via: UserProxy | None, *, tunnel: bool) -> Streams:
        addresses = await self._admit(endpoint, via)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                if via:
                    return await (via.tunnel(endpoint) if tunnel else via.open())
                return await upstream.connect(addresses, endpoint.port)
        except _BROKEN as error:
            why = str(error) or "no answer"
            raise _Rejected(502, f"{endpoint} cannot be reached: {why}") from error

    async def _admit(self, endpoint: Endpoint, via: UserProxy | None) -> list[str]:
        """The addresses to connect to. A name is looked up only once the filter has admitted it."""
        reach = await self._hosts.reach(endpoint)
        addresses = [] if reach == "none" else await self._resolve(endpoint.host)
        private = not all(map(upstream.is_public, addresses))
        if via and not addresses:  # The user's proxy will resolve it, so only its form can tell.
            private = "." not in endpoint.host or endpoint.host.endswith(upstream.PRIVATE_DOMAINS)
        if reach == "none" or (private and reach == "public"):
            self._hosts.refused.append(endpoint)
            raise _Rejected(403, refusal([endpoint]))
        self._hosts.reached[endpoint] = "any" if private else "public"
        return addresses

    async def _resolve(self, host: str) -> list[str]:
        """An installer opens dozens of connections at once, and name servers drop such bursts."""
        if host not in self._lookups:
            self._lookups[host] = asyncio.create_task(upstream.resolve(host))
        if not (addresses := await asyncio.shield(self._lookups[host])):
            self._lookups.pop(host, None)
        return addresses


async def _next_event(connection: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await reader.read(_CHUNK_BYTES))
    return event


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_CHUNK_BYTES):
        writer.write(data)
        await writer.drain()
    if writer.can_write_eof():
        writer.write_eof()
