import json
import shutil
import socket

import psutil
import pytest

from agentflow.core import events as ev
from agentflow.core.plan import Task
from agentflow.core.secrets import Secrets
from agentflow.store.journal import Journal
from tests.server.journals import ended_run


@pytest.mark.slow
def test_fifty_thousand_events_replay_in_order(server):
    run = ended_run(server.runs, (ev.TextStreamed(text=f"{n}\n") for n in range(49_999)))
    blocks = server.request("GET", f"/runs/{run.id}/stream").text.split("\n\n")
    pairs = [block.split("\ndata: ") for block in blocks if block.startswith("id: ")]
    assert [(int(id[4:]), json.loads(data)["seq"]) for id, data in pairs] == [
        (seq, seq) for seq in range(1, 50_001)
    ]
    late = server.events(run.id, headers={"Last-Event-ID": "49998"})
    assert [event["seq"] for event in late] == [49_999, 50_000]
    shutil.rmtree(run.folder)


def test_long_lines_and_odd_text_pass_and_a_torn_line_does_not(server):
    texts = ["x" * 2**20, "a\r\n\ndata: b\u2028\ud800"]
    run = ended_run(server.runs, [ev.Remark(text=text) for text in texts], goal="\ud800")
    with run.journal_file.open("a") as journal:
        journal.write('{"type":"Rem')
    assert [event["text"] for event in server.events(run.id)[1:]] == texts
    report = server.get(f"/runs/{run.id}")
    assert (report["status"], report["goal"]) == ("interrupted", "\ud800")
    assert server.request("GET", "/runs/none/stream").status_code == 404


def test_the_state_is_the_reports_and_then_only_what_changes(server):
    tasks = [Task(id=name, goal="Work.") for name in ("a", "b")]
    asked = ev.ApprovalAsked(task="a", approval="1", subject="May I?")
    run = ended_run(server.runs, [ev.TasksAdded(tasks=tasks, origin="plan"), asked])
    journal = Journal(run, Secrets())

    with run.lock():
        updates = server.state_updates(run.id, after=2)
        first = next(updates)
        journal.emit(ev.TaskStarted(task="b"))
        second = next(updates)
    (last,) = updates

    assert [event["seq"] for event in first["events"] + second["events"]] == [3, 4]
    assert [[task["id"] for task in it["tasks"]] for it in (first, second)] == [["a", "b"], ["b"]]
    assert list(second["run"]) == ["seconds"]
    assert (last["run"], last["tasks"][0]["status"]) == ({"status": "interrupted"}, "interrupted")
    report, state = run.report(), first["run"] | second["run"] | last["run"]
    assert report.pop("tasks") and report.items() <= state.items()
    assert state["approvals"] == [{"id": "1", "task": "a", "subject": "May I?", "assumption": None}]


def test_the_state_is_json_that_a_browser_reads(server):
    output = {"score": float("nan"), "name": "NaN"}
    run = ended_run(server.runs, [ev.TaskFinished(task="a", status="answered", output=output)])
    (update,) = server.state_updates(run.id, after=0)
    assert update["events"][-1]["output"] == {"score": None, "name": "NaN"}


@pytest.mark.slow
def test_stalled_readers_hold_little_and_stop_nothing(site, server):
    def stall(run):
        reader = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
        head = f"Host: localhost\r\nAuthorization: Bearer {server.token}\r\n\r\n"
        reader.sendall(f"GET /api/v1/runs/{run}/stream HTTP/1.1\r\n{head}".encode())
        assert reader.recv(12) == b"HTTP/1.1 200"
        return reader

    large = ended_run(server.runs, (ev.Remark(text="x" * 10_000) for _ in range(6_000)))
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    run = server.post("/runs", {"flow": "flows/held.yaml"})["run"]
    readers = [stall(name) for name in (run, *[large.id] * 4)]
    site.gates["held"].set()
    assert server.events(run)[-1]["status"] == "succeeded"
    assert process.memory_info().rss - before < large.journal_file.stat().st_size / 2
    for reader in readers:
        reader.close()
    shutil.rmtree(large.folder)
