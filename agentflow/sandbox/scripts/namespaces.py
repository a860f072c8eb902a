"""namespaces.py OPTIONS... -- ARGV...: what agentflow asks of bubblewrap, where that is missing.

The options are bubblewrap's own, so that both build the same sandbox.
"""

import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys

NEW_MOUNTS, NEW_UTS, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USER, NEW_PIDS, NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_BIND, MS_REC, MS_SLAVE = 2, 4, 8, 0x1000, 0x4000, 0x80000
ATTR_READ_ONLY, ATTR_NOSUID, ATTR_NODEV = 1, 2, 4
SYS_MOUNT_SETATTR = 442  # From Linux 5.12.
AT_FDCWD, AT_RECURSIVE, MNT_DETACH = -100, 0x8000, 2
PR_SET_PDEATHSIG, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 1, 24, 38
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
CAPABILITY_VERSION = 0x20080522
OLD, NEW = "/old", "/new"  # The two roots, while the new one is being built.
DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
# The number of values that each option takes. Those that are not listed take none.
VALUES = {
    **dict.fromkeys(("--bind", "--ro-bind", "--symlink"), 2),
    **dict.fromkeys(("--tmpfs", "--dir", "--proc", "--dev", "--remount-ro"), 1),
    **dict.fromkeys(("--uid", "--gid", "--cap-drop", "--chdir"), 1),
}
libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: object) -> None:
    encoded = [os.fsencode(one) if isinstance(one, str) else one for one in arguments]
    if getattr(libc, function)(*encoded):
        raise OSError(f"{function}: {os.strerror(ctypes.get_errno())}")


def mount(kind: str, path: str, flags: int, options: str | None = None) -> None:
    os.makedirs(path, exist_ok=True)
    call("mount", kind, path, kind, flags, options)


def restrict(path: str, attributes: int, flags: int = AT_RECURSIVE) -> None:
    change = struct.pack("4Q", attributes, 0, 0, 0)
    call("syscall", SYS_MOUNT_SETATTR, AT_FDCWD, path, flags, change, ctypes.c_size_t(len(change)))


def bind(source: str, path: str, attributes: int) -> None:
    if any(os.path.realpath(end) != os.path.normpath(end) for end in (source, path)):
        raise OSError(f"{path.removeprefix(NEW)} has become a link")
    if not os.path.exists(path):
        os.makedirs(path if os.path.isdir(source) else os.path.dirname(path), exist_ok=True)
        if not os.path.isdir(source):
            os.close(os.open(path, os.O_CREAT, 0o444))
    call("mount", source, path, None, MS_BIND | MS_REC, None)
    restrict(path, attributes | ATTR_NOSUID)


def mount_proc(path: str) -> None:
    mount("proc", path, MS_NOSUID | MS_NODEV | MS_NOEXEC)
    # Root can write to these without any capability.
    for name in ("sys", "sysrq-trigger", "irq", "bus"):
        if os.path.exists(part := f"{path}/{name}"):
            bind(part, part, ATTR_READ_ONLY)


def mount_dev(path: str) -> None:
    mount("tmpfs", path, MS_NOSUID | MS_NODEV, "mode=755")
    for name in DEVICES:
        bind(f"{OLD}/dev/{name}", f"{path}/{name}", 0)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{number}", f"{path}/{name}")
    os.symlink("/proc/self/fd", f"{path}/fd")
    os.symlink("pts/ptmx", f"{path}/ptmx")
    os.mkdir(f"{path}/shm")
    mount("devpts", f"{path}/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=620")


def apply(option: str, *values: str) -> None:
    path = NEW + values[-1] if values else ""
    if option in ("--bind", "--ro-bind"):
        bind(OLD + values[0], path, ATTR_NODEV | ATTR_READ_ONLY * (option == "--ro-bind"))
    elif option == "--symlink":
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.symlink(values[0], path)
    elif option == "--tmpfs":
        mount("tmpfs", path, MS_NOSUID | MS_NODEV, "mode=755")
    elif option == "--dir":
        os.makedirs(path, exist_ok=True)
    elif option == "--proc":
        mount_proc(path)
    elif option == "--dev":
        mount_dev(path)
    elif option == "--remount-ro":
        restrict(path, ATTR_READ_ONLY, flags=0)


def build_root(options: list[list[str]]) -> None:
    call("mount", None, "/", None, MS_SLAVE | MS_REC, None)
    mount("tmpfs", "/tmp", MS_NOSUID | MS_NODEV)
    os.mkdir("/tmp" + OLD)
    call("pivot_root", "/tmp", "/tmp" + OLD)
    apply("--tmpfs", "/")
    for option in options:
        apply(*option)
    os.chdir(NEW)
    call("pivot_root", ".", ".")
    call("umount2", ".", MNT_DETACH)
    os.chdir("/")


def unshare(given: dict[str, list[str]]) -> None:
    uid, gid = os.getuid(), os.getgid()
    network = NEW_NETWORK * ("--share-net" not in given)
    call("unshare", NEW_USER | NEW_MOUNTS | NEW_PIDS | NEW_IPC | NEW_UTS | network)
    for name, text in (
        ("setgroups", "deny"),
        ("uid_map", f"{given.get('--uid', [uid])[0]} {uid} 1"),
        ("gid_map", f"{given.get('--gid', [gid])[0]} {gid} 1"),
    ):
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    if network:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def drop_privileges() -> None:
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for capability in range(64):
        libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)  # It fails for those that do not exist.
    call("capset", (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)())


def continue_in_child() -> None:
    """The parent stays to reap orphans, and exits with the child's status."""
    if child := os.fork():
        while (ended := os.wait())[0] != child:
            pass
        code = os.waitstatus_to_exitcode(ended[1])
        os._exit(code if code >= 0 else 128 - code)
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def main(arguments: list[str]) -> None:
    options, words = [], iter(arguments)
    while (word := next(words)) != "--":
        options.append([word, *(next(words) for _ in range(VALUES.get(word, 0)))])
    given, argv = {name: values for name, *values in options}, list(words)
    # Python handles or ignores these, and an ignored signal is inherited.
    for number in (signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    unshare(given)
    call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    continue_in_child()  # Only a child is in the new namespace of processes.
    os.setsid()
    build_root(options)
    drop_privileges()
    if "--as-pid-1" not in given:
        continue_in_child()
    os.execv(argv[0], argv)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
