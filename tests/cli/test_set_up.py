import json
import os
from pathlib import Path

import pytest

from tests.cli.terminal import Terminal
from tests.support.cli import agentflow
from tests.support.model_server import ModelServer, call, http_error
from tests.support.repos import commit_files, git, write_program

TEAM = "agents:\n  poet: {description: Writes verse., prompt: Rhyme.}\n"


@pytest.mark.slow
def test_init_overwrites_nothing(repo):
    (repo / ".env.example").write_text("MINE=1\n")
    template = agentflow(repo, "templates").stdout.split()[0]

    first = agentflow(repo, "init", "--template", template)
    written = (repo / "agentflow.yaml").read_text()

    assert "Kept .env.example" in first.stdout
    assert "a team of" in agentflow(repo, "validate", "agentflow.yaml").stdout
    assert agentflow(repo, "init").returncode == 0
    refused = agentflow(repo, "init", "--template", "docs")
    assert (refused.returncode, "[file_exists]" in refused.stderr) == (2, True)
    assert (repo / "agentflow.yaml").read_text() == written
    assert (repo / ".env.example").read_text() == "MINE=1\n"


@pytest.mark.slow
def test_init_has_the_model_design_a_team(repo):
    with ModelServer(lambda request: TEAM) as server:
        done = agentflow(repo, "init", "--describe", "Odes to our code", env=server.env)

    assert done.returncode == 0, done.stderr
    assert "Odes to our code" in server.requests[0].last
    assert (repo / "agentflow.yaml").read_text() == TEAM


@pytest.mark.slow
def test_settings_are_trusted_by_command_or_by_a_yes(repo):
    commit_files(repo, {"agentflow.yaml": "sandbox: {network: true}\n"})
    assert "agentflow trust" in agentflow(repo, "mcp", "list").stderr
    assert "network" in agentflow(repo, "trust").stdout
    assert agentflow(repo, "mcp", "list").returncode == 0

    commit_files(repo, {"agentflow.yaml": "sandbox: {enabled: false}\n"})
    with Terminal(repo, "mcp", "list") as terminal:
        terminal.expect("Trust them?")
        terminal.type("y\n")
        assert terminal.finish() == 0
    assert "Nothing" in agentflow(repo, "trust").stdout


@pytest.mark.slow
def test_doctor_asks_the_endpoint_that_the_user_gave(repo):
    commit_files(repo, {"go.mod": "module example\n"})

    with ModelServer(lambda request: call("ready")) as server:
        unasked = agentflow(repo, "doctor", "--no-probe", env=server.env)
        assert (unasked.returncode, server.requests) == (0, [])
        asked = agentflow(repo, "doctor", env=server.env)

    assert asked.returncode == 0
    assert "called a tool" in asked.stdout and "go test" in asked.stdout


@pytest.mark.slow
def test_doctor_reports_every_fault_at_once(tmp_path):
    (tmp_path / "plain").mkdir()

    with ModelServer(lambda request: http_error(401)) as server:
        done = agentflow(tmp_path / "plain", "doctor", env=server.env)

    assert done.returncode == 1
    assert "✗ Repository" in done.stdout and "✗ Model" in done.stdout


UNCONFINED = 'while [ "$1" != -- ]; do shift; done; shift; exec "$@"'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("programs", "finding"),
    [
        ({}, "A command ran in it"),
        ({"bwrap": UNCONFINED}, "a command can reach agentflow's state"),
        ({"bwrap": 'case "$*" in *reaper.py*) echo No room >&2; exit 1; esac'}, "No room"),
        ({"mktemp": "echo Not permitted >&2; exit 1"}, "fails: Not permitted"),
    ],
)
def test_doctor_tries_the_sandbox_with_real_commands(repo, tmp_path, programs, finding):
    for name, text in programs.items():
        write_program(tmp_path / "bin" / name, text)

    with ModelServer(lambda request: "Not asked.") as server:
        env = {**server.env, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
        done = agentflow(repo, "doctor", "--no-probe", "--no-tests", env=env)

    assert finding in done.stdout
    assert (done.returncode, "✗ Sandbox" in done.stdout) == (bool(programs), bool(programs))


@pytest.mark.slow
def test_the_demo_runs_the_real_engine_whatever_the_user_has_set(tmp_path):
    home = Path(os.environ["AGENTFLOW_HOME"])
    home.mkdir()
    (home / "agentflow.yaml").write_text("check: 'false'\n")

    with ModelServer(lambda request: "Not for the demo.") as server:
        env = {**server.env, "TMPDIR": str(tmp_path), "HTTP_PROXY": server.url.removesuffix("/v1")}
        done = agentflow(tmp_path, "demo", "--json", env=env)

    report = json.loads(done.stdout)
    assert (done.returncode, report["verified"], server.requests) == (0, True, [])
    assert "prerecorded" in done.stderr and "sent back: it conflicts" in done.stderr
    assert [task["id"] for task in report["tasks"] if task["parent"]] == ["docs"]
    [shop] = tmp_path.glob("agentflow-demo-*/shop")
    assert "taxed(discounted(" in git(shop, "show", f"{report['branch']}:shop/cart.py")
    assert "tax" in agentflow(shop, "logs", env={"AGENTFLOW_HOME": "../state"}).stdout
    assert [path.name for path in home.iterdir()] == ["agentflow.yaml"]
