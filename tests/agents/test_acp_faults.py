"""An ACP program that fails gets one clear message, and its work is kept."""

import os

import pytest

from agentflow.agents.acp import transport
from tests.agents.roles import PROGRAM, own_write, programs_left, run_one, scripted, sessions
from tests.support.errors import refusal
from tests.support.model_server import call, in_order, plan
from tests.support.repos import git, write_files
from tests.support.runs import deploy, resume, retry, run_flow, task

BAD_ANSWER = '{"jsonrpc": "2.0", "id": 2, "result": {"stopReason": "tired"}}'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        (call("exit", words="Out of memory."), "program_failed", "exited with 3|Out of memory."),
        (call("hang"), "agent_hung", "silent for 2 s"),
        (call("print", line='{"jsonrpc": "2.0", "meth'), "agent_protocol", "not JSON"),
        (call("print", line="x" * 100, times=10**4), "agent_protocol", "over 100,000 bytes"),
        (call("print", line=BAD_ANSWER), "agent_protocol", "stopReason"),
        (call("error", code=-32603, message="Bad gateway."), "program_failed", "Bad gateway."),
        (call("error", code=1, message="401 over in authentication.py"), "program_failed", "401"),
        (call("stop", reason="max_tokens"), "agent_stopped", "limit of tokens"),
        (call("stop", reason="cancelled"), "agent_stopped", "cancelled its turn"),
        (call("stop", reason="refusal"), "model_refused", "refused to go on"),
    ],
)
def test_a_fault_in_a_turn_fails_the_task_and_keeps_its_work(repo, monkeypatch, fault, code, said):
    monkeypatch.setattr(transport, "MAX_MESSAGE_BYTES", 100_000)
    patience = 2 if code == "agent_hung" else 300
    ran = run_one(repo, [own_write("a"), fault, call("hang")], request_timeout=patience)
    failed = ran.tasks["a"]
    assert (failed["status"], failed["code"]) == ("failed", code)
    assert all(words in failed["summary"] for words in said.split("|"))
    assert ran.show("a", failed["branch"]) == "x" and not programs_left()
    assert retry(repo, lambda _: "Done.").files() == ["README.md", "a"]


@pytest.mark.slow
def test_a_turn_that_never_ends_is_timed_out(repo):
    ran = run_one(repo, [call("wait_for_cancel")], scripted(timeout=3))
    assert ran.tasks["a"]["code"] == "program_timed_out" and not programs_left()


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "Loaded your login.",
        '{"jsonrpc": "2.0", "method": "session/update", "params": {"update": 7}}',
        '{"jsonrpc": "2.0", "id": 99, "method": "terminal/create", "params": {}}',
        '{"jsonrpc": "2.0", "id": 77, "result": null}',
    ],
)
def test_a_stray_line_does_no_harm(repo, capfd, line):
    ran = run_one(repo, [call("print", line=line), "Done."])
    assert (ran.tasks["a"]["summary"], capfd.readouterr().err) == ("Done.", "")


@pytest.mark.slow
def test_with_retries_it_is_started_again_in_its_session(repo):
    script = in_order(own_write("a"), call("exit", words="Oops."), "Done.")
    ran = run_one(repo, script, scripted(retries=1))
    assert (ran.files(), len(sessions(ran.requests))) == (["README.md", "a"], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argv", "code", "said"),
    [
        (["sh", "-c", "echo Unknown option. >&2; exit 2"], "program_failed", "Unknown option."),
        (["sh", "-c", "echo Type a prompt; sleep 1000"], "agent_hung", "Type a prompt"),
    ],
)
def test_a_program_that_speaks_no_acp_is_named(repo, argv, code, said):
    ran = run_one(repo, [], {"acp": argv}, request_timeout=2)
    assert (ran.tasks["a"]["code"], said in ran.tasks["a"]["summary"]) == (code, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "code", "said"),
    [
        (scripted("--protocol=0"), "agent_version", "version 0 of the protocol"),
        (scripted("--login=.own/login"), "agent_not_logged_in", "`access`"),
        (scripted(model="unknown"), "agent_model", "No such model"),
    ],
)
def test_what_every_task_would_meet_halts_the_run_once(repo, role, code, said):
    ran = run_flow(repo, [task("a"), task("b")], agent="own", agents={"own": role})
    assert (ran.status, ran.report["code"]) == ("interrupted", code)
    assert said in ran.report["reason"] and "failed" not in ran.statuses.values()
    assert not programs_left()


