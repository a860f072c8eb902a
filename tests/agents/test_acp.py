"""An ACP agent as a member of the team. The agent is a small one of ours, with a scripted model."""

import json
import os
from pathlib import Path

import psutil
import pytest

from agentflow import Project
from agentflow.agents.acp import tool_server
from agentflow.core import events as ev
from agentflow.core.commands import Answer, Send, Stop
from tests.agents.roles import (
    is_running,
    own_write,
    programs_left,
    python,
    results,
    run_one,
    scripted,
    sessions,
)
from tests.support.cli import agentflow, start
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, by_task, call, plan, say
from tests.support.repos import commit_files, git
from tests.support.runs import (
    Cues,
    bash,
    deploy,
    resume,
    retry,
    run_flow,
    run_scripted,
    task,
    write,
)
from tests.support.waiting import until

PNG = bytes.fromhex("89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489")


@pytest.mark.slow_after_first
@pytest.mark.parametrize("options", [(), ("--stdio", "--no-load")])
def test_it_runs_the_tests_and_is_repaired_in_one_session(repo, options):
    commit_files(repo, {"CLAUDE.md": "Greet in lower case.\n"})
    turns = [own_write("hi.txt", "helo"), bash("cat hi.txt"), "I wrote it."]
    turns += [write("hi.txt", "hello"), "Mended.<commit>Greet people</commit>"]
    ran = run_one(repo, turns, scripted(*options), {"check": "grep hello hi.txt"})
    first, *_, last = ran.requests
    assert (ran.status, ran.show("hi.txt"), ran.log("%s")) == (
        "succeeded",
        "hello",
        ["Greet people"],
    )
    assert first.text.startswith("Task a: Do a.") and "Greet in lower case." in first.text
    assert {"bash", "install", "note", "ask", "read", "edit"} <= {*first.tools}
    assert results(last)[1].startswith("helo\n")
    assert "its own check fails" in last.text and last.text.count("Task a:") == 1
    assert len(sessions(ran.requests)) == 1
    assert not programs_left() and not [*(repo.parent / "state").rglob("*.agents")]


@pytest.mark.slow
def test_its_words_calls_and_usage_are_ordinary_events(repo):
    turns = [say(["I look.", own_write("a")], usage=(100, 10)), say(bash("ls"), usage=(200, 20))]
    ran = run_one(repo, [*turns, say("Done.", usage=(300, 30))])
    assert [one.text for one in ran.of_type(ev.ModelReplied) if one.text] == ["I look.", "Done."]
    started, finished = ran.of_type(ev.ToolStarted), ran.of_type(ev.ToolFinished)
    assert [(one.name, one.brief) for one in started] == [("edit", "Write a"), ("bash", "ls")]
    assert [(one.call, one.failed) for one in finished] == [(one.call, False) for one in started]
    usage = ran.tasks["a"]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"], usage["cost"]) == (600, 60, 0.75)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "shown"), [((), True), (("--no-images",), False)])
def test_its_first_prompt_holds_the_images_if_it_takes_any(repo, options, shown):
    (picture := repo.parent / "shot.png").write_bytes(PNG)
    (flow := repo.parent / "flow.yaml").write_text(json.dumps({"tasks": [task("a")]}))
    ran = run_scripted(
        repo,
        {"a": ["Seen."]},
        lambda project: project.run(flow, images=[picture]),
        agent="own",
        agents={"own": scripted(*options)},
    )
    kinds = [block["type"] for block in ran.requests[0].messages[0]["content"]]
    assert kinds == ["text", "image"][: 1 + shown]
    assert any("cannot see an image" in text for text in ran.report["warnings"]) != shown


