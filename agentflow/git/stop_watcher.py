"""A script that records the state of agentflow's worktrees if agentflow is killed.

Each line of standard input is JSON: a stop file's path with the `git status` command for its
worktree, or with null once agentflow has finished there. `stops.py` describes the file.
"""

import contextlib
import fcntl
import json
import os
import select
import sys
import time

HEARTBEAT_SECONDS = 0.5
WIND_DOWN_SECONDS = 10
CLOCK_TICK_SECONDS = 0.01

Command = tuple[list[str], dict[str, str]]


def follow() -> list[tuple[int, Command]]:
    """Keep the stop files fresh until agentflow has gone, and return those still watched."""
    watched: dict[str, tuple[int, Command]] = {}
    unread = b""
    while True:
        for file, _ in watched.values():
            os.utime(file)
        if not select.select([0], [], [], HEARTBEAT_SECONDS)[0]:
            continue
        if not (data := os.read(0, 2**16)):
            return list(watched.values())
        *lines, unread = (unread + data).split(b"\n")
        for path, command in map(json.loads, lines):
            if path in watched:
                os.close(watched.pop(path)[0])
            with contextlib.suppress(OSError):
                if command:
                    watched[path] = os.open(path, os.O_WRONLY), command
                    fcntl.flock(watched[path][0], fcntl.LOCK_EX)


def record(file: int, command: Command) -> None:
    argv, env = command
    reader, writer = os.pipe()
    streams = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_RDWR, 0)]
    child = os.posix_spawn(argv[0], argv, env, file_actions=streams)
    os.close(writer)
    with os.fdopen(reader, "rb") as output:
        status = output.read()
    if os.waitpid(child, 0)[1] == 0:
        os.write(file, b"%d\0%s" % (os.fstat(file).st_mtime_ns, status))


def main(all_ended: int) -> None:
    if not (watched := follow()):
        return
    # Commands get a moment to end, and what they write in it is still the worker's.
    deadline, ended = time.monotonic() + WIND_DOWN_SECONDS, False
    while not ended and time.monotonic() < deadline:
        ended = bool(select.select([all_ended], [], [], HEARTBEAT_SECONDS)[0])
        for file, _ in watched:
            os.utime(file)
    for file, command in watched:
        with contextlib.suppress(OSError):
            record(file, command)
    # A file that is written after this script ends must get a later time than the stop.
    time.sleep(CLOCK_TICK_SECONDS)


if __name__ == "__main__":
    main(int(sys.argv[1]))
