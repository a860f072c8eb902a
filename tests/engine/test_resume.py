"""However a run is cut short, `resume` ends with the tree of an undisturbed one."""

import json
import os
import random
import resource
import signal
import time
from collections import Counter

import psutil
import pytest

from agentflow import Project
from agentflow.core import events as ev
from agentflow.settings.paths import locate
from agentflow.store.codec import FORMAT
from agentflow.store.runs import RunStore
from tests.support import cli, needs
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, call, http_error, plan, stalled
from tests.support.repos import git, make_repo
from tests.support.runs import Cues, bash, deploy, resume, run_flow, task, write
from tests.support.waiting import until

KILLS = int(os.environ.get("KILLS", "6"))
KILLS_A_RUN = 3


def appends(name, times):
    """Steps that show in the tree if one of them is lost or done twice."""
    return [bash(f"echo {step} >> {name}.log") for step in range(times)]


def claim_title(name):
    """Both write one line, so whichever merges second has a conflict to repair."""

    def reply(request):
        roles = [message["role"] for message in request.messages]
        since = (
            request.messages[len(roles) - roles[::-1].index("assistant") :] if request.turn else []
        )
        if "not accepted" in str(since):
            return write("README.md", "both\n")
        return "Done." if request.turn else write("README.md", f"{name}\n")

    return [reply]


SCRIPT = {
    None: [
        plan(
            task("long", check="test -s long.log"),
            task("parent"),
            task("left"),
            task("right"),
            task("last", needs=["long", "left", "right"]),
        ),
        plan(task("extra")),
        "All done.",
    ],
    "long": [bash("sleep 600", background=True), *appends("long", 7), "Done."],
    "parent": [*appends("parent", 2), 'Done. <new_tasks>["Follow up."]</new_tasks>'],
    "parent-1": [bash("cat parent.log >> child.log"), "Done."],
    "left": claim_title("left"),
    "right": claim_title("right"),
    "last": [[bash("cat long.log >> last.log"), write("README.md", "last\n")], "Done."],
    "extra": [*appends("extra", 1), "Done."],
}
DEPLOY = (
    "deploy",
    "-t",
    "Do it all.",
    "--check",
    "test -s README.md",
    "--iterations",
    "2",
    "--json",
)


def stored_runs(repo):
    return RunStore(locate(repo, os.environ).runs).all()


def event_count(repo):
    runs = stored_runs(repo)
    return runs[0].journal_file.read_bytes().count(b"\n") if runs else 0


def finish(repo, server, *arguments):
    done = cli.agentflow(repo, *arguments, env=server.env)
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


def kill(process):
    """Kill it alone, and see that all it had started ends too."""
    try:
        started = psutil.Process(process.pid).children(recursive=True)
    except psutil.NoSuchProcess:
        started = []
    process.kill()
    process.communicate()

    def alive(child):
        try:
            return child.is_running() and child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    until(lambda: not any(map(alive, started)), pause=0.002)


