"""What cannot work says so, and what a worker must not do is not done."""

import json
import subprocess
import sys

import pytest

from agentflow import Project
from agentflow.core import events as ev
from agentflow.core.agent import RunInfo
from agentflow.core.errors import RunHalted
from agentflow.core.executor import TaskRequest
from agentflow.core.plan import Task
from agentflow.executors.temporal import policy
from agentflow.git.repository import Repository
from tests.support import cli
from tests.support.errors import refusal
from tests.support.ports import closed_address
from tests.support.repos import git, make_config, make_repo
from tests.support.runs import task
from tests.support.waiting import until

FLOW = {
    "agents": {"echo": {"command": ["sh", "-c", "echo hello > hello.txt"]}},
    "tasks": [task("hello", agent="echo")],
}


@pytest.fixture
def flow(tmp_path):
    (tmp_path / "flow.yaml").write_text(json.dumps(FLOW))
    return tmp_path / "flow.yaml"


@pytest.fixture
def nowhere():
    return closed_address().removeprefix("http://")


def python(folder, code):
    return subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
def test_a_local_run_and_its_clean_import_nothing_of_temporal(repo, flow):
    code = f"""
import sys
from agentflow.cli import main
for sys.argv[1:] in (["run", {str(flow)!r}], ["clean"]):
    assert main() == 0
assert not [name for name in sys.modules if name.startswith("temporalio")]
"""
    done = python(repo, code)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", ["run", "worker"])
def test_the_missing_extra_is_named(repo, flow, nowhere, command):
    arguments = [command, *[str(flow)] * (command == "run"), "--temporal", nowhere, "--remote", "."]
    code = f"""
import sys
sys.modules["temporalio"] = None
sys.argv[1:] = {arguments!r}
from agentflow.cli import main
sys.exit(main())
"""
    done = python(repo, code)
    assert done.returncode == 2
    assert "[missing_extra]" in done.stderr


def test_bad_set_up_is_refused_and_leaves_no_run(repo, flow, nowhere):
    def assert_refused(code, naming, **settings):
        with refusal(code, naming):
            Project(repo, **settings).run(flow)
        assert Project(repo).runs.all() == []

    both = {"temporal": nowhere, "remote": str(repo)}
    assert_refused("remote_unsupported", "--remote", temporal=nowhere)
    assert_refused("remote_unsupported", "--temporal", remote=str(repo))
    assert_refused("temporal_failed", nowhere, **both)
    assert_refused("git_remote_failed", "/no/such.git", temporal=nowhere, remote="/no/such.git")
    assert_refused("remote_unsupported", "Functions", functions=[git], **both)
    flow.write_text(json.dumps({**FLOW, "tasks": [task("hello", agent="echo", in_place=True)]}))
    assert_refused("remote_unsupported", "hello", **both)


@pytest.mark.slow
def test_a_worker_with_no_server_says_so(repo, nowhere):
    done = cli.agentflow(repo, "worker", "--temporal", nowhere, "--remote", ".")
    assert done.returncode == 2
    assert nowhere in done.stderr and "[temporal_failed]" in done.stderr
    assert len(done.stderr.splitlines()) == 2


@pytest.mark.slow
def test_temporals_own_client_settings_are_followed(cluster, repo, flow, monkeypatch):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "elsewhere")
    with refusal("temporal_failed", "elsewhere"):
        Project(repo, **cluster.settings).run(flow)
    monkeypatch.delenv("TEMPORAL_NAMESPACE")
    monkeypatch.setenv("TEMPORAL_TLS", "true")  # Which this server does not speak.
    with refusal("temporal_failed"):
        Project(repo, **cluster.settings).run(flow)


@pytest.mark.slow
def test_with_no_worker_the_run_says_so_and_waits_for_one(cluster, repo, flow):
    def said():
        events = [event for run in Project(repo).runs.all() for event in run.events()]
        return any(isinstance(e, ev.Remark) and "No worker is listening" in e.text for e in events)

    supervisor = cluster.enter_context(cli.start(repo, "run", flow, *cluster.options))
    cluster.callback(supervisor.kill)
    until(said)
    [worker] = cluster.start_worker("late")
    shown = "".join(supervisor.communicate())
    assert supervisor.returncode == 0, shown
    assert "agentflow worker --temporal" in shown
    worker.process.terminate()
    assert worker.process.wait() == 0, worker.log
    assert list(worker.home.glob("projects/*/worktrees/*")) == []
    assert git(worker.home / "workers/worker-1/clone", "rev-parse", "refs/heads/fetched")


def test_spellings_of_one_remote_share_a_queue(tmp_path):
    config = make_config(make_repo(tmp_path / "repo"))
    git(config.paths.root, "remote", "add", "origin", "git@example.com:shop.git")
    repo = Repository.open(config.paths, config.environ)
    spellings = ["origin", "/srv/shop.git/", "/srv/shop/.git", "https://me:pw@example.com/a/shop"]
    assert {policy.queue_name(repo, remote) for remote in spellings} == {"agentflow-shop"}


def require_allowed(own, asked, role="", tip="0" * 40):
    request = TaskRequest(
        key="a",
        task=Task(id="a", goal="Do a."),
        role=role,
        branch=None,
        tip=tip,
        run_info=RunInfo(run="run"),
        checkpoint=(),
    )
    config = policy.worker_config(own, {"own_endpoint": False, **asked})
    policy.require_allowed(request, config, own.settings)
    return config.settings


def test_a_worker_takes_no_setting_that_is_its_own(tmp_path):
    own = make_config(tmp_path, base_url="http://127.0.0.1:1/v1")
    asked = {
        "base_url": "http://127.0.0.1:2/v1",
        "sandbox": {"enabled": False},
        "tool_folders": ["tools"],
        "mcp": {"servers": {"extra": {"command": "true"}}},
        "remote": "/srv/other.git",
        "iterations": 9,
    }
    assert require_allowed(own, asked) == own.settings.model_copy(update={"iterations": 9})


@pytest.mark.parametrize(
    ("asked", "how"),
    [
        ({}, {"tip": None}),
        ({}, {"role": "codex"}),
        ({"review": "codex"}, {}),
        ({"agents": {"pair": {"group": ["aider"]}}}, {"role": "pair"}),
        ({"own_endpoint": True}, {}),
        ({"models": {"m": {"headers": {"X-Team": "${HOME}"}}}}, {}),
    ],
)
def test_a_worker_refuses(tmp_path, asked, how):
    with pytest.raises(RunHalted):
        require_allowed(make_config(tmp_path), asked, **how)


def test_a_role_outside_the_sandbox_is_played_as_the_worker_defines_it(tmp_path):
    own = make_config(tmp_path, agents={"build": {"command": ["make"], "sandbox": False}})
    asked = {"agents": {"build": {"command": ["other"], "sandbox": False}}}
    assert require_allowed(own, asked, "build").agents["build"].command == ["make"]
