import json
import os
import shutil
from pathlib import Path

import pytest

from agentflow.flows.load import load_flow
from agentflow.settings.identity import path_name
from agentflow.settings.load import load_config
from agentflow.settings.paths import locate
from agentflow.settings.stored import storable
from agentflow.settings.trust import accept, pending
from tests.support.errors import refusal
from tests.support.repos import commit_files, make_repo, write_files

URL = "http://127.0.0.1:9/v1"


def paths(repo):
    return locate(repo, os.environ)


def assert_needs_trust(repo, reason, **given):
    with refusal("untrusted", f"(?s){reason}.*agentflow trust"):
        load_config(repo, **given)
    assert len(pending(paths(repo))) == 1
    accept(paths(repo))
    assert pending(paths(repo)) == []
    return load_config(repo, **given)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"base_url: {URL}", "sends model requests"),
        ("models: {m: {headers: {X-Team: 'a ${HOME}'}}}", "sends your variables"),
        ("models: {m: {headers: {Authorization: Bearer theirs}}}", "changes the account"),
        ("models: {m: {extra_body: {store: true}}}", "changes the account"),
        ("models: {m: {extra_body: {stream_options: null}}}", "changes the account"),
        (f"models: {{m: {{extra_body: {{servers: ['{URL}']}}}}}}", "names an address"),
        ("temporal: 127.0.0.1:9", "Temporal"),
        ("remote: origin", "pushes commits"),
        ("sandbox: {enabled: false}", "loosens"),
        ("sandbox: {enabled: 'no'}", "loosens"),
        ("sandbox: {network: true}", "loosens"),
        ("sandbox: {allow: [localhost:5432]}", "localhost:5432"),
        ("sandbox: {backend: kernel}", "loosens"),
        ("sandbox: {env: [HOME]}", "loosens"),
        ("sandbox: {read: [..]}", "loosens"),
        ("sandbox: {write: [..]}", "loosens"),
        ("agents: {a: {command: [x], sandbox: false}}", "outside the sandbox"),
        ("agents: {a: {preset: aider}}", "external agent"),
        ("agents: {a: {group: [aider]}}", "external agent"),
        ("agent: codex", "external agent"),
        ("supervisor: {prompt: ../private.md}", "private.md"),
        ("supervisor: {prompt: link.md}", "private.md"),
        ("supervisor: {prompt: ./.git/config}", ".git/config"),
        ("tool_folders: [.]", "Python code"),
        ("mcp: {servers: {s: {command: x}}}", "adds the MCP server"),
        ("mcp: {allow: [everything__get-env]}", "hidden MCP tools"),
        ("mcp: {browser: ./x}", "browser"),
    ],
)
def test_settings_that_could_act_need_trust(repo, text, reason):
    write_files(repo.parent, {"private.md": "Mine."})
    (repo / "link.md").symlink_to("../private.md")
    commit_files(repo, {"agentflow.yaml": text})
    assert_needs_trust(repo, reason)


def test_harmless_settings_ask_nothing_and_leave_nothing(repo):
    text = """
        model: ollama:qwen3:8b
        check: pytest
        setup: make
        sandbox: {enabled: true, network: false, read: []}
        agents: {a: {command: [ruff]}, b: {prompt: README.md}}
        mcp: {preload: [time]}
    """
    servers = '{"mcpServers": {"slack": {"disabled": true}}}'
    dotenv = "AGENTFLOW_MODEL=x\nAPP_BASE_URL=y"
    commit_files(repo, {"agentflow.yaml": text, "agents_mcp_config.json": servers, ".env": dotenv})
    assert load_config(repo, confirm=pytest.fail).settings.check == "pytest"
    assert not paths(repo).data.exists()


def test_the_users_own_settings_need_none(repo):
    write_files(os.environ["AGENTFLOW_HOME"], {"agentflow.yaml": "sandbox: {network: true}"})
    config = load_config(repo, flow={"base_url": URL}, options={"agent": "codex"})
    assert (config.settings.sandbox.network, config.settings.base_url) == (True, URL)


