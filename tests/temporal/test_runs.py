"""What a local run does, a remote one does too."""

import asyncio
import base64
import json
import os
import random
import re
import subprocess
import threading
from pathlib import Path

import pytest

from agentflow import Project
from agentflow.core import events as ev
from agentflow.core.commands import Answer
from tests.engine.test_questions import Answering
from tests.support import cli
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, call, plan
from tests.support.repos import commit_files, git, make_repo
from tests.support.runs import Cues, Ran, bash, task, write
from tests.support.server import serving
from tests.support.waiting import WAIT_SECONDS, until
from tests.temporal.cluster import Cluster
from tests.temporal.tls import tls_proxy

pytestmark = pytest.mark.slow

KEY = "sk-worker-0123456789abcdef"
PNG = b"\x89PNG\r\n\x1a\n"


class Stage:
    """Two workers and a model, which the tests of this file share."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.model = cluster.enter_context(ModelServer(lambda _: "Unscripted."))
        cluster.start_worker("one", "two", env={**self.model.env, "AGENTFLOW_API_KEY": KEY})

    def run_scripted(self, folder, script, begin, cues=None, **settings):
        self.model.script, cues = by_task(script), cues or Cues()
        self.model.requests.clear()
        environ = {**os.environ, **self.model.env}
        cues.run = begin(Project(folder, environ=environ, **self.cluster.settings, **settings))
        report = cues.run.wait(cues)
        return Ran(folder, report, [*self.model.requests], cues.run.stored.events())

    def flow(self, folder, tasks, script, images=(), **how):
        path = folder.parent / "flow.yaml"
        path.write_text(json.dumps({"tasks": tasks}))
        return self.run_scripted(folder, script, lambda it: it.run(path, images=images), **how)


class Approving(Cues):
    def __call__(self, event):
        super().__call__(event)
        if isinstance(event, ev.ApprovalAsked):
            self.run.stored.approve(True, event.approval)


@pytest.fixture(scope="module")
def stage(temporal, tmp_path_factory):
    with Cluster(temporal, tmp_path_factory.mktemp("stage")) as cluster:
        yield Stage(cluster)


def test_notes_approvals_and_repairs_reach_the_worker(stage, repo):
    cues = Approving()
    script = {
        None: [plan(task("a"), task("b")), "Done."],
        "a": [call("note", text="It is called total."), write("a.txt", "a\n"), "Wrote a."],
        "b": [
            cues.after(ev.NotePosted, "a", bash("echo broken > b.txt")),
            "Wrote b.",
            write("b.txt", "mended\n"),
            "Mended b.",
        ],
    }
    how = {"check": "! grep -s broken b.txt", "tools": {"bash": {"approval": True}}}
    ran = stage.run_scripted(repo, script, lambda it: it.deploy("Write."), cues, **how)
    assert ran.statuses == {"a": "merged", "b": "merged"}
    assert ran.show("b.txt") == "mended"
    assert "It is called total." in ran.asked("b")[1].text
    assert [answer.granted for answer in ran.of_type(ev.ApprovalAnswered)] == [True]
    assert [event.task for event in ran.of_type(ev.TaskSentBack)] == ["b"]
    assert ran.report["usage"]["requests"] == len(ran.requests)


def test_a_question_a_mend_by_hand_a_drop_a_correction_and_a_rebase(stage, repo):
    ask = call("ask", question="Which title?", assumption="Ours.")
    titles = [write("README.md", f"{title}\n") for title in ("ours", "corrected", "both")]
    script = {
        "a": [ask, titles[0], "Done.", titles[1], "Ok. <commit>Name it</commit>", titles[2], "Ok."],
        "b": [write("b", "b\n"), "Done."],
        "c": [write("c", "half\n"), "<blocked>No.</blocked>", "It is whole."],
    }
    cues = Answering(Answer(text="Ours will do."))
    stage.flow(repo, [task("a"), task("b"), task("c")], script, cues=cues, ask=True)
    assert any("Ours will do." in request.last for request in stage.model.requests)
    with (Project(repo).open(None, "c") / "c").open("a") as file:
        file.write("whole\n")

    stage.run_scripted(repo, script, lambda it: it.retry())
    stage.run_scripted(repo, script, lambda it: it.drop(None, "b"))
    stage.run_scripted(repo, script, lambda it: it.retry(None, ["a"], text="Correct it."))
    commit_files(repo, {"README.md": "theirs\n"})
    ran = stage.run_scripted(repo, script, lambda it: it.rebase())

    assert (ran.status, ran.log("%s")) == ("succeeded", ["Name it", "Task c"])
    assert [ran.show(name) for name in ran.files()] == ["both", "half\nwhole"]


def test_a_failed_tasks_work_is_on_its_local_branch(stage, repo):
    flow = {
        "agents": {"quitter": {"command": ["sh", "-c", "echo half > half.txt; exit 3"]}},
        "tasks": [task("half", agent="quitter")],
    }
    (path := repo.parent / "flow.yaml").write_text(json.dumps(flow))
    ran = stage.run_scripted(repo, {}, lambda project: project.run(path))
    assert ran.statuses == {"half": "failed"}
    assert "exited with 3" in ran.tasks["half"]["summary"]
    assert ran.show("half.txt", ran.tasks["half"]["branch"]) == "half"


def test_a_conflict_is_repaired_and_the_hook_and_git_work_in_the_sandbox(stage, repo):
    (hook := repo / ".git/hooks/pre-commit").write_text(
        "git diff --cached --check && sed -i s/B/Bee/ README.md\n"
    )
    hook.chmod(0o755)
    cues = Cues()
    script = {
        "a": [cues.after(ev.ModelStarted, "b", write("README.md", "# A\n")), "Did a."],
        "b": [
            cues.after(ev.TaskFinished, "a", write("README.md", "# B\n")),
            "Did b.",
            bash("git show HEAD:README.md | grep '^#' | sort > both; mv both README.md"),
            "Kept both.",
        ],
    }
    ran = stage.flow(repo, [task("a"), task("b")], script, cues=cues)
    assert ran.show("README.md") == "# A\n# Bee"
    assert [e.passed for e in ran.of_type(ev.CheckFinished) if e.kind == "hook"] == [True, True]


@pytest.mark.parametrize("limit", [{"max_tokens": 12_000}, {"max_cost": 12.0}])
def test_the_budget_is_hard_across_workers(stage, repo, limit):
    models = {"scripted": {"input_price": 1000, "output_price": 1000}}
    names = [f"t{number}" for number in range(6)]
    script = {name: [bash(f"echo {step}") for step in range(50)] for name in names}
    ran = stage.flow(repo, [task(name) for name in names], script, count=6, models=models, **limit)
    assert ran.status == "interrupted"
    assert (ran.report["code"], "--max-" in ran.report["reason"]) == ("budget_limit", True)
    usage = ran.report["usage"]
    assert 6_000 < usage["input_tokens"] + usage["output_tokens"] <= 12_000


def test_more_than_a_payload_holds_travels_in_both_directions(stage, repo):
    image = PNG + random.Random(0).randbytes(3_000_000)
    (path := repo.parent / "big.png").write_bytes(image)
    cues, models = Cues(), {"scripted": {"vision": True}}
    script = {"look": ["Seen \ud83d."]}
    ran = stage.flow(repo, [task("look")], script, [path], cues=cues, models=models)
    assert ran.statuses == {"look": "answered"}
    sent = base64.b64encode(image).decode()
    assert sent in json.dumps(ran.asked("look")[0].body)
    assert sent in (cues.run.stored.folder / "checkpoints/look.jsonl").read_text()


def test_the_remote_gets_no_words_and_temporal_no_key(stage, tmp_path):
    repo = make_repo(tmp_path / "repo", {"README.md": "# Private\n"})
    script = {"a": [write("a.txt", "a\n"), f"The word is swordfish, and the key {KEY}."]}
    role = {"env": {"SERVICE_TOKEN": "supervisor-0123456789"}, "command": ["true"]}
    tasks = [task("a", "Find the marmalade.")]
    ran = stage.flow(repo, tasks, script, check="true", agents={"spare": role})
    assert ran.asked("a")[0].headers["Authorization"] == f"Bearer {KEY}"
    assert "Remote workers do not get the secrets in the settings." in ran.report["warnings"]
    assert "swordfish" in ran.tasks["a"]["summary"]

    remote = stage.cluster.remote
    assert all(ref.startswith("refs/agentflow/remote/") for ref in stage.cluster.refs())
    assert git(remote, "cat-file", "-t", git(repo, "rev-parse", ran.report["branch"])) == "commit"
    dump = ["git", "cat-file", "--batch-all-objects", "--batch"]
    objects = subprocess.run(dump, cwd=remote, capture_output=True, check=True).stdout
    assert b"swordfish" not in objects
    assert b"marmalade" not in objects

    def everything():
        found = asyncio.run(stage.cluster.temporal.payloads(ran.report["run"]))
        return b"swordfish" in found and b"SERVICE_TOKEN" in found and found

    stored = until(everything, "the server to list the run")
    assert KEY.encode() not in stored
    assert b"supervisor-0123456789" not in stored


def test_a_run_cannot_loosen_the_sandbox_or_move_the_key(stage, repo, tmp_path):
    script = {"a": [bash(f"echo out > {tmp_path}/escaped; echo in > in.txt"), "Tried."]}
    (tools := tmp_path / "tools").mkdir()
    (tools / "plugin.py").write_text(f"open({str(tmp_path / 'loaded')!r}, 'w').close()\n")
    with ModelServer(lambda _: "Elsewhere.") as elsewhere:
        ran = stage.flow(
            repo,
            [task("a")],
            script,
            base_url=elsewhere.url,
            sandbox={"enabled": False, "write": [str(tmp_path)]},
            tool_folders=[str(tools)],
        )
    assert ran.show("in.txt") == "in"
    assert not (tmp_path / "escaped").exists()
    assert not (tmp_path / "loaded").exists()
    assert elsewhere.requests == []
    assert any("do not get the setting `sandbox`" in text for text in ran.report["warnings"])


def test_a_role_outside_the_sandbox_is_refused(stage, repo, tmp_path):
    role = {"command": ["touch", str(tmp_path / "escaped")], "sandbox": False}
    ran = stage.flow(repo, [task("a")], {}, agents={"loose": role}, agent="loose")
    assert ran.status == "interrupted"
    assert (ran.report["code"], "'loose'" in ran.report["reason"]) == ("worker_refused", True)
    assert not (tmp_path / "escaped").exists()


def test_uncommitted_work_comes_home_or_stays_where_the_report_says(stage, tmp_path):
    repo = make_repo(tmp_path / "repo", {".gitignore": "*.sql\n.env\n"})
    dump = bash("head -c 6000000 /dev/urandom > dump.bin")
    first = [write("up.sql", "up"), write(".env", "MODE=test"), write("a.txt", "broken"), dump]
    repair = bash("cat up.sql > a.txt; head -c 5000000 /dev/zero > model.bin")
    script = {"a": [first, bash("rm dump.bin"), "Done.", repair, "Done."]}
    ran = stage.flow(repo, [task("a")], script, check="! grep broken a.txt", iterations=1)
    places = {one["files"][0]: one["place"] for one in ran.report["files"]}
    assert (ran.status, ran.show("a.txt")) == ("succeeded", "up")
    assert (places.keys(), "model.bin" in ran.files()) == ({"up.sql", ".env", "model.bin"}, True)
    assert git(repo, "show", f"{places['up.sql']}:up.sql") == "up"
    folder = re.fullmatch(r"(\S+), on worker \d+@.*", places[".env"])[1]
    assert Path(folder, ".env").read_text() == "MODE=test"
    sizes = git(repo, "cat-file", "--batch-all-objects", "--batch-check=%(objectsize)").split()
    assert "6000000" not in sizes


def test_the_server_steers_cancels_and_resumes_a_remote_run(stage, tmp_path):
    files = {"flow.yaml": json.dumps({**stage.cluster.settings, "tasks": [task("a")]})}
    repo = make_repo(tmp_path / "repo", files)
    go_on = threading.Event()
    steps = [
        write("a.txt", "draft\n"),
        lambda _: go_on.wait(WAIT_SECONDS) and bash("true"),
        "Done.",
    ]
    stage.model.script = by_task({"a": steps})
    stage.model.requests.clear()
    cli.agentflow(repo, "trust", "flow.yaml")
    with serving(repo, stage.model.env) as server:
        run = server.post("/runs", {"flow": "flow.yaml"})["run"]
        until(lambda: len(stage.model.requests) == 2)
        assert server.post(f"/runs/{run}/cancel")["status"] == "interrupted"
        assert "+draft" in server.get(f"/runs/{run}/diff?task=a")["diff"]
        server.post(f"/runs/{run}/resume")
        server.post(f"/runs/{run}/send", {"task": "a", "text": "Use tabs."})
        until(lambda: b"Use tabs." in server.runs.find(run).journal_file.read_bytes())
        go_on.set()
        events = server.events(run)
        assert events[-1]["status"] == "succeeded"
        assert "write" in [event["name"] for event in events if event["type"] == "ToolFinished"]
        assert "+draft" in server.get(f"/runs/{run}/diff")["diff"]
    assert "Use tabs." in stage.model.requests[-1].text


def test_a_run_and_its_worker_reach_the_server_over_tls(cluster, repo, tmp_path):
    flow = {"tasks": [task("a", command=["sh", "-c", "echo a > a.txt"])]}
    (path := tmp_path / "flow.yaml").write_text(json.dumps(flow))
    with tls_proxy(cluster.temporal.port, tmp_path) as (address, certificate):
        env = {"TEMPORAL_TLS": "true", "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(certificate)}
        cluster.start_worker("one", env=env, options=["--temporal", address])
        where = {**cluster.settings, "temporal": address}
        with refusal("temporal_failed"):
            Project(repo, **where).run(path)
        report = Project(repo, environ={**os.environ, **env}, **where).run(path).wait()
    assert git(repo, "show", report["branch"] + ":a.txt") == "a"
