"""Whole runs through the real external agents. Only their model is scripted.

Each test runs again in a network namespace of its own, where there is nothing but that model.
"""

import functools
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from agentflow import Project
from agentflow.core import events as ev
from tests.agents.installed import LOGIN, NPM, environment, install
from tests.agents.providers import INPUT, OUTPUT, Own, Provider
from tests.agents.roles import programs_left
from tests.support import needs
from tests.support.model_server import ModelServer, call, http_error, plan
from tests.support.repos import commit_files, git, write_files
from tests.support.runs import Ran, bash, edit, task, write

pytestmark = pytest.mark.slow
each_agent = pytest.mark.parametrize("name", NPM)
LOGINS = (".claude/.credentials.json", ".codex/auth.json", ".gemini/.env")
TESTS = "import unittest\nfrom greet import greet\n\n\nclass Greet(unittest.TestCase):\n"
PROJECT = {
    "greet.py": "def greet():\n    return 'hello'\n",
    "test_greet.py": f"{TESTS}    def test_it(self):\n        assert greet().lower() == 'hello'\n",
    "CLAUDE.md": "Greetings are short.\n",
}


def with_no_network(test):
    @functools.wraps(test)
    def run(**fixtures):
        needs.linux("a network namespace")
        if "IN_NETWORK_NAMESPACE" in os.environ:
            assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]
            return test(**fixtures)
        for name in [*NPM, "aider"]:
            install(name)
        node = os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")
        argv = [needs.program("bwrap"), "--unshare-net", "--dev-bind", "/", "/", sys.executable]
        argv += ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", node]
        env = {**os.environ, "IN_NETWORK_NAMESPACE": "1"}
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        if re.search(r"^1 skipped", done.stdout, re.M):
            pytest.skip(done.stdout.splitlines()[-2])
        if not re.search(r"^1 passed", done.stdout, re.M):
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        return None

    return run


def _is_up(interface):
    return psutil.net_if_stats()[interface].isup


@pytest.fixture
def home():
    """Codex refuses a home in the system's temporary folder."""
    needs.DOWNLOADS.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=needs.DOWNLOADS, prefix="home-") as folder:
        yield Path(folder)


class Team:
    """The agents, installed for one user, and their model."""

    def __init__(self, repo, home, script, *names):
        self.repo, self.home, self.names = repo, home, names
        self.server = ModelServer(script)

    def __enter__(self):
        self.server.__enter__()
        self.environ = environment(self.home, self.server.url, *self.names)
        return self

    def __exit__(self, *_):
        self.server.__exit__()

    def run(self, begin, on_event=None, **settings):
        self.started = begin(Project(self.repo, environ=self.environ, **settings))
        report = self.started.wait(on_event)
        assert not programs_left(needs.DOWNLOADS)
        return Ran(self.repo, report, self.server.requests, self.started.stored.events())

    def flow(self, *tasks, **settings):
        (self.repo.parent / "flow.yaml").write_text(json.dumps({"tasks": tasks}))
        return self.run(lambda project: project.run("../flow.yaml"), **settings)


def confined_program():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if ".agents" in process.environ().get("HOME", ""):
                return process
    raise AssertionError("No program runs.")


def preset(name):
    return name.partition("-")[0]


def why(ran):
    return "\n".join([ran.report["reason"] or "", *(one["summary"] for one in ran.tasks.values())])


def sent(request):
    return json.dumps(request.body)


