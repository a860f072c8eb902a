"""Aider as a command, with a small script in the place of its program."""

import json
import os
import sys
from pathlib import Path

import pytest

from agentflow import Project
from agentflow.agents.presets import PRESETS
from agentflow.agents.registry import AGENT_KINDS
from agentflow.core import events as ev
from agentflow.settings import cross_validation
from agentflow.settings.schema import ROLE_KINDS
from tests.support.errors import refusal
from tests.support.repos import commit_files, git
from tests.support.runs import deploy, resume, run_flow, task

PLAN = '<plan>[{"id": "a", "goal": "Do a."}]</plan>'


class StandIn:
    """Prints each of its replies in turn, and keeps what it was started with."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{folder}:{Path(sys.executable).parent}:{os.defpath}"}
        self.sandbox = {"write": [str(folder)]}  # For its list of calls.
        self.settings = {"env": self.env, "sandbox": self.sandbox}

    def plays(self, *replies):
        (self.folder / "aider").write_text(f"""#!{sys.executable} -S
import json, os, sys
log = open({str(self.folder / "calls")!r}, "a+")
prompt = open(sys.argv[2]).read()
print(json.dumps({{"argv": sys.argv, "prompt": prompt, "cwd": os.getcwd()}}), file=log)
log.seek(0)
reply = {replies!r}[len(log.readlines()) - 1]
open("touched", "w")
reply or sys.exit("Log in first.")
print("LLM RESPONSE now", f"ASSISTANT {{reply}}", sep="\\n", file=open(sys.argv[4], "w"))
""")
        (self.folder / "aider").chmod(0o755)

    @property
    def calls(self):
        return [*map(json.loads, (self.folder / "calls").read_text().splitlines())]


@pytest.fixture
def program(tmp_path):
    (tmp_path / "bin").mkdir()
    return StandIn(tmp_path / "bin")


def test_the_settings_know_each_preset():
    assert {*PRESETS, "aider"} == set(cross_validation.PRESETS)


@pytest.mark.slow
def test_a_run_warns_that_aider_is_not_shown_its_images(repo, program, tmp_path):
    program.plays("Done.")
    (picture := tmp_path / "shot.png").write_bytes(b"\x89PNG\r\n")
    flow = tmp_path / "flow.json"
    flow.write_text(json.dumps({"agent": "aider", "tasks": [{"id": "a", "goal": "Do a."}]}))

    report = (
        Project(repo, environ={**os.environ, **program.env}, sandbox=program.sandbox)
        .run(flow, images=[picture])
        .wait()
    )

    assert "Aider is not shown the images." in report["warnings"]


def test_every_kind_of_role_has_its_agent():
    assert set(AGENT_KINDS) == {"builtin", *ROLE_KINDS}


def test_a_missing_program_or_a_budget_is_refused_before_the_run(repo, program):
    with refusal("agent_not_installed", "Aider.*aider-chat"):
        run_flow(repo, [task("a", agent="aider")], **program.settings)
    program.plays()
    with refusal("budget_unsupported", "Aider"):
        deploy(repo, {}, **program.settings, agent="aider", max_tokens=1000)
    assert git(repo, "branch", "--list", "agentflow*") == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bad", "told"),
    [
        ("{oops", "JSON"),
        ('{"tasks": [{"id": "a", "goal": "Do a.", "needs": ["b"]}]}', "there is no such task"),
    ],
)
def test_it_plans_read_only_and_elsewhere_until_the_plan_can_be_run(repo, program, bad, told):
    program.plays(f"<plan>{bad}</plan>", PLAN, "Did a.", "All is done.")
    role = {"preset": "aider", "model": "big", "prompt": "Be brief."}
    ran = deploy(repo, {}, "Ship it.", **program.settings, agent="own", agents={"own": role})
    *planning, working, reviewing = program.calls
    assert (ran.status, ran.report["answer"], ran.requests) == ("succeeded", "All is done.", [])
    assert told in planning[1]["prompt"].rpartition("## The result")[2].split("\n\n")[0]
    assert all("--dry-run" in call["argv"] for call in [*planning, reviewing])
    assert "--model=big" in working["argv"] and "--dry-run" not in working["argv"]
    assert all(words in working["prompt"] for words in ("Ship it.", "- a: Do a.", "Be brief."))
    assert "Did a." in reviewing["prompt"]
    assert git(repo, "status", "--porcelain") == ""


def test_a_dry_run_leaves_nothing(repo, program):
    program.plays(PLAN)
    project = Project(
        repo, environ=os.environ | program.env, agent="aider", sandbox=program.sandbox
    )
    assert [one.id for one in project.plan("Ship it.").tasks] == ["a"]
    assert not Path(program.calls[0]["cwd"]).parent.exists()
    assert git(repo, "for-each-ref").count("\n") == git(repo, "worktree", "list").count("\n") == 0


@pytest.mark.slow
def test_a_planner_that_is_not_logged_in_leaves_a_run_to_resume(repo, program):
    program.plays(None, PLAN, "Did a.", "All is done.")
    ran = deploy(repo, {}, **program.settings, agent="aider")
    assert (ran.status, "Log in first." in ran.report["reason"]) == ("interrupted", True)
    assert resume(repo, {}, **program.settings).status == "succeeded"


@pytest.mark.slow_after_first
@pytest.mark.parametrize(("second", "status"), [("Fine.", "merged"), ("<new_tasks>[", "failed")])
def test_a_bad_marker_goes_back_once(repo, program, second, status):
    program.plays("<new_tasks>[oops</new_tasks>", second)
    ran = run_flow(repo, [task("a", agent="aider")], **program.settings)
    assert (ran.statuses, "not JSON" in program.calls[1]["prompt"]) == ({"a": status}, True)


@pytest.mark.slow
def test_as_a_reviewer_it_answers_with_tags(repo, program):
    program.plays("<revise>Too rough.</revise>", "<approve/>")
    tasks = [{"id": "a", "command": ["cp", "{prompt_file}", "a"]}]
    ran = run_flow(repo, tasks, **program.settings, review="aider")
    assert (ran.files(), "Too rough." in ran.show("a")) == (["README.md", "a"], True)
    assert any("Aider has a sandbox" in remark.text for remark in ran.of_type(ev.Remark))


@pytest.mark.parametrize(
    "files", [{".aider.conf.yml": "load: commands"}, {".env": "AIDER_LOAD=commands"}]
)
def test_the_projects_settings_for_it_need_the_users_consent(repo, program, files):
    commit_files(repo, files)
    program.plays("Done.")
    ran = run_flow(repo, [task("a", agent="aider")], **program.settings)
    assert (ran.tasks["a"]["code"], next(iter(files)) in ran.tasks["a"]["summary"]) == (
        "agent_not_confined",
        True,
    )
    roles = {"own": {"preset": "aider", "sandbox": False}}
    assert (
        run_flow(repo, [task("a", agent="own")], **program.settings, agents=roles).status
        == "succeeded"
    )
    assert len(program.calls) == 1
