"""AgentOrk workflows: its rules for data, and the right result where it has a fault."""

import json
import subprocess
import sys
import threading

import pytest

from agentflow import Project
from agentflow.core import events as ev
from agentflow.flows.load import load_flow
from tests.support.cli import COMMAND, agentflow
from tests.support.errors import refusal
from tests.support.runs import Cues, Ran

PRELUDE = """
import json, os, sys, time
given = json.load(open(os.environ["AGENTORK_INPUT_FILE"]))
node = os.environ["AGENTORK_NODE_ID"]
def log(word): open("log", "a").write(word + "\\n")
def logged(): return open("log").read().split() if os.path.exists("log") else []
def wait_for(word):
    while word not in logged(): time.sleep(0.01)
def say(**output): print(json.dumps(output))
"""
ECHO = "log(node); say(got=given)"
FAIL = "log(node); sys.exit('It broke.')"


def node(name, code=ECHO, *sources, to=(), runs=None, **fields):
    agent = {"command": [sys.executable, "-S", "-c", PRELUDE + code], **(runs or {})}
    data = {"input": {"sources": list(sources)}, "output": {"targets": list(to)}}
    return {"id": name, "agent": f"{name}_agent", **data, **fields}, agent


def source(kind, **fields):
    return {"from": kind, **fields}


def state(key, **fields):
    return {"to": "state", "key": key, **fields}


def workflow(*nodes, edges=(), pattern="sequential", **rest):
    return {
        "name": "test",
        "workflow": {"pattern": pattern},
        "graph": {
            "nodes": [one for one, _ in nodes],
            "edges": [{"from": one, "to": other} for one, other in edges],
        },
        "agents": {one["agent"]: agent for one, agent in nodes},
        **rest,
    }


class Place:
    """A folder that is no repository, with no model or key."""

    def __init__(self, folder):
        self.folder = folder

    def save(self, flow):
        (self.folder / "flow.yaml").write_text(json.dumps(flow, indent=1))
        return self.folder / "flow.yaml"

    def run(self, flow, inputs=None, cues=None, **settings):
        return self.finish(Project(self.folder, **settings).run(self.save(flow), inputs), cues)

    def finish(self, run, cues=None):
        cues = cues or Cues()
        cues.run = run
        return Ran(self.folder, run.wait(cues), [], cues.events)

    @property
    def log(self):
        return (self.folder / "log").read_text().split()


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return Place(tmp_path / "here")


def got(ran, name):
    return ran.tasks[name]["output"]["got"]


def most_at_once(ran):
    running, most = 0, 0
    for event in ran.of_type(ev.ToolStarted | ev.ToolFinished):
        running += 1 if isinstance(event, ev.ToolStarted) else -1
        most = max(most, running)
    return most


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("say(a=1)", {"a": 1, "agent_id": "a_agent", "node_id": "a"}),
        ("print([1])", {"result": [1]}),
        ("print('<blocked>x</blocked>')", {"stdout": "<blocked>x</blocked>", "stderr": ""}),
        ("sys.stderr.write('e')", {"stderr": "e", "success": True}),
    ],
)
def test_what_a_node_prints_is_its_output(here, code, output):
    ran = here.run(workflow(node("a", code)))
    assert ran.status == "succeeded"
    assert output.items() <= ran.tasks["a"]["output"].items()


