"""A team's inputs and its limits hold in every kind of run."""

import json

import pytest

from agentflow import Project
from agentflow.flows.load import load_flow
from agentflow.settings.load import load_config
from tests.support.cli import agentflow
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, http_error, plan
from tests.support.repos import commit_files, write_files
from tests.support.runs import deploy, follow_up, resume, run_flow, run_scripted, task, write

READER, WRITER = {"tools": ["read"]}, {"tools": ["read", "write"]}
LIMITED = {"agents": {"reader": READER, "writer": WRITER}}
WITH_INPUT = "inputs: {version: {type: string}, rounds: {default: 2}}\nagents: {own: {}}\n"
PLANNED = {None: [plan(task("a")), "Done."], "a": ["Done."]}


@pytest.mark.slow
def test_a_team_gets_its_inputs_through_a_resume_and_follow_ups(repo):
    commit_files(repo, {"team.yaml": WITH_INPUT})
    with refusal("missing_input", "agentflow run"):
        Project(repo).deploy("Release.", team="team.yaml")

    def start(project):
        return project.run("team.yaml", {"version": "3.10"}, task="Release.")

    def with_the_team(project):
        return project.deploy("Again.", team="team.yaml", follows="")

    assert run_scripted(repo, lambda _: http_error(401), start).status == "interrupted"
    runs = (
        resume(repo, PLANNED),
        follow_up(repo, PLANNED),
        run_scripted(repo, PLANNED, with_the_team),
    )
    for ran in runs:
        assert ran.status == "succeeded"
        assert ran.report["goal"].endswith("Inputs:\nversion: 3.10\nrounds: 2")
        assert all("version: 3.10" in request.text for request in ran.requests)


@pytest.mark.slow
def test_the_default_team_has_inputs_and_a_plain_deploy_needs_none(repo):
    described = WITH_INPUT.replace("type: string", "description: The release.")
    commit_files(repo, {"agentflow.yaml": described})
    ran = run_scripted(repo, PLANNED, lambda it: it.deploy("Go.", inputs={"version": "8.10"}))
    assert ran.report["goal"] == "Go.\n\nInputs:\nversion (The release.): 8.10\nrounds: 2"
    assert deploy(repo, PLANNED).report["goal"].endswith("\n\nInputs:\nrounds: 2")
    for text in (WITH_INPUT + "tasks: [{id: a, goal: A.}]", "inputs: [version]"):
        commit_files(repo, {"agentflow.yaml": text})
        assert "Inputs" not in deploy(repo, PLANNED).report["goal"]


@pytest.mark.slow
def test_the_command_line_starts_a_team_with_its_inputs(repo):
    commit_files(repo, {"team.yaml": WITH_INPUT})
    with ModelServer(by_task(PLANNED)) as model:
        words = ("run", "team.yaml", "-t", "Release.", "--inputs", '{"version": "3.10"}')
        assert agentflow(repo, *words, env=model.env).returncode == 0
    assert "version: 3.10" in model.requests[0].text


@pytest.mark.parametrize(
    ("spec", "text", "value"),
    [
        ({}, "3.10", "3.10"),
        ({}, "[1]", "[1]"),
        ({"type": "string"}, " a\n\nb\n", " a\n\nb\n"),
        ({"type": "integer"}, "1234567890123456789", 1234567890123456789),
        ({"type": "number"}, "3.10", 3.1),
        ({"type": "boolean"}, "false", False),
        ({"type": "object"}, '{"id": 1234567890123456789}', {"id": 1234567890123456789}),
        ({"default": 1}, "7", 7),
        ({"default": 3.9}, "3.10", "3.10"),
        ({"default": ["a"]}, '["b","c"]', ["b", "c"]),
        ({"type": "list"}, "[3.9, 3.10, 1.0, 20]", [3.9, "3.10", 1.0, 20]),
        ({"type": "object"}, '{"python": [3.10]}', {"python": ["3.10"]}),
    ],
)
def test_text_becomes_the_type_of_its_input(repo, spec, text, value):
    write_files(repo, {"flow.json": json.dumps({"inputs": {"x": spec}, "tasks": [task("a")]})})
    assert load_flow(repo / "flow.json", {"x": text}).inputs == {"x": value}


def test_a_default_keeps_its_last_zero_unless_it_is_a_number(repo):
    inputs = "{a: {default: 3.10}, b: {default: [3.10]}, c: {type: number, default: 0.50}}"
    write_files(repo, {"flow.yaml": f"inputs: {inputs}"})
    assert load_flow(repo / "flow.yaml", {}).inputs == {"a": "3.10", "b": ["3.10"], "c": 0.5}


def test_text_that_is_not_of_the_type_is_refused_and_a_use_implies_a_type(repo):
    flow = {"inputs": {"n": {"type": "integer"}, "all": {}}}
    flow["tasks"] = [task("a", for_each="inputs.all")]
    write_files(repo, {"flow.json": json.dumps(flow)})
    assert load_flow(repo / "flow.json", {"n": "1", "all": "[1]"}).inputs["all"] == [1]
    for text in ("1.5", "one", "", "null"):
        with refusal("wrong_input_type"):
            load_flow(repo / "flow.json", {"n": text, "all": "[1]"})


@pytest.mark.slow
def test_tasks_that_name_no_role_keep_the_teams_limits(repo):
    commit_files(repo, {"agentflow.yaml": json.dumps(LIMITED)})
    more = {"a": ['<new_tasks>["More."]</new_tasks>'], "a-1": ["Done."]}
    for ran, names in (
        (deploy(repo, PLANNED | more), ["a", "a-1"]),
        (deploy(repo, {None: ["No plan."], "request": ["Done."]}), ["request"]),
        (run_flow(repo, [task("a")], PLANNED), ["a"]),
        (follow_up(repo, PLANNED), ["a"]),
    ):
        for name in names:
            assert ran.asked(name)[0].tools == ["read", "write"]
            assert ran.tasks[name]["agent"] == "writer"


