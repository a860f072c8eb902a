"""Reads which site a TLS client asks for, without taking part in the connection."""

import asyncio
import ssl

_HANDSHAKE = b"\x16"
_MAX_HELLO_BYTES = 2**16


async def read_hello(reader: asyncio.StreamReader, data: bytes) -> tuple[bytes, str | None]:
    """A client's first bytes, from `data` on, and the server's name if they are TLS and have one.

    Raises ValueError for a handshake that cannot be read, since it could name any site.
    """
    data = data or await reader.read(_MAX_HELLO_BYTES)
    if not data.startswith(_HANDSHAKE):
        return data, None
    names: list[str | None] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    context.sni_callback = lambda _, name, __: names.append(name)
    incoming = ssl.MemoryBIO()
    server = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True)
    more = data
    while more and len(data) <= _MAX_HELLO_BYTES:
        incoming.write(more)
        try:
            server.do_handshake()
        except ssl.SSLError as error:  # With no certificate, it fails once it has the name.
            if names:
                return data, names[0]
            if not isinstance(error, ssl.SSLWantReadError):
                break
        data += (more := await reader.read(_MAX_HELLO_BYTES))
    raise ValueError("The TLS handshake cannot be read.")
