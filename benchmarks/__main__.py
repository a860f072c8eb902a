"""Run the benchmarks, and print their figures as a Markdown table."""

import argparse
import os
import platform
import re
import sys
import time
from pathlib import Path

import psutil

from benchmarks import engine, peers
from benchmarks.measure import InvalidRun
from tests.support.repos import git

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(engine.graph, engine.workers64, engine.workers256, engine.bash64),
        *(engine.queue, engine.chain),
        *(engine.deploy, engine.start, engine.scale, engine.large, engine.cache),
        *(peers.agentork, peers.bernstein, peers.mini),
    )
}
_HEAD = ["| Name | Work | Figure | Detail | Runs | Load |", "|---" * 6 + "|"]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--runs", type=int, default=3, help="how many to take the median of")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}; there are {', '.join(BENCHMARKS)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    print(_hardware(), "", *_HEAD, sep="\n", flush=True)
    status = 0
    for name in options.names or BENCHMARKS:
        try:
            rows = _rows(name, options.runs)
        except InvalidRun as problem:
            print(f"{name} is invalid. {problem}", file=sys.stderr)
            status = 1
            continue
        print(*rows, sep="\n", flush=True)
    return status


def _rows(name, runs):
    started, before = time.monotonic(), _cpu_of_others()
    figures = list(BENCHMARKS[name](runs))
    load = max(_cpu_of_others() - before, 0) / (time.monotonic() - started) / os.cpu_count()
    rows = []
    for figure in figures:
        value = f"{figure.value:.{0 if figure.value >= 50 else 2}f} {figure.unit}"
        cells = [f"`{name}`", figure.what, value, figure.detail]
        rows.append(f"| {' | '.join(cells)} | {runs} | {load:.0%} |")
    return rows


def _cpu_of_others():
    machine = psutil.cpu_times()
    return machine.user + machine.nice + machine.system - sum(os.times()[:4])


def _hardware():
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    processor = named[1] if named else platform.machine()
    return (
        f"On {os.cpu_count()} cores ({processor}) "
        f"with {psutil.virtual_memory().total / 2**30:.0f} GB; {platform.system()}, "
        f"Python {platform.python_version()}, git {git('.', 'version').split()[2]}."
    )


if __name__ == "__main__":
    sys.exit(main())
