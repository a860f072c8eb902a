"""Servers on loopback that stand for other hosts, and a resolver that knows only those."""

import contextlib
import io
import select
import socket
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentflow.sandbox import upstream

PUBLIC = "127.0.0.2"


class Host(ThreadingHTTPServer):
    """Answers with `pages`, or else with "hello". It also works as a proxy to `behind`."""

    def __init__(self, name, address):
        super().__init__((address, 0), _Handler)
        self.name = f"{name}:{self.server_port}"
        self.url = f"http://{self.name}"
        self.pages = {}
        self.login = None
        self.behind = None
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self)
        pages = self.server.pages
        page = pages.get(self.path, b"" if pages else b"hello")
        welcome = self.server.login in (None, self.headers.get("authorization"))
        self.send_response(401 if not welcome else 200 if page else 404)
        self.send_header("content-type", "text/html")
        self.send_header("content-length", str(len(page)))
        self.end_headers()
        self.wfile.write(page * (self.command != "HEAD"))

    do_POST = do_HEAD = do_GET

    def do_CONNECT(self):
        self.server.requests.append(self)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        relay(self.connection, self.server.behind)
        self.close_connection = True

    def log_message(self, *_):
        pass


def relay(near, host):
    with socket.create_connection(host.server_address) as far, contextlib.suppress(OSError):
        while True:
            source = select.select([near, far], [], [])[0][0]
            if not (data := source.recv(65536)):
                return
            (far if source is near else near).sendall(data)


class Hosts:
    def __init__(self, monkeypatch):
        self.addresses = {}
        self.lookups = []
        self._started = []
        real = upstream.resolve

        async def resolve(name):
            self.lookups.append(name)
            if name in ("localhost", "127.0.0.1", "::1"):
                return await real(name)
            return self.addresses.get(name, [])

        monkeypatch.setenv("no_proxy", "*")  # This machine's own proxy knows none of these hosts.
        monkeypatch.setattr(upstream, "resolve", resolve)
        monkeypatch.setattr(upstream, "is_public", lambda address: address == PUBLIC)

    def public(self, name):
        return self.private(name, PUBLIC)

    def private(self, name="127.0.0.1", address="127.0.0.1"):
        self.addresses[name] = [address]
        self._started.append(Host(name, address))
        return self._started[-1]

    def close(self):
        for host in self._started:
            host.shutdown()
            host.server_close()


def publish(name, index, files):
    """Put an empty wheel on `files`, and a link to it on `index`."""
    wheel, about = io.BytesIO(), f"{name}-1.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(f"{name}.py", "")
        archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{about}/RECORD", "")
    file = f"{name}-1-py3-none-any.whl"
    files.pages[f"/{file}"] = wheel.getvalue()
    index.pages[f"/simple/{name}/"] = f'<a href="{files.url}/{file}">{file}</a>'.encode()