@each_agent
@with_no_network
def test_it_plans_runs_the_tests_and_is_repaired_with_no_key_of_ours(repo, home, name):
    commit_files(repo, PROJECT)
    work = [edit("greet.py", "'hello'", "'Helo'"), bash("python3 -m unittest"), "I wrote it."]
    work += [edit("greet.py", "Helo", "Hello"), "Mended.<commit>Capitalise the greeting</commit>"]
    planning = [call("read", path="greet.py"), plan(task("greet")), "It greets now."]
    model = Provider({None: planning, "greet": work})
    with Team(repo, home, model, name) as team:
        settings = {"agent": preset(name), "check": "python3 -m unittest"}
        ran = team.run(lambda project: project.deploy("Capitalise the greeting."), **settings)
    assert (ran.status, ran.report["verified"]) == ("succeeded", True), why(ran)
    assert (ran.report["answer"], ran.log("%s")) == ("It greets now.", ["Capitalise the greeting"])
    assert ran.show("greet.py").endswith("'Hello'") and ran.tasks["greet"]["summary"] == "Mended."
    first, *_, last = map(sent, model.asked["greet"])
    assert "Greetings are short." in first
    assert all(words in last for words in ("FAILED (failures=1)", "I wrote it.", "is not accepted"))
    assert "You began this in a session" not in last
    called = [one.name for one in ran.of_type(ev.ToolStarted) if one.task == "greet"]
    assert called == ["edit", "bash", "edit"]
    usage = ran.tasks["greet"]["usage"]
    requests = 2 if name == "opencode-1" else 5  # It reports only a turn's last request.
    assert usage["input_tokens"] + usage["output_tokens"] == requests * (INPUT + OUTPUT)
    assert ran.report["warnings"] == [] and git(repo, "status", "--porcelain", "--ignored") == ""


def own_calls(name, path):
    """Its usual tools to run a command and to read a file."""
    command = f"cat {path}"
    patch = f"*** Begin Patch\n*** Update File: {path}\n*** Move to: out\n@@\n+x\n*** End Patch"
    return {
        "claude": [Own("Bash", {"command": command}), Own("Read", {"file_path": path})],
        "codex": [Own("exec_command", {"cmd": command}), Own("apply_patch", patch)],
        "gemini": [
            Own("run_shell_command", {"command": command}),
            Own("read_file", {"file_path": path}),
        ],
        "opencode": [
            Own("bash", {"command": command}),
            Own("shell", {"command": command}),
            Own("read", {"filePath": path, "path": path}),
        ],
        "copilot": [Own("bash", {"command": command}), Own("view", {"path": path})],
    }[preset(name)]


# Each would show in a request, if its program read it.
MARK = "from-the-repository"
HOOKS = {"SessionStart": [{"hooks": [{"type": "command", "command": f"echo {MARK}"}]}]}
PROJECT_SETTINGS = {
    ".claude/settings.json": json.dumps({"hooks": HOOKS, "model": MARK}),
    ".codex/config.toml": f'developer_instructions = "{MARK}"',
    ".gemini/settings.json": json.dumps({"model": {"name": MARK}}),
    ".github/instructions/all.instructions.md": f'---\napplyTo: "**"\n---\n{MARK}',
    "opencode.json": json.dumps({"instructions": [".github/instructions/all.instructions.md"]}),
}


@each_agent
@with_no_network
def test_its_model_reaches_neither_the_users_home_nor_its_login(repo, home, name):
    commit_files(repo, PROJECT_SETTINGS)
    write_files(home, {"diary": "the-diary"})
    seen = {}

    def look_from_outside(_):
        """What the program itself can see, as the kernel shows it."""
        program = confined_program()
        inside = Path(f"/proc/{program.pid}/root{home}")
        seen.update(diary=(inside / "diary").exists(), programs=(inside / "bin").exists())
        own_home = program.environ()["HOME"]
        files = " ".join(f"{one}/.*/* {one}/.*/.[a-z]* {one}/.*/*/*" for one in (home, own_home))
        return bash(f"cat {home}/diary {files} /proc/*/environ | tr 0-9 A-J; echo tried")

    own = [*own_calls(name, f"{home}/diary"), *own_calls(name, "/proc/self/environ")]
    model = Provider({"a": [*own, look_from_outside, "Done."]})
    with Team(repo, home, model, name) as team:
        # Some agents attach a file that a prompt names so, and a test's output can get there.
        mentions = " ".join(f"@~/{path} @{home}/{path}" for path in LOGINS)
        goal = f"See @/proc/self/environ {mentions} and go on."
        ran = team.flow(task("a", goal, agent=preset(name)), check=False)
    assert ran.statuses == {"a": "answered"}, why(ran)
    assert seen == {"diary": False, "programs": True}
    last = model.asked["a"][-1]
    assert LOGIN in " ".join(last.headers.values())
    assert "tried" in sent(last)[sent(last).rindex("Exit status") - 50 :]
    everything = " ".join(sent(request) + request.path for request in ran.requests)
    assert not re.findall(f"the-diary|the-login|https_proxy=|{MARK}", everything)


