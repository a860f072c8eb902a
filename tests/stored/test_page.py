"""The dashboard's server can show every run that an earlier version stored."""

import pytest

from agentflow.server.inbox import inbox
from agentflow.server.page_state import StateTracker
from agentflow.server.review import changed_files
from agentflow.server.service import Service
from tests.stored.archives import archive_names, restore
from tests.stored.test_open import WITH_RUNS


@pytest.mark.parametrize("name", WITH_RUNS)
def test_each_run_is_listed_and_has_its_state(name, tmp_path):
    stored = restore(name, tmp_path)
    service, reports = Service(stored.repo, {}, 1), stored.record["reports"]
    assert inbox(service.runs, 50)["total"] == len(reports)
    for report in reports:
        run = service.find(report["run"])
        tracker = StateTracker(run, service)
        tracker.apply(run.events()[1:], after=0)
        shown = tracker.changes(live=False)
        assert shown["run"]["status"] == report["status"]
        assert [task["id"] for task in shown["tasks"]] == [task["id"] for task in report["tasks"]]


@pytest.mark.parametrize("name", archive_names("diff"))
def test_an_ended_run_can_be_reviewed(name, tmp_path):
    stored = restore(name, tmp_path)
    service = Service(stored.repo, {}, 1)
    files = changed_files(service.diff_to_review(service.find(stored.run), None))["files"]
    assert ["README.md", *(file["path"] for file in files)] == list(stored.record["files"])
