"""Any command as a worker, a reviewer or a verifier."""

import json
import os
import sys

import pytest

from agentflow import Project
from agentflow.core import events as ev
from tests.flows.test_examples import examples, scripted_team, succeed
from tests.support.cli import agentflow
from tests.support.model_server import plan
from tests.support.repos import commit_files
from tests.support.runs import deploy, run_flow, task

PRELUDE = "import json, os, sys\ngiven = json.load(open(sys.argv[1]))\n"

ROLES, MIXED_TEAM, ACP, COMMAND = examples("agents.md")


def python(code, *words, **role):
    return {"command": [sys.executable, "-S", "-c", PRELUDE + code, "{input_file}", *words], **role}


def shell(line, **role):
    return {"command": ["sh", "-c", line], **role}


def run_one(repo, role, goal=None, others=None, **settings):
    agents = {"program": role, **(others or {})}
    return run_flow(
        repo, {"agents": agents, "tasks": [task("a", goal, agent="program")], **settings}
    )


def test_it_is_told_its_task_the_run_and_the_outputs_that_it_needs(repo):
    flow = {
        "goal": "Ship the shop.",
        "guardrails": [{"excuse": "It is late.", "rebuttal": "Finish anyway."}],
        "agents": {"echo": python("print(json.dumps(given))", prompt="Be brief.")},
        "tasks": [
            {"id": "first", "command": ["echo", '{"n": 1}']},
            task("second", "Go on.", agent="echo", needs=["first"], input=[2]),
        ],
    }
    given = run_flow(repo, flow, inputs={"who": "me"}).tasks["second"]["output"]
    assert (given["task"], given["goal"], given["input"]) == ("second", "Go on.", [2])
    assert (given["inputs"], given["needs"]["first"]["output"]) == ({"who": "me"}, {"n": 1})
    for words in ("Task second: Go on.", "Ship the shop.", "- first:", "Be brief.", "anyway."):
        assert words in given["prompt"]


@pytest.mark.parametrize(
    "goal", ["--help {input_file} $(touch x)", "語" * 90_000 + "end"], ids=["dash", "long"]
)
def test_any_prompt_reaches_it(repo, goal):
    code = (
        "print(json.dumps([sys.argv[2], sys.argv[3], given['goal'] in open(sys.argv[3]).read()]))"
    )
    ran = run_one(repo, python(code, "{prompt}", "{prompt_file}"), goal)
    argument, file, whole = ran.tasks["a"]["output"]
    assert argument.startswith(f"Task a: {goal[:100]}")
    assert whole
    assert goal in argument or file in argument


@pytest.mark.slow
def test_a_failed_check_goes_back_with_its_earlier_summary(repo):
    code = """
heard = [given["previous"], given["feedback"]]
open("a", "w").write(json.dumps(heard) if given["feedback"] else "")
print("I left it empty.")
"""
    tasks = [task("a", agent="program", check="test -s a || { echo a is empty; false; }")]
    ran = run_flow(repo, {"agents": {"program": python(code)}, "tasks": tasks})
    previous, feedback = json.loads(ran.show("a"))
    assert (ran.status, previous, "a is empty" in feedback) == (
        "succeeded",
        "I left it empty.",
        True,
    )


def test_a_conflict_goes_back_to_it(repo, tmp_path):
    code = f"""
import time
open("README.md", "w").write("both" if "README.md" in (given["feedback"] or "") else given["task"])
open(r"{tmp_path}/" + given["task"], "w")
while not all(os.path.exists(r"{tmp_path}/" + name) for name in "ab"): time.sleep(0.01)
"""
    flow = {"agents": {"program": python(code, sandbox=False)}, "tasks": [task("a"), task("b")]}
    ran = run_flow(repo, flow, agent="program")
    assert (ran.status, ran.show("README.md")) == ("succeeded", "both")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "runs", "said"),
    [
        (shell("sleep 600", timeout=0.2, retries=1), 2, "timed out after 0.2 s"),
        (shell("echo why >&2; exit 3"), 1, "exited with 3.\nwhy"),
        ({"command": ["no-such-program"]}, 1, "no-such-program"),
        (shell("echo '<blocked>No data.</blocked>'"), 1, "No data."),
        (shell("echo '<new_tasks>[oops</new_tasks>'"), 1, "not JSON"),
        (shell("echo '<new_tasks>5</new_tasks>'"), 1, "must hold a list"),
    ],
)
def test_a_failure_fails_only_its_task_and_says_why(repo, role, runs, said):
    ran = run_one(repo, role)
    assert (ran.status, len(ran.of_type(ev.ToolStarted))) == ("failed", runs)
    assert said in ran.tasks["a"]["summary"]


def test_it_can_ask_for_new_tasks_and_print_html(repo):
    code = """print('<new_tasks>["More."]</new_tasks>' if given["task"] == "a" else "<output>x")"""
    ran = run_one(repo, python(code), agent="program")
    assert (ran.status, ran.tasks["a-1"]["summary"]) == ("succeeded", "<output>x")


@pytest.mark.parametrize("sandbox", [True, False])
def test_it_is_confined_unless_its_role_says_otherwise(repo, sandbox):
    run_one(repo, shell(f"echo $WORD > {repo}/outside", sandbox=sandbox, env={"WORD": "w"}))
    assert [path.read_text() for path in repo.glob("outside")] == ([] if sandbox else ["w\n"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "objection",
    ["sys.exit('Too rough.')", "print(json.dumps({'passed': False, 'feedback': 'Too rough.'}))"],
)
def test_as_a_reviewer_it_decides_and_changes_nothing(repo, objection):
    writer = python("open('a', 'w').write(given['feedback'] or 'draft'); print('Wrote a.')")
    critic = f"""
assert given["review"]["summary"] == "Wrote a." and "+++ b/a" in given["prompt"]
open("litter", "w")
if open("a").read() == "draft": {objection}
"""
    ran = run_one(repo, writer, others={"critic": python(critic, retries=2)}, review="critic")
    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "a"])
    assert ("Too rough." in ran.show("a"), len(ran.of_type(ev.ToolStarted))) == (True, 4)


def test_a_reviewer_that_cannot_start_is_no_objection_to_mend(repo):
    critic = {"critic": {"command": ["no-such-program"]}}
    ran = run_one(repo, shell("touch a"), others=critic, review="critic")
    assert (ran.status, ran.of_type(ev.TaskSentBack)) == ("failed", [])


@pytest.mark.slow
def test_the_supervisor_can_give_it_a_task(repo):
    script = {None: [plan(task("a", agent="maker")), "Done."]}
    assert deploy(repo, script, agents={"maker": shell("echo a > a")}).show("a") == "a"


@pytest.mark.slow
@pytest.mark.parametrize("text", [ROLES, COMMAND], ids=["roles", "command"])
def test_the_examples_of_the_manual_run(repo, text):
    commit_files(repo, {"agentflow.yaml": text})
    role = text.split()[1].removesuffix(":")
    with scripted_team(task("a", agent=role)) as server:
        report = succeed(Project(repo, environ=os.environ | server.env).deploy("Do it."))
    assert [(one["agent"], one["status"]) for one in report["tasks"]] == [(role, "merged")]


@pytest.mark.parametrize("text", [MIXED_TEAM, ACP], ids=["mixed team", "acp"])
def test_the_manuals_external_agents_are_valid_settings(repo, text):
    (repo.parent / "team.yaml").write_text(text)
    assert agentflow(repo, "validate", "../team.yaml").returncode == 0
