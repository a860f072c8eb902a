"""Bad replies and bad providers, as a whole run meets them."""

import json

import pytest

from tests.support.model_server import (
    Raw,
    broken_call,
    call,
    cut,
    dropped,
    empty,
    error_in_200,
    http_error,
    in_order,
    plan,
    say,
)
from tests.support.repos import git
from tests.support.runs import bash, deploy, resume, run_flow, task, write

WRITE = write("a.txt", "the whole text\n")
BAD_REPLIES = {
    "cut call": (cut(write("cut.txt", "x" * 100)), "cut off"),
    "cut call, reported as finished": (cut(write("cut.txt", "x" * 100), "stop"), ""),
    "whole call at the limit": (say(write("cut.txt", "x"), finish="length"), "cut off"),
    "cut text": (say("I will now", finish="length"), "cut off"),
    "call in tags": ('<tool_call>{"name": "write"}</tool_call>', "as text"),
    "call as JSON": ('{"name": "write", "arguments": {"path": "a"}}', "as text"),
    "broken arguments": (broken_call("write", "{path: cut.txt}"), "JSON"),
    "unknown tool": (call("create_file", path="cut.txt"), "no tool named"),
    "empty": (empty(), "empty"),
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("model", ["openai:scripted", "nvidia:scripted"])
@pytest.mark.parametrize(("reply", "told"), BAD_REPLIES.values(), ids=BAD_REPLIES)
def test_a_bad_reply_is_explained_and_never_run(repo, model, reply, told):
    ran = run_flow(repo, [task("a")], {"a": [reply, WRITE, "Done."]}, model=model)
    assert told in ran.asked("a")[1].last
    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "a.txt"])


@pytest.mark.parametrize("name", ["cut call", "call in tags", "cut text"])
def test_three_bad_replies_in_a_row_fail_the_task(repo, name):
    ran = run_flow(repo, [task("a")], {"a": [BAD_REPLIES[name][0]]})
    assert (ran.statuses, len(ran.requests)) == ({"a": "failed"}, 3)


def test_an_answer_may_speak_of_tags(repo):
    answer = "The parser looks for `<tool_call>` and `<blocked>`."
    assert run_flow(repo, [task("a")], {"a": [answer]}).report["answer"] == answer


def test_a_model_that_goes_in_circles_is_warned_and_then_stopped(repo):
    circle = [call("read", path="README.md"), call("grep", pattern="x")]
    ran = run_flow(repo, [task("a")], lambda request: circle[request.turn % 2])
    assert ran.tasks["a"]["code"] == "repeated_calls"
    assert "You keep making" in ran.requests[-1].last
    assert len(ran.requests) < 15


@pytest.mark.slow
def test_running_the_tests_after_each_edit_is_no_circle(repo):
    steps = [step for n in range(8) for step in (write("a", str(n)), bash("cat a"))]
    ran = run_flow(repo, [task("a")], {"a": [*steps, "Done."]})
    assert ran.status == "succeeded"
    assert "You keep making" not in ran.requests[-1].text


def test_rounds_are_bounded_and_the_work_is_kept(repo):
    ran = run_flow(repo, [task("a")], lambda ask: write("a", str(ask.turn)), max_rounds=2)
    assert (ran.statuses, len(ran.requests)) == ({"a": "failed"}, 10)
    assert ran.show("a", ran.tasks["a"]["branch"]) == "9"


def test_a_providers_passing_faults_cost_no_task(repo):
    faults = [http_error(429, retry_after=0), dropped(WRITE), error_in_200()]
    ran = run_flow(repo, [task("a")], in_order(*faults, WRITE, "Done."))
    assert (ran.status, ran.show("a.txt")) == ("succeeded", "the whole text")


def test_a_wrong_key_stops_every_worker_with_one_message(repo):
    tasks = [task(name) for name in "abcdef"]
    ran = run_flow(repo, tasks, lambda _: http_error(401, "Bad key."), count=3)
    assert (ran.status, len(ran.requests) <= 3) == ("interrupted", True)
    assert "AGENTFLOW_API_KEY" in ran.report["reason"]
    assert "failed" not in ran.statuses.values()


