"""The page's list of runs. Those that wait for the user come first, however old they are."""

import time
from typing import Any

from agentflow.core.report import Report
from agentflow.core.text import headline
from agentflow.store.runs import RunStore, StoredRun

# Nothing but a resume takes a halted run off the top, so it leaves by itself after a week.
_HALTED_SECONDS = 7 * 24 * 3600
_SHOWN = ("run", "status", "verified", "stale", "applied", "pr", "started")


def inbox(runs: RunStore, limit: int) -> dict[str, Any]:
    everything = [(run, run.recorded_report()) for run in runs.all()]
    waiting = {run.id for run, report in everything if _waits_for_user(run, report)}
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
    if asked and asked - run.queued_answers():
        return True
    is_halted = report["status"] == "interrupted" and report["code"] not in (None, "stopped")
    return is_halted and time.time() - report["started"] < _HALTED_SECONDS
