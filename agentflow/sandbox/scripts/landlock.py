"""Runs a program under Landlock.

landlock.py LIBRARY online|offline unix|no-unix [read|write|list=PATH|port=N]... -- ARGV...
"""

import contextlib
import ctypes
import errno
import os
import signal
import socket
import struct
import sys

DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "shm")
CAPABILITY_VERSION = 0x20080522
# For each processor: its AUDIT_ARCH, and the numbers of socket, sendto, sendmsg and sendmmsg.
SOCKET_CALLS = {
    "x86_64": (0xC000003E, 41, 44, 46, 307),
    "aarch64": (0xC00000B7, 198, 206, 211, 269),
}
SYS_IO_URING_SETUP, FIRST_X32_CALL = 425, 0x40000000
MSG_FASTOPEN, SOCKET_TYPE_MASK, AF_NETLINK = 0x20000000, 0xF, 16
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2
LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x50000


def restrict(online: bool, grants: list[str]) -> None:
    from landlockpy import AccessFS, AccessNet, Ruleset, Scope

    read = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
    write = ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK)
    of_files = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    of_files |= AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX
    rights = {"read": read, "write": write, "list": AccessFS.READ_DIR}
    tcp = AccessNet.CONNECT_TCP | AccessNet.BIND_TCP
    network = AccessNet.NONE if online else tcp | AccessNet.CONNECT_SEND_UDP
    with Ruleset(handled_net=network, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:
        rules.allow_port(0, AccessNet.BIND_TCP)  # Any free port, which `listen` would take anyway.
        for grant in [*grants, "read=/proc", *(f"write=/dev/{name}" for name in DEVICES)]:
            kind, _, path = grant.partition("=")
            if kind == "port":
                rules.allow_port(int(path), tcp)
                continue
            with contextlib.suppress(FileNotFoundError, PermissionError):
                rules.allow_path(path, rights[kind] & (write if os.path.isdir(path) else of_files))
        rules.restrict()


def socket_filter(calls: tuple[int, ...], *, online: bool, unix: bool) -> bytes:
    """A seccomp program that refuses the ways onto the network which Landlock does not see.

    Those are every protocol but plain TCP, TCP Fast Open, and io_uring, which seccomp cannot see.
    Without `unix` it refuses Unix sockets too, apart from connected pairs.
    """
    arch, create, sendto, sendmsg, sendmmsg = calls
    if_unix, if_network = "allow" if unix else "refuse", "allow" if online else "refuse"
    first, second, third, fourth = range(16, 48, 8)  # Where the call's arguments are.
    # A string is a label. A jump names where to go if it holds, then where if it does not.
    program: list[str | tuple[int, int, str, str] | tuple[int, int]] = [
        *((LOAD, 4), (IF_EQUAL, arch, "", "absent"), (LOAD, 0)),
        (IF_AT_LEAST, FIRST_X32_CALL, "absent", ""),
        (IF_EQUAL, SYS_IO_URING_SETUP, "absent", ""),
        (IF_EQUAL, sendto, "flags fourth", ""),
        (IF_EQUAL, sendmmsg, "flags fourth", ""),
        (IF_EQUAL, sendmsg, "flags third", ""),
        *((IF_EQUAL, create, "", "allow"), (LOAD, first)),
        *((IF_EQUAL, socket.AF_UNIX, if_unix, ""), (IF_EQUAL, AF_NETLINK, "allow", "")),
        *((IF_EQUAL, socket.AF_INET, "inet", ""), (IF_EQUAL, socket.AF_INET6, "", if_network)),
        *("inet", (LOAD, second), (AND, SOCKET_TYPE_MASK)),
        *((IF_EQUAL, socket.SOCK_STREAM, "", if_network), (LOAD, third)),
        *((IF_EQUAL, 0, "allow", ""), (IF_EQUAL, socket.IPPROTO_TCP, "allow", if_network)),
        *("flags third", (LOAD, third), (IF_ANY_BIT, MSG_FASTOPEN, if_network, "allow")),
        *("flags fourth", (LOAD, fourth), (IF_ANY_BIT, MSG_FASTOPEN, if_network, "allow")),
        *("allow", (RETURN, ALLOW)),
        # Runtimes take this error to mean that the machine lacks the protocol, and go on.
        *("refuse", (RETURN, FAIL_WITH | errno.EPROTONOSUPPORT)),
        *("absent", (RETURN, FAIL_WITH | errno.ENOSYS)),
    ]
    steps: list[tuple[int, int, list[str]]] = []
    labels = {}
    for entry in program:
        if isinstance(entry, str):
            labels[entry] = len(steps)
        else:
            steps.append((entry[0], entry[1], list(entry[2:]) or ["", ""]))
    return b"".join(
        struct.pack("HBBI", code, *(labels[to] - at - 1 if to else 0 for to in jumps), value)
        for at, (code, value, jumps) in enumerate(steps)
    )


def restrict_sockets(*, online: bool, unix: bool) -> None:
    if calls := SOCKET_CALLS.get(os.uname().machine):
        code = socket_filter(calls, online=online, unix=unix)
        held = ctypes.create_string_buffer(code)
        program = struct.pack("HP", len(code) // 8, ctypes.addressof(held))
        if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program):
            sys.exit(f"Cannot restrict sockets: {os.strerror(ctypes.get_errno())}")


def drop_capabilities() -> None:
    """With them, root could read agentflow's environment in /proc."""
    header, nothing = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(header, nothing):
        sys.exit(f"Cannot drop privileges: {os.strerror(ctypes.get_errno())}")


def main(library: str, network: str, sockets: str, *rest: str) -> None:
    sys.path.append(library)
    split = rest.index("--")
    online, unix = network == "online", sockets == "unix"
    restrict(online, list(rest[:split]))
    if not (online and unix):
        restrict_sockets(online=online, unix=unix)
    drop_capabilities()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    os.execv(rest[split + 1], rest[split + 1 :])


if __name__ == "__main__":
    main(*sys.argv[1:])