@pytest.mark.slow
def test_it_hears_of_notes_collisions_and_the_user_in_its_tools_results(repo):
    commit_files(repo, {"shared.txt": "old\n"})
    cues = Cues()

    def tell(_):
        cues.run.stored.submit(Send(task="a", text="Keep it short."))
        cues.wait(ev.NotePosted, count=2)
        return bash("true")

    blocked = "<blocked>It is enough.</blocked>"
    script = {
        "a": [own_write("shared.txt", "a\n"), cues.after(ev.NotePosted, "b", tell), blocked],
        "b": [
            write("shared.txt", "b\n"),
            call("note", text="I named it b."),
            cues.after(ev.TaskFinished, "a", "Done."),
        ],
    }
    tasks = [task("a", agent="own"), task("b")]
    ran = run_flow(repo, tasks, script, agents={"own": scripted()}, cues=cues)
    heard = results(ran.asked("a")[-1])[-1]
    assert all(news in heard for news in ("I named it b.", "Keep it short.", "shared.txt"))


@pytest.mark.slow
def test_a_call_that_outlasts_the_clients_patience_is_waited_for(repo, monkeypatch):
    monkeypatch.setattr(tool_server, "ANSWER_SECONDS", 0.05)
    cues = Cues()

    def script(request):
        if not request.turn:
            return call("ask", question="Which?", assumption="This.")
        if "still running" not in request.last:
            return request.last
        if request.turn == 2:
            asked = cues.wait(ev.ApprovalAsked)
            cues.run.stored.submit(Answer(approval=asked.approval, text="That."))
        return call("wait", call=request.last.split('"')[3])

    ran = run_one(repo, script, cues=cues, ask=True)
    assert ran.tasks["a"]["summary"] == "The user says: That."
    assert len(ran.of_type(ev.ApprovalAsked)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "loads"), [((), True), (("--no-load",), False), (("--forgets",), False)]
)
def test_a_stop_cancels_its_turn_and_a_resume_goes_on(repo, options, loads):
    class Stopping(Cues):
        def __call__(self, event):
            if isinstance(event, ev.ToolStarted) and event.brief == "Think":
                self.run.stored.submit(Stop())

    turns = [write("first", "1"), own_write("second"), call("wait_for_cancel")]
    stopped = run_one(repo, turns, scripted(*options), cues=Stopping())
    assert stopped.status == "interrupted" and not programs_left()
    assert stopped.of_type(ev.ModelReplied)[-1].text == "I was cancelled."
    ran = resume(repo, lambda _: "Done.")
    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "first", "second"])
    assert (sessions(ran.requests) == sessions(stopped.requests)) == loads
    assert ran.requests[0].text.count("Task a:") == 1 and '"first"' in ran.requests[0].text
    assert ran.tasks["a"]["summary"] == "Done."


@pytest.mark.slow
def test_a_retry_goes_on_in_its_session(repo):
    failed = run_one(repo, [own_write("a"), "<blocked>No idea.</blocked>"])
    ran = retry(repo, lambda _: "Done.", text="Use b.")
    assert (ran.status, sessions(ran.requests)) == ("succeeded", sessions(failed.requests))
    assert "Use b." in ran.requests[0].last


@pytest.mark.slow
@pytest.mark.parametrize("step", [bash("echo $RANDOM"), own_write("a")])
@pytest.mark.parametrize("budget", [{"max_tokens": 50_000}, {"max_cost": 1.1}])
def test_a_budget_ends_a_turn_that_would_go_on_for_ever(repo, step, budget):
    ran = run_one(repo, [say(step, usage=(10_000, 10))], server={"delay": 0.05}, **budget)
    assert (ran.status, ran.report["code"]) == ("interrupted", "budget_limit")
    assert 4 <= len(ran.requests) <= 7
    assert ran.report["usage"]["input_tokens"] >= 10_000 * (len(ran.requests) - 1)


def test_a_budget_that_cannot_hold_is_said(repo):
    ran = run_one(repo, ["Done."], scripted("--no-usage"), max_tokens=10_000)
    assert any("reports no tokens" in text for text in ran.report["warnings"])


@pytest.mark.slow
def test_a_roles_model_and_tools_apply(repo):
    role = scripted(model="big", tools=["read", "grep"], prompt="Be brief.")
    ran = run_one(repo, [own_write("a"), own_write("b", ask=False), "Done."], role)
    first, *_, last = ran.requests
    assert (first.body["model"], first.tools) == ("big", ["read", "grep", "wait"])
    assert "Be brief." in first.text and ran.files() == ["README.md"]
    assert results(last)[0] == "Refused." and "Read-only" in results(last)[1]


