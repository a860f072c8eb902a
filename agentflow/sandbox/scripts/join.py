"""join.py PID ARGV...: start a second sandbox on the loopback of the one that holds PID."""

import ctypes
import fcntl
import os
import sys

NS_GET_USERNS = 0xB701


def enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
        sys.exit(f"Cannot join the task's sandbox: {os.strerror(ctypes.get_errno())}")


def enter_network(pid: int) -> bool:
    """Returns whether that took another user namespace."""
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if os.path.samestat(os.fstat(network), os.stat("/proc/self/ns/net")):
        sys.exit("The task's sandbox has no network of its own.")
    # Without privileges, it can be entered only from the user namespace that owns it.
    owner = fcntl.ioctl(network, NS_GET_USERNS)
    if foreign := not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        enter(owner)
    enter(network)
    return foreign


def main(pid: str, *argv: str) -> None:
    identity = ["--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]
    identity *= enter_network(int(pid))
    options = argv.index("--unshare-all")
    os.execv(argv[0], [*argv[:options], *identity, *argv[options:]])


if __name__ == "__main__":
    main(*sys.argv[1:])
