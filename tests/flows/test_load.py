import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agentflow.core.plan import Task
from agentflow.core.templating import fill_text
from agentflow.flows.load import load_flow
from agentflow.flows.save import save_flow
from agentflow.settings.load import load_config
from tests.support.errors import refusal
from tests.support.repos import write_files

INPUTS = """\
goal: Check {{ inputs.name }}
inputs:
  name: {type: string, description: Whom to greet.}
  count: {type: integer, default: 2}
  paths: {type: list, required: false}
tasks: [{id: a, goal: "Greet {{ inputs.name }}"}]
"""


@pytest.fixture
def flow(repo):
    def load(text, inputs=None, name="flow.yaml"):
        write_files(repo, {name: text})
        return load_flow(repo / name, inputs)

    return load


def with_second_task(task):
    """A flow that has this task on line 4."""
    start = "inputs: {files: {type: list}, name: {type: string}}\ntasks:\n"
    return f"{start}- {{id: first, goal: x, for_each: inputs.files}}\n- {{{task}}}\n"


@pytest.mark.parametrize(
    ("top", "goal"),
    [
        ("goal: G\ndescription: D\nname: N", "G"),
        ("description: D\nname: N", "D"),
        ("name: N", "N"),
        ("", "flow.yaml"),
    ],
)
def test_the_file_name_is_the_goal_only_where_the_flow_gives_no_other(flow, top, goal):
    assert flow(f"{top}\ntasks: [{{id: a, goal: x}}]", {}).goal == goal


def test_a_task_may_set_every_field(flow):
    text = """
        tasks:
          - {id: a, goal: List.}
          - {id: b, goal: Wait., needs: a}
          - id: c
            goal: Mend {{ item.path }}.
            needs: [b, b]
            files: [x.py]
            check: pytest
            agent: codex
            approval: true
            in_place: true
            attempts: 2
            on_error: retry
            retries: 1
            input: {all: "{{ tasks.a }}", price: 1.10}
            for_each: "{{ tasks.a.files }}"
            limit: 3
    """
    assert flow(text).tasks[2] == Task(
        id="c",
        goal="Mend {{ item.path }}.",
        needs=("b",),
        files=("x.py",),
        check="pytest",
        agent="codex",
        approval=True,
        in_place=True,
        attempts=2,
        on_error="retry",
        retries=1,
        input={"all": "{{ tasks.a }}", "price": 1.1},
        for_each="tasks.a.files",
        limit=3,
    )


def test_a_command_is_a_role_of_its_own_and_needs_no_goal(flow, repo):
    loaded = flow('{"tasks": [{"id": "nap", "command": ["sleep", 0.50],}]}', name="flow.json")
    [task] = loaded.tasks
    assert task.goal == "Run sleep 0.50"
    role = load_config(repo, flow=loaded.settings).settings.agents[task.agent]
    assert (role.command, role.sandbox) == (["sleep", "0.50"], True)


def test_a_team_has_no_tasks_and_its_prompts_lie_beside_it(flow, repo):
    write_files(repo, {"teams/a.md": "Be brief."})
    team = flow("agents: {a: {prompt: a.md}}", name="teams/team.yaml")
    assert (team.tasks, team.settings) == ((), {"agents": {"a": {"prompt": "Be brief."}}})


def test_roles_may_come_from_the_repository_both_to_validate_and_to_run(flow, repo):
    write_files(repo, {"agentflow.yaml": "agents: {writer: {}}"})
    text = "tasks:\n- {id: a, goal: x, agent: writer}\n"
    assert flow(text).tasks[0].agent == "writer"
    misspelt = flow(text.replace("writer", "writter"), {})
    with refusal("unknown_role", r"flow\.yaml:2: .*'writter'.*'writer'"):
        load_config(repo, flow=misspelt.settings)


@pytest.mark.parametrize(
    ("task", "code", "naming"),
    [
        ("id: 7, goal: x", "bad_value", r"`tasks\[1\].id` .* 7.*quotes"),
        ("goal: x", "missing_key", "`id`"),
        ("id: b", "empty_task", "'b'"),
        ("id: b, gaol: x", "unknown_key", "'goal'"),
        ("id: b, goal: x, depends_on: [first]", "unknown_key", "'needs'"),
        ("id: b, goal: Add x, then y", "unknown_key", "quotes .* comma"),
        ("id: b, goal: x, depth: 1", "unknown_key", "'depth'"),
        ("id: First, goal: x", "duplicate_task", "'(?i:first)'"),
        ("id: ../b, goal: x", "bad_task_id", "'../b'"),
        ("id: b, goal: x, needs: [b]", "cycle", "b -> b"),
        ("id: b, goal: x, agent: codx", "unknown_role", "'codex'"),
    ],
)
def test_a_mistake_is_refused_with_file_line_and_cure(flow, task, code, naming):
    with refusal(code, rf"flow\.yaml:4: .*{naming}"):
        flow(with_second_task(task))