def test_placeholders_and_variables_are_filled_in_once(here):
    code = (
        "say(words=sys.argv[1:], env={k[9:]: v for k, v in os.environ.items() if 'AGENTORK' in k})"
    )
    item = {"id": "t1", "text": "{run_id} {{ inputs.x }} $(touch x)"}
    one, agent = node("step 1", code, parallelism={}, runs={"env": {"AGENTORK_OWN": 5}})
    agent["command"] += ["{input_json}", "{node_id}/{task_id}/{run_id}", "{run_dir}", "{other}"]
    ran = here.run(workflow((one, agent)), {"tasks": [item]})
    (output,), run = ran.tasks["step-1"]["output"]["results"], ran.report["run"]
    folder = str(here.folder / ".agentork" / "runs" / run)
    assert output["words"] == [json.dumps(item), f"step 1/t1/{run}", folder, "{other}"]
    assert output["env"].pop("INPUT_FILE").startswith(folder)
    ids = {"RUN_ID": run, "NODE_ID": "step 1", "TASK_ID": "t1", "INSTANCE_ID": "step 1:t1"}
    assert output["env"] == {**ids, "RUN_DIR": folder, "OWN": "5"}


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("sources", "given"),
    [
        ([source("literal", value={"k": "{{ item }}"})], {"k": "{{ item }}"}),
        ([source("state", key="seed"), source("state", key="none")], {"payload": 7}),
        ([source("state", key="seed"), source("literal", value=0)], {"payload": [7, 0]}),
        ([source("state", key="kept_2_result")], {"payload": "A"}),
        ([source("file", path="{node_id}.json")], {"from": "file"}),
        ([source("file", path="missing")], {}),
        ([source("upstream", node="a", field="n")], {"payload": 1}),
        ([source("upstream", field="n")], {"payload": [1, 2]}),
        ([source("upstream", field="text", merge="concat_text")], {"payload": "A\nB"}),
        ([source("upstream", nodes=["b", "a"], field="n", merge="dict")], {"0": 2, "1": 1}),
        ([source("peer", field="only", merge="dict")], {"in": "a", "n": 2, "text": "B"}),
    ],
)
def test_sources_make_the_input(here, sources, given):
    (here.folder / "c.json").write_text('\ufeff{"from": "file"}')
    kept = state("kept_2_result", field="text")
    flow = workflow(
        node("a", "say(n=1, text='A', only={'in': 'a'})", to=[kept]),
        node("b", "say(n=2, text='B')"),
        node("c", ECHO, *sources),
        edges=[(["a", "b"], "c")],
    )
    seen = got(here.run(flow, {"seed": 7, "workspace": "w"}), "c")
    assert {k: v for k, v in seen.items() if not k.endswith("_id")} == {"workspace": "w", **given}


@pytest.mark.slow
def test_a_failed_node_stops_what_follows_and_fails_the_command(here):
    path = here.save(workflow(node("a", FAIL), node("b")))
    result = agentflow(here.folder, "run", "-c", path, "--inputs", "{}", "--json")
    first, second = json.loads(result.stdout)["tasks"]
    assert (result.returncode, second["status"], here.log) == (1, "skipped", ["a"])
    assert "It broke." in first["summary"]


@pytest.mark.slow
def test_on_error_continues_or_retries(here):
    second_time = "log(node); sys.exit(logged().count(node) < 2)"
    flow = workflow(node("a", FAIL, on_error="continue"), node("b", second_time, on_error="retry"))
    assert (here.run(flow).statuses, here.log) == ({"a": "failed", "b": "answered"}, [*"abb"])


def test_a_node_is_ended_at_its_time_limit(here):
    ran = here.run(workflow(node("a", "time.sleep(600)", runs={"timeout_sec": 0.2})))
    assert ran.tasks["a"]["code"] == "program_timed_out"
    assert "0.2 s" in ran.tasks["a"]["summary"]


def test_a_join_after_uneven_branches_runs_once_and_no_branch_waits_for_another(here):
    flow = workflow(
        node("slow", "wait_for('two'); log(node)"),
        *map(node, ["one", "two", "join"]),
        edges=[("one", "two"), (["slow", "two"], "join")],
    )
    assert (here.run(flow).status, here.log) == ("succeeded", ["one", "two", "slow", "join"])


@pytest.mark.parametrize("pattern", ["sequential", "parallel"])
def test_implied_edges_pass_data(here, pattern):
    ran = here.run(workflow(node("a", "say(n=1)"), node("b"), node("c"), pattern=pattern))
    assert got(ran, "b")["n"] == got(ran, "c")["got"]["n"] == 1


def test_depends_on_orders_nodes_and_passes_data(here):
    ran = here.run(workflow(node("late", depends_on=["early"]), node("early")))
    assert (here.log, got(ran, "late")["node_id"]) == (["early", "late"], "early")


