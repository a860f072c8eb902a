"""join.py PID ARGV...: start a second sandbox on the loopback of the one that holds PID."""

import ctypes
import fcntl
import os
import sys

NS_GET_USERNS = 0xB701


def enter(namespace: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace, 0):
        sys.exit(f"Cannot join the task's sandbox: {os.strerror(ctypes.get_errno())}")


def main(pid: str, *argv: str) -> None:
    identity = ["--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    # Without privileges, it can be entered only from the user namespace that owns it.
    owner = fcntl.ioctl(network, NS_GET_USERNS)
    if os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        identity = []
    else:
        enter(owner)
    enter(network)
    options = argv.index("--unshare-all")
    os.execv(argv[0], [*argv[:options], *identity, *argv[options:]])


if __name__ == "__main__":
    main(*sys.argv[1:])