@pytest.mark.parametrize(
    ("task", "code", "names"),
    [
        ("id: first-1, goal: x", "duplicate_task", "'first-1'"),
        ("id: b, goal: x, needs: [frist]", "unknown_task", "Did you mean 'first'"),
        ("id: b, command: [x], agent: codex", "bad_task_field", "`command` and `agent`"),
        (
            "id: b, command: [x, '{{ inputs.files }}']",
            "bad_task_field",
            "inputs.files in `command`",
        ),
        ("id: b, goal: x, limit: 2", "bad_task_field", "`for_each`"),
        ("id: b, goal: x, retries: 2", "bad_task_field", "on_error: retry"),
        ("id: b, goal: '{{ tasks.first.x }}'", "bad_reference", "'first' to its `needs`"),
        ("id: b, goal: x, input: ['{{ tasks.frist }}']", "unknown_task", "Did you mean 'first'"),
        ("id: b, goal: '{{ inputs.file }}'", "unknown_input", "Did you mean 'files'"),
        ("id: b, goal: '{{ input.files }}'", "bad_reference", "input.files.*inputs.NAME"),
        ("id: b, goal: '{{ inputs.files[0] }}'", "bad_reference", r"files\[0\].*inputs.NAME"),
        ("id: b, goal: '{{ item }}'", "bad_reference", "`item`.*`for_each`"),
        ("id: b, goal: x, for_each: files", "bad_reference", "'files'.*inputs.NAME"),
        ("id: b, goal: x, for_each: inputs.name", "bad_reference", "list.*inputs.name"),
    ],
)
def test_a_task_that_would_fail_in_the_run_is_refused_with_its_line(flow, task, code, names):
    with refusal(code, rf"flow\.yaml:4: .*{names}"):
        flow(with_second_task(task))


def test_other_text_in_braces_is_left_alone(flow):
    goal = "Show {{ user.name }} and {{ items }}"
    assert flow(f"tasks: [{{id: a, goal: '{goal}'}}]").tasks[0].goal == goal


@pytest.mark.parametrize("text", ["", "# nothing\n", "{}"])
def test_an_empty_file_is_refused(flow, text):
    with refusal("empty_flow"):
        flow(text)


def test_inputs_get_their_defaults_and_are_not_needed_to_validate(flow):
    loaded = flow(INPUTS, {"name": "Ada"})
    assert (loaded.goal, loaded.inputs) == ("Check Ada", {"name": "Ada", "count": 2, "paths": None})
    assert len(flow(INPUTS).tasks) == 1


@pytest.mark.parametrize(
    ("inputs", "code", "message"),
    [
        ({}, "missing_input", ":3: .*'name'.*--inputs.*Whom to greet"),
        ({"name": 1}, "wrong_input_type", ":3: .*type string"),
        ({"name": "a", "count": True}, "wrong_input_type", ":4: .*type integer"),
        ({"nmae": "a"}, "unknown_input", "Did you mean 'name'"),
    ],
)
def test_inputs_are_checked(flow, inputs, code, message):
    with refusal(code, message):
        flow(INPUTS, inputs)


def test_a_flow_that_declares_no_inputs_takes_any_but_needs_those_it_names(flow):
    text = "tasks: [{id: a, goal: '{{ inputs.x.y }}'}]"
    assert flow(text, {"x": {"y": 1}, "z": 2}).inputs == {"x": {"y": 1}, "z": 2}
    with refusal("missing_input", "'y'"):
        flow(text, {"x": {}})


def test_a_long_chain_loads(flow):
    tasks = [{"id": f"t{n}", "goal": "x", "needs": [f"t{n - 1}"][:n]} for n in range(2000)]
    assert len(flow(json.dumps({"tasks": tasks}), {}).tasks) == 2000


@given(st.text(min_size=1).filter(str.strip))
@example("Fix #12: render {{ item.name }} and {{ task.title }}\n  indented\n")
@example("1e3")
@example("<<")
def test_a_saved_plan_runs_as_it_was_planned(goal):
    tasks = (Task(id="1", goal=goal, files=("a, b.py",)), Task(id="no", goal="x", needs=("1",)))
    with tempfile.TemporaryDirectory() as folder:
        save_flow(Path(folder, "plan.yaml"), goal, tasks, "pytest -q")
        loaded = load_flow(Path(folder, "plan.yaml"), {})
    first, second = loaded.tasks
    assert (loaded.goal, fill_text(first.goal, {"inputs": loaded.inputs})) == (goal, goal)
    assert (first.files, second, loaded.settings) == (
        ("a, b.py",),
        tasks[1],
        {"check": "pytest -q"},
    )
