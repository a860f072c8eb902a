"""What HTTP and MCP can do with one repository's runs. The methods block, so use a thread."""

import hashlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentflow.api import Project
from agentflow.core.commands import (
    Correct,
    Deploy,
    Drop,
    Rebase,
    ReopenCommand,
    Resume,
    Retry,
    RunFlow,
    StartCommand,
    nothing_to_do,
)
from agentflow.core.errors import InputError
from agentflow.core.events import Event, Remark
from agentflow.core.report import Report, base_and_branch
from agentflow.git.command import Git
from agentflow.git.repository import Repository
from agentflow.git.run_diff import RunDiff
from agentflow.git.saved_refs import saved_ref
from agentflow.git.stale_verdicts import open_runs
from agentflow.server import flows
from agentflow.server.responses import HttpError
from agentflow.server.runner import RunnerRequest, start_detached
from agentflow.settings.config import Config
from agentflow.settings.document import suggest
from agentflow.settings.load import load_config
from agentflow.settings.paths import locate
from agentflow.store.report_cache import stamp
from agentflow.store.runs import RunIsLive, StoredRun

_WAIT_SECONDS = 60


class Service:
    """`options` are settings from the command line that started the server."""

    def __init__(self, folder: Path, options: Mapping[str, Any], max_runs: int) -> None:
        self.paths = locate(folder, os.environ)
        self.options = options
        self.runs = open_runs(self.paths, os.environ)
        self._max_runs = max_runs
        self._starting = 0
        self._lock = threading.Lock()

    def project(self) -> Project:
        return Project(self.paths.root, **self.options)

    def config(self, flow: Mapping[str, Any] | None = None) -> Config:
        return load_config(self.paths.root, options=self.options, flow=flow)

    def repository(self) -> Repository:
        return Repository.open(self.paths, os.environ)

    def find(self, run: str | None) -> StoredRun:
        try:
            return self.runs.find(run)
        except InputError as error:
            raise HttpError(404, error.cause, error.cure, code=error.code) from None

    def start(self, command: StartCommand, **settings: Any) -> Report:
        """Start a run in a process of its own. A setting that is None was not given."""
        given = {name: value for name, value in settings.items() if value is not None}
        request = RunnerRequest(self._trusted(command), {**self.options, **given})
        with self._slot():
            run = self.find(start_detached(self.paths.root, request))
        # A resumed run still shows its old end until its process has written an event.
        run.wait_until(lambda state: state.status == "running", _WAIT_SECONDS)
        return run.report()

    def continue_run(self, command: Resume | ReopenCommand, **settings: Any) -> dict[str, Any]:
        """Like `start`, for a run that exists. The report also has a `message`."""
        before = self.find(command.run).state().updated
        report = self.start(command, **settings)
        message = f"The status of run {report['run']} is {report['status']}."
        if not (has_work := self.find(report["run"]).state().updated != before):
            message = nothing_to_do(command, report["run"])
        return {"message": message, "has_work": has_work, **report}

    def diff(
        self, run: StoredRun, task: str | None, paths: Sequence[str], limit: int
    ) -> dict[str, Any]:
        text = note = ""
        _require_task(run, task)
        if run.start().branch:
            found = RunDiff.of(self.repository(), self.runs, run, task)
            text, note = found.patch(paths=paths).decode(errors="replace"), found.note
        return {"diff": text[:limit], "truncated": len(text) > limit, "note": note}

    def diff_to_review(self, run: StoredRun, task: str | None) -> RunDiff:
        _require_task(run, task)
        base_and_branch(run.recorded_report())
        return RunDiff.to_review(self.repository(), self.runs, run, task)

    def version(self, run: StoredRun) -> str:
        """It changes with whatever the page shows: the journal, the answers, and git's refs."""
        facts: list[object] = [stamp(run.journal_file), run.live, sorted(run.queued_answers())]
        if branch := run.start().branch:
            git = Git.find(self.paths.root, os.environ)
            ours = (f"refs/heads/{branch}", saved_ref(branch), f"refs/**/*{run.id}*")
            facts += [git.rev_parse("HEAD"), git.run("for-each-ref", "--", *ours).data]
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def pull_request(self, run: StoredRun, *, draft: bool) -> dict[str, Any]:
        # Commits that someone else has pushed are first merged by the run's workers.
        flows.require_trust_to_resume(self.paths, run)
        self.project().pull_request(run.id, draft=draft)
        opened = run.state().published
        assert opened
        return {"pr": opened.address, "draft": bool(opened.draft), "message": opened.summary}

    def open(self, run: StoredRun, task: str | None) -> dict[str, Any]:
        events: list[Event] = []
        path = self.project().open(run.id, task, on_event=events.append)
        remarks = (one for one in events if isinstance(one, Remark) and one.level == "warning")
        return {"path": str(path), "warnings": [remark.text for remark in remarks]}

    def _trusted(self, command: StartCommand) -> StartCommand:
        """The command with absolute paths, if the user trusts what it would run."""
        if isinstance(command, Deploy) and command.follows is not None:
            flows.require_trust_to_resume(self.paths, self.runs.find(command.follows))
        match command:
            case Deploy(team=str(team)):
                return replace(command, team=flows.trusted_path(self.paths, team))
            case RunFlow():
                return replace(command, flow=flows.trusted_path(self.paths, command.flow))
            case Resume() | Retry() | Correct() | Drop() | Rebase():
                run = self.find(command.run)
                if run.live:
                    raise RunIsLive(f"Run {run.id} is still running.")
                flows.require_trust_to_resume(self.paths, run)
                return replace(command, run=run.id)
        return command

    @contextmanager
    def _slot(self) -> Iterator[None]:
        with self._lock:
            if self._starting + sum(run.live for run in self.runs.all()) >= self._max_runs:
                cause = f"The limit of runs at once, {self._max_runs}, is reached."
                cure = "Wait for one, cancel one, or raise --max-runs."
                raise HttpError(429, cause, cure, code="too_many_runs")
            self._starting += 1
        try:
            yield
        finally:
            with self._lock:
                self._starting -= 1


def _require_task(run: StoredRun, task: str | None) -> None:
    if task and task not in (tasks := [one["id"] for one in run.recorded_report()["tasks"]]):
        cause = f"Run {run.id} has no task {task!r}."
        raise HttpError(404, cause, suggest(task, tasks), code="unknown_task")


def cancel(run: StoredRun) -> Report:
    """It returns once the run's commands have ended and its work is saved."""
    run.stop_if_live()
    run.wait_until_stopped()
    return run.report()


def answer(run: StoredRun, granted: bool | None, approval: str | None, text: str | None) -> str:
    """It returns once a live run has the answer, so that nobody sees the question again."""
    if text is None or (not text and granted is not None):  # Models fill in every parameter.
        asked = run.approve(granted is not False, approval)
    elif granted:
        cause = "An answer with text cannot also approve."
        raise InputError(cause, "Give either `granted` or `text`.", code="bad_request")
    else:
        asked = run.answer(text, approval)
    run.wait_until(lambda state: asked.approval in state.answers, _WAIT_SECONDS)
    verb = "Answered" if text else "Declined" if granted is False else "Approved"
    return f"{verb}: {asked.subject}"
