"""Runs a program to its end, and records its time and memory."""

import os
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import psutil

WAIT_SECONDS = 600
_SAMPLE_SECONDS = 0.05
_SAMPLES_PER_TREE = 10  # Reading a whole tree is slow enough to disturb what is measured.
MB = 1e6


class InvalidRun(Exception):
    """The run did not do its work, so its figures mean nothing."""


def require(condition, problem):
    if not condition:
        raise InvalidRun(problem)


@dataclass(frozen=True)
class Measurement:
    started: float  # On the clock of the scripted model's requests.
    ended: float
    cpu: float  # With that of all the descendants that were waited for.
    memory: float  # Peak resident MB of the process.
    tree_memory: float  # Peak MB with its descendants, counting shared pages once.
    stdout: str

    @property
    def seconds(self):
        return self.ended - self.started


def measure(argv, folder, env, *, any_status=False):
    """Raises InvalidRun unless it exits with 0."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.monotonic()
        process = subprocess.Popen(
            argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        sampler = _MemorySampler(process.pid)
        sampler.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)
            ended = time.monotonic()
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            sampler.finish()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        printed, errors = stdout.read(), stderr.read()
    problem = f"{argv} exited with {process.returncode}:\n{printed[-1500:]}\n{errors[-1500:]}"
    require(any_status or process.returncode == 0, problem)
    cpu = usage.ru_utime + usage.ru_stime
    return Measurement(started, ended, cpu, sampler.peak / MB, sampler.tree_peak / MB, printed)


class _MemorySampler(threading.Thread):
    """Samples memory, since a child's `ru_maxrss` starts at that of the process that forked it."""

    def __init__(self, pid):
        super().__init__(daemon=True)
        self.peak = self.tree_peak = 0
        self._root = psutil.Process(pid)
        self._family = {self._root}
        self._done = threading.Event()

    def run(self):
        for sample in range(1, int(WAIT_SECONDS / _SAMPLE_SECONDS)):
            if self._done.wait(_SAMPLE_SECONDS):
                return
            with suppress(psutil.Error):
                self.peak = max(self.peak, self._root.memory_info().rss)
                if sample % _SAMPLES_PER_TREE == 0:
                    self._sample_tree()
        self._kill()

    def finish(self):
        """Also ends whatever the program left running."""
        self._done.set()
        self.join()
        self._kill()

    def _sample_tree(self):
        self._family.update(self._root.children(recursive=True))
        self._family = {process for process in self._family if process.is_running()}
        total, own = 0, self._root.cmdline()
        for process in self._family:
            with suppress(psutil.Error):
                # Between vfork and exec, a child shows the memory of its parent.
                if process is self._root or process.cmdline() != own:
                    found = process.memory_full_info()
                    total += getattr(found, "pss", found.uss)
        self.tree_peak = max(self.tree_peak, total)

    def _kill(self):
        for process in self._family:
            with suppress(psutil.Error):
                process.kill()
