import json
import sys

import pytest

from tests.support.repos import git, make_repo
from tests.support.server import serving

ECHO = """
from mcp.server.fastmcp import FastMCP
server = FastMCP("echo", log_level="ERROR")
server.tool("say")(lambda words: words)
server.run()
"""


def call(server, name, **arguments):
    return server.post(f"/tools/{name}", {"arguments": arguments})


def test_tools_are_listed_and_called(server):
    tools = {tool["name"]: tool for tool in server.get("/tools")}
    assert (tools["add"]["source"], tools["add"]["approval"]) == ("python", False)
    assert tools["bash"]["parameters"]["required"] == ["command"]
    assert call(server, "add", a=2, b=3) == {
        "text": "5",
        "failed": False,
        "images": [],
        "code": None,
    }
    assert call(server, "add", a=2)["failed"]
    assert "A project" in call(server, "read", path="README.md")["text"]
    for name in ("nothing", "no__thing"):
        assert server.request("POST", f"/tools/{name}").status_code == 404


@pytest.mark.slow
def test_a_tool_of_an_mcp_server_is_called(site, server):
    own_settings = server.runs.folder.parents[2] / "agentflow.yaml"
    entry = {"command": sys.executable, "args": ["-c", ECHO]}
    own_settings.write_text(json.dumps({"mcp": {"servers": {"echo": entry}}}))
    try:
        assert call(server, "echo__say", words="Hello.")["text"] == "Hello."
    finally:
        own_settings.unlink()


def test_a_tool_that_needs_approval_is_not_run(server):
    assert [tool["name"] for tool in server.get("/tools") if tool["approval"]] == ["launch"]
    assert server.request("POST", "/tools/launch").status_code == 403


def test_a_call_is_sandboxed_and_leaves_the_checkout_alone(site, server):
    before = [
        git(site.folder, *words.split()) for words in ("status -s", "worktree list", "branch")
    ]
    assert not call(server, "write", path="new.txt", content="new")["failed"]
    assert call(server, "write", path=str(site.folder / "new.txt"), content="new")["failed"]
    result = call(server, "bash", command=f"cat README.md; env; touch {site.folder}/new.txt")
    assert result["failed"] and "A project" in result["text"]
    assert server.token not in result["text"]
    after = [git(site.folder, *words.split()) for words in ("status -s", "worktree list", "branch")]
    assert after == before


def test_the_worktree_of_a_killed_servers_call_is_removed(site, server):
    left = server.runs.folder.parent / "worktrees/calls/999999999-ab"
    left.mkdir(parents=True)
    call(server, "read", path="README.md")
    assert list(left.parent.iterdir()) == []


def test_the_project_lists_its_flows_and_no_other_yaml(server):
    project = server.get("/project")
    assert (project["branch"], project["model"], project["problem"]) == (
        "main",
        "openai:scripted",
        None,
    )
    teams = {team["path"]: team for team in project["teams"]}
    flows = [f"flows/{name}.yaml" for name in ("broken", "greet", "held", "sleeper")]
    assert list(teams) == [None, *flows]
    assert "nothing" in teams["flows/broken.yaml"]["error"]
    assert teams["flows/greet.yaml"]["inputs"] == {
        "who": {"type": "string", "default": None, "required": True, "description": "A name."}
        | {"default_text": ""}
    }
    graph = server.get("/graph?path=flows/greet.yaml")
    assert [task["id"] for task in graph["tasks"]] == ["greet"]
    assert [agent["kind"] for agent in graph["agents"]] == ["builtin", "command"]


def test_a_team_is_designed_and_an_existing_file_is_kept(site, server):
    designed = server.post("/team/design", {"description": "Testers."})
    assert list(designed["team"]["agents"]) == ["tester"]
    assert server.request("PUT", "/team", {"text": designed["text"]}).status_code == 409
    assert server.get("/team")["text"] == (site.folder / "agentflow.yaml").read_text()
    assert {"bash", "add"} <= {tool["name"] for tool in server.get("/catalogue")["tools"]}


@pytest.mark.slow
def test_a_team_is_built_and_saved_where_the_settings_are_broken(site, tmp_path):
    folder = make_repo(tmp_path / "repo", {"agentflow.yaml": "agents: ["})
    with serving(folder, site.model.env) as server:
        assert "agentflow.yaml:" in server.get("/project")["problem"]
        assert server.get("/team") == {"text": "agents: [", "team": None}
        roles = server.get("/catalogue")["roles"]
        team = {"agents": {it["name"]: {"prompt": it["prompt"]} for it in roles}}
        text = server.post("/team/preview", {"team": team})["text"]
        loosened = {"text": text + "sandbox: {enabled: false}\n", "overwrite": True}
        assert "trust" in server.request("PUT", "/team", loosened).json()["error"]
        assert server.request("PUT", "/team", {"text": text, "overwrite": True}).status_code == 200
        assert server.get("/team") == {"text": text, "team": team}
        assert server.get("/project")["problem"] is None
