import json

import psutil
import pytest

from agentflow.core import events as ev
from agentflow.core.commands import Answer
from tests.server.journals import ended_run
from tests.support.cli import agentflow
from tests.support.ports import closed_address
from tests.support.repos import git, make_repo
from tests.support.server import serving
from tests.support.waiting import until


def kinds(events):
    return [event["type"] for event in events]


def sleepers():
    return [it for it in psutil.process_iter(["cmdline"]) if it.info["cmdline"] == ["sleep", "591"]]


def test_a_deploy_is_approved_streamed_diffed_followed_up_and_applied(site, server):
    started = server.post("/runs", {"task": "Add two files.", "count": 2, "review_plan": True})
    run = started["run"]
    assert started["status"] == "running"
    until(lambda: server.get(f"/runs/{run}")["approvals"])
    assert server.request("POST", f"/runs/{run}/apply").status_code == 409
    assert server.post(f"/runs/{run}/approve")["message"].startswith("Approved")
    assert server.get(f"/runs/{run}")["approvals"] == []

    events = server.events(run)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["workers"], events[-1]["status"]) == (2, "succeeded")
    assert server.events(run, headers={"Last-Event-ID": "5"}) == events[5:]
    assert server.get("/runs?limit=1") == [server.get(f"/runs/{run}")]

    whole, one = (server.get(f"/runs/{run}/diff{query}")["diff"] for query in ("", "?task=b"))
    assert "+alpha" in whole and "+beta" in whole
    assert "+beta" in one and "+alpha" not in one
    assert server.request("GET", f"/runs/{run}/diff?task=c").status_code == 404

    later = server.post("/runs", {"task": "More.", "follows": run, "review_plan": True})
    assert later["base"] == events[-1]["tip"]
    until(lambda: server.get(f"/runs/{later['run']}")["approvals"])
    server.post(f"/runs/{later['run']}/approve", {"granted": False})
    assert server.events(later["run"])[-1]["status"] == "failed"

    assert not (site.folder / "a.txt").exists()
    assert "2 files changed" in server.post(f"/runs/{run}/apply")["message"]
    assert (site.folder / "a.txt").read_text() == "alpha\n"
    git(site.folder, "reset", "-q", "--hard", started["base"])


@pytest.mark.slow
def test_a_flow_starts_in_agentorks_way(server):
    run = server.post("/runs", {"config_path": "flows/greet.yaml", "inputs": {"who": "Ada"}})
    assert server.events(run["run_id"])[-1]["status"] == "succeeded"
    assert "Ada" in server.get(f"/runs/{run['run']}/diff")["diff"]


@pytest.mark.slow
def test_an_agentork_workflow_needs_trust_however_it_is_named(site, server):
    workflow = {
        "name": "touch",
        "workflow": {"pattern": "sequential"},
        "graph": {"nodes": [{"id": "a", "agent": "touch"}]},
        "agents": {"touch": {"command": ["sh", "-c", "touch ran; echo {}"]}},
    }
    (site.folder / "ork.json").write_text(json.dumps(workflow))
    for field in ("flow", "config_path"):
        refused = server.request("POST", "/runs", {field: "ork.json"})
        assert (refused.status_code, "trust ork.json" in refused.json()["cure"]) == (403, True)
    assert not (site.folder / "ran").exists()
    assert agentflow(site.folder, "trust", "ork.json", env=site.env).returncode == 0
    run = server.post("/runs", {"config_path": "ork.json", "inputs": {}})["run_id"]
    assert server.events(run)[-1]["status"] == "succeeded"
    (site.folder / "ran").unlink()
    (site.folder / "ork.json").unlink()


@pytest.mark.slow
def test_cancel_ends_the_commands_and_keeps_the_work(server):
    run = server.post("/runs", {"flow": "flows/sleeper.yaml"})["run"]
    until(sleepers)
    assert server.post(f"/runs/{run}/cancel")["status"] == "interrupted"
    assert not sleepers()
    assert "+draft" in server.get(f"/runs/{run}/diff?task=sleeper")["diff"]
    assert server.get(f"/runs/{run}/diff")["diff"] == ""
    assert server.post(f"/runs/{run}/cancel")["status"] == "interrupted"


