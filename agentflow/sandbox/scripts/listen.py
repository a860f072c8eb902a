"""listen.py PID PROXY_PORT PORT...: open listening sockets in the network of the sandbox of PID.

They are sent over standard input, one in each message: the name server's, the proxy's, and one for
each PORT, which takes connections to any address.
"""

import contextlib
import os
import socket
import struct
import sys

sys.path.append(os.path.dirname(__file__))
from join import enter_network  # type: ignore[import-not-found]

RTM_NEWROUTE, NLM_F_REQUEST, NLM_F_CREATE = 24, 1, 0x400
RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL, RTA_OIF = 255, 3, 254, 2, 4


def make_all_addresses_local(family: int) -> None:
    """As `ip route add local default dev lo` does."""
    route = struct.pack("B3x4B4x", family, RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL)
    route += struct.pack("HHI", 8, RTA_OIF, socket.if_nametoindex("lo"))
    header = struct.pack("IHH8x", 16 + len(route), RTM_NEWROUTE, NLM_F_REQUEST | NLM_F_CREATE)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        kernel.send(header + route)


def listen_everywhere(port: int) -> socket.socket:
    with contextlib.suppress(OSError, ValueError):  # The kernel may have no IPv6.
        return socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("0.0.0.0", port))


def main(pid: int, proxy_port: int, *ports: int) -> None:
    enter_network(pid)
    for family in (socket.AF_INET, socket.AF_INET6):
        make_all_addresses_local(family)
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("127.0.0.1", 53))
    proxy = socket.create_server(("127.0.0.1", proxy_port))
    with socket.socket(fileno=0) as agentflow:
        for listener in (names, proxy, *map(listen_everywhere, ports)):
            socket.send_fds(agentflow, [b"!"], [listener.fileno()])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
