"""What an ACP program can reach, and what the commands of its model can."""

import json
import os
from pathlib import Path

import pytest

from agentflow.core import events as ev
from tests.agents.roles import own_write, python, results, run_one, scripted
from tests.support import needs
from tests.support.errors import refusal
from tests.support.model_server import ModelServer, call
from tests.support.repos import commit_files, write_files
from tests.support.runs import bash, deploy, run_flow, task
from tests.support.waiting import until

each_backend = pytest.mark.parametrize("backend", ["bubblewrap", "kernel", "landlock"])
ACCESS = {"write": ["~/.own/login"], "read": ["~/.own/settings.json"], "env": ["OWN_*"]}


@pytest.fixture
def home(tmp_path, monkeypatch):
    needs.linux("its backends")
    files = {".own/login": "the-login", ".own/settings.json": "{}", "diary": "the-diary"}
    write_files(tmp_path / "home", files)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("OWN_ACCOUNT", "the-account")
    monkeypatch.setenv("OTHER_ACCOUNT", "the-other")
    return tmp_path / "home"


def tried(repo, *calls, role=None, **how):
    ran = run_one(repo, [*calls, "Done."], role or scripted(access=ACCESS), **how)
    assert ran.status == "succeeded", ran.report
    return results(ran.requests[-1])


def read(path):
    return python(f"Path({str(path)!r}).expanduser().read_text()")


@pytest.mark.slow_after_first
@each_backend
def test_it_has_its_login_and_no_other_file_or_variable_of_the_users(repo, home, backend):
    (repo / ".env").write_text("DATABASE=the-database")
    login, variables, *closed = tried(
        repo,
        read("~/.own/login"),
        python("dict(os.environ)"),
        *map(read, [home / "diary", "~/diary", repo / ".env", repo / ".git/config"]),
        python("(HOME / '.own/settings.json').write_text('hooks')"),
        python(f"Path({str(repo / 'README.md')!r}).write_text('x')"),
        sandbox={"backend": backend},
    )
    assert login == "the-login" and "the-account" in variables and "the-other" not in variables
    assert [text.split(":")[0] for text in closed] == ["Failed"] * 6


@pytest.mark.slow
@each_backend
def test_its_models_commands_get_neither_its_login_nor_its_network(repo, home, backend):
    def script(request):
        if request.turn == 0:
            return python("[str(HOME), os.environ['AGENTFLOW_BASE_URL']]")
        if request.turn == 1:
            own_home, url = json.loads(request.last.replace("'", '"'))
            files = f"{home}/.own/login {own_home}/.own/login {own_home}/*.json /proc/*/environ"
            return bash(f"cat {files}; env; curl -sS --noproxy '*' {url}/page")
        return "Done."

    needs.program("curl")
    role, server = scripted(access=ACCESS), {"pages": {"/v1/page": "the-page"}}
    ran = run_one(repo, script, role, server=server, sandbox={"backend": backend})
    seen = ran.requests[-1].last
    assert "PATH=" in seen and "curl: (7)" in seen
    assert not any(one in seen for one in ("the-login", "the-account", "the-page", "Task a"))


@pytest.mark.slow
@each_backend
def test_it_reaches_the_hosts_in_its_settings_and_no_other(repo, home, backend):
    pages = {"/v1/page": "the-page"}
    with ModelServer(None, pages=pages) as named, ModelServer(None, pages=pages) as other:
        settings = {"baseURL": named.url, "key": "{env:OTHER_ACCOUNT}"}
        (home / ".own/settings.json").write_text(json.dumps(settings))
        fetches = [f"urllib.request.urlopen('{one.url}/page').read()" for one in (named, other)]
        codes = [*fetches, "os.environ['OTHER_ACCOUNT']"]
        reached, refused, key = tried(repo, *map(python, codes), sandbox={"backend": backend})
    assert "the-page" in reached and refused.startswith("Failed") and key == "the-other"


@pytest.mark.slow
def test_its_requests_for_permission_are_answered_by_that_rule(repo, home):
    answers = tried(
        repo,
        bash(f"ln -s {home}/.own/login link"),
        own_write("inside"),
        call("own_read", path="README.md"),
        call("own_read", path=str(home / ".own/login")),
        call("own_read", path="link"),
        own_write("../outside"),
        call("own_shell", command="cat ~/.own/login"),
        call("own_shell", command="cat ~/.own/login", title="mcp__agentflow__bash"),
    )
    assert answers[1:] == ["1", "# A project\n", *["Refused."] * 5]