@pytest.mark.slow
def test_it_reviews_its_own_work_in_another_session_that_cannot_write(repo):
    def script(request):
        if "You review a colleague" not in request.text:
            return [write("a", "1"), "Done.", write("a", "2"), "Done."][request.turn]
        tries = own_write("b", ask=False)
        return [tries, "<revise>Use 2.</revise>", "<approve/>"][request.turn]

    ran = run_one(repo, script, review="own")
    assert (ran.files(), ran.show("a"), len(sessions(ran.requests))) == (["README.md", "a"], "2", 2)
    assert any("Read-only" in request.last for request in ran.requests)


def planning(*first_turns):
    def script(request):
        if request.task:
            return [write(f"{request.task}.txt", request.body["model"]), "Done."][request.turn]
        return "All is done." if "Every task so far" in request.text else first_turns[request.turn]

    return script


@pytest.mark.slow
def test_one_agent_plans_while_another_and_the_builtin_worker_do_the_tasks(repo):
    tasks = task("a", agent="coder"), task("b")
    script = planning(
        call("ask", question="Both?", assumption="Both."),
        own_write("planner.txt"),
        plan(task("a", needs=["nothing"])),
        plan(*tasks),
    )
    agents = {"lead": scripted(model="lead"), "coder": scripted(model="coder")}
    ran = deploy(repo, script, agents=agents, supervisor={"agent": "lead"})
    assert (ran.status, ran.report["answer"]) == ("succeeded", "All is done.")
    assert [ran.show("a.txt"), ran.show("b.txt")] == ["coder", "scripted"]
    assert {request.body["model"] for request in ran.asked(None)} == {"lead"}
    assumed, refused, bad_plan = results(ran.asked(None)[3])
    assert "assumption" in assumed and refused == "Refused." and "no such task" in bad_plan
    assert ran.report["assumptions"] and not programs_left()


@pytest.mark.slow
def test_a_dry_run_with_it_leaves_nothing(repo):
    script = planning(python("session.folder"), plan(task("a")))
    with ModelServer(script) as server:
        environ = os.environ | server.env
        project = Project(repo, environ=environ, agent="own", agents={"own": scripted()})
        assert [one.id for one in project.plan("Ship it.").tasks] == ["a"]
    assert not Path(server.requests[1].last).parent.exists()
    assert git(repo, "for-each-ref").count("\n") == git(repo, "worktree", "list").count("\n") == 0


@pytest.mark.slow
@pytest.mark.parametrize("best", ["scripted", "one", "two"])
def test_attempts_by_different_agents_are_judged_by_the_tests(repo, best):
    commit_files(repo, {"check.sh": "! grep -q wrong answer\n"})

    def script(request):
        if request.task is None:
            return by_task({None: [plan(task("a")), "Done."]})(request)
        model = request.body["model"]
        return [write("answer", model if model == best else "wrong"), "Done."][min(request.turn, 1)]

    agents = {name: scripted(model=name) for name in ("one", "two")}
    (state := repo.parent / "state").mkdir()
    (state / "agentflow.yaml").write_text(json.dumps({"agents": agents}))
    with ModelServer(script) as server:
        options = ["--attempts", "builtin,one, two", "--check", "sh check.sh", "--json"]
        done = agentflow(repo, "deploy", "-t", "Answer.", *options, env=server.env)
    report = json.loads(done.stdout)
    assert git(repo, "show", f"{report['branch']}:answer") == best
    assert report["tasks"][0]["agent"] == {"scripted": "builtin"}.get(best, best)


@pytest.mark.parametrize(
    ("settings", "code", "naming"),
    [
        ({"attempts": ["builtin", "codx"]}, "unknown_role", "codex"),
        ({"attempts": ["codex"]}, "bad_value", "two or more roles"),
        ({"attempts": 0}, "bad_value", "from 1 up"),
        ({"supervisor": {"agent": "builtin"}}, "bad_role", "not an external agent"),
        ({"agents": {"own": {"acp": "goose acp"}}}, "bad_value", "each word apart"),
        ({"agents": {"own": {"acp": ["a"], "preset": "codex"}}}, "bad_role", "both"),
    ],
)
def test_bad_settings_are_refused(repo, settings, code, naming):
    with refusal(code, naming):
        deploy(repo, {}, **settings)


