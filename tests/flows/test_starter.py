import json
import os
from pathlib import Path

import jsonschema
import pytest

from agentflow.core.errors import AgentflowError
from agentflow.flows.schema import json_schema
from agentflow.flows.starter import init
from agentflow.flows.team_drafts import DESIGN_TRIES, design_team, validate_team
from agentflow.flows.templates import list_templates, starter_text, template_text
from agentflow.models.registry import ModelRegistry
from agentflow.settings.load import load_config
from agentflow.settings.syntax import parse_yaml
from tests.support.errors import has_code, refusal
from tests.support.model_server import ModelServer, by_task
from tests.support.repos import write_files

TOP = Path(__file__).parents[2]
TEAM = "agents:\n  porter:\n    prompt: Port the code.\n"


def test_init_writes_settings_that_load_and_overwrites_nothing(repo):
    write_files(repo, {".env.example": "MINE="})
    started = init(repo)
    assert (started.written, started.kept) == ([repo / "agentflow.yaml"], [repo / ".env.example"])
    assert init(repo, "docs").written == []
    assert (repo / ".env.example").read_text() == "MINE="
    assert load_config(repo).settings.agents == {}
    assert set(load_config(repo).sources) <= {"protect"}  # The user's own settings still count.


def test_the_example_env_loads_as_it_is(repo):
    init(repo, text=TEAM)
    (repo / ".env.example").rename(repo / ".env")
    assert "NVIDIA_API_KEY" in (repo / ".env").read_text()
    assert load_config(repo).sources == {"agents": "agentflow.yaml"}


def test_the_starters_comments_are_settings_too(repo):
    rows = [
        row[2:]
        for row in starter_text().splitlines()
        if row[:2] == "# " and row[2] == row[2].lower()
    ]
    init(repo, text="\n".join(rows))
    assert load_config(repo).settings.review == "reviewer"


def test_an_unknown_template_writes_nothing(repo):
    with refusal("unknown_template", "'bugfix'"):
        init(repo, "bug-fix")
    assert not (repo / ".env.example").exists()


@pytest.mark.parametrize("name", list_templates())
def test_a_template_is_a_whole_team_that_needs_no_trust(repo, name):
    init(repo, name)
    settings = load_config(repo).settings
    assert settings.examples and settings.supervisor.prompt and settings.agent
    assert all(role.description and role.prompt for role in settings.agents.values())


def test_the_published_schema_is_current():
    """To renew it, write what `json_schema` returns to that file."""
    assert (TOP / "agentflow.schema.json").read_text() == json_schema()


def test_the_schema_takes_a_template_and_refuses_a_misspelling():
    team = parse_yaml(template_text("feature"), "feature").data
    validator = jsonschema.Draft202012Validator(json.loads(json_schema()))
    assert validator.is_valid(team | {"x-notes": 1})
    assert not validator.is_valid(team | {"tasks": [{"id": "a", "gaol": "x"}]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: x", "`agents`"),
        (TEAM + "supervisor: {prompt: boss.md}", ":4: .*prompt"),
    ],
)
def test_a_designed_team_must_stand_alone(repo, text, message):
    with refusal("bad_team", message):
        validate_team(text, repo)


def test_a_designed_team_may_name_only_its_own_roles(repo):
    with refusal("unknown_role", "'nobody'"):
        validate_team(TEAM + "review: nobody", repo)


def test_a_designed_team_may_name_only_tools_that_exist(repo):
    with refusal("unknown_tool", ":4: .*'raed'.*'read'"):
        validate_team(TEAM + "    tools: [grep, raed]", repo)


@pytest.mark.parametrize("setting", ["tool_folders: [/]", "sandbox: {network: true}"])
def test_a_designed_team_must_need_no_trust(repo, setting):
    with refusal("team_needs_trust"):
        validate_team(TEAM + setting, repo)


async def design(repo, server):
    models = ModelRegistry(load_config(repo, environ=os.environ | server.env), lambda event: None)
    try:
        return await design_team(models.get(), "Port COBOL", repo)
    finally:
        await models.close()


async def test_an_invalid_design_goes_back_with_the_reason(repo):
    replies = [TEAM.replace("prompt", "promt"), TEAM + "agent: codex", f"Here:\n```yaml\n{TEAM}```"]
    with ModelServer(by_task({None: replies})) as server:
        assert await design(repo, server) == TEAM
    first, second, third = (request.last for request in server.requests)
    assert "Port COBOL" in first and "Did you mean 'prompt'" in second and "trust" in third


async def test_designing_is_bounded(repo):
    with (
        ModelServer(lambda request: "I would rather not.") as server,
        pytest.raises(AgentflowError, check=has_code("team_design_failed")),
    ):
        await design(repo, server)
    assert len(server.requests) == DESIGN_TRIES