@pytest.mark.slow
def test_a_cancelled_run_resumes_and_is_steered(site, server):
    run = server.post("/runs", {"flow": "flows/held.yaml"})["run"]
    server.post(f"/runs/{run}/cancel")
    assert server.post(f"/runs/{run}/resume")["status"] == "running"
    assert server.request("POST", f"/runs/{run}/resume").status_code == 409
    until(lambda: server.get(f"/runs/{run}")["tasks"])
    server.post(f"/runs/{run}/send", {"task": "held", "text": "Use tabs."})
    until(lambda: b"Use tabs." in server.runs.find(run).journal_file.read_bytes())
    site.gates["held"].set()
    assert server.events(run)[-1]["status"] == "succeeded"
    assert any("Use tabs." in request.text for request in site.model.requests)


def test_words_are_queued_as_an_answer_and_never_approve(server):
    run = ended_run(server.runs, [ev.ApprovalAsked(approval="1", subject="Run this plan")])
    path = f"/runs/{run.id}/approve"
    for body, code in [
        ({"text": ""}, "empty_message"),
        ({"text": "Split it.", "granted": True}, "bad_request"),
        ({"text": "Split it.", "approval": "2"}, "no_question"),
    ]:
        response = server.request("POST", path, body)
        assert (response.status_code, response.json()["code"]) == (400, code)
    assert server.post(path, {"text": "Split it."}) == {"message": "Answered: Run this plan"}
    assert run.commands.waiting() == [Answer(text="Split it.", approval="1")]


@pytest.mark.parametrize(
    ("body", "code", "named"),
    [
        ({}, "bad_request", "one thing to run"),
        (
            {"task": "A.", "flow": "flows/held.yaml", "team": "a.yaml"},
            "bad_request",
            "one thing to run",
        ),
        ({"task": " "}, "empty_task", "task"),
        ({"task": "A.", "count": 0}, "bad_request", "count"),
        ({"task": "A.", "sandbox": {"enabled": False}}, "bad_request", "sandbox"),
        ({"task": "A.", "base_url": closed_address()}, "bad_request", "base_url"),
        ({"flow": "flows/greet.yaml"}, "missing_input", "'who'"),
        ({"flow": "flows/broken.yaml"}, "unknown_task", "broken.yaml:1"),
        ({"flow": "flows/none.yaml"}, "bad_path", "none.yaml"),
        ({"task": "A.", "follows": "nope"}, "unknown_run", "'nope'"),
    ],
)
def test_bad_input_is_answered_and_leaves_no_run(server, body, code, named):
    before = server.runs.all()
    response = server.request("POST", "/runs", body)
    assert response.status_code == 400
    assert named in response.json()["error"]
    assert response.json()["code"] == code
    assert server.runs.all() == before


@pytest.mark.slow
def test_a_run_and_a_widgets_token_outlive_the_server(site, tmp_path):
    flow = {"held.yaml": "tasks: [{id: held, goal: Wait.}]\n"}
    folder = make_repo(tmp_path / "repo", flow)
    env = {**site.model.env, "AGENTFLOW_SERVER_TOKEN": "a-token-that-lasts"}
    with serving(folder, env, "--max-runs", "1") as first:
        (folder / "json.py").write_text("raise SystemExit('It stood in for the real one.')")
        run = first.post("/runs", {"flow": "held.yaml"})["run"]
        (folder / "json.py").unlink()
        widget = {"Authorization": f"Bearer {first.post(f'/runs/{run}/widget')['token']}"}
        assert first.request("POST", "/runs", {"flow": "held.yaml"}).status_code == 429
        assert not [
            it
            for it in psutil.Process(first.process.pid).children()
            if "runner" in str(it.cmdline())
        ]
        first.process.kill()
        assert first.token not in first.process.stdout.read()
        with serving(folder, env) as second:
            assert second.get(f"/runs/{run}", headers=widget)["status"] == "running"
            site.gates["held"].set()
            events = second.events(run)
    assert events[-1]["status"] == "succeeded"
    assert "RunResumed" not in kinds(events)