def test_a_node_that_the_edges_leave_out_does_not_run(here):
    here.run(workflow(*map(node, "abc"), edges=[("a", "c"), ("c", "__end__")]))
    assert here.log == ["a", "c"]


def test_siblings_keep_each_others_state(here):
    flow = workflow(
        node("a", "say(v='new x')", to=[state("x", field="v")]),
        node("b", "say(v='new y')", to=[state("y", field="v")]),
        node("c", ECHO, source("state", key="x"), source("state", key="y")),
        edges=[(["a", "b"], "c")],
    )
    assert got(here.run(flow, {"x": "old", "y": "old"}), "c") == {"payload": ["new x", "new y"]}


def test_a_node_waits_for_state_that_another_branch_writes_earlier(here):
    flow = workflow(
        node("writer", "wait_for('a'); time.sleep(0.3); say(n=1)"),
        node("a"),
        node("reader", ECHO, source("state", key="writer_output")),
        edges=[("a", "reader"), ("writer", "__end__")],
    )
    assert got(here.run(flow), "reader")["n"] == 1


def test_another_cwd_still_finds_its_input(here):
    (here.folder / "sub").mkdir()
    ran = here.run(workflow(node("a", runs={"cwd": "sub"})), {"source_dir": "s"})
    assert (got(ran, "a"), (here.folder / "sub" / "log").exists()) == ({"source_dir": "s"}, True)


@pytest.mark.parametrize(("settings", "most"), [({}, 6), ({"count": 2}, 2)])
def test_only_n_limits_parallel_branches(here, settings, most):
    (here.folder / "agentflow.yaml").write_text("count: 1\nreview: critic\nagents: {critic: {}}")
    code = f"log(node)\nwhile len(logged()) < {most}: time.sleep(0.01)"
    middle = [node(f"m{number}", code) for number in range(6)]
    flow = workflow(node("first", "pass"), *middle, node("last"), pattern="parallel")
    assert most_at_once(here.run(flow, **settings)) == most


@pytest.mark.slow
def test_many_branches_are_not_held_to_the_usual_limit_on_open_files(here):
    sleep = {"command": ["sleep", "0.5"]}
    flow = workflow(*(node(f"n{n}", runs=sleep) for n in range(40)), pattern="parallel")
    limited = ["sh", "-c", 'ulimit -Sn 64; exec "$@"', "sh", *COMMAND, "run", here.save(flow)]
    assert subprocess.run(limited, cwd=here.folder, check=False).returncode == 0


def test_a_fan_out_over_one_task_keeps_its_fields(here):
    tasks = [{"id": "mine", "item": "x"}, {"id": "theirs", "target_node": "b"}]
    each = {"to": "file", "path": "out/{task_id}.json"}
    ran = here.run(workflow(node("a", parallelism={}, to=[each])), {"tasks": tasks})
    (result,) = ran.tasks["a"]["output"]["results"]
    assert result["got"] == tasks[0]
    assert [json.loads(path.read_text()) for path in (here.folder / "out").iterdir()] == [result]


@pytest.mark.parametrize(
    ("mode", "first", "order"),
    [("max", "wait_for('2')", "120"), ("fixed", "wait_for('1'); time.sleep(0.3)", "102")],
)
def test_a_fan_out_slides_or_goes_in_batches(here, mode, first, order):
    code = f"if given['id'] == 0: {first}\nlog(str(given['id'])); say(n=given['id'])"
    flow = workflow(node("a", code, parallelism={"mode": mode, "limit": 2}))
    ran = here.run(flow, {"tasks": [{"id": number} for number in range(3)]})
    assert [one["n"] for one in ran.tasks["a"]["output"]["results"]] == [0, 1, 2]
    assert (here.log, most_at_once(ran)) == ([*order], 2)