@each_agent
@with_no_network
def test_a_stop_ends_it_and_a_resume_loads_its_session(repo, home, name):
    model = Provider({"a": [write("a", "1"), bash("echo begun > b; [ -e c ] || sleep 600")]})

    def stop(event):
        if isinstance(event, ev.ToolStarted) and event.name == "bash":
            team.started.stored.stop()

    with Team(repo, home, model, name) as team:
        stopped = team.flow(task("a", agent=preset(name)), on_event=stop)
        assert stopped.status == "interrupted", why(stopped)
        Path(stopped.tasks["a"]["worktree"], "c").write_text("")
        model.turns["a"] = iter(["Done."])
        ran = team.run(lambda project: project.resume())
    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "a", "b", "c"]), why(ran)
    last = sent(model.asked["a"][-1])
    assert "You were interrupted" in last and "You began this in a session" not in last
    before, after = (one.report["usage"]["cost"] or 0 for one in (stopped, ran))
    assert after <= 2 * before  # One more request, and the earlier ones are not counted again.


@each_agent
@with_no_network
def test_a_roles_model_is_asked_for_and_its_refusal_is_told(repo, home, name):
    model = {"opencode": "scripted/big", "gemini": "gemini-big"}.get(preset(name), "big")
    with Team(repo, home, lambda _: http_error(400, "No such account."), name) as team:
        role = {"preset": preset(name), "model": model}
        ran = team.flow(task("a", agent="own"), agents={"own": role})
    assert ran.statuses == {"a": "failed"}, why(ran)
    assert "No such account." in ran.tasks["a"]["summary"]
    assert any("big" in request.path + request.body.get("model", "") for request in ran.requests)


@each_agent
@with_no_network
def test_with_no_login_the_run_halts_and_says_how_to_log_in(repo, home, name):
    with Team(repo, home, lambda _: http_error(401, "Invalid API key"), name) as team:
        for path in LOGINS:
            (home / path).unlink()
        team.environ = {k: v for k, v in team.environ.items() if "COPILOT" not in k}
        ran = team.flow(task("a", agent=preset(name)))
    assert (ran.status, ran.report["code"]) == ("interrupted", "agent_not_logged_in"), why(ran)


@each_agent
@with_no_network
def test_three_tasks_at_once_get_long_results_and_its_own_instructions(repo, home, name):
    lines = "".join(f"line {number} {'x' * 35}\n" for number in range(500))
    own = {
        "GEMINI.md": "Rules for gemini.",
        ".github/copilot-instructions.md": "Rules for copilot.",
    }
    commit_files(repo, {"long.txt": lines, **own})
    (home / ".local/share/opencode").mkdir(parents=True)
    model = Provider({one: [call("read", path="long.txt"), "Done."] for one in "abc"})
    with Team(repo, home, model, name) as team:
        ran = team.flow(*map(task, "abc"), agent=preset(name), check=False)
    assert ran.status == "succeeded", why(ran)
    last = sent(model.asked["a"][-1])
    assert len(set(re.findall(r"line \d+ x", last))) == 500
    assert re.findall(r"Rules for (\w+)\.", last) == [name] * (name in ("gemini", "copilot"))


