"""`.mcp.json` needs the same trust as our own file, but stops no run for lack of it."""

import json

import pytest

from agentflow.settings import trust
from agentflow.settings.load import load_config
from agentflow.tools.mcp.entries import load_entries
from tests.support.repos import write_files
from tests.support.runs import run_flow, task


def servers(**commands):
    entries = {name: {"type": "stdio", "command": one} for name, one in commands.items()}
    return json.dumps({"mcpServers": entries})


@pytest.mark.parametrize("text", [servers(docs="sh"), "{broken"])
def test_an_unattended_run_goes_on_without_it(repo, text):
    write_files(repo, {".mcp.json": text})
    ran = run_flow(repo, [task("a")], {"a": ["Done."]})
    assert (ran.status, ".mcp.json" in ran.report["warnings"][0]) == ("succeeded", True)
    assert "docs" not in load_entries(load_config(repo, confirm=lambda _: False))


def test_it_is_used_while_it_is_as_the_user_trusted_it(repo):
    write_files(repo, {"agents_mcp_config.json": servers(both="ours")})
    paths = load_config(repo, confirm=lambda _: True).paths
    write_files(repo, {".mcp.json": servers(docs="sh", both="theirs")})
    assert len(trust.pending(paths)) == 2
    trust.accept(paths)
    entries = load_entries(load_config(repo))
    assert (entries["docs"].command, entries["both"].command) == ("sh", "ours")
    write_files(repo, {".mcp.json": servers(docs="other")})
    assert "docs" not in load_entries(load_config(repo))
    assert load_entries(load_config(repo, confirm=lambda _: True))["docs"].command == "other"


def test_an_entry_that_only_another_client_knows_is_turned_off(repo):
    listed = {"live": {"type": "ws", "url": "ws://live.example.test"}, "docs": {"command": "sh"}}
    write_files(repo, {".mcp.json": json.dumps({"mcpServers": listed})})
    entries = load_entries(load_config(repo, confirm=lambda _: True))
    assert (entries["live"].disabled, entries["docs"].command) == (True, "sh")
