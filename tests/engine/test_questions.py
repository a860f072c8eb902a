"""An answer in words goes to whoever asked."""

import json

from agentflow import Project
from agentflow.core import events as ev
from agentflow.core.commands import Answer, Stop
from tests.support.cli import agentflow
from tests.support.model_server import plan
from tests.support.runs import Cues, bash, deploy, resume, run_flow, task, write


class Answering(Cues):
    """Sends the next of these commands each time that a question is asked."""

    def __init__(self, *commands):
        super().__init__()
        self._commands = iter(commands)

    def __call__(self, event):
        super().__call__(event)
        if isinstance(event, ev.ApprovalAsked):
            self.run.stored.submit(next(self._commands))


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
