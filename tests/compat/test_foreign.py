import json

import pytest

from agentflow.flows.load import load_flow
from agentflow.settings.load import load_config
from tests.support.errors import refusal
from tests.support.repos import write_files

URL = "http://127.0.0.1:9/mcp"
MANIFEST = f"""\
name: trips
title: Trip planner
version: 2
examples: [Plan a weekend.]
supervisor: {{name: lead, prompt: ./prompts/lead.md}}
specialists:
  - {{name: Flight finder, description: Finds flights., prompt: Search., tools: [search, read]}}
  - {{name: booker, prompt: Book., approval: true}}
tools: mcp:{URL}
guardrails: [{{excuse: It is cheap., rebuttal: Ask first.}}]
"""
DEFINITION = {
    "name": "Helper",
    "instructions": "Be brief.",
    "tools": ["read", "time__get_current_time"],
    "maxIterations": 6,
    "provider": {
        "type": "openai-compatible",
        "baseUrl": "http://127.0.0.1:9/v1",
        "model": "qwen3:8b",
        "maxInputTokens": 8000,
        "supportsReasoning": True,
    },
}


def settings_of(repo, name, text):
    write_files(repo, {f"pack/{name}": text, "pack/prompts/lead.md": "Delegate."})
    team = load_flow(repo / "pack" / name)
    assert team.tasks == ()
    return load_config(repo, flow=team.settings).settings


def test_an_agentpack_manifest_is_a_team(repo):
    settings = settings_of(repo, "agentpack.yaml", MANIFEST)
    finder, booker = settings.agents["Flight-finder"], settings.agents["booker"]
    assert (settings.name, settings.supervisor.prompt) == ("Trip planner", "Delegate.")
    assert settings.mcp.servers == {"pack": {"url": URL}}
    assert (finder.tools, finder.preload) == (["read", "pack__search"], ["pack__search"])
    assert (booker.approval, booker.tools) == (True, None)
    assert settings.guardrails[0].rebuttal == "Ask first."


@pytest.mark.parametrize(
    ("old", "new", "code", "naming"),
    [
        (
            f"mcp:{URL}",
            "./tools/fly.ts",
            "bad_import",
            r":9: './tools/fly.ts' .*TypeScript.*mcp:URL",
        ),
        (f"tools: mcp:{URL}", "", "bad_import", ":7: 'search' .*TypeScript"),
        ("http://", "", "bad_import", ":9: .*HTTP"),
        ("approval", "aproval", "unknown_key", ":8: .*'approval'"),
        ("booker", "Flight finder", "bad_import", ":8: .*'Flight-finder'"),
        ("Book.", "book.md", "bad_path", r":8: .*book\.md"),
    ],
)
def test_what_cannot_work_in_a_manifest_is_named(repo, old, new, code, naming):
    with refusal(code, naming):
        settings_of(repo, "agentpack.yaml", MANIFEST.replace(old, new))


def test_an_agent_framework_definition_is_a_team_of_one(repo):
    settings = settings_of(repo, "agent.json", json.dumps(DEFINITION))
    role = settings.agents[settings.agent]
    assert (settings.model, settings.base_url) == ("openai:qwen3:8b", "http://127.0.0.1:9/v1")
    assert settings.models[settings.model].context_window == 8000
    assert (role.prompt, role.preload) == ("Be brief.", ["time__get_current_time"])
    assert role.iterations * role.max_rounds == 6


@pytest.mark.parametrize(
    ("change", "naming"),
    [
        ({"tools": ["getWeather"]}, "'getWeather' .*JavaScript.*MCP"),
        ({"provider": {"type": "openai-compatible", "model": "m"}}, "`baseUrl`"),
    ],
)
def test_what_cannot_work_in_a_definition_is_named(repo, change, naming):
    with refusal("bad_import", naming):
        settings_of(repo, "agent.json", json.dumps(DEFINITION | change))
