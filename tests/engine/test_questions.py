"""An answer in words goes to whoever asked."""

import json

import pytest

from agentflow import Project
from agentflow.core import events as ev
from agentflow.core.commands import Answer, Stop
from tests.cli.terminal import Terminal
from tests.support.cli import agentflow
from tests.support.model_server import ModelServer, by_task, plan
from tests.support.runs import Cues, bash, deploy, resume, run_flow, task, write


class Answering(Cues):
    """Sends the next of these commands each time that a question is asked. None sends nothing."""

    def __init__(self, *commands):
        super().__init__()
        self._commands = iter(commands)

    def __call__(self, event):
        super().__call__(event)
        if isinstance(event, ev.ApprovalAsked) and (command := next(self._commands)):
            self.run.stored.submit(command)


@pytest.mark.slow
def test_words_have_the_supervisor_revise_its_plan_as_often_as_it_takes(repo):
    plans = [plan(task(f"draft{number}")) for number in range(5)]
    script = {
        None: [*plans, plan(task("a")), plan(task("b")), "Done."],
        "a": [write("a", "a"), "Done."],
        "b": [write("b", "b"), "Done."],
    }
    words = [Answer(text=f"Not draft{number}, $please.") for number in range(5)]
    cues = Answering(*words, Answer(granted=True), Answer(granted=True))

    ran = deploy(repo, script, cues=cues, review_plan=True)

    assert (ran.status, ran.statuses) == ("succeeded", {"a": "merged", "b": "merged"})
    assert (ran.report["declined"], ran.report["answer"]) == ([], "Done.")
    for answer, request in zip(words, ran.asked(None)[1:], strict=False):
        assert answer.text in request.last


@pytest.mark.slow
def test_the_answer_command_revises_the_plan_of_a_stopped_run(repo):
    script = {None: [plan(task("old")), plan(task("new")), "Done."], "new": ["Looked."]}
    assert deploy(repo, script, cues=Answering(Stop()), review_plan=True).status == "interrupted"

    assert agentflow(repo, "answer", "Call it new.").returncode == 0
    (question,) = resume(repo, script, cues=Answering(Stop())).report["approvals"]
    assert "- new:" in question["subject"]
    Project(repo).runs.find().approve()
    ran = resume(repo, script, cues=Cues())

    assert (ran.status, ran.statuses) == ("succeeded", {"new": "answered"})
    (review,) = ran.asked(None)
    assert json.dumps(review.messages).count("Call it new.") == 1


def test_words_about_a_tool_call_are_its_result_and_it_does_not_run(repo):
    script = {"a": [bash("touch made"), "Done."]}
    cues = Answering(Answer(granted=True, text="Use make instead."))

    ran = run_flow(repo, [task("a")], script, cues=cues, tools={"bash": {"approval": True}})

    assert (ran.statuses, ran.of_type(ev.ToolFinished)[0].code) == ({"a": "answered"}, "declined")
    assert "Use make instead." in ran.asked("a")[1].last


def test_words_about_a_task_reach_the_supervisor_which_can_plan_it_anew(repo):
    first, second = (task("a", goal, agent="dba") for goal in ("Drop it.", "Rename it."))
    script = {None: [plan(first), plan(second), "Done."], "a": ["Renamed."]}
    cues = Answering(Answer(text="Only rename it."), Answer(granted=True))

    ran = deploy(repo, script, cues=cues, agents={"dba": {"approval": True}})

    assert "Only rename it." in ran.asked(None)[1].last
    assert (ran.status, len(ran.asked("a"))) == ("succeeded", 1)


def test_words_do_not_approve_a_flow(repo):
    ran = run_flow(repo, [task("a")], cues=Answering(Answer(text="Skip a.")), review_plan=True)
    assert (ran.status, ran.report["code"], ran.requests) == ("failed", "declined", [])
    assert "Skip a." in ran.report["reason"]


def test_a_task_that_is_planned_again_after_words_asks_again(repo):
    guarded = task("a", agent="dba")
    script = {
        None: [plan(guarded), plan(task("b"), {**guarded, "needs": ["b"]}), "Done."],
        "a": ["Dropped."],
        "b": ["Backed up."],
    }
    cues = Answering(Answer(text="Take a backup first."), Answer(granted=True))

    ran = deploy(repo, script, cues=cues, agents={"dba": {"approval": True}})

    assert (ran.status, ran.statuses) == ("succeeded", {"a": "answered", "b": "answered"})


def test_a_cancelled_tasks_question_is_withdrawn_and_asked_again_when_it_returns(repo):
    cues = Answering(None, Answer(granted=True))
    replies = iter(["<blocked>No.</blocked>", "Fine."])
    script = {
        None: [plan(task("guarded", agent="dba"), task("bad")), plan(task("bad")), "Done."],
        "bad": [cues.after(ev.ApprovalAsked, "guarded", lambda _: next(replies))],
        "guarded": ["Done."],
    }

    ran = deploy(repo, script, cues=cues, fail_fast=True, agents={"dba": {"approval": True}})

    answers = [(one.withdrawn, one.granted) for one in ran.of_type(ev.ApprovalAnswered)]
    assert answers == [(True, False), (False, True)]
    assert (ran.statuses["guarded"], ran.report["declined"]) == ("answered", [])


@pytest.mark.slow
@pytest.mark.parametrize("replies", [["I will revise it."], [""] * 3])
def test_merged_work_gets_its_verdict_when_a_later_plan_is_sent_back_in_vain(repo, replies):
    script = {None: [plan(task("a")), plan(task("extra")), *replies], "a": [write("a", "a"), "Ok."]}
    cues = Answering(Answer(granted=True), Answer(text="Make it smaller."))

    ran = deploy(repo, script, cues=cues, review_plan=True, check="test -f a")

    assert (ran.status, ran.report["verified"], list(ran.tasks)) == ("succeeded", True, ["a"])
    assert "extra" in ran.report["warnings"][-1]


@pytest.mark.slow
def test_the_answer_command_takes_a_bare_yes_as_one_and_no_id_as_words(repo):
    script = {None: [plan(task("a")), "Done."], "a": ["Looked."]}
    run = deploy(repo, script, cues=Answering(Stop()), review_plan=True).report["run"]

    for name in (run, run[:15], run[-4:]):
        assert "[bad_usage]" in agentflow(repo, "answer", name).stderr
    assert agentflow(repo, "answer", "Yes.").returncode == 0

    assert resume(repo, script, cues=Cues()).statuses == {"a": "answered"}


@pytest.mark.slow
def test_words_at_the_terminals_prompt_revise_the_plan(repo):
    script = {None: [plan(task("old")), plan(task("new")), "Done."], "new": ["Looked."]}
    with (
        ModelServer(by_task(script)) as server,
        Terminal(repo, "deploy", "-t", "Look.", "--review-plan", env=server.env) as terminal,
    ):
        terminal.expect("[y/N]")
        terminal.type("Call it new.\n")
        terminal.expect("Do new.")
        assert agentflow(repo, "approve").returncode == 0
        assert terminal.finish() == 0
    assert "Call it new." in server.requests[1].last
