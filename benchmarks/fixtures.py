"""A throwaway home and repository, and whole runs of the real command in them."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import MB, Measurement, measure, require
from benchmarks.work import PROJECT
from tests.support.model_server import ModelServer, by_task, plan
from tests.support.repos import git, make_repo

AGENTFLOW = Path(sys.executable).with_name("agentflow")
REPLY_SECONDS = 1.0
CLIENTS = {"ChatNVIDIA": "nvidia:scripted", "OpenAI's SDK": "openai:scripted"}


@dataclass(frozen=True)
class RunResult:
    process: Measurement
    requests: list
    report: dict
    state_disk: float  # MB that it added to the state folder.
    git_disk: float  # And to `.git`.

    @property
    def working_seconds(self):
        return self.process.ended - self.requests[0].time


class Fixture:
    def __init__(self, home):
        self.home = home
        self.repo = make_repo(home / "project", PROJECT)
        self.state = home / "state"
        programs = [AGENTFLOW, *filter(None, map(shutil.which, ["git", "bwrap"]))]
        self.env = {
            "HOME": str(home),
            "AGENTFLOW_HOME": str(self.state),
            "PATH": os.pathsep.join([*(str(Path(p).parent) for p in programs), os.defpath]),
            "LANG": "C.UTF-8",
        }

    def measure(self, *argv, **how):
        return measure([*map(str, argv)], self.repo, self.env, **how)

    def run(self, jobs, *options, **how):
        """The jobs as a flow, so with no planning or review."""
        flow = self.home / "flow.yaml"
        flow.write_text(json.dumps({"tasks": [job.task for job in jobs]}))
        return self._execute(jobs, {}, ["run", flow, *options], **how)

    def deploy(self, jobs, *options, **how):
        supervisor = {None: [plan(*(job.task for job in jobs)), "All of it is done."]}
        arguments = ["deploy", "-t", "Extend the shop.", *options]
        return self._execute(jobs, supervisor, arguments, **how)

    def _execute(self, jobs, supervisor, arguments, *, delay=REPLY_SECONDS, client="ChatNVIDIA"):
        script = {**supervisor, **{job.task["id"]: job.replies for job in jobs}}
        folders = (self.state, self.repo / ".git")
        before = {folder: _size(folder) for folder in folders}
        with ModelServer(by_task(script), delay) as server:
            self.env |= {"AGENTFLOW_BASE_URL": server.url, "AGENTFLOW_MODEL": CLIENTS[client]}
            process = self.measure(AGENTFLOW, *arguments, "--json")
        added = [_size(folder) - before[folder] for folder in folders]
        ran = RunResult(process, server.requests, json.loads(process.stdout), *added)
        expected = sum(map(len, script.values()))
        require(len(ran.requests) == expected, f"{len(ran.requests)} requests, not {expected}")
        self.require_tree(ran.report["branch"], jobs)
        self._require_working_tools(ran.report["run"])
        return ran

    def require_tree(self, branch, jobs):
        written = {path: text for job in jobs for path, text in job.files.items()}
        changed = git(self.repo, "diff", "--name-only", "main", branch).split()
        require(changed == sorted(written), f"{branch} changes {changed}")
        shown = git(self.repo, "show", *(f"{branch}:{path}" for path in written))
        require(shown == "".join(written.values()).strip(), f"{branch} has the wrong text")

    def journal(self, run):
        return next(self.state.glob(f"**/runs/{run}/journal.jsonl"))

    def _require_working_tools(self, run):
        for event in map(json.loads, self.journal(run).read_bytes().splitlines()):
            require(not event.get("failed"), f"A tool failed: {event}")


def _size(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / MB


@contextmanager
def fixture():
    with tempfile.TemporaryDirectory(prefix="agentflow-benchmark-") as home:
        yield Fixture(Path(home).resolve())


def repeat(runs, work):
    """`work` gets a new fixture each time."""
    results = []
    for _ in range(runs):
        with fixture() as fresh:
            results.append(work(fresh))
    return results
