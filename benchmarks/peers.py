"""The same work through other tools. Each has its own home, no telemetry, and only loopback."""

import json
import re
import shlex
import socket
from collections import Counter
from functools import cache
from itertools import pairwise

from benchmarks.engine import five_tasks
from benchmarks.figures import Figure, middle, seconds
from benchmarks.fixtures import AGENTFLOW, REPLY_SECONDS, fixture, repeat
from benchmarks.measure import require
from benchmarks.work import one_file, team
from tests.agents import installed
from tests.support.model_server import ModelServer
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import bash

_FIVE = team(5, one_file)
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "BERNSTEIN_TELEMETRY": "0", "BERNSTEIN_UPDATE_CHECK": "0"}


def agentork(runs):
    program = installed.python_program("agentork", "agentork", "0.1.0")
    chain, sleepers = [f"n{n}" for n in range(200)], [f"n{n}" for n in range(50)]
    # Its critical path is 2.1 s, and 4 s for a scheduler that works in steps.
    diamond = {"start": 0, "long": 2, "short": 0.1, "after": 2, "end": 0}
    sides = [("start", ["long", "short"]), ("short", "after"), (["long", "after"], "end")]
    fan = [("start", sleepers), (sleepers, "end")]
    workflows = {
        "a 200-node chain": (dict.fromkeys(chain, 0), list(pairwise(chain))),
        "an uneven diamond": (diamond, sides),
        "fifty parallel `sleep 1`": ({"start": 0, **dict.fromkeys(sleepers, 1), "end": 0}, fan),
    }
    for what, (sleeps, edges) in workflows.items():
        ours, theirs = (_workflow(each, sleeps, edges, runs) for each in (AGENTFLOW, program))
        yield _against(f"Against AgentOrk 0.1.0: {what}", ours, theirs)


def bernstein(runs):
    theirs = [_bernstein()]  # Once, as it takes minutes.
    what = "Against Bernstein 3.23.0 with Aider 0.86.2 (run once): five one-file tasks"
    yield _against(f"{what}, with the same Aider", repeat(runs, _with_aider), theirs)
    yield _against("… with our own workers", _own_workers(runs), theirs)


def mini(runs):
    ours, theirs = _own_workers(runs), repeat(runs, _mini)
    their_seconds = middle(theirs, lambda five: sum(one.seconds for one in five))
    detail = f"{seconds(ours):.1f} s against {their_seconds:.1f} s"
    what = "Against mini-swe-agent 2.4.6: the same five, one after another"
    yield Figure(what, seconds(ours) / their_seconds, "times", detail=detail)


_own_workers = cache(five_tasks)


def _against(what, ours, theirs):
    memory = [middle(side, lambda process: process.tree_memory) for side in (ours, theirs)]
    detail = f"{seconds(ours):.1f} s against {seconds(theirs):.1f} s"
    detail += f"; trees of {memory[0]:.0f} and {memory[1]:.0f} MB"
    return Figure(what, seconds(ours) / seconds(theirs), "times", detail=detail)


def _workflow(program, sleeps, edges, runs):
    def agent(node, pause):
        sleep = f"sleep {pause}; " if pause else ""
        return {"command": ["sh", "-c", f"{sleep}echo {node} >> ran; echo {{}}"]}

    workflow = {
        "name": "benchmark",
        "workflow": {"pattern": "parallel" if any(sleeps.values()) else "sequential"},
        "graph": {
            "nodes": [{"id": node, "agent": node} for node in sleeps],
            "edges": [{"from": start, "to": end} for start, end in edges],
        },
        "agents": {node: agent(node, pause) for node, pause in sleeps.items()},
    }

    def run(bench):
        write_files(bench.repo, {"workflow.yaml": json.dumps(workflow)})
        bench.env |= installed.OFFLINE | _NO_TELEMETRY
        process = bench.measure(program, "run", "-c", "workflow.yaml")
        ran = (bench.repo / "ran").read_text().split()
        # AgentOrk runs a join twice after uneven branches.
        complete = set(ran) == set(sleeps) and ran[-1] == [*sleeps][-1]
        require(complete, f"{program.name} ran {Counter(ran)}")
        return process

    return repeat(runs, run)


def _aider_reply(request):
    """A whole file for a task, a plan for our supervisor, and words for all else."""
    if "Every task so far has ended" in request.text:
        return "All of it is done."
    if "Plan this work" in request.text:
        return f"<plan>{json.dumps({'tasks': [job.task for job in _FIVE]})}</plan>"
    asked = re.search(r"Task (t\d): ", request.text)
    if not asked or "one-line Git commit messages" in request.text:
        return "Add a module"
    ((path, text),) = one_file(asked[1]).files.items()
    return f"{path}\n```\n{text}```\n"