@pytest.mark.slow
@pytest.mark.parametrize(("code", "words"), [(-32003, ""), (-32603, "Your quota is spent. ")])
def test_a_spent_quota_halts_the_run_and_a_resume_keeps_the_work(repo, code, words):
    ran = run_one(repo, [own_write("a"), call("error", code=code, message=f"{words}Until noon.")])
    assert (ran.report["code"], "Until noon." in ran.report["reason"]) == ("agent_quota", True)
    assert resume(repo, lambda _: "Done.").files() == ["README.md", "a"]


@pytest.mark.slow
def test_a_planner_that_is_not_logged_in_leaves_a_run_to_resume(repo, tmp_path):
    role = scripted("--login=login", access={"write": ["~/login"]})
    home = {"HOME": str(tmp_path / "home")}
    ran = deploy(repo, {}, env=home, agent="own", agents={"own": role})
    assert (ran.status, ran.report["code"]) == ("interrupted", "agent_not_logged_in")
    write_files(tmp_path / "home", {"login": "me"})
    script = in_order(plan(task("a")), "Cancelled or done.")
    assert resume(repo, script, env=home).status == "succeeded"


@pytest.fixture
def installed(tmp_path):
    """Puts the scripted agent on PATH as a preset's program."""

    def install(program, version, options=""):
        line = f"#!/bin/sh\nSCRIPTED_VERSION={version} exec {' '.join(PROGRAM)} {options}\n"
        write_files(tmp_path / "bin", {program: line})
        (tmp_path / "bin" / program).chmod(0o755)
        return {"PATH": f"{tmp_path / 'bin'}:{os.defpath}"}

    return install


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0.9.1", "0.71.9", "1.0.0"])
def test_a_preset_at_another_version_is_refused_with_the_command(repo, installed, version):
    role = {"preset": "gemini", "access": {"read": [PROGRAM[-1]]}}
    ran = run_one(repo, [], role, env=installed("gemini", version))
    assert (ran.report["code"], version in ran.report["reason"]) == ("agent_version", True)
    assert "npm install -g @google/gemini-cli@0.72" in ran.report["reason"]


@pytest.mark.slow
def test_a_preset_that_does_not_know_the_option_is_called_too_old(repo, installed, tmp_path):
    env = installed("gemini", "")
    (tmp_path / "bin/gemini").write_text("#!/bin/sh\necho 'Unknown argument: acp' >&2; exit 1")
    ran = run_one(repo, [], {"preset": "gemini"}, env=env)
    assert (ran.report["code"], "too old" in ran.report["reason"]) == ("agent_version", True)


@pytest.mark.slow
def test_gemini_is_not_told_to_log_in_with_google(repo, installed):
    role = {"preset": "gemini", "access": {"read": [PROGRAM[-1]]}}
    ran = run_one(repo, [], role, env=installed("gemini", "0.72.1", "--login=none"))
    assert "Set GEMINI_API_KEY" in ran.report["reason"]


@pytest.mark.slow
def test_a_missing_program_or_an_unreported_cost_is_refused_before_the_run(repo, installed):
    env = installed("codex-acp", "2.14.1")
    with refusal("agent_not_installed", "claude-agent-acp@0.117"):
        deploy(repo, {}, env=env, agent="claude")
    with refusal("agent_not_installed", "no-such-agent"):
        run_one(repo, [], {"acp": ["no-such-agent"]}, env=env)
    with refusal("budget_unsupported", "Codex"):
        deploy(repo, {}, env=env, agent="codex", max_cost=1)
    assert git(repo, "branch", "--list", "agentflow*") == ""
