"""Agents ask the user, and the user edits the plan or adds to the request."""

import pytest

from agentflow import Project
from agentflow.core import events as ev
from agentflow.core.commands import Answer, Stop
from tests.cli.terminal import Terminal
from tests.engine.test_questions import Answering
from tests.support.cli import agentflow
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, call, http_error, plan, say
from tests.support.repos import write_program
from tests.support.runs import Cues, bash, deploy, resume, run_flow, task, write

ASK = call("ask", question="Is a KB 1,024 bytes?", assumption="It is 1,000.")
ASKS = {"a": [ASK, write("a", "a"), "Done."], "b": [write("b", "b"), "Done."]}
ASSUMED = [{"task": "a", "question": "Is a KB 1,024 bytes?", "assumption": "It is 1,000."}]


def test_a_waiting_task_gives_up_its_slot_and_the_others_hear_the_answer(repo):
    class AnswersOnceBHasMerged(Cues):
        def __call__(self, event):
            super().__call__(event)
            if isinstance(event, ev.TaskFinished) and event.task == "b":
                assert self.run.stored.report()["approvals"][0]["assumption"] == "It is 1,000."
                self.run.stored.answer("yes")

    tasks = [task("a"), task("b"), task("c", needs=["a"])]
    cues = AnswersOnceBHasMerged()
    ran = run_flow(repo, tasks, {**ASKS, "c": ["Looked."]}, cues=cues, count=1, ask=True)

    assert (ran.log(), ran.report["assumptions"]) == (["b", "a"], [])
    assert "The user says: yes" in ran.asked("a")[1].text
    assert '1,024 bytes?", the user answered: yes' in ran.asked("c")[0].text


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"ask": True, "approval_timeout": 0.05}])
def test_with_no_answer_it_goes_on_and_the_report_lists_the_assumption(repo, settings):
    ran = run_flow(repo, [task("a")], ASKS, **settings)
    assert (ran.status, ran.report["assumptions"]) == ("succeeded", ASSUMED)
    assert (ran.report["approvals"], ran.report["declined"]) == ([], [])
    assert "Go on with your assumption" in ran.asked("a")[1].last
    assert "It assumed: It is 1,000." in agentflow(repo, "status", ran.report["run"]).stdout


@pytest.mark.slow
def test_an_answer_outlasts_two_interruptions(repo):
    assert run_flow(repo, [task("a")], ASKS, cues=Answering(Stop()), ask=True).report["approvals"]
    assert "waits for you" in agentflow(repo, "status").stdout
    assert agentflow(repo, "answer", "1,024").returncode == 0
    assert resume(repo, {"a": [ASK, http_error(401)]}).status == "interrupted"

    ran = resume(repo, ASKS)

    assert (ran.status, len(ran.of_type(ev.ApprovalAnswered))) == ("succeeded", 1)
    assert "The user says: 1,024" in ran.requests[0].text


@pytest.mark.slow
def test_the_supervisors_answer_reaches_the_workers_and_a_plan_that_starts_again(repo):
    cues = Answering(Answer(text="It is 1,024."))
    assert deploy(repo, {None: [ASK, http_error(401)]}, cues=cues, ask=True).status == "interrupted"

    ran = resume(repo, {None: [plan(task("b")), "Done."], **ASKS})

    assert all("It is 1,024." in ran.asked(name)[0].text for name in (None, "b"))


@pytest.mark.slow
def test_a_plan_that_nobody_answers_can_be_resumed_and_shows_all_that_it_holds(repo):
    proposed = plan(task("b", files=["b"], check="test -s b"), check="true", notes="Use tabs.")
    script = {None: [proposed, "Done."], **ASKS}

    ran = deploy(repo, script, review_plan=True, approval_timeout=0.05)

    assert (ran.status, ran.report["code"]) == ("interrupted", "plan_unanswered")
    (question,) = ran.report["approvals"]
    for part in ("files: b", "check: test -s b", "Check: true", "Notes: Use tabs."):
        assert part in question["subject"]
    ran = resume(repo, script, cues=Answering(Answer(granted=True)), approval_timeout=60)
    assert (ran.status, ran.report["declined"], len(ran.asked(None))) == ("succeeded", [], 1)


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("text", "needs_the_model"),
    [
        ("tasks:\n- {id: b, goal: 'Close #4'}\nnotes: |\n  # Names\n  Use tabs.", False),
        ("tasks:\n- {id: b, goal: Do b.}  # And keep it small.", True),
        ("tasks:\n- {id: b, goal: Do b., needs: [b]}", True),
        ("tasks:\n- {id: b, goal: Do b., in_place: true}", True),
        ("tasks: only b, please", True),
    ],
)
def test_an_edited_plan_is_taken_as_it_is_unless_a_model_must_read_it(repo, text, needs_the_model):
    script = {None: [plan(task("a")), *[plan(task("b"))] * needs_the_model, "Done."], **ASKS}
    cues = Answering(Answer(text=text), Answer(granted=True))

    ran = deploy(repo, script, cues=cues, review_plan=True)

    assert (ran.statuses, len(ran.asked(None))) == ({"b": "merged"}, 2 + needs_the_model)
    assert text in ran.asked(None)[1].text