def _with_aider(bench):
    with ModelServer(_aider_reply, REPLY_SECONDS) as server:
        _give_aider(bench, server)
        options = ["-n", 5, "--agent", "aider", "--json"]
        process = bench.measure(AGENTFLOW, "deploy", "-t", "Extend the shop.", *options)
    bench.require_tree(json.loads(process.stdout)["branch"], _FIVE)
    return process


def _give_aider(bench, server):
    """Through a script, since Bernstein drops the variables that keep Aider offline."""
    off = ("ANALYTICS", "CHECK_UPDATE", "DETECT_URLS", "GITIGNORE")
    quiet = {f"AIDER_{name}": "false" for name in off}
    variables = [f"{name}={value}" for name, value in (installed.OFFLINE | quiet).items()]
    command = shlex.join(["env", *variables, str(installed.install("aider"))])
    launcher = {"bin/aider": f'#!/bin/sh\nexec {command} "$@"\n'}
    write_files(bench.home, installed.settings(bench.home, server.url) | launcher)
    commit_files(
        bench.repo, {".gitignore": ".aider*\n"}
    )  # Or Bernstein's merges conflict in those.
    (bench.home / "bin/aider").chmod(0o755)
    # The sandbox opens the installations that links on PATH lead to.
    (bench.home / "bin/real-aider").symlink_to(installed.install("aider"))
    bench.env["PATH"] = f"{bench.home / 'bin'}:{bench.env['PATH']}"


def _bernstein():
    program = installed.python_program("bernstein", "bernstein", "3.23.0", python=">=3.12")
    steps = [
        {"title": f"Task {job.task['id']}: {job.task['goal']}", "files": job.task["files"]}
        for job in _FIVE
    ]
    # One role to a task, or it gives several to one agent.
    for step, role in zip(steps, ["backend", "frontend", "qa", "docs", "devops"], strict=True):
        step["role"] = role
    plan = {"name": "shop", "max_agents": 5, "stages": [{"name": "all", "steps": steps}]}
    seed = {"goal": "Extend the shop.", "cli": "aider", "model": "openai/aider", "max_agents": 5}
    seed["internal_llm_provider"] = "none"
    with fixture() as bench, ModelServer(_aider_reply, REPLY_SECONDS) as server:
        _give_aider(bench, server)
        identity = "[user]\nname = Test\nemail = test@example.com\n"
        write_files(bench.home, {"plan.yaml": json.dumps(plan), ".gitconfig": identity})
        write_files(bench.repo, {"bernstein.yaml": json.dumps(seed)})
        git(bench.repo, "switch", "-qc", "work")  # It will not merge into a default branch.
        bench.env |= installed.OFFLINE | _NO_TELEMETRY
        bench.env["PATH"] = f"{program.parent}:{bench.env['PATH']}"
        options = ["--cli", "aider", "--model", "openai/aider", "--port", _free_port()]
        argv = [program, "run", bench.home / "plan.yaml", *options, "--auto-approve", "--wait", 500]
        # A start that its own rate limit put off counts as a failed task, even once it is done.
        process = bench.measure(*argv, any_status=True)
        bench.require_tree("work", _FIVE)
    return process


def _mini(bench):
    program = installed.python_program("mini", "mini-swe-agent", "2.4.6")
    bench.env |= installed.OFFLINE | _NO_TELEMETRY
    bench.env |= {"MSWEA_CONFIGURED": "1", "MSWEA_COST_TRACKING": "ignore_errors"}

    def work(job):
        ((path, text),) = job.files.items()
        commands = [
            f"cat > {path} <<'END'\n{text}END",
            "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
        ]
        with ModelServer(lambda request: bash(commands[request.turn]), REPLY_SECONDS) as server:
            bench.env |= {"OPENAI_API_BASE": server.url, "OPENAI_API_KEY": "none"}
            options = ["-m", "openai/scripted", "-y", "--exit-immediately"]
            return bench.measure(program, "-t", job.task["goal"], *options)

    processes = [work(job) for job in _FIVE]
    git(bench.repo, "switch", "-qc", "work")
    git(bench.repo, "add", "-A")
    git(bench.repo, "commit", "-qm", "Extend the shop")
    bench.require_tree("work", _FIVE)
    return processes


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
