"""A TLS proxy on loopback, with a certificate of its own."""

import asyncio
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

from tests.support.needs import program


@contextmanager
def tls_proxy(port, folder):
    """Gives the address that leads to `port`, and the certificate to trust."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=proxy -addext subjectAltName=IP:127.0.0.1"
    more = ["-addext", "basicConstraints=CA:FALSE", "-out", certificate, "-keyout", key]
    subprocess.run([program("openssl"), *make.split(), *more], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["h2"])

    async def relay(reader, writer):
        back, forth = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_copy(reader, forth), _copy(back, writer))

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        server = runner.run(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context))
        loop = runner.get_loop()
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", certificate
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()


async def _copy(reader, writer):
    try:
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
    finally:
        writer.transport.abort()
