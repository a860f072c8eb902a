"""What HTTP and MCP can do with one repository's runs. Every method blocks: call it in a thread."""

import json
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentflow.api import Project
from agentflow.core.errors import AgentflowError, InputError
from agentflow.core.report import Report
from agentflow.git.merge_plan import preview, run_result
from agentflow.git.repository import Repository
from agentflow.git.stale_verdicts import open_runs
from agentflow.process import run_detached
from agentflow.server import flows
from agentflow.server.errors import Refused
from agentflow.settings.config import Config
from agentflow.settings.document import suggest
from agentflow.settings.load import load_config
from agentflow.settings.paths import locate
from agentflow.store.runs import RunIsLive, StoredRun

TOKEN_VARIABLE = "AGENTFLOW_SERVER_TOKEN"
_ANSWER_SECONDS = 60
# With -P, no file of the repository can stand in for one of our modules.
_RUNNER = [sys.executable, "-P", "-m", "agentflow.server.runner"]


class Service:
    """`options` are settings from the command line that started the server."""

    def __init__(self, folder: Path, options: Mapping[str, Any], max_runs: int) -> None:
        self.paths = locate(folder, os.environ)
        self.options = options
        self.runs = open_runs(self.paths, os.environ)
        self._max_runs = max_runs
        self._starting = 0
        self._lock = threading.Lock()

    def config(self, flow: Mapping[str, Any] | None = None) -> Config:
        return load_config(self.paths.root, options=self.options, flow=flow)

    def repository(self) -> Repository:
        return Repository.open(self.paths, os.environ)

    def find(self, run: str | None) -> StoredRun:
        try:
            return self.runs.find(run)
        except InputError as error:
            raise Refused(404, error.cause, error.cure) from None

    def trusted(self, name: str) -> str:
        """The path of a flow or team that a request may start."""
        flow = flows.open_flow(self.paths, name)
        flows.require_trust(self.paths, flow)
        return str(flow.path)

    def deploy(self, task: str, team: str | None, follows: str | None, **options: Any) -> Report:
        path = self.trusted(team) if team else None
        return self._detach("deploy", options, task=task, team=path, follows=follows or None)

    def run(
        self, flow: str, inputs: Mapping[str, Any] | None, task: str | None, **options: Any
    ) -> Report:
        return self._detach("run", options, flow=self.trusted(flow), inputs=inputs, task=task)

    def resume(self, run: StoredRun) -> Report:
        if run.live:
            raise RunIsLive(f"Run {run.id} is still running.")
        flows.require_trust_again(self.paths, run)
        return self._detach("resume", {}, run=run.id)

    def cancel(self, run: StoredRun) -> Report:
        """It returns once the run's commands have ended and its work is saved."""
        run.stop_if_live()
        run.wait_until_stopped()
        return run.report()

    def approve(self, run: StoredRun, granted: bool, approval: str | None) -> str:
        """It returns once a live run has the answer, so that nobody sees the question again."""
        asked = run.approve(granted, approval)
        run.wait_until(lambda state: asked.approval in state.answers, _ANSWER_SECONDS)
        return f"{'Approved' if granted else 'Declined'}: {asked.subject}"

    def apply(self, run: StoredRun, *, check: bool) -> str:
        return Project(self.paths.root, **self.options).apply(run.id, check=check)

    def diff(self, run: StoredRun, task: str | None, limit: int) -> dict[str, Any]:
        report = run.recorded_report()
        tasks = {one["id"]: one for one in report["tasks"]}
        if task and task not in tasks:
            raise Refused(404, f"Run {run.id} has no task {task!r}.", suggest(task, tasks))
        text = note = ""
        if report["branch"] and task:
            text = _task_diff(self.repository(), report, tasks[task])
        elif report["branch"]:
            repo = self.repository()
            shown = preview(repo, run_result(self.runs, run))
            text, note = repo.diff(shown.before, shown.after), shown.note
        return {"diff": text[:limit], "truncated": len(text) > limit, "note": note}

    def _detach(self, method: str, options: Mapping[str, Any], **arguments: Any) -> Report:
        order = {
            "folder": str(self.paths.root),
            "options": {**self.options, **{key: it for key, it in options.items() if it}},
            "method": method,
            "arguments": arguments,
        }
        env = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
        with self._slot():
            printed = run_detached(_RUNNER, cwd=self.paths.root, env=env, input=json.dumps(order))
        if not printed:
            cure = "Start it from the command line to see why."
            raise AgentflowError("The run's process ended before the run began.", cure)
        answer = json.loads(printed)
        if "run" not in answer:
            raise InputError(**answer)
        run = self.find(answer["run"])
        # A resumed run still shows its old end until its process has written an event.
        run.wait_until(lambda state: state.status == "running", _ANSWER_SECONDS)
        return run.report()

    @contextmanager
    def _slot(self) -> Iterator[None]:
        with self._lock:
            if self._starting + sum(run.live for run in self.runs.all()) >= self._max_runs:
                cause = f"The limit of runs at once, {self._max_runs}, is reached."
                raise Refused(429, cause, "Wait for one, cancel one, or raise --max-runs.")
            self._starting += 1
        try:
            yield
        finally:
            with self._lock:
                self._starting -= 1


def _task_diff(repo: Repository, report: Report, task: Report) -> str:
    base, branch = report["base"], report["branch"]
    tip = repo.tip(branch) or base
    if commit := repo.merged_tasks(branch, base, report["run"]).get(task["id"]):
        return repo.diff(f"{commit}^", commit)
    work = task["branch"] and repo.tip(task["branch"])
    return repo.diff(repo.merge_base(tip, work) or base, work) if work else ""
