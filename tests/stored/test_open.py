"""What earlier versions stored opens whole. These tests use only what the manual documents."""

import json
import re

import pytest

from agentflow import Project
from tests.stored.archives import archive_names, fields_of, restore, stripped
from tests.support.cli import agentflow
from tests.support.model_server import ModelServer, by_task, call, plan
from tests.support.needs import DOWNLOADS
from tests.support.repos import commit_files

WITH_RUNS = [name for name in archive_names("reports") if name != "format1/trust"]


@pytest.mark.parametrize("name", WITH_RUNS)
def test_the_report_and_the_events_are_as_they_were(name, tmp_path):
    stored = restore(name, tmp_path)
    reports = stored.record["reports"]
    runs = Project(stored.repo).runs
    assert fields_of(reports, [run.report() for run in runs.all()]) == reports
    for run, lines in stored.journals.items():
        events = runs.find(run).events()
        assert [type(event).__name__ for event in events] == [line["type"] for line in lines]
        for event, line in zip(events, lines, strict=True):
            plain = {key for key, value in line.items() if not isinstance(value, dict | list)}
            for key in plain - {"type", "format"}:
                assert getattr(event, key) == line[key], (line["type"], key)


def assert_is_shown(stored):
    report = json.loads(stored.output("status", stored.run, "--json"))
    assert fields_of(stored.report, report) == stored.report
    logs = stored.output("logs", stored.run)
    for task in stored.report["tasks"]:
        assert task["summary"][:40] in logs


@pytest.mark.slow_after_first
@pytest.mark.parametrize("name", archive_names("diff"))
def test_an_ended_run_is_shown_and_applied(name, tmp_path):
    stored = restore(name, tmp_path)
    assert_is_shown(stored)
    # For a run that continues another, the diff has since come to include the earlier run's files.
    diff = stored.output("diff", stored.run)
    assert stored.record["diff"] in diff
    added = re.findall(r"^\+\+\+ b/(.*)", diff, re.MULTILINE)
    assert ["README.md", *added] == list(stored.record["files"])
    stored.output("apply", stored.run)
    assert stored.files() == stored.files("HEAD") == stripped(stored.record["files"])


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"format{number}/finished" for number in range(1, 7)])
def test_an_ended_run_is_corrected_rebased_and_has_a_task_dropped(name, tmp_path):
    stored = restore(name, tmp_path)

    def correct(request):
        is_told = "Add a line." in request.last
        return call("bash", command="echo more >> a.log") if is_told else "Corrected."

    with ModelServer(correct) as model:
        stored.output("retry", "a", "-t", "Add a line.", env=model.env)
        commit_files(stored.repo, {"moved": ""})
        stored.output("rebase", env=model.env)
        stored.output("drop", stored.run, "b", "--apply", env=model.env)

    assert "Wrote a.log." in model.requests[0].text
    assert stored.files()["a.log"] == stored.record["files"]["a.log"].strip() + "\nmore"
    assert sorted(stored.files("HEAD")) == ["README.md", "a.log", "moved"]


@pytest.mark.slow
def test_an_ended_agentork_run_is_shown(tmp_path):
    assert_is_shown(restore("format1/agentork-finished", tmp_path))


@pytest.mark.slow
def test_status_shows_the_answer_and_leaves_empty_what_format_1_lacks(tmp_path):
    stored = restore("format1/finished", tmp_path)
    assert "Both logs are written." in stored.output("status", stored.run)
    (report,) = json.loads(stored.output("status", "--json"))
    assert (report["run"], report["files"]) == (stored.run, [])


@pytest.mark.slow
def test_a_new_run_continues_stored_ones_and_knows_their_conversation(tmp_path):
    stored = restore("format1/continued", tmp_path)
    copy = call("bash", command="cp c.log d.log")
    script = {None: [plan({"id": "d", "goal": "Copy c.log."}), "Done."], "d": [copy, "Copied."]}
    with ModelServer(by_task(script)) as model:
        printed = stored.output("deploy", "--continue", "-t", "Copy it.", "--json", env=model.env)
    files = stripped(stored.record["files"])
    assert stored.files(json.loads(printed)["branch"]) == {**files, "d.log": files["c.log"]}
    for earlier in stored.record["reports"]:
        assert earlier["goal"] in model.requests[0].text
        assert earlier["answer"] in model.requests[0].text


@pytest.mark.slow
def test_trust_holds_for_what_was_accepted_and_no_more(tmp_path):
    stored = restore("format1/trust", tmp_path)
    flow = tmp_path / "flow.yaml"
    flow.write_text("tasks: [{id: a, goal: Stamp it., agent: stamp}]")
    report = json.loads(stored.output("run", flow, "--json"))
    assert "stamp.txt" in stored.files(report["branch"])

    settings = stored.repo / "agentflow.yaml"
    settings.write_text(settings.read_text().replace("stamp.txt", "other.txt"))
    refused = agentflow(stored.repo, "run", flow)
    assert (refused.returncode, "other.txt" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_memories_are_listed_and_a_later_run_recalls_them(tmp_path):
    pytest.importorskip("fastembed")
    stored = restore("format1/memories", tmp_path)
    (models := DOWNLOADS / "memory" / "models").mkdir(parents=True, exist_ok=True)
    (cache := tmp_path / "state" / "cache").mkdir()
    (cache / "models").symlink_to(models)

    memories = stored.record["memories"]
    assert fields_of(memories, json.loads(stored.output("memory", "list", "--json"))) == memories

    tax = {"id": "tax", "goal": "Charge sales tax on the basket at checkout."}
    with ModelServer(by_task({None: [plan(tax), "Done."], "tax": ["Looked."]})) as model:
        stored.output("deploy", "-t", "Charge tax.", "--memory", "local", env=model.env)
    (asked,) = (request for request in model.requests if request.task == "tax")
    assert "Prices must be integer cents" in asked.text