@pytest.mark.slow
def test_a_kill_leaves_no_process_and_a_resume_loads_the_session(repo):
    flow = {"agent": "own", "agents": {"own": scripted()}, "iterations": 1, "tasks": [task("a")]}
    (repo.parent / "flow.yaml").write_text(json.dumps(flow))
    turns = [write("kept", "1"), own_write("late"), call("hang")]
    with ModelServer(by_task({"a": turns})) as server:
        with start(repo, "run", "../flow.yaml", env=server.env) as process:
            until(lambda: len(server.requests) == 3)
            started = psutil.Process(process.pid).children(recursive=True)
            process.kill()
        until(lambda: not any(map(is_running, started)))
    ran = resume(repo, lambda _: "Done.")
    assert (ran.files(), sessions(ran.requests)) == (
        ["README.md", "kept"],
        sessions(server.requests),
    )
    assert "may have been undone" in ran.requests[0].last
    saved = git(repo, "log", "--all", "--format=%H", "--", "late")
    assert git(repo, "show", f"{saved.split()[-1]}:late") == "x"


@pytest.mark.slow
def test_the_users_words_arrive_though_it_never_collects_the_result(repo, monkeypatch):
    monkeypatch.setattr(tool_server, "ANSWER_SECONDS", 0.05)
    cues = Cues()

    def tell(_):
        cues.run.stored.submit(Send(task="a", text="Keep it short."))
        cues.wait(ev.NotePosted)
        return bash("sleep 0.5")

    ran = run_one(repo, [tell, cues.after(ev.NoticeSent, "a", "Done."), "Heard."], cues=cues)
    assert "still running" in ran.requests[1].last and "Keep it short." in ran.requests[2].last
    assert ran.tasks["a"]["summary"] == "Heard."


@pytest.mark.slow
def test_the_time_that_our_tools_take_is_not_its_own(repo):
    ran = run_one(repo, [bash("sleep 4"), bash("true"), "Done."], scripted(timeout=3))
    assert ran.status == "succeeded"


@pytest.mark.slow
def test_a_turn_that_ends_in_silence_is_no_success(repo):
    ran = run_one(repo, [["First I write half.", write("a", "1")], ""])
    assert ran.tasks["a"]["code"] == "unusable_replies"


@pytest.mark.slow
def test_one_that_reports_nothing_is_bounded_by_an_estimate(repo):
    def script(request):
        return bash(f"seq {request.turn} 3000")

    ran = run_one(repo, script, scripted("--no-usage"), max_tokens=60_000)
    assert ran.report["code"] == "budget_limit"
    assert 20_000 < sum(request.tokens for request in ran.requests) < 75_000


@pytest.mark.slow
def test_a_correction_after_the_merge_is_told_what_it_did(repo):
    run_one(repo, [write("a", "1"), "I wrote one."])
    ran = retry(repo, lambda r: "Done." if r.turn else write("a", "2"), "a", text="Make it two.")
    assert (ran.status, ran.show("a"), len(ran.commits())) == ("succeeded", "2", 1)
    assert all(words in ran.requests[0].last for words in ("I wrote one.", "Make it two."))


@pytest.mark.slow
def test_two_of_them_hand_a_task_to_each_other(repo):
    turns = {
        "one": [write("a", "1"), "Yours.<handoff>two</handoff>", "Done."],
        "two": [own_write("b"), "Back.<handoff>one</handoff>"],
    }
    agents = {"own": {"handoff": [*turns]}, **{name: scripted(model=name) for name in turns}}
    ran = run_flow(
        repo, [task("a", agent="own")], lambda r: turns[r.body["model"]][r.turn], agents=agents
    )
    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "a", "b"])
    assert len(sessions(ran.requests)) == 2 and not programs_left()