@pytest.mark.slow
def test_on_a_terminal_the_user_edits_the_plan_and_is_asked(repo, tmp_path):
    write_program(tmp_path / "my editor", """sed -i 's/Do a./Count in KB./' "$2\"""")
    env = {"EDITOR": f"'{tmp_path}/my editor' --wait", "VISUAL": ""}
    words = ("deploy", "-t", "Go.", "--review-plan")
    with (
        ModelServer(by_task({None: [plan(task("a")), "Done."], **ASKS})) as server,
        Terminal(repo, *words, env=server.env | env) as terminal,
    ):
        terminal.expect("Approve the plan? [y/N]")
        assert b"\a" in terminal.raw
        terminal.type("e\n")
        terminal.expect("- a: Count in KB.\nTo change it")
        terminal.type("y\n")
        terminal.expect("Your answer:")
        terminal.type("1,024\n")
        assert terminal.finish() == 0
    asked = [request for request in server.requests if request.task == "a"]
    assert "Task a: Count in KB." in asked[0].text and "The user says: 1,024" in asked[1].text


@pytest.mark.slow
def test_a_saved_plan_keeps_its_notes(repo):
    with ModelServer(by_task({None: [plan(task("b"), notes="Use {{ tabs }}.")], **ASKS})) as server:
        words = ("deploy", "-t", "Go.", "--dry-run", "--save", "../plan.yaml")
        assert agentflow(repo, *words, env=server.env).returncode == 0
        assert agentflow(repo, "run", "../plan.yaml", env=server.env).returncode == 0
    assert "Use {{ tabs }}." in server.requests[1].text


@pytest.mark.slow
@pytest.mark.parametrize("moment", [ev.TaskStarted, ev.ReviewFinished])
def test_the_supervisor_plans_for_what_is_added_however_late(repo, moment):
    cues = Cues()

    def add(request):
        assert agentflow(repo, "send", cues.run.id, "supervisor", "Also b.").returncode == 0
        cues.wait(ev.NotePosted)
        return "Done."

    def review(request):
        if "Also b." in request.last:
            return plan(task("b"))
        return "Both." if cues.run.state.additions else add(request)

    first = add if moment is ev.TaskStarted else "Done."
    script = {None: [plan(task("a")), review], **ASKS, "a": [write("a", "a"), first]}
    ran = deploy(repo, script, cues=cues)

    assert (ran.log(), ran.report["answer"], ran.report["warnings"]) == (["a", "b"], "Both.", [])
    assert "Also b." in ran.asked("b")[0].text and "Also b." not in ran.asked("a")[-1].text


def test_a_flow_has_no_supervisor_to_send_to(repo):
    def send(request):
        with refusal("unknown_task", "no supervisor"):
            Project(repo).runs.find().send("supervisor", "More.")
        return "Done."

    assert run_flow(repo, [task("a")], {"a": [send]}).status == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize("first", ["approval", "ask"])
def test_a_cut_call_does_not_run_after_a_resume(repo, first):
    waits = bash("true") if first == "approval" else call("ask", question="Which?", assumption="A.")
    reply = say([waits, write("cut.txt", "Half")], finish="length")
    script = {None: [plan(task("a")), "Done."], "a": [reply, write("a.txt", "a"), "Done."]}
    how = {"tools": {"bash": {"approval": True}}, "check": False, "ask": True}
    assert deploy(repo, script, cues=Answering(Stop()), **how).status == "interrupted"
    answer = Answer(granted=True) if first == "approval" else Answer(text="A.")
    ran = resume(repo, script, cues=Answering(answer))
    assert ran.status == "succeeded"
    assert "cut.txt" not in ran.files()