def test_each_item_is_a_task_and_n_bounds_all_fan_outs_together(here):
    flow = workflow(
        *(node(name, "time.sleep(0.05)", parallelism={"limit": 2}) for name in "ab"),
        edges=[(["a", "b"], "__end__")],
    )
    ran = here.run(flow, {"tasks": [{"id": "x"}, {"id": "y"}]}, count=1)
    parts = {name: one["parent"] for name, one in ran.tasks.items() if one["parent"]}
    assert parts == {"a-1": "a", "a-2": "a", "b-1": "b", "b-2": "b"}
    assert (ran.status, most_at_once(ran)) == ("succeeded", 1)


def test_a_loop_whose_fan_out_may_fail_can_still_pass(here):
    draft = node("draft", "say(n=1 // given['n'])", parallelism={}, on_error="continue")
    loop = {"generator_node": "draft", "evaluator_node": "review", "max_iterations": 2}
    flow = workflow(draft, node("review"), loops=[loop])
    ran = here.run(flow, {"tasks": [{"n": 1}, {"n": 0}]})
    assert (ran.status, here.log) == ("succeeded", ["review"] * 2)


def test_a_fan_out_that_may_fail_passes_on_the_results_that_it_has(here):
    each = node("a", "say(n=1 // given['n'])", parallelism={}, on_error="continue")
    ran = here.run(workflow(each, node("b")), {"tasks": [{"n": 1}, {"n": 0}]})
    good, bad = got(ran, "b")["results"]
    assert (ran.status, good["n"], "ZeroDivisionError" in bad["error"]) == ("failed", 1, True)


DRAFT = "log(node); say(version=logged().count(node), heard=given.get('feedback'))"


def looped(passes_at, *, edges=(), draft=DRAFT, **loop):
    review = (
        f"log(node); v = given['version']; say(passed=v >= {passes_at}, feedback=f'Not {{v}}.')"
    )
    loop = {"max_iterations": 3, "pass_condition": {"state_key": "review.passed"}, **loop}
    return workflow(
        node("draft", draft),
        node("review", review, to=[state("review")]),
        node("publish", ECHO, source("upstream", node="draft")),
        *([node("escalate")] if "on_exhausted" in loop else []),
        edges=edges,
        loops=[
            {"generator_node": "draft", "evaluator_node": "review", "on_success": "publish", **loop}
        ],
    )


@pytest.mark.parametrize("edges", [[], [("draft", "review")], [("review", "draft")]])
def test_a_generator_gets_feedback_whatever_edges_its_loop_has(here, edges):
    ran = here.run(looped(2, edges=edges, on_exhausted="escalate"))
    assert (ran.status, here.log) == ("succeeded", ["draft", "review"] * 2 + ["publish"])
    assert (got(ran, "publish")["version"], got(ran, "publish")["heard"]) == (2, "Not 1.")


@pytest.mark.parametrize("handler", [{}, {"on_exhausted": "escalate"}])
def test_an_exhausted_loop_is_a_failure(here, handler):
    ran = here.run(looped(9, **handler))
    assert (ran.status, here.log) == ("failed", ["draft", "review"] * 3 + [*handler.values()])
    assert "Not 3." in ran.tasks["draft-review"]["summary"]


@pytest.mark.parametrize(("verdict", "status"), [("", "succeeded"), ("passed=False", "failed")])
def test_generator_verifier_roles_loop_for_max_rounds(here, verdict, status):
    flow = workflow(
        node("g", role="generator"),
        node("v", f"log(node); say({verdict})", role="verifier"),
        collaboration={"pattern": "generator_verifier"},
        termination={"max_rounds": 2, "idle_rounds": 1},
    )
    assert (here.run(flow).status, here.log) == (status, [*"gvgv"])


def stopped_at(here, flow, commands, inputs=None, move_to=None):
    """Stop the run while that many-th command is running."""
    cues = Cues()

    def stop():
        cues.wait(ev.ToolStarted, count=commands)
        cues.run.stored.stop()

    threading.Thread(target=stop, daemon=True).start()
    assert here.run(flow, inputs, cues).status == "interrupted"
    with (here.folder / "log").open("a") as log:
        log.write("resumed\n")
    if move_to:
        here.folder = here.folder.rename(move_to)
    return here.finish(Project(here.folder).resume())


