"""The page's list of runs. Those that wait for the user come first."""

import time
from contextlib import suppress
from typing import Any

from agentflow.core.errors import InputError
from agentflow.core.report import Report
from agentflow.core.text import headline
from agentflow.store.runs import RunStore, StoredRun

# A stopped run that nobody resumes must not stay at the top forever.
_STOPPED_SECONDS = 7 * 24 * 3600
_SHOWN = ("run", "status", "verified", "stale", "applied", "pr", "started")


def inbox(runs: RunStore, limit: int) -> dict[str, Any]:
    everything = [(run, run.recorded_report()) for run in runs.all()]
    waiting = {run.id for run, report in everything if _waits_for_user(run, report)}
    for run, _ in everything:  # A follow-up takes the place of the run before it.
        if waiting and run.id > min(waiting):
            with suppress(InputError):  # A later version has stored it.
                waiting -= {run.start().follows}
    reports = [report for _, report in everything]
    reports.sort(key=lambda one: (one["run"] not in waiting, one["status"] != "running"))
    reports = reports[: max(limit, len(waiting))]
    runs.verify(reports)
    rows = [
        {key: value for key, value in report.items() if key in _SHOWN}
        | {
            "goal": headline(report["goal"], 200),
            "tasks": len(report["tasks"]),
            "waits": report["run"] in waiting,
        }
        for report in reports
    ]
    return {"runs": rows, "total": len(everything)}


def _waits_for_user(run: StoredRun, report: Report) -> bool:
    """It has a question with no answer, or has stopped at a limit or a provider's error."""
    asked = {question["id"] for question in report["approvals"]}
    has_question = bool(asked and asked - run.queued_answers())
    if report["status"] == "running":
        return has_question
    is_recent = time.time() - report["started"] < _STOPPED_SECONDS
    is_cancelled = report["code"] == "stopped"
    is_halted = report["status"] == "interrupted" and (has_question or bool(report["code"]))
    return is_halted and is_recent and not is_cancelled
