"""Each run is cut into at the same moment, and must end with the tree of a local run."""

import json
import signal
import threading
import time
from pathlib import Path

import pytest

from agentflow import Project
from agentflow.core import events as ev
from tests.support import cli
from tests.support.model_server import ModelServer, by_task, plan, stalled
from tests.support.repos import git, make_repo
from tests.support.runs import bash, deploy, task, write
from tests.support.waiting import WAIT_SECONDS, until

pytestmark = pytest.mark.slow

FILES = {"log.txt": "start\n"}
OPTIONS = ["-t", "Keep the log.", "--check", "grep start log.txt", "--iterations", "2", "--json"]


def script(midway):
    """A step of `log` that ran twice, or not at all, would show in the tree."""
    steps = [bash(f"echo {word} >> log.txt") for word in ("one", "two", "three")]
    tasks = [task("log"), task("side"), task("copy", needs=["log", "side"])]
    return by_task(
        {
            None: [plan(*tasks), "All done."],
            "log": [*steps, midway, "Logged."],
            "side": [write("side.txt", "side\n"), "Wrote it."],
            "copy": [bash("cat log.txt side.txt > both.txt"), "Copied."],
        }
    )


FOURTH = bash("echo four >> log.txt")


class Scene:
    """The first worker to reach `log`'s second round is held there, with a step not yet saved."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.repo = make_repo(cluster.folder / "repo", FILES)
        self.held, self.go_on = threading.Event(), threading.Event()
        self.late_answer = FOURTH
        self.model = cluster.enter_context(ModelServer(script(self._midway)))
        cluster.callback(self.go_on.set)
        self.workers = cluster.start_worker("one", "two", env=self.model.env)
        self.supervisor = self.start("deploy", *OPTIONS, *cluster.options)
        assert self.held.wait(WAIT_SECONDS), [worker.log for worker in self.workers]
        self.run = Project(self.repo).runs.find(None)
        self.busy = next(worker for worker in self.workers if "/log/" in worker.log)

    def _midway(self, request):
        if self.held.is_set():
            return FOURTH
        self.held.set()
        self.go_on.wait(2 * WAIT_SECONDS)
        return self.late_answer

    def start(self, *arguments):
        process = self.cluster.enter_context(cli.start(self.repo, *arguments, env=self.model.env))
        self.cluster.callback(process.kill)
        return process

    def turns(self):
        return [request.turn for request in self.model.requests if request.task == "log"]

    def must_end_as_locally(self):
        out, errors = self.supervisor.communicate(timeout=2 * WAIT_SECONDS)
        assert self.supervisor.returncode == 0, errors
        report = json.loads(out)
        assert report["verified"]
        folder = make_repo(self.cluster.folder / "local", FILES)
        local = deploy(folder, script(FOURTH), check="grep start log.txt", iterations=2)
        assert local.show("both.txt").split() == ["start", "one", "two", "three", "four", "side"]
        tree = git(self.repo, "rev-parse", report["branch"] + "^{tree}")
        assert tree == git(folder, "rev-parse", local.report["branch"] + "^{tree}")
        return errors


@pytest.fixture
def scene(cluster):
    return Scene(cluster)


def test_a_killed_workers_task_goes_on_elsewhere_from_its_last_round(scene):
    scene.busy.kill()
    killed = time.time()
    scene.must_end_as_locally()
    assert scene.turns() == [0, 1, 2, 3, 2, 3, 4]
    events = scene.run.events()
    moved = next(e for e in events if isinstance(e, ev.Remark) and "Task log goes on" in e.text)
    assert moved.time - killed < 30


def test_uncommitted_work_moves_with_the_task_unless_it_may_hold_a_secret(cluster, tmp_path):
    repo = make_repo(tmp_path / "repo", {".gitignore": "*.sql\n.env\n"})
    (flow := tmp_path / "flow.yaml").write_text(json.dumps({"tasks": [task("a")]}))
    workers = []

    def move(request):
        if len(workers) > 1:
            return bash("cp up.sql a.txt")
        workers.extend(cluster.start_worker("two", env=model.env))
        workers[0].process.terminate()
        return stalled()

    written = [write("up.sql", "up"), write(".env", "MODE=test")]
    model = cluster.enter_context(ModelServer(by_task({"a": [written, move, "Done."]})))
    workers.extend(cluster.start_worker("one", env=model.env))
    report = Project(repo, iterations=1, **cluster.settings).run(flow).wait()
    places = {one["files"][0]: one["place"] for one in report["files"]}
    assert git(repo, "show", f"{report['branch']}:a.txt") == "up"
    assert git(repo, "show", f"{places['up.sql']}:up.sql") == "up"
    assert Path(places[".env"].partition(", on worker")[0], ".env").read_text() == "MODE=test"
    assert "left behind when your folder was made again: .env" in model.requests[-1].text


def test_a_run_survives_a_restart_of_the_server(scene):
    scene.cluster.temporal.kill()
    scene.go_on.set()
    time.sleep(3)  # So that calls of both sides fail.
    scene.cluster.temporal.start()
    scene.must_end_as_locally()


def test_resume_after_a_killed_supervisor_ends_what_it_left_running(scene):
    scene.supervisor.kill()
    scene.supervisor.wait()
    scene.supervisor = scene.start("resume", "--json")
    until(lambda: "Dropped" in scene.busy.log, "the old attempt to end")
    scene.must_end_as_locally()
    assert scene.turns() == [0, 1, 2, 3, 2, 3, 4]


def test_a_worker_that_was_given_up_on_is_ignored(scene):
    scene.late_answer = [write("late.txt", "too late\n")]
    scene.busy.process.send_signal(signal.SIGSTOP)
    taken_over, woken = threading.Event(), threading.Event()
    answer = scene.model.script

    def hold_the_second_worker(request):
        if request.task == "log" and request.turn == 2:
            taken_over.set()
            woken.wait(WAIT_SECONDS)
        return answer(request)

    scene.model.script = hold_the_second_worker
    assert taken_over.wait(WAIT_SECONDS)
    scene.go_on.set()
    scene.busy.process.send_signal(signal.SIGCONT)
    until(lambda: "Dropped" in scene.busy.log, "the old attempt to end")
    woken.set()
    scene.must_end_as_locally()
    assert "late.txt" not in scene.run.journal_file.read_text()
    assert "late.txt" not in (scene.run.folder / "checkpoints/log.jsonl").read_text()


def test_stop_saves_unfinished_work_and_resume_goes_on_after_clean(scene):
    assert cli.agentflow(scene.repo, "stop").returncode == 0
    out, _ = scene.supervisor.communicate(timeout=WAIT_SECONDS)
    report = json.loads(out)
    assert report["status"] == "interrupted"
    assert git(scene.repo, "show", report["branch"] + "-log:log.txt").split()[-1] == "three"
    assert "from its remote" in cli.agentflow(scene.repo, "clean").stdout
    assert scene.cluster.refs() == []
    scene.supervisor = scene.start("resume", "--json")
    scene.must_end_as_locally()


def test_a_question_outlives_its_worker_and_is_asked_once(cluster, repo):
    model = cluster.enter_context(ModelServer(by_task({"a": [bash("echo a > a.txt"), "Done."]})))
    flow = {"tools": {"bash": {"approval": True}}, "tasks": [task("a")]}
    (path := cluster.folder / "flow.yaml").write_text(json.dumps(flow))
    [first] = cluster.start_worker("one", env=model.env)
    supervisor = cluster.enter_context(cli.start(repo, "run", path, *cluster.options))
    cluster.callback(supervisor.kill)
    [run] = until(Project(repo).runs.all)
    until(lambda: run.state().open_questions)
    first.process.terminate()
    cluster.start_worker("two", env=model.env)
    until(lambda: sum(isinstance(event, ev.ApprovalAsked) for event in run.events()) == 2)
    assert len(run.state().open_questions) == 1
    run.approve()
    supervisor.communicate(timeout=WAIT_SECONDS)
    assert git(repo, "show", run.report()["branch"] + ":a.txt") == "a"


def test_a_long_outage_of_the_server_interrupts_the_run(cluster, repo):
    flow = {"outage_timeout": 3, "agents": {"x": {"command": ["true"]}}}
    (path := cluster.folder / "flow.yaml").write_text(
        json.dumps({**flow, "tasks": [task("a", agent="x")]})
    )
    supervisor = cluster.enter_context(cli.start(repo, "run", path, "--json", *cluster.options))
    cluster.callback(supervisor.kill)
    [run] = until(Project(repo).runs.all)
    until(lambda: run.report()["warnings"])
    cluster.temporal.kill()
    cluster.callback(cluster.temporal.start)
    out, errors = supervisor.communicate(timeout=WAIT_SECONDS)
    assert json.loads(out)["status"] == "interrupted"
    assert f"The Temporal server at {cluster.temporal.address}" in json.loads(out)["reason"]
    assert "Traceback" not in errors


def test_a_tool_call_ends_with_its_worker(cluster, repo):
    """Or the run would seem to wait for it, and never be halted for making no progress."""
    answers = iter([bash("sleep 590"), "Done."])
    model = cluster.enter_context(ModelServer(lambda _: next(answers)))
    (path := cluster.folder / "flow.yaml").write_text(json.dumps({"tasks": [task("a")]}))
    [first] = cluster.start_worker("one", env=model.env)
    supervisor = cluster.enter_context(cli.start(repo, "run", path, *cluster.options))
    cluster.callback(supervisor.kill)
    [run] = until(Project(repo).runs.all)
    until(lambda: any(isinstance(event, ev.ToolStarted) for event in run.events()))
    first.process.terminate()
    cluster.start_worker("two", env=model.env)
    supervisor.communicate(timeout=WAIT_SECONDS)
    [end] = [event for event in run.events() if isinstance(event, ev.ToolFinished)]
    assert (end.name, end.failed, end.output) == ("bash", True, "Its worker was lost.")


def test_clean_saves_a_round_that_the_supervisor_never_fetched(cluster, repo):
    flow = {"tasks": [task("a", command=["sh", "-c", "echo a > a.txt"])], "check": "true"}
    (path := cluster.folder / "flow.yaml").write_text(json.dumps(flow))
    cluster.start_worker("one")
    report = Project(repo, **cluster.settings).run(path).wait()
    other = make_repo(cluster.folder / "other", {"late.txt": "late\n"})
    late = git(other, "rev-parse", "HEAD")
    git(other, "push", "-q", cluster.remote, f"HEAD:refs/agentflow/remote/{report['run']}/{late}")
    said = cli.agentflow(repo, "clean").stdout
    assert cluster.refs() == []
    [saved] = [word for word in set(said.split()) if "-at-" in word]
    assert git(repo, "show", f"{saved}:late.txt") == "late"