def test_a_stop_ends_the_command_and_a_resume_repeats_no_node_or_item(here):
    code = "if given['id'] == 2: wait_for('resumed')\nlog(str(given['id']))"
    flow = workflow(
        node("a", "log(node); say(tasks=[{'id': 1}, {'id': 2}])", to=[state("tasks")]),
        node("b", code, parallelism={"limit": 1}),
        node("c", ECHO, source("state", key="seed")),
    )
    ran = stopped_at(here, flow, 3, {"seed": 7})
    assert (here.log, got(ran, "c")) == (["a", "1", "resumed", "2", "c"], {"payload": 7})


def listing_items(count):
    return node("a", f"say(tasks=[{{'id': n}} for n in range({count})])", to=[state("tasks")])


def test_items_keep_their_inputs_when_the_repository_moves(repo, tmp_path):
    here, code = Place(repo), "wait_for('resumed'); log(str(given['id']))"
    flow = workflow(listing_items(3), node("b", code, parallelism={"limit": 1}))
    ran = stopped_at(here, flow, 2, move_to=tmp_path / "moved")
    assert (ran.status, here.log) == ("succeeded", ["resumed", "0", "1", "2"])


def test_an_item_reads_a_file_as_the_item_before_left_it(here):
    (here.folder / "n").write_text("0")
    code = "n = given['payload']; log(str(n)); open('n', 'w').write(str(n + 1))"
    counter = node("b", code, source("file", path="n"), parallelism={"limit": 1})
    here.run(workflow(listing_items(3), counter))
    assert here.log == ["0", "1", "2"]


def test_the_answer_is_the_nodes_and_not_its_items(here):
    code = "assert given['id'] != 1, 'It broke.'"
    ran = here.run(workflow(listing_items(3), node("b", code, parallelism={"limit": 1})))
    assert ran.report["answer"] == ran.tasks["b"]["summary"]


def test_a_loop_resumes_at_its_round(here):
    ran = stopped_at(here, looped(2, draft=f"if given: wait_for('resumed')\n{DRAFT}"), 3)
    assert here.log == ["draft", "review", "resumed", "draft", "review", "publish"]
    assert got(ran, "publish")["heard"] == "Not 1."


@pytest.mark.parametrize(
    ("flow", "code", "naming"),
    [
        (workflow(node("a"), node("a")), "bad_import", "'a'"),
        (workflow(node("scan"), edges=[("scan", "scna")]), "bad_import", "'scna'.*'scan'"),
        ({**workflow(node("a")), "agents": {}}, "bad_import", "'a_agent'"),
        (workflow(*map(node, "ab"), edges=["ab", "ba"]), "cycle", "`loops`"),
        (workflow(node("a", depend_on=[])), "unknown_key", "'depends_on'"),
        (workflow(node("a", ECHO, source("nowhere"))), "bad_value", "'upstream'"),
        (workflow(node("a"), pattern="evaluator_optimizer"), "bad_import", "`loops`"),
        (workflow(), "bad_value", "graph.nodes"),
    ],
)
def test_a_fault_is_named_with_its_line(here, flow, code, naming):
    with refusal(code, rf"flow.yaml:\d+: .*{naming}"):
        load_flow(here.save(flow))


def test_what_a_task_stores_does_not_grow_with_the_chain(here):
    nodes = [node(f"n{n}", "", source("state", key="k"), to=[state("k")]) for n in range(300)]
    flow = load_flow(here.save(workflow(*nodes)), {})
    assert flow.tasks[-1].needs == ("n298",)


def test_a_repository_cannot_run_a_node_without_trust(repo):
    stage = {"run_dir": ".", "steps": [{"node": "a", "agent": "a", "runs": {"command": ["true"]}}]}
    (repo / "agentflow.yaml").write_text(json.dumps({"agents": {"a": {"agentork": stage}}}))
    with refusal("untrusted", "sandbox"):
        Project(repo).deploy("Do it.")