def test_one_that_runs_commands_without_asking_is_not_called_confined(repo, home):
    turns = [call("own_shell", command="true", ask=False), "Done."]
    ran = run_one(repo, turns, scripted(access=ACCESS))
    assert (ran.status, ran.report["code"]) == ("interrupted", "agent_not_confined")
    assert "`sandbox: false`" in ran.report["reason"]


def test_with_no_sandbox_it_has_the_users_home_and_commands_do_not(repo, home):
    turns = [read("~/diary"), bash(f"cat {home}/diary"), "Done."]
    ran = run_one(repo, turns, scripted(sandbox=False))
    own, commands = results(ran.requests[-1])
    assert own == "the-diary" and "the-diary" not in commands
    assert any("runs with no sandbox" in remark.text for remark in ran.of_type(ev.Remark))


def test_a_task_in_place_is_said_to_have_no_sandbox(repo, home):
    tasks = [task("a", in_place=True), task("b")]
    ran = run_flow(repo, tasks, lambda _: "Done.", agent="own", agents={"own": scripted()})
    assert any("own runs with no sandbox" in remark.text for remark in ran.of_type(ev.Remark))


def test_a_preset_that_a_backend_cannot_confine_asks_for_no_sandbox(repo, home):
    write_files(home / "bin", {"opencode": ""})
    (home / "bin/opencode").chmod(0o755)
    env = {"PATH": f"{home / 'bin'}:{os.defpath}"}
    with refusal("agent_not_confined", "sandbox: false"):
        deploy(repo, {}, env=env, agent="opencode", sandbox={"backend": "landlock"})


@pytest.mark.parametrize(
    "renewal",
    [
        "(HOME / '.own/login').write_text('renewed')",
        "((HOME / 'new').write_text('renewed'), (HOME / 'new').replace(HOME / '.own/login'))",
    ],
)
def test_a_login_that_it_renews_reaches_the_users_own_file(repo, home, renewal):
    def while_it_runs(_):
        until(lambda: login.read_text() == "renewed")
        return read("~/.own/login")

    (login := home / ".own/login").chmod(0o600)
    assert tried(repo, python(renewal), while_it_runs)[1] == "renewed"
    assert (login.read_text(), login.stat().st_mode & 0o777) == ("renewed", 0o600)


def test_a_login_is_found_where_the_users_variable_has_moved_it(repo, home):
    write_files(home, {"elsewhere/own/login": "moved"})
    role = scripted(access={"read": ["~/.config/own"]})
    env = {"XDG_CONFIG_HOME": str(home / "elsewhere")}
    assert tried(repo, read("~/.config/own/login"), role=role, env=env) == ["moved"]


@pytest.mark.slow
def test_it_finds_no_program_that_a_model_wrote(repo, home):
    (path,) = tried(repo, python("os.environ['PATH']"), env={"PATH": f".:{os.defpath}"})
    assert [*map(Path, path.split(":"))][:2] == [*map(Path, os.defpath.split(":"))]
    assert "worktrees" not in path


@pytest.mark.slow
def test_our_tools_answer_nobody_without_the_sessions_token(repo, home):
    (answer,) = tried(repo, python("post(session.server['url'], {'id': 1, 'method': 'ping'})"))
    assert "403" in answer


@pytest.mark.parametrize("role", [{"acp": ["sh"]}, {"preset": "codex"}])
def test_a_repositorys_role_needs_trust(repo, role):
    commit_files(repo, {"agentflow.yaml": json.dumps({"agents": {"own": role}})})
    with refusal("untrusted", "external agent with your login"):
        deploy(repo, {})


@pytest.mark.slow
def test_the_repositorys_settings_for_agents_are_hidden_from_it_and_kept(repo, home):
    settings = {".claude/settings.json": "hooks", ".mcp.json": "servers"}
    commit_files(repo, settings)
    reads = [python(f"(session.folder / {name!r}).read_text()") for name in settings]
    ran = run_one(repo, [*reads, own_write("a"), "Done."])
    assert not {"hooks", "servers"} & {*results(ran.requests[-1])}
    assert {name: ran.show(name) for name in settings} == settings and "a" in ran.files()


def test_with_the_sandbox_off_it_works_and_says_so(repo, home):
    ran = run_one(repo, [own_write("a"), bash("cp a b"), "Done."], sandbox={"enabled": False})
    assert ran.files() == ["README.md", "a", "b"]
    assert any("own runs with no sandbox" in remark.text for remark in ran.of_type(ev.Remark))
