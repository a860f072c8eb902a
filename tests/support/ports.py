"""Loopback ports that the tests hold, so that no other program can be given them."""

import atexit
import socket
from functools import cache


def _hold(held):
    held.bind(("127.0.0.1", 0))
    atexit.register(held.close)
    return held.getsockname()[1]


@cache
def closed_address():
    """An address that refuses connections."""
    return f"http://127.0.0.1:{_hold(socket.socket())}"


def reserved_port():
    """A port for a server that cannot choose its own, or that starts again on the same one.

    Linux lets a server with SO_REUSEADDR listen on it. While none does, it refuses connections.
    """
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return _hold(held)