@pytest.mark.slow_after_first
@pytest.mark.parametrize("flow", ["agentflow.yaml", "flow.yaml", None])
def test_a_helper_that_only_reads_does_not_get_the_changes(repo, flow):
    tasks = {"tasks": [task("a", files=["a.txt"])]}
    own = {"agents": {"scout": READER}} | (tasks if flow == "agentflow.yaml" else {})
    commit_files(repo, {"agentflow.yaml": json.dumps(own), "flow.yaml": json.dumps(tasks)})
    script = PLANNED | {"a": [write("a.txt", "A"), "Done."]}
    ran = run_scripted(repo, script, lambda it: it.run(flow) if flow else it.deploy("Go."))
    assert ran.status == "succeeded" and "write" in ran.asked("a")[0].tools


@pytest.mark.slow
def test_a_picked_team_that_only_reads_keeps_its_limits_in_a_follow_up(repo):
    commit_files(repo, {"team.yaml": json.dumps({"agents": {"scout": READER}})})
    first = run_scripted(repo, PLANNED, lambda it: it.deploy("Go.", team="team.yaml"))
    assert first.asked("a")[0].tools == follow_up(repo, PLANNED).asked("a")[0].tools == ["read"]


@pytest.mark.parametrize("tools", [["read", "edit", "bash"], ["note", "install"]])
def test_a_worker_is_told_only_of_the_tools_that_it_has(repo, tools):
    flow = {"agents": {"own": {"tools": tools}}, "tasks": [task("a", agent="own")]}
    prompt = run_flow(repo, flow, PLANNED).asked("a")[0].text
    for name in ("note", "install", "edit"):
        assert (f"`{name}`" in prompt) == (name in tools)


@pytest.mark.parametrize(
    ("own", "flow", "role"),
    [
        (LIMITED, None, "writer"),
        ({}, {"agents": {"reader": READER, "lint": {"command": ["true"]}}}, "reader"),
        ({"agents": {"reader": READER}}, None, None),
        ({"agents": {"reader": READER}, "agent": "reader"}, None, "reader"),
        ({**LIMITED, "agent": "builtin"}, None, "builtin"),
        ({**LIMITED, "attempts": ["reader", "builtin"]}, None, None),
        ({"agents": {"reader": READER, "free": {}}}, None, None),
        ({"agents": {"reader": READER}, "review": "reader"}, None, None),
        ({"agents": {"writer": WRITER, "critic": {}}, "review": "critic"}, None, "writer"),
        ({"agents": {"free": {}}, "agent": "free"}, LIMITED, "writer"),
        ({}, {**LIMITED, "tasks": [task("a")]}, "writer"),
        ({}, {"agents": {"reader": READER}, "tasks": [task("a")]}, None),
    ],
)
def test_which_role_is_the_default(repo, own, flow, role):
    write_files(repo, {"agentflow.yaml": json.dumps(own), "flow.json": json.dumps(flow)})
    layer = flow and load_flow(repo / "flow.json", {}).settings
    assert load_config(repo, flow=layer).settings.agent == role
    assert load_config(repo, flow=layer, options={"agent": "builtin"}).settings.agent == "builtin"


def test_a_users_own_roles_neither_set_nor_lift_a_limit_and_a_stored_run_keeps_its_default(repo):
    user_settings = load_config(repo).paths.user_settings
    write_files(user_settings, {"agentflow.yaml": json.dumps({"agents": {"mine": READER}})})
    assert load_config(repo).settings.agent is None
    write_files(user_settings, {"agentflow.yaml": "agents: {mine: {}}"})
    write_files(repo, {"agentflow.yaml": json.dumps(LIMITED)})
    assert load_config(repo).settings.agent == "writer"
    assert load_config(repo, stored=LIMITED).settings.agent is None


@pytest.mark.slow
def test_validate_knows_the_tools_without_running_their_code(repo):
    code = "raise SystemExit\nlimit = 3\ndef deploy(): ...\ndef _own(): ...\n"
    files = {"tools/own.py": code, ".mcp.json": '{"a": 1}'}
    team = "tool_folders: [tools]\nagents:\n  a:\n    tools: [deploy, 'github__search_*', read]\n"
    write_files(repo, {**files, "agentflow.yaml": team})
    assert agentflow(repo, "validate").returncode == 0
    for name in ("raed", "_own", "limit", "read__x", "deploy__x"):
        write_files(repo, {"agentflow.yaml": team.replace("read", name)})
        refused = agentflow(repo, "validate")
        assert refused.returncode == 2 and f"There is no tool {name!r}" in refused.stderr


@pytest.mark.slow
def test_a_worker_and_its_supervisor_know_that_it_has_no_shell(repo):
    tasks = [task("a", agent="writer"), task("b", agent="coder")]
    script = {None: [plan(*tasks), "Done."], "a": ["Fine."], "b": ["Fine."]}
    ran = deploy(repo, script, agents={"writer": WRITER, "coder": {"description": "Codes."}})

    supervisor, writer, coder = (ran.asked(name)[0].text for name in (None, "a", "b"))
    assert "Its only tools: read, write.\n- coder: Codes.\n" in supervisor
    assert "You cannot run commands" in writer
    assert "You cannot run commands" not in coder
    for advice in ("Run the tests", "$TMPDIR", "`edit`"):
        assert advice in coder
        assert advice not in writer