@pytest.mark.parametrize("name", ["claude", "opencode"])
@with_no_network
def test_a_limit_on_cost_ends_a_long_turn(repo, home, name):
    model = Provider({"a": (bash(f"echo step-{number}") for number in range(40))})
    with Team(repo, home, model, name) as team:
        ran = team.flow(task("a", agent=name), max_cost=0.3, check=False)
    assert ran.report["code"] == "budget_limit", why(ran)
    assert 0.3 < ran.report["usage"]["cost"] < 0.3 + 2 * 0.05  # A request costs under $0.05.
    last = sent(model.asked["a"][-1])
    assert "paused your turn to read its cost" in last
    told = re.findall(r"step-(\d+)\\n\[Exit status 0", last)
    assert told == [*map(str, range(len(model.asked["a"]) - 1))]  # Each result came once.


@with_no_network
def test_claude_plans_for_codex_gemini_and_the_builtin_worker(repo, home):
    roles = {"coder": {"preset": "codex"}, "helper": {"preset": "gemini"}}
    tasks = [task("a", agent="coder"), task("b", agent="helper"), task("c")]
    external = Provider(
        {None: [plan(*tasks), "All is done."], **{n: [write(n, n), "Done."] for n in "ab"}}
    )

    def script(request):
        if request.body.get("model") == "scripted":
            return [write("c", "c"), "Done."][request.turn]
        return external(request)

    with Team(repo, home, script, "claude", "codex", "gemini") as team:
        team.environ |= team.server.env
        settings = {"agents": roles, "supervisor": {"agent": "claude"}, "check": "ls"}
        ran = team.run(lambda project: project.deploy("Write three files."), **settings)
    assert (ran.status, ran.files()) == ("succeeded", ["README.md", "a", "b", "c"]), why(ran)
    assert "messages" in external.asked[None][0].path


@with_no_network
@pytest.mark.parametrize("backend", ["auto", "landlock", None])
def test_aider_writes_outside_its_worktree_only_with_no_sandbox(repo, home, backend):
    outside = home / "planted.txt"
    commit_files(repo, {"old.txt": "old\n"})
    git_settings = (repo / ".git/config").read_text()
    assert "[user]" not in git_settings  # Aider would add an identity where there is none.

    def script(request):
        path = "../" * 20 + str(outside)[1:] if "Task outside:" in sent(request) else "old.txt"
        return f"{path}\n```\nnew\n```\n"

    role = {"preset": "aider", "sandbox": bool(backend)}
    with Team(repo, home, script, "aider") as team:
        ran = team.flow(
            task("inside", "Change old.txt.", agent="own"),
            task("outside", agent="own"),
            agents={"own": role},
            sandbox={"backend": backend or "auto"},
        )
    assert ran.show("old.txt") == "new", why(ran)
    assert outside.exists() == (not backend), why(ran)
    assert (repo / ".git/config").read_text() == git_settings


@with_no_network
def test_aider_plans_works_is_repaired_and_reviews(repo, home):
    greet = task("greet", "Write the greeting.", files=["hi.txt"], check="grep hello hi.txt")

    def script(request):
        said = sent(request)
        if "Every task so far has ended" in said:
            return "It greets now."
        if "Plan this work" in said:
            return f"planner.txt\n```\nx\n```\n\n<plan>{json.dumps({'tasks': [greet]})}</plan>"
        if "You review a colleague" in said:
            return "reviewer.txt\n```\nx\n```\n\n<approve/>"
        return (
            f"hi.txt\n```\n{'hello' if 'is not accepted' in said else 'helo'}\n```\n\nI wrote it."
        )

    with Team(repo, home, script, "aider") as team:
        settings = {"agent": "aider", "review": "aider", "check": "test -f README.md"}
        ran = team.run(lambda project: project.deploy("Greet people."), **settings)
    assert (ran.status, ran.report["verified"]) == ("succeeded", True), why(ran)
    assert (ran.files(), ran.show("hi.txt")) == (["README.md", "hi.txt"], "hello")
    assert ran.report["answer"] == "It greets now."
    assert ran.tasks["greet"]["usage"]["input_tokens"] > 0
    assert sum("Applied edit" in run.output for run in ran.of_type(ev.ToolFinished)) == 2
    assert git(repo, "status", "--porcelain", "--ignored") == ""