@pytest.mark.slow
def test_a_spent_budget_is_a_hard_stop_that_holds_until_it_is_raised(repo):
    script = {
        None: [plan(task("a")), "Done."],
        "a": [*(write("a", str(n)) for n in range(9)), "Ok."],
    }
    stopped = deploy(repo, script, max_tokens=10_000)
    again = resume(repo, script)
    usage = again.report["usage"]
    assert (stopped.status, again.status) == ("interrupted", "interrupted")
    assert usage["input_tokens"] + usage["output_tokens"] <= 10_000
    assert usage["requests"] == len(stopped.requests) + len(again.requests)
    assert resume(repo, script, max_tokens=100_000).status == "succeeded"


@pytest.mark.slow
def test_our_key_is_in_no_prompt_no_stored_file_and_no_commit(repo, tmp_path):
    key = "sk-made-up-0123456789abcdef"
    spelt_out = f"echo {key[:9]}''{key[9:]} > new.cfg"
    worker = [bash(spelt_out), bash("env; cat new.cfg"), f"It is {key}."]
    script = {None: [plan(task("a")), "Done."], "a": [*worker, bash("rm new.cfg; touch ok"), "Ok."]}
    ran = deploy(repo, script, f"Use {key}.", env={"AGENTFLOW_API_KEY": key})
    assert ran.status == "succeeded"
    assert key not in str([request.body for request in ran.requests])
    assert "new.cfg" in ran.asked("a")[3].last
    for path in (tmp_path / "state").rglob("*"):
        assert not path.is_file() or key.encode() not in path.read_bytes(), path
    assert key not in git(repo, "log", "-p", "--all", "--not", "main")


@pytest.mark.parametrize("model", ["openai:scripted", "nvidia:scripted"])
def test_the_calls_of_an_unstreamed_reply_stay_apart(repo, model):
    arguments = [json.dumps({"path": "a", "content": "1"}), {"path": "b", "content": "2"}]
    calls = [{"id": "same", "function": {"name": "write", "arguments": one}} for one in arguments]
    choice = {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
    whole = Raw(200, json.dumps({"choices": [choice]}), {"Content-Type": "application/json"})
    ran = run_flow(repo, [task("a")], {"a": [whole, "Done."]}, model=model)
    assert ran.files() == ["README.md", "a", "b"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize("check", ["true \0", "echo \ud83d"], ids=ascii)
@pytest.mark.parametrize("own", [True, False], ids=["a task's", "the project's"])
def test_a_check_that_no_shell_takes_goes_back_to_the_supervisor(repo, check, own):
    faulty = plan(task("a", check=check)) if own else plan(task("a"), check=check)
    ran = deploy(repo, {None: [faulty, plan(task("a")), "Done."], "a": [WRITE, "Done."]})
    assert "no shell takes" in ran.asked(None)[1].last
    assert ran.status == "succeeded"


def test_no_request_or_report_holds_what_strict_json_refuses(repo):
    worker = ["Half \ud83d <output>NaN</output>", "Half \ud83d"]
    ran = deploy(repo, {None: [plan(task("a", "Do \ud83d")), "Done."], "a": worker})
    assert "not JSON" in ran.asked("a")[1].last
    assert "Half ?" in ran.requests[-1].last
    assert not any("\ud83d" in request.text for request in ran.requests)


def test_an_open_fence_with_endless_blank_lines_is_no_plan(repo):
    ran = deploy(repo, {None: ["```json" + "\n " * 10_000 + "x"], "request": ["Done."]})
    assert ran.statuses == {"request": "answered"}


def test_a_cost_that_leaves_a_model_out_says_so(repo):
    flow = {
        "models": {"priced": {"input_price": 1, "output_price": 1}},
        "agents": {"paid": {"model": "openai:priced"}},
        "tasks": [task("a", agent="paid"), task("b")],
    }
    ran = run_flow(repo, flow, lambda _: "Done.")
    assert ran.report["usage"]["cost"] == ran.tasks["a"]["usage"]["cost"] > 0
    assert "The cost leaves out openai:scripted" in "".join(ran.report["warnings"])


def test_an_outage_that_has_passed_is_reported_to_the_user_and_not_to_the_review(repo):
    outage = in_order(http_error(429, retry_after=0), WRITE)
    ran = deploy(repo, {None: [plan(task("a")), "Done."], "a": [outage, "Done."]})
    assert ran.status == "succeeded"
    assert any(text.startswith("Waiting for") for text in ran.report["warnings"])
    review = ran.asked(None)[-1].text
    assert "Every task so far" in review and "Waiting for" not in review
