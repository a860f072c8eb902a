"""Plans that a person wrote: data, fan-out, errors, roles and approvals."""

import sys

import pytest

from agentflow.core import events as ev
from agentflow.core.commands import Answer
from tests.engine.test_questions import Answering
from tests.support.model_server import plan
from tests.support.runs import Cues, bash, deploy, resume, run_flow, task, write

ECHO_INPUT = "import json, sys; print(json.dumps(json.load(open(sys.argv[1]))['input']))"
ECHO = [sys.executable, "-c", ECHO_INPUT, "{input_file}"]


def command(name, line, **fields):
    return {"id": name, "command": ["sh", "-c", line], **fields}


@pytest.mark.slow
def test_a_flow_of_commands_needs_no_model_and_passes_commits(repo):
    tasks = [command("a", "echo a > a"), command("b", "cp a b", needs=["a"])]
    ran = run_flow(repo, tasks, env={"AGENTFLOW_MODEL": "", "AGENTFLOW_BASE_URL": ""})
    assert (ran.status, ran.show("b"), ran.requests) == ("succeeded", "a", [])


def test_tasks_in_place_need_no_repository(tmp_path):
    (folder := tmp_path / "plain").mkdir()
    ran = run_flow(folder, [command("a", "echo here > a; echo said", in_place=True)])
    assert (ran.status, ran.report["branch"], ran.report["answer"]) == ("succeeded", None, "said")
    assert (folder / "a").read_text() == "here\n"


@pytest.mark.slow
def test_inputs_and_outputs_flow_as_json_and_stay_text(repo):
    flow = {
        "inputs": {"who": {"type": "string"}},
        "tasks": [
            task("ask", "Greet {{ inputs.who }}."),
            {"id": "use", "command": ECHO, "needs": ["ask"], "input": {"n": "{{ tasks.ask.n }}"}},
        ],
    }
    who = "$(touch x) {{ tasks.ask }}"
    ran = run_flow(repo, flow, {"ask": ['Hi. <output>{"n": [1]}</output>']}, {"who": who})
    assert ran.asked("ask")[0].last.startswith(f"Task ask: Greet {who}.")
    assert ran.tasks["use"]["output"] == {"n": [1]}


@pytest.mark.slow
@pytest.mark.parametrize("items", [[], [{"k": 1}], ["x", "y", "z", "w"]])
def test_a_fan_out_keeps_its_limit_and_the_order_of_its_results(repo, items):
    each = {"id": "each", "command": ECHO, "for_each": "inputs.items", "limit": 2}
    ran = run_flow(
        repo, {"inputs": {"items": {"type": "list"}}, "tasks": [each]}, None, {"items": items}
    )
    assert (ran.status, ran.tasks["each"]["output"]) == ("succeeded", {"results": items})
    running = 0
    for event in ran.of_type(ev.ToolStarted | ev.ToolFinished):
        running += 1 if isinstance(event, ev.ToolStarted) else -1
        assert running <= 2


@pytest.mark.slow
@pytest.mark.parametrize(("on_error", "after"), [("stop", "skipped"), ("continue", "answered")])
def test_a_failure_fails_the_run_and_spares_the_other_branch(repo, on_error, after):
    tasks = [
        command("bad", "echo why >&2; exit 3", on_error=on_error),
        command("after", "true", needs=["bad"]),
        command("aside", "true"),
    ]
    ran = run_flow(repo, tasks)
    assert ran.statuses == {"bad": "failed", "after": after, "aside": "answered"}
    assert (ran.status, "why" in ran.tasks["bad"]["summary"]) == ("failed", True)


@pytest.mark.parametrize(("retries", "status"), [(1, "failed"), (2, "succeeded")])
def test_retries_are_bounded(repo, retries, status):
    third_time = "echo >> tries; test $(wc -l < tries) = 3"
    flaky = command("a", third_time, in_place=True, on_error="retry", retries=retries)
    assert run_flow(repo, [flaky]).status == status
    assert len((repo / "tries").read_text()) == retries + 1


def test_fail_fast_cancels_the_others_and_keeps_their_work(repo):
    cues = Cues()
    script = {
        "bad": [cues.after(ev.ToolStarted, "slow", "<blocked>No.</blocked>", count=2)],
        "slow": [write("half", "half"), bash("sleep 600")],
    }
    ran = run_flow(repo, [task("bad"), task("slow")], script, cues=cues, fail_fast=True)
    assert (ran.status, ran.statuses) == ("failed", {"bad": "failed", "slow": "skipped"})
    assert ran.show("half", ran.tasks["slow"]["branch"]) == "half"


def by_role(**replies):
    """Each role's prompt is its name in capitals."""

    def script(request):
        (role,) = [name for name in replies if name.upper() in request.messages[0]["content"]]
        return replies[role][min(request.turn, len(replies[role]) - 1)]

    return script


def roles(*names, **others):
    return {**{name: {"prompt": name.upper()} for name in names}, **others}


