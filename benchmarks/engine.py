"""agentflow alone: how close it comes to the model's own time, and how it scales."""

import json
import os
import shutil
import sys

from benchmarks.figures import Figure, middle, seconds
from benchmarks.fixtures import AGENTFLOW, CLIENTS, REPLY_SECONDS, fixture, repeat
from benchmarks.measure import require
from benchmarks.work import browsing, coding, one_file, team
from tests.support.repos import commit_files, git

_STARTS_PER_RUN = 7


def graph(runs):
    jobs = [
        coding("a", 2),
        coding("b", 6),
        coding("c", 5, needs=["a"]),
        coding("d", 2, needs=["b", "c"]),
    ]
    results = repeat(runs, lambda bench: bench.deploy(jobs))
    yield _against_limit("An uneven graph of four tasks", results, 11 * REPLY_SECONDS)


def workers64(runs):
    yield from _many_workers("64 workers, 10 calls each", runs, team(64, coding, 10))


def workers256(runs):
    yield from _many_workers("256 workers, 10 calls each", runs, team(256, coding, 10))


def bash64(runs):
    jobs = team(64, coding, 10, command="wc -l {path}")
    yield from _many_workers("64 workers, one call of the 10 being `bash`", runs, jobs)


def queue(runs):
    jobs = team(32, one_file)
    results = repeat(runs, lambda bench: bench.run(jobs, "-n", 32, "--check", "sleep 1"))
    require(all(ran.report["verified"] for ran in results), "The branch was not verified.")
    limit = 2 * REPLY_SECONDS + 1
    yield _against_limit("32 tasks that finish together, with a 1 s check", results, limit)


def chain(runs):
    jobs = [coding(f"t{n}", 2, needs=[f"t{n - 1}"] * bool(n)) for n in range(4)]
    results = repeat(runs, lambda bench: bench.run(jobs, "--check", "sleep 6"))
    require(all(ran.report["verified"] for ran in results), "The branch was not verified.")
    limit = 8 * REPLY_SECONDS + 6
    yield _against_limit("A chain of four tasks, with a 6 s check", results, limit)


def deploy(runs):
    for client in CLIENTS:
        processes = five_tasks(runs, client)
        what = f"Five one-file tasks through `deploy` and {client}"
        yield Figure(f"{what}, whole process", seconds(processes), "s")
        yield _memory(processes)


def five_tasks(runs, client="ChatNVIDIA"):
    return repeat(
        runs, lambda bench: bench.deploy(team(5, one_file), "-n", 5, client=client).process
    )


def start(runs):
    with fixture() as bench:
        run = bench.journal(bench.run(team(5, one_file), delay=0).report["run"]).parent
        yield _against_typer("`--help`", bench, runs, "--help", "deploy")
        yield _against_typer("`status`", bench, runs, "status", run.name)
        for number in range(999):
            shutil.copytree(run, run.with_name(f"20200101-000000-{number:04x}"))
        yield _against_typer("`status` with 1,000 past runs", bench, runs, "status", "990 older")


def scale(runs):
    shapes = {
        "tasks: 30 to 300, of 2 calls": lambda n: team(30 * n, one_file),
        "calls: 8 tasks of 10 to 100": lambda n: team(8, coding, 10 * n),
        "events: 400 to 4,000 reads, in 24 calls": lambda n: team(4, browsing, 4, 25 * n),
    }
    costs = {
        "CPU time": (lambda ran: ran.process.cpu, "s"),
        "memory": (lambda ran: ran.process.memory, "MB"),
        "disk, in the state folder": (lambda ran: ran.state_disk, "MB"),
        "disk, in `.git`": (lambda ran: ran.git_disk, "MB"),
    }
    for shape, jobs in shapes.items():
        few, many = (_at_once(runs, jobs(times)) for times in (1, 10))
        for number, (cost, (read, unit)) in enumerate(costs.items()):
            small, large = middle(few, read), middle(many, read)
            what = f"… {cost}" if number else f"Ten times the {shape}; {cost}"
            yield Figure(what, large / small, "times", detail=f"{small:.3g} to {large:.3g} {unit}")


def large(runs):
    files = {
        f"lib/p{n // 100}/m{n}.py": f"def f{n}(x):\n    return x + {n}\n" for n in range(50_000)
    }
    with fixture() as bench:
        git(bench.repo, "config", "gc.autoDetach", "false")
        commit_files(bench.repo, files)
        git(bench.repo, "gc", "-q")  # As after a clone.
        results = [bench.deploy([one_file("a")]) for _ in range(runs)]

    def first(ran, task="a"):
        return next(one for one in ran.requests if one.task == task).time - ran.process.started

    planning = middle(results, lambda ran: first(ran, None))
    whole = seconds(ran.process for ran in results)
    detail = f"{first(results[0]):.1f} s the first time; "
    detail += f"the supervisor's request at {planning:.1f} s, the exit at {whole:.1f} s"
    what = "50,000 files: from the start of `deploy` to the first worker's request"
    yield Figure(what, middle(results, first), "s", detail=detail)


def cache(runs):
    for count in (1, 5):
        results = repeat(
            runs, lambda bench, n=count: bench.run(team(n, coding, 10), "-n", n, delay=0)
        )
        what = "one ten-call task" if count == 1 else f"{count} ten-call tasks in one run"
        share = middle(results, lambda ran: _cacheable(ran.requests))
        later = middle(results, lambda ran: _cacheable(ran.requests, skip=1))
        detail = f"{later:.0f}% after the first request"
        what = f"Request bytes that a prefix cache could serve: {what}"
        yield Figure(what, share, "%", detail=detail)


def _cacheable(requests, skip=0):
    """Providers put the tools first, then the messages, and reuse the longest prefix seen."""
    prompts = [json.dumps([one.body["tools"], *one.messages]) for one in requests]
    known = [
        max((_shared(prompt, seen) for seen in prompts[:index]), default=0)
        for index, prompt in enumerate(prompts)
    ]
    return 100 * sum(known[skip:]) / sum(map(len, prompts[skip:]))


def _shared(one, other):
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071 (they are not paths)


def _at_once(runs, jobs):
    return repeat(runs, lambda bench: bench.run(jobs, delay=0))


def _many_workers(what, runs, jobs):
    results = repeat(runs, lambda bench: bench.run(jobs, "-n", len(jobs)))
    yield _against_limit(what, results, 10 * REPLY_SECONDS)
    yield _memory([ran.process for ran in results])


def _against_limit(what, results, limit):
    taken = middle(results, lambda ran: ran.working_seconds)
    cpu = middle(results, lambda ran: ran.process.cpu)
    detail = f"{taken:.1f} s against a limit of {limit:g} s; {cpu:.1f} s of CPU"
    return Figure(what, taken / limit, "times", detail=detail)


def _memory(processes):
    tree = middle(processes, lambda process: process.tree_memory)
    peak = middle(processes, lambda process: process.memory)
    return Figure("… memory", peak, "MB", detail=f"its tree: {tree:.0f} MB")


def _against_typer(what, bench, runs, argument, expected):
    ours, bare = [], []
    for _ in range(runs * _STARTS_PER_RUN):
        ours.append(bench.measure(AGENTFLOW, argument))
        bare.append(bench.measure(sys.executable, "-c", "import typer"))
        require(expected in ours[-1].stdout, f"{argument} printed: {ours[-1].stdout}")
    detail = f"{seconds(ours) * 1000:.0f} ms against {seconds(bare) * 1000:.0f} ms"
    return Figure(
        f"{what}, against importing Typer", seconds(ours) / seconds(bare), "times", detail=detail
    )