@pytest.fixture(scope="module")
def undisturbed():
    return {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(-(-KILLS // KILLS_A_RUN)))
def test_kills_at_random_moments(repo, tmp_path, undisturbed, seed):
    chance = random.Random(seed)
    if not undisturbed:
        calm = make_repo(tmp_path / "calm", {"README.md": "# A project\n"})
        with ModelServer(by_task(SCRIPT)) as server:
            branch = finish(calm, server, *DEPLOY)["branch"]
        undisturbed.update(
            tree=git(calm, "rev-parse", f"{branch}^{{tree}}"), events=event_count(calm)
        )
    with ModelServer(by_task(SCRIPT)) as server:
        for moment in sorted(chance.sample(range(1, undisturbed["events"] - 8), KILLS_A_RUN)):
            moment = max(moment, event_count(repo) + 1)
            process = cli.start(repo, *["resume"] if stored_runs(repo) else DEPLOY, env=server.env)
            until(lambda: event_count(repo) >= moment or process.poll() is not None, pause=0.002)  # noqa: B023
            time.sleep(chance.random() * 0.03)
            kill(process)
        report = finish(repo, server, "resume", "--json")
    assert git(repo, "rev-parse", f"{report['branch']}^{{tree}}") == undisturbed["tree"]
    trailers = "--format=%(trailers:key=Agentflow-Task,valueonly)"
    assert sorted(git(repo, "log", trailers, report["branch"]).split()) == sorted(
        filter(None, SCRIPT)
    )
    repeats = Counter(request.turn for request in server.requests if request.task == "long")
    assert sum(repeats.values()) - len(repeats) <= KILLS_A_RUN * 2  # A round for each kill.


TWO_TASKS = {
    None: [plan(task("a"), task("b", needs=["a"])), "Done."],
    "a": [*appends("a", 1), "Done."],
    "b": [*appends("b", 7), "Done."],
}


def with_b_at(turn, answer):
    return {**TWO_TASKS, "b": [*TWO_TASKS["b"][:turn], answer]}


def assert_resumes(repo, **how):
    ran = resume(repo, TWO_TASKS, **how)
    assert (ran.status, ran.show("b.log").split(), len(ran.commits())) == (
        "succeeded",
        list("0123456"),
        2,
    )
    return ran


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_costs_only_the_current_round(repo, number):
    with ModelServer(by_task(with_b_at(6, stalled()))) as server:
        process = cli.start(repo, "deploy", "-t", "Go.", env=server.env)
        until(lambda: any((one.task, one.turn) == ("b", 6) for one in server.requests), pause=0.002)
        process.send_signal(number)
        process.communicate()
    assert process.returncode == {signal.SIGINT: 130, signal.SIGTERM: 1}.get(number, -9)
    report = stored_runs(repo)[0].report()
    assert [report["status"], *(one["status"] for one in report["tasks"])] == [
        "interrupted",
        "merged",
        "interrupted",
    ]
    asked = [(request.task, request.turn) for request in assert_resumes(repo).requests]
    assert asked == [("b", 5), ("b", 6), ("b", 7), (None, 1)]


@pytest.mark.slow
def test_after_stop_and_clean(repo):
    cues = Cues()

    def stop(request):
        cues.run.stored.stop()
        return stalled()

    assert deploy(repo, with_b_at(6, stop), cues=cues).report["code"] == "stopped"
    assert cli.agentflow(repo, "clean").returncode == 0
    assert git(repo, "branch", "--list", "agentflow*") == ""
    assert_resumes(repo)


@pytest.mark.slow
def test_after_the_time_limit(repo):
    assert deploy(repo, with_b_at(2, stalled()), timeout=0.02).report["code"] == "time_limit"
    assert_resumes(repo)


@pytest.mark.slow
def test_after_an_outage(repo):
    ran = deploy(repo, with_b_at(2, http_error(503)), outage_timeout=0)
    assert (ran.status, "503" in ran.report["reason"]) == ("interrupted", True)
    assert_resumes(repo)


@pytest.mark.slow
def test_after_a_write_that_the_disk_refuses(repo):
    needs.linux("prlimit")
    big = call("grep", pattern="x" * 200_000)
    with ModelServer(by_task(with_b_at(6, big))) as server:
        process = cli.start(repo, "deploy", "-t", "Go.", env=server.env)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (1, False)
    assert stored_runs(repo)[0].report()["status"] == "interrupted"
    assert_resumes(repo)


@pytest.mark.slow
def test_a_merge_that_the_journal_missed_is_found_in_git(repo):
    ran = run_flow(repo, [task("a")], {"a": [*appends("a", 1), "Appended."]})
    (run,) = stored_runs(repo)
    lines = run.journal_file.read_bytes().splitlines(keepends=True)
    run.journal_file.write_bytes(b"".join(lines[: ran.of_type(ev.TaskQueued)[0].seq]) + b'{"ty')
    run.report_file.unlink()
    again = resume(repo, {})
    assert (again.status, again.commits(), again.requests) == ("succeeded", ran.commits(), [])
    assert again.tasks["a"]["summary"] == "Appended."


@pytest.mark.slow
def test_a_run_that_has_ended_only_reports_again(repo):
    ran = deploy(repo, TWO_TASKS)
    again = resume(repo, {})
    assert (again.report, again.events) == (ran.report, ran.events)


def test_a_live_run_cannot_be_resumed(repo):
    def try_resume(request):
        with refusal("run_is_live"):
            Project(repo).resume()
        return "Done."

    assert run_flow(repo, [task("a")], {"a": [try_resume]}).status == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["journal.jsonl", "request.json", "checkpoints/b.jsonl"])
def test_a_later_format_is_refused_by_name(repo, name):
    deploy(repo, with_b_at(6, http_error(401)))
    path = stored_runs(repo)[0].folder / name
    path.write_text(path.read_text().replace(f'"format":{FORMAT}', '"format":99'))
    with refusal("newer_format", "99"):
        resume(repo, TWO_TASKS)
