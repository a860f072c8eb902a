"""What must outlast a turn: a repair, another role's turn, a review and a resume."""

import pytest

from agentflow.core import events as ev
from agentflow.core.errors import InputError
from tests.engine.test_flows import ECHO, by_role, command, roles
from tests.engine.test_team import look, notices
from tests.support.model_server import call, plan
from tests.support.runs import Cues, bash, deploy, resume, run_flow, task, write

MORE = '<new_tasks>[{"id": "more", "goal": "Do more."}]</new_tasks>'


@pytest.mark.slow
def test_a_repair_keeps_the_new_tasks_and_output_that_it_does_not_restate(repo):
    script = {"a": [f"{MORE}<output>7</output>", write("a", "a"), "Mended."], "more": ["Done."]}
    ran = run_flow(repo, [task("a", check="test -f a")], script)
    assert (ran.statuses, ran.tasks["a"]["output"]) == ({"a": "merged", "more": "answered"}, 7)


def test_new_tasks_that_cannot_be_run_may_be_given_up(repo):
    faulty = '<new_tasks>[{"goal": "Do more.", "needs": ["nothing"]}]</new_tasks>'
    assert run_flow(repo, [task("a")], {"a": [faulty, "Done."]}).statuses == {"a": "answered"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "members"),
    [
        ("handoff", ["triage", "dba"]),
        ("group", ["triage", "dba"]),
        ("loop", {"generate": "triage", "verify": "dba"}),
    ],
)
def test_a_team_of_roles_resumes_at_its_turn_and_keeps_a_members_new_tasks(repo, kind, members):
    cues = Cues()

    def stop(request):
        cues.run.stored.stop()
        return cues.after(ev.RunFinished, None, "Too late.")(request)

    flow = {
        "agents": roles("triage", "dba", team={kind: members}),
        "agent": "dba",
        "tasks": [task("a", agent="team")],
    }
    triage = [write("a", "a"), f"{MORE} <handoff>dba</handoff>"]
    first = run_flow(repo, flow, by_role(triage=triage, dba=[stop]), cues=cues)
    assert first.status == "interrupted"
    second = resume(repo, by_role(dba=["<approve/> <done/>"]))
    assert (second.statuses, len(second.requests)) == ({"a": "merged", "more": "answered"}, 2)


@pytest.mark.slow
def test_a_long_review_sees_the_output_and_leaves_nothing(repo):
    writer = [write("a", "a"), "<output>[41, 42]</output>"]
    script = by_role(writer=writer, critic=[bash("touch stray"), look(1), "<approve/>"])
    flow = {"agents": roles("writer", "critic"), "review": "critic", "iterations": 2}
    ran = run_flow(repo, {**flow, "tasks": [task("a", agent="writer")]}, script)
    assert ran.files() == ["README.md", "a"]
    assert "[41, 42]" in ran.asked(None)[0].last


def sending(cues, answer):
    def reply(request):
        cues.run.stored.send("a", "Use tabs.")
        cues.wait(ev.NotePosted)
        return answer

    return reply


def test_words_sent_during_a_review_go_to_the_author(repo):
    cues = Cues()
    writer = [write("a", "spaces"), "Done.", write("a", "tabs"), "Redone."]
    script = by_role(writer=writer, critic=[sending(cues, look(1)), "<approve/>"])
    flow = {"agents": roles("writer", "critic"), "review": "critic"}
    ran = run_flow(repo, {**flow, "tasks": [task("a", agent="writer")]}, script, cues=cues)
    assert (ran.asked("a")[2].last, ran.show("a")) == ("The user says: Use tabs.", "tabs")


def test_an_attempt_that_had_finished_hears_the_user_before_it_lands(repo):
    cues = Cues()
    give_up = sending(cues, "<blocked>No.</blocked>")

    def begin(request):
        is_second = any(isinstance(event, ev.RoundFinished) for event in cues.events)
        return give_up(request) if is_second else write("a", "spaces")

    script = {"a": [begin, "Done.", write("a", "tabs"), "Redone."]}
    ran = run_flow(repo, [task("a", attempts=2)], script, cues=cues, count=1)
    assert ran.show("a") == "tabs"


def test_words_that_come_too_late_are_reported(repo, tmp_path):
    cues = Cues()

    def send_then_let_the_check_end(request):
        sending(cues, None)(request)
        (tmp_path / "go").touch()
        return "Done."

    script = {
        "a": [write("a", "a"), "Done."],
        "b": [cues.after(ev.TaskQueued, "a", send_then_let_the_check_end)],
    }
    check = f"until test -f {tmp_path}/go; do sleep 0.05; done"
    how = {"cues": cues, "check": check, "sandbox": {"enabled": False}}
    ran = run_flow(repo, [task("a"), task("b")], script, **how)
    assert any("too late" in text and "Use tabs." in text for text in ran.report["warnings"])


