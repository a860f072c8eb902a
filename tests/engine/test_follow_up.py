"""A follow-up is the same piece of work."""

import pytest

from agentflow.core import events as ev
from agentflow.core.commands import Answer
from tests.engine.test_questions import Answering
from tests.support import cli
from tests.support.model_server import plan
from tests.support.repos import git, write_files
from tests.support.runs import deploy, follow_up, run_scripted, task, write

pytestmark = pytest.mark.slow

YES = Answer(granted=True)


def one_task(name):
    return {None: [plan(task(name)), "Done."], name: [write(name, name), "Done."]}


def test_it_keeps_the_options_through_every_follow_up_unless_they_are_given_anew(repo):
    options = {"model": "openai:first", "check": "test -s README.md", "max_tokens": 900_000}
    options |= {"protect": ["secret"], "review_plan": True}
    deploy(repo, one_task("a"), "Count in KB.", cues=Answering(YES), **options)
    second = follow_up(repo, one_task("b"), "Now MB.", cues=Answering(YES), max_tokens=800_000)
    assert len(second.of_type(ev.ApprovalAsked)) == 1

    ran = follow_up(repo, one_task("secret"), review_plan=False, max_repairs=0)

    assert {request.body["model"] for request in ran.requests} == {"first"}
    assert ran.report["check"] == {"command": "test -s README.md", "source": "--check"}
    assert (ran.tasks["secret"]["code"], ran.of_type(ev.ApprovalAsked)) == ("protected_files", [])
    assert "Count in KB.\n\nNow MB." in ran.asked("secret")[0].text
    assert follow_up(repo, one_task("c"), max_tokens=1).report["code"] == "budget_limit"
    assert follow_up(repo, one_task("c")).report["code"] == "budget_limit"


def test_it_keeps_the_team_and_reads_the_settings_file_anew(repo):
    write_files(repo.parent, {"team.yaml": "agent: own\nagents: {own: {prompt: Be brief.}}\n"})
    write_files(repo, {"agentflow.yaml": "count: 2\n"})
    run_scripted(repo, one_task("a"), lambda project: project.deploy("Go.", team="../team.yaml"))
    write_files(repo, {"agentflow.yaml": "count: 3\n"})

    ran = follow_up(repo, one_task("b"))

    assert "Be brief." in ran.asked("b")[0].text and ran.events[0].workers == 3


def test_its_supervisor_sees_a_declined_plan(repo):
    script = {None: [plan(task("a", "Rewrite it all.", files=["core.py"]), notes="In Rust.")]}
    assert deploy(repo, script, cues=Answering(Answer()), review_plan=True).status == "failed"

    told = follow_up(repo, one_task("b"), review_plan=False).requests[0].text

    assert all(part in told for part in ("declined this plan", "Rewrite it all.", "In Rust."))


def test_its_supervisor_is_told_where_a_failed_tasks_work_is(repo):
    deploy(repo, {**one_task("a"), "a": [write("a", "half"), "<blocked>No.</blocked>"]})
    assert cli.agentflow(repo, "clean").returncode == 0

    told = follow_up(repo, one_task("b")).requests[0].text

    command = told.partition("can be read by a worker with `git ")[2].partition("`")[0]
    assert "+half" in git(repo, *command.split())
