"""A damaged file is named, what is whole is used, and no other run is affected."""

import json
import os
import random
import shutil

import pytest

from agentflow import Project
from agentflow.core.events import RunStarted
from agentflow.store.codec import FORMAT
from tests.cli.journals import finished
from tests.support.cli import agentflow
from tests.support.errors import refusal
from tests.support.model_server import http_error, plan
from tests.support.repos import git
from tests.support.runs import deploy, resume, run_flow, task, write
from tests.support.server import serving


def middle_line(data, line):
    lines = data.split(b"\n")
    lines[len(lines) // 2] = line
    return b"\n".join(lines)


DAMAGES = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "garbage": lambda data: random.Random(0).randbytes(len(data)),
    "a list": lambda data: b"[1]\n",
    "an object": lambda data: b'{"format": 2, "type": "RunStarted", "kind": "round"}\n',
    "one line": lambda data: middle_line(data, b'{"type": "TaskFinished", "kind": 5, "run": 5}'),
}
STEPS = [write(f"b{number}", "b\n") for number in range(3)]
SCRIPT = {
    None: [plan(task("a"), task("b", needs=["a"])), "Done."],
    "a": [write("a", "a\n"), "Done."],
    "b": [*STEPS, "Done."],
}
HALTED = {**SCRIPT, "b": [*STEPS[:2], http_error(401)]}


def damage(path, how):
    path.write_bytes(DAMAGES[how](path.read_bytes()))


@pytest.mark.parametrize("name", ["journal.jsonl", "report.json"])
def test_a_finished_run_is_reported_whole_and_hides_no_other(repo, name):
    runs = [finished(repo, how) for how in DAMAGES]
    for run, how in zip(runs, DAMAGES, strict=True):
        damage(run.folder / name, how)

    shown = agentflow(repo, "status", "--json")

    reports = json.loads(shown.stdout)[::-1]
    assert [(one["goal"], one["verified"]) for one in reports] == [(how, True) for how in DAMAGES]
    for run, report in zip(runs, reports, strict=True):
        assert f"{run.folder / name} is damaged" in report["warnings"][0]
        assert report["warnings"][0] in shown.stderr
        assert Project(repo).resume(run.id).wait()["verified"]


@pytest.mark.slow
def test_runs_with_every_file_damaged_can_be_listed_read_and_cleaned(repo):
    runs = [finished(repo) for _ in DAMAGES]
    for run, how in zip(runs, DAMAGES, strict=True):
        for file in run.folder.iterdir():
            damage(file, how)
    later = finished(repo)
    later.report_file.unlink()
    text = later.journal_file.read_text()
    later.journal_file.write_text(text.replace(f'"format":{FORMAT}', '"format":99'))

    listed = agentflow(repo, "status")
    with serving(repo) as server:
        assert len(server.get("/runs")) == len(runs) + 1
        assert {server.events(run.id)[0]["run"] for run in runs} == {run.id for run in runs}
    cleaned = agentflow(repo, "clean")

    assert all(run.id in listed.stdout for run in runs) and "format 99" in listed.stderr
    assert all(isinstance(run.events()[0], RunStarted) for run in runs)
    assert (cleaned.returncode, git(repo, "branch")) == (0, "* main")
    assert f"{runs[0].journal_file} is damaged" in cleaned.stderr
    with refusal("damaged_run", "journal.jsonl"):
        Project(repo).resume(runs[0].id)


FILES = ["journal.jsonl", "request.json", "supervisor.json", "checkpoints/b.jsonl", "mail/1"]
# Each file with one kind of damage. DAMAGE=all tries every pair.
PAIRS = [(name, how) for name in FILES for how in DAMAGES]
SOME = [*zip(FILES, ["cut", "an object", "garbage", "one line", "cut"], strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "how"), PAIRS if os.environ.get("DAMAGE") == "all" else SOME)
def test_a_resume_names_the_file_and_finishes(repo, name, how):
    assert deploy(repo, HALTED, iterations=1, check="true").status == "interrupted"
    run = Project(repo).runs.find()
    run.commands.folder.mkdir(exist_ok=True)
    (run.commands.folder / "1").write_text('{"kind": "stop"}')
    damage(run.folder / name, how)

    ran = resume(repo, SCRIPT)

    assert (ran.status, ran.report["verified"], ran.report["answer"]) == (
        "succeeded",
        True,
        "Done.",
    )
    assert (ran.files(), len(ran.commits())) == (["README.md", "a", "b0", "b1", "b2"], 2)
    assert any(f"{name} is damaged" in warning for warning in ran.report["warnings"])


@pytest.mark.slow
def test_without_its_checkpoint_the_supervisor_is_given_its_plan_from_the_journal(repo):
    deploy(repo, HALTED, iterations=1)
    Project(repo).runs.find().supervisor_file.unlink()

    ran = resume(repo, SCRIPT)

    (review,) = ran.asked(None)
    assert (ran.status, review.messages[2]["content"]) == (
        "succeeded",
        "- a: Do a.\n- b (after a): Do b.",
    )


@pytest.mark.slow
def test_a_flow_goes_on_without_its_request_unless_that_had_its_commands(repo):
    tasks = [task("a"), task("b", needs=["a"])]
    run_flow(repo, tasks, HALTED)
    damage(Project(repo).runs.find().request_file, "empty")
    assert resume(repo, SCRIPT).status == "succeeded"

    shutil.rmtree(Project(repo).runs.folder)
    run_flow(repo, [*tasks, task("c", command=["true"], needs=["b"])], HALTED)
    damage(Project(repo).runs.find().request_file, "empty")
    with refusal("damaged_run", "request.json"):
        resume(repo, SCRIPT)
    assert "Applied" in Project(repo).apply()