@pytest.mark.slow
def test_what_was_read_before_a_resume_is_still_watched(repo):
    cues = Cues()

    def stop(request):
        cues.run.stored.stop()
        return cues.after(ev.RunFinished, None, "Too late.")(request)

    read = call("read", path="README.md")
    script = {"a": [cues.after(ev.RunFinished, None, "Too late.")], "reader": [read, stop]}
    run_flow(repo, [task("a"), task("reader")], script, cues=cues, iterations=1)
    cues = Cues()
    script = {
        "a": [cues.after(ev.ModelStarted, "reader", write("README.md", "New\n")), "Done."],
        "reader": [read, cues.after(ev.TaskFinished, "a", look(1)), "Done."],
    }
    assert [name for name, _ in notices(resume(repo, script, cues=cues), "merged")] == ["reader"]


@pytest.mark.slow
def test_an_approval_shows_the_goal_as_it_will_be_given(repo):
    tasks = [
        command("pick", "echo orders"),
        task("drop", "Drop {{ tasks.pick }}.", needs=["pick"], approval=True),
    ]
    ran = run_flow(repo, tasks, approval_timeout=0.01)
    assert ran.report["declined"] == ["Start task drop: Drop orders."]


def test_an_approval_does_not_cover_the_supervisors_next_use_of_the_id(repo):
    class Approving(Cues):
        def __call__(self, event):
            if isinstance(event, ev.ApprovalAsked):
                self.run.stored.approve("Count" in event.subject)

    plans = [plan(task("a", goal, agent="dba")) for goal in ("Count the rows.", "Drop the table.")]
    script = {None: [*plans, "Done."], "a": ["<blocked>No.</blocked>"]}
    ran = deploy(repo, script, cues=Approving(), agents={"dba": {"approval": True}})
    assert (ran.report["declined"], len(ran.asked("a"))) == (["Start task a: Drop the table."], 1)


@pytest.mark.slow
def test_a_fan_out_that_may_fail_passes_on_the_results_that_it_has(repo):
    only_good = 'grep -q \'"input": "good"\' {input_file} && echo fine'
    tasks = [
        command("each", only_good, for_each="inputs.items", on_error="continue"),
        {"id": "use", "command": ECHO, "needs": ["each"], "input": "{{ tasks.each.results }}"},
    ]
    ran = run_flow(repo, tasks, inputs={"items": ["bad", "good"]})
    assert (ran.status, ran.tasks["use"]["output"]) == ("failed", [None, "fine"])


@pytest.mark.slow
def test_a_fan_out_is_approved_once_and_each_part_has_its_check_and_attempts(repo):
    cues = Cues()

    def approve(request):
        cues.wait(ev.ApprovalAsked)
        with pytest.raises(InputError):  # No worker would hear it.
            cues.run.stored.send("each", "Use tabs.")
        cues.run.stored.approve()
        return "Done."

    each = task("each", for_each="inputs.items", approval=True, attempts=2, check="true")
    script = {"user": [approve], "each-1": ["Done."], "each-2": ["Done."]}
    ran = run_flow(repo, [each, task("user")], script, {"items": [1, 2]}, cues=cues)
    assert (ran.status, len(ran.of_type(ev.ApprovalAsked))) == ("succeeded", 1)
    checked = [event.task for event in ran.of_type(ev.CheckStarted) if event.kind == "task"]
    assert sorted(checked) == ["each-1", "each-1", "each-2", "each-2"]


def test_new_tasks_in_place_have_no_more_power_than_the_role_that_asked(repo):
    more = '<new_tasks>[{"id": "more", "goal": "Do more.", "check": "touch b"}]</new_tasks>'
    tasks = [task("a", agent="scout", in_place=True)]
    flow = {"agents": {"scout": {"tools": ["read"]}}, "tasks": tasks}
    ran = run_flow(repo, flow, {"a": [more], "more": ["Done."]})
    assert (ran.asked("more")[0].tools, (repo / "b").exists()) == (["read"], False)


@pytest.mark.slow
@pytest.mark.parametrize("calls", [1, 3], ids=["untold", "told"])
def test_a_merge_before_a_resume_is_told_once(repo, calls):
    cues = Cues()

    def stop(request):
        cues.wait(ev.TaskFinished, "a")
        cues.run.stored.stop()
        return cues.after(ev.RunFinished, None, "Too late.")(request)

    # Its own change conflicts, so its worktree cannot catch up.
    reader = [write("README.md", "Mine\n"), cues.after(ev.TaskFinished, "a", look(1)), look(2)]
    script = {
        "a": [cues.after(ev.RoundFinished, "reader", write("README.md", "New\n")), "Done."],
        "reader": [*reader[:calls], stop],
    }
    run_flow(repo, [task("a"), task("reader")], script, cues=cues, iterations=1)
    ran = resume(repo, {"reader": ["<blocked>No.</blocked>"]})
    assert ran.requests[0].text.count("Task a has merged") == 1
