"""Starts programs for agentflow, and ends each with all its descendants when agentflow hangs up.

Every program gets a monitor: a fork of this process that adopts the program's orphans and holds a
socket to agentflow. The kernel closes that socket however agentflow dies. The monitor writes a
space to it on arrival, and then two lines: the program's process id and its exit status.

    reaper.py serve [FOLDER]              take requests on standard input; remove FOLDER at the end
    reaper.py watch OWNER PATH ARGV...    run one program while process OWNER and PATH exist
"""

import contextlib
import ctypes
import marshal
import os
import select
import signal
import socket
import sys
import time

GRACE_SECONDS = 1.0
MONITORS_KEPT = 4
IDLE = b"."
ARRIVED = b" "
PR_SET_NAME, PR_SET_CHILD_SUBREAPER = 15, 36
# A careless `pkill python` must not end the task's sandbox.
IGNORED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)
prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

Request = tuple[list[bytes], dict[bytes, bytes], bytes]  # The argv, environment and folder.


def adopt_orphans() -> None:
    if prctl:
        prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(PR_SET_NAME, b"agentflow-keep", 0, 0, 0)


def descendants() -> list[int]:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            parent = int(stat.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


class ProcessTree:
    """All descendants of this process. Only Linux can adopt orphans, so elsewhere this is the
    leader's process group.
    """

    def __init__(self, leader: int | None = None) -> None:
        self.leader = leader
        self.code: int | None = None

    def alive(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.leader:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.code = code if code >= 0 else 128 - code
            return True
        return not prctl and self.send(0)

    def send(self, number: int) -> bool:
        reached = False
        for pid in descendants() if prctl else [-self.leader] if self.leader else []:
            with contextlib.suppress(OSError):
                os.kill(pid, number)
                reached = True
        return reached

    def outlasts(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while (alive := self.alive()) and time.monotonic() < deadline:
            time.sleep(0.005)
        return alive

    def end(self) -> None:
        if self.alive():
            self.send(signal.SIGTERM)
        wait = GRACE_SECONDS
        while self.outlasts(wait) and self.send(signal.SIGKILL):
            wait = 0.05


def launch(request: Request, streams: list[int]) -> int:
    argv, env, folder = request
    os.chdir(folder)
    os.putenv(b"PATH", env.get(b"PATH", os.defpath))
    actions = [(os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(streams)]
    restored = (*IGNORED, signal.SIGXFSZ)
    try:
        return os.posix_spawnp(
            argv[0], argv, env, file_actions=actions, setsigdef=restored, setsid=True
        )
    except NotImplementedError:
        # Builds for old systems, as uv's and conda's are, lack it. Our session has no terminal.
        return os.posix_spawnp(
            argv[0], argv, env, file_actions=actions, setsigdef=restored, setpgroup=0
        )


class Monitor:
    """This process, as the parent of one program at a time."""

    def __init__(self) -> None:
        adopt_orphans()
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self, channel: socket.socket, request: Request, streams: list[int]) -> None:
        try:
            tree = ProcessTree(launch(request, streams))
        except (OSError, ValueError) as error:
            os.write(streams[2], error_message(error, request[0][0]))
            channel.sendall(b"0\n%d\n" % (127 if isinstance(error, FileNotFoundError) else 126))
            return
        finally:
            close_all(streams)
        try:
            channel.sendall(b"%d\n" % (tree.leader or 0))
            self._watch(tree, channel)
        finally:
            tree.end()

    def serve(self, reaper: socket.socket) -> None:
        while descriptors := receive(reaper):
            with socket.socket(fileno=descriptors[0]) as channel:
                channel.sendall(ARRIVED)
                size = int.from_bytes(channel.recv(4, socket.MSG_WAITALL))
                self.run(
                    channel, marshal.loads(channel.recv(size, socket.MSG_WAITALL)), descriptors[1:]
                )
            os.chdir("/")
            reaper.sendall(IDLE)

    def _watch(self, tree: ProcessTree, channel: socket.socket) -> None:
        """Report the leader's end, and return when nothing is left or agentflow hangs up."""
        reported = False
        while True:
            alive = tree.alive()
            if tree.code is not None and not reported:
                channel.sendall(b"%d\n" % tree.code)
                reported = True
            if not alive:
                return
            ready = select.select([channel.fileno(), self._woken], [], [], None if prctl else 1)[0]
            if channel.fileno() in ready:
                return
            if ready:
                os.read(self._woken, 4096)


def error_message(error: Exception, program: bytes) -> bytes:
    subject = os.fsdecode(getattr(error, "filename", None) or program)
    return os.fsencode(f"{subject}: {getattr(error, 'strerror', error)}\n")


def receive(source: socket.socket) -> list[int]:
    """Receive a request's channel and its three standard streams, or nothing at the end."""
    descriptors = socket.recv_fds(source, 1, 4)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def ignore_signals() -> None:
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)


def dispatch(descriptors: list[int], monitors: list[socket.socket]) -> None:
    """Use an idle monitor if there is one, since a fork costs more than a short command."""
    for monitor in monitors:
        with contextlib.suppress(OSError):
            if monitor.recv(1, socket.MSG_DONTWAIT) == IDLE:
                socket.send_fds(monitor, [b"!"], descriptors)
                return
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        try:
            os.dup2(2, 0)  # If the reaper dies, agentflow must find its socket closed.
            close_all([*descriptors, *(other.detach() for other in (ours, *monitors))])
            Monitor().serve(theirs)
        finally:
            os._exit(0)
    theirs.close()
    socket.send_fds(ours, [b"!"], descriptors)
    monitors.append(ours)
    if len(monitors) > MONITORS_KEPT:
        monitors.pop(0).close()


def serve(folder: str | None = None) -> None:
    adopt_orphans()
    ignore_signals()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=0)
    monitors: list[socket.socket] = []
    while descriptors := receive(control):
        with socket.socket(fileno=descriptors[0]) as channel:
            try:
                dispatch(descriptors, monitors)
            except OSError:  # With no process to spare, only this request fails.
                # To close it would not tell agentflow, which still holds this end too.
                with contextlib.suppress(OSError):
                    channel.shutdown(socket.SHUT_RDWR)
        close_all(descriptors[1:])
    close_all([monitor.detach() for monitor in monitors])
    if ProcessTree().outlasts(0.05):
        ProcessTree().end()
    if folder:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)


def watch(owner: str, path: str, *argv: str) -> int:
    parent = os.getppid()
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        try:
            ours.close()
            # It leaves its parent's group, so that it can clean up when that group is killed.
            os.setsid()
            ignore_signals()
            request = (list(map(os.fsencode, argv)), dict(os.environb), b".")
            Monitor().run(theirs, request, [0, 1, 2])
        finally:
            os._exit(0)
    theirs.close()
    report = b""
    # Being stopped, like losing the owner, ends the tree before this process exits.
    signal.signal(signal.SIGTERM, lambda *_: ours.shutdown(socket.SHUT_WR))
    with contextlib.suppress(OSError):
        while report.count(b"\n") < 2 and os.getppid() == parent and os.stat(path):
            os.kill(int(owner), 0)
            if select.select([ours], [], [], 0.1)[0]:
                if not (data := ours.recv(64)):
                    break
                report += data
    ignore_signals()
    ours.close()
    os.waitpid(child, 0)
    return int(report.split()[1]) if report.count(b"\n") == 2 else 128 + signal.SIGTERM


if __name__ == "__main__":
    if sys.argv[1] == "watch":
        sys.exit(watch(*sys.argv[2:]))
    serve(*sys.argv[2:])