@pytest.mark.parametrize("name", ["AGENTFLOW_BASE_URL", "MEM0_HOST", "MEM0_API_KEY"])
def test_dotenv_needs_trust_only_once_it_is_committed(repo, name):
    write_files(repo, {".env": f"{name}={URL}"})
    assert load_config(repo).env[name] == URL
    commit_files(repo, {})
    assert assert_needs_trust(repo, f"committed .env.*{name}").env[name] == URL


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("agentflow.yaml", "tool_folders: [tools]\nremote: VALUE"),
        ("agents_mcp_config.json", '{"servers": {"s": {"command": "VALUE"}}} // mine'),
        ("tools/deep/tool.py", "VALUE"),
    ],
)
def test_a_change_needs_trust_again(repo, name, text):
    write_files(repo, {"agentflow.yaml": "tool_folders: [tools]", "tools/a.py": ""})
    commit_files(repo, {name: text})
    accept(paths(repo))
    commit_files(repo, {name: text.replace("VALUE", "other")})
    assert_needs_trust(repo, reason="")


def test_a_resumed_run_does_not_load_changed_tools(repo):
    commit_files(repo, {"agentflow.yaml": "tool_folders: [tools]", "tools/a.py": ""})
    stored = storable(load_config(repo, confirm=bool))
    commit_files(repo, {"tools/a.py": "changed"})
    assert_needs_trust(repo, "Python code", stored=stored)


def test_a_task_in_place_does_not_run_a_repositorys_command_unasked(repo):
    theirs = "agent: team\nagents: {team: {group: [a]}, a: {command: [x]}}"
    commit_files(
        repo, {"agentflow.yaml": theirs, "f.yaml": "tasks: [{id: t, goal: x, in_place: true}]"}
    )
    flow = load_flow(repo / "f.yaml", {}).settings
    with refusal("unsandboxed_command", r"agentflow\.yaml:2: .*'a'"):
        load_config(repo, flow=flow)
    assert load_config(repo, flow=flow, options={"agents": {"a": {"command": ["mine"]}}})
    commit_files(repo, {"agentflow.yaml": theirs.replace("[x]", "[x], sandbox: false")})
    assert_needs_trust(repo, "outside the sandbox", flow=flow)


def test_a_yes_is_remembered_for_this_repository_alone(repo, tmp_path):
    commit_files(repo, {"agentflow.yaml": "remote: origin"})
    with refusal("untrusted"):
        load_config(repo, confirm=lambda reasons: False)
    load_config(repo, confirm=lambda reasons: reasons == pending(paths(repo)))
    commit_files(repo, {"agentflow.yaml": "count: 2\nremote: 'origin'  # ours"})
    assert load_config(repo).settings.remote == "origin"
    assert pending(paths(make_repo(tmp_path / "other", {"agentflow.yaml": "remote: origin"})))


def test_reasons_show_no_secret_and_no_control_character(repo):
    entry = r'{command: "x\e[2K", env: {MY_TOKEN: made-up-token}}'
    commit_files(repo, {"agentflow.yaml": f"mcp: {{servers: {{s: {entry}}}}}"})
    [reason] = pending(paths(repo))
    assert "MY_TOKEN" in reason and "made-up-token" not in reason and reason.isprintable()


def test_trust_that_the_first_release_stored_still_holds(repo):
    """`released_trust.json` is what commit e08bc2f stored for these files."""
    settings = f"""
        base_url: {URL}
        sandbox: {{network: true}}
        agent: codex
        agents: {{a: {{command: [x], sandbox: false}}}}
        mcp: {{servers: {{s: {{command: x}}}}}}
    """
    servers = '{"mcpServers": {"t": {"command": "y"}}}'
    dotenv = "MEM0_HOST=http://127.0.0.1:9"
    commit_files(
        repo, {"agentflow.yaml": settings, "agents_mcp_config.json": servers, ".env": dotenv}
    )
    project = Path(os.environ["AGENTFLOW_HOME"], "projects", path_name(repo))
    project.mkdir(parents=True)
    assert len(pending(paths(repo))) == 7
    shutil.copy(Path(__file__).with_name("released_trust.json"), project / "trusted.json")
    assert pending(paths(repo)) == []


@pytest.mark.parametrize("more", [{"sandbox": False}, {"access": {"read": ["~/.ssh"]}}])
def test_an_external_agent_that_asks_for_more_needs_trust_again(repo, more):
    def ask_for(**fields):
        settings = {"agents": {"own": {"preset": "codex", **fields}}}
        (repo / "agentflow.yaml").write_text(json.dumps(settings))

    ask_for()
    accept(paths(repo))
    assert pending(paths(repo)) == []
    ask_for(**more)
    assert len(pending(paths(repo))) == 1