def test_a_role_has_its_own_prompt_model_tools_and_limits(repo):
    scout = {"description": "Only looks.", "prompt": "SCOUT", "model": "openai:small"}
    ran = deploy(
        repo,
        {None: [plan(task("a", agent="scout")), "Done."], "a": [write("a", "a")]},
        agents={"scout": {**scout, "tools": ["read"], "iterations": 2, "max_rounds": 1}},
        supervisor={"model": "openai:large", "prompt": "Plan small."},
        guardrails=[{"excuse": "It is late.", "rebuttal": "Finish anyway."}],
    )
    planning, (first, _) = ran.requests[0], ran.asked("a")
    assert (planning.body["model"], first.body["model"], first.tools) == (
        "large",
        "small",
        ["read"],
    )
    assert "- scout: Only looks." in planning.text
    assert "Plan small." in planning.text
    assert all("Finish anyway." in request.text for request in ran.requests)
    assert (ran.statuses, ran.commits()) == ({"a": "failed"}, [])


WRITER = [write("a", "first draft"), "Done.", write("a", "second draft"), "Redone."]


def test_a_reviewer_sends_a_change_back_before_it_merges(repo):
    script = by_role(writer=WRITER, critic=["<revise>Too rough.</revise>", "<approve/>"])
    flow = {"agents": roles("writer", "critic"), "review": "critic"}
    ran = run_flow(repo, {**flow, "tasks": [task("a", agent="writer")]}, script)
    review = ran.asked(None)[0]
    assert ("+first draft" in review.last, "write" in review.tools) == (True, False)
    assert "Too rough." in ran.asked("a")[2].last
    assert (ran.status, ran.show("a")) == ("succeeded", "second draft")


@pytest.mark.slow
@pytest.mark.parametrize(("wanted", "status"), [("second", "merged"), ("third", "failed")])
def test_generate_and_verify_gives_feedback_and_has_a_bound(repo, wanted, status):
    agents = roles(
        "writer",
        tester={"command": ["sh", "-c", f"echo Wanted {wanted}.; grep -q {wanted} a"]},
        both={"loop": {"generate": "writer", "verify": "tester"}, "max_turns": 2},
    )
    ran = run_flow(repo, {"agents": agents, "tasks": [task("a", agent="both")]}, {"a": WRITER})
    assert f"Wanted {wanted}." in ran.asked("a")[2].last
    assert ran.statuses == {"a": status}


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("kind", "first", "second", "status"),
    [
        ("handoff", "Over to you. <handoff>dba</handoff>", "Finished.", "merged"),
        ("handoff", "Over to you. <handoff>dba</handoff>", "<handoff>triage</handoff>", "failed"),
        ("group", "Over to you.", "Finished. <done/>", "merged"),
        ("group", "Over to you.", "Not yet.", "failed"),
    ],
)
def test_roles_take_turns_within_a_bound(repo, kind, first, second, status):
    agents = roles("triage", "dba", team={kind: ["triage", "dba"], "max_turns": 4})
    script = by_role(triage=[first], dba=[write("a", "a"), second])
    ran = run_flow(repo, {"agents": agents, "tasks": [task("a", agent="team")]}, script)
    assert "triage said:\nOver to you." in ran.requests[1].last
    assert ran.statuses == {"a": status}


def answering(cues, granted):
    def reply(request):
        cues.wait(ev.ApprovalAsked)
        cues.run.stored.approve(granted)
        return "I went on meanwhile."

    return reply


@pytest.mark.parametrize(("granted", "status"), [(True, "answered"), (False, "failed")])
def test_an_approval_pauses_only_its_own_task(repo, granted, status):
    cues = Cues()
    script = {"risky": ["Done."], "other": [answering(cues, granted)]}
    tasks = [task("risky", "Drop the table.", approval=True), task("other")]
    ran = run_flow(repo, tasks, script, cues=cues, count=1)
    assert ran.statuses == {"risky": status, "other": "answered"}
    assert ("Drop the table." in ran.report["answer"]) is not granted


def test_silence_declines_a_tool_call_and_the_answer_says_so(repo):
    script = {"a": [bash("touch a"), "I could not."]}
    ran = run_flow(
        repo, [task("a")], script, tools={"bash": {"approval": True}}, approval_timeout=0.2
    )
    assert "declined" in ran.requests[1].last
    assert ("touch a" in ran.report["answer"], ran.commits()) == (True, [])


def test_a_declined_plan_starts_no_work(repo):
    ran = deploy(repo, {None: [plan(task("a"))]}, review_plan=True, cues=Answering(Answer()))
    assert (ran.status, ran.tasks, len(ran.requests)) == ("failed", {}, 1)
    assert "- a: Do a." in ran.report["declined"][0]


@pytest.mark.slow
def test_a_pending_approval_survives_a_resume(repo):
    cues = Cues()

    def stop(request):
        cues.wait(ev.ApprovalAsked)
        cues.run.stored.stop()
        return "Stopped it."

    script = {"a": [bash("touch a"), "Done."], "stopper": [stop]}
    tasks = [task("a"), task("stopper")]
    first = run_flow(repo, tasks, script, cues=cues, tools={"bash": {"approval": True}})
    assert (first.status, len(first.report["approvals"])) == ("interrupted", 1)
    cues.run.stored.approve()
    second = resume(repo, {**script, "stopper": ["Done."]})
    assert (second.status, "a" in second.files(), len(second.asked("a"))) == ("succeeded", True, 1)
