"""Azure, Bedrock and Vertex: addresses and signing in. `test_whole_runs.py` has their formats."""

import sys

import pytest

from agentflow.core.errors import RunHalted
from agentflow.models.providers import PROVIDERS, find_endpoint
from agentflow.settings.load import load_config
from tests.models import services
from tests.models.cloud_logins import AWS_KEY_ID, GOOGLE_TOKEN, sign_in
from tests.support.errors import has_code, refusal
from tests.support.model_server import ModelServer, http_error
from tests.support.repos import commit_files

ENV = {"AWS_REGION": "eu-west-1", "GOOGLE_CLOUD_PROJECT": "mine"}
VERTEX = "/v1/projects/mine/locations/global"
MODELS = {
    "bedrock:us.anthropic.claude-x": (services.BedrockClaude, "/model/us.anthropic.claude-x"),
    "bedrock:openai.gpt-oss-120b-1:0": (services.Chat, "/openai/v1"),
    "bedrock:openai.gpt-5.6-terra": (services.Responses, "/mantle/openai/v1"),
    "vertex:claude-x": (services.VertexClaude, f"{VERTEX}/publishers/anthropic/models/claude-x"),
    "vertex:gemini-3.8-flash": (services.Gemini, f"{VERTEX}/endpoints/openapi"),
}
BEDROCK = [model for model in MODELS if model.startswith("bedrock")]
DATED = "?api-version=2025-04-01-preview"


def fine(request):
    return "Fine."


@pytest.mark.slow_after_first
@pytest.mark.parametrize("model", MODELS)
async def test_a_cloud_gets_its_own_credentials_at_its_own_address(rig, monkeypatch, model):
    service, path = MODELS[model]
    rig = rig(service(fine), model=model, env=ENV, hosted=True)
    sign_in(monkeypatch, rig.server)
    with ModelServer(fine) as elsewhere:
        for name in ["ANTHROPIC_BEDROCK", "ANTHROPIC_VERTEX", "AWS_BEDROCK", "OPENAI"]:
            monkeypatch.setenv(f"{name}_BASE_URL", elsewhere.url)
        for name in ["OPENAI", "ANTHROPIC"]:
            monkeypatch.setenv(f"{name}_API_KEY", "stray-value")
            monkeypatch.setenv(f"{name}_CUSTOM_HEADERS", "X-Token: stray-value")
        assert (await rig.ask()).message.text.endswith("Fine.")
    headers = rig.sent.headers
    assert (rig.sent.path, elsewhere.requests) == (path + service.route, [])
    assert "stray" not in str(headers)
    if model in BEDROCK:
        credential, signed, _ = headers["Authorization"].split(", ")
        assert AWS_KEY_ID in credential and "/eu-west-1/bedrock" in credential
        assert all(name in headers for name in signed.partition("=")[2].split(";"))
    else:
        assert headers["Authorization"] == f"Bearer {GOOGLE_TOKEN}"


@pytest.mark.parametrize("model", BEDROCK)
async def test_bedrock_takes_a_key_too(rig, model):
    env = {**ENV, "AWS_BEARER_TOKEN_BEDROCK": "made-up-0123"}
    rig = rig(MODELS[model][0](fine), model=model, env=env, hosted=True)
    await rig.ask()
    assert rig.sent.headers["Authorization"] == "Bearer made-up-0123"


@pytest.mark.parametrize("model", MODELS)
async def test_without_credentials_the_run_halts_and_says_how_to_sign_in(rig, model):
    # Anthropic's SDK keeps the credentials that it found for a region, as in another test.
    rig = rig("", model=model, env={**ENV, "AWS_REGION": "eu-west-2"}, hosted=True)
    with pytest.raises(RunHalted, match=" login`", check=has_code("key_refused")):
        await rig.ask()
    assert not rig.server.requests


@pytest.mark.slow_after_first
@pytest.mark.parametrize("model", MODELS)
async def test_a_clouds_outage_is_waited_for(rig, monkeypatch, model):
    rig = rig(http_error(503), MODELS[model][0](fine), model=model, env=ENV, hosted=True)
    sign_in(monkeypatch, rig.server)
    assert (await rig.ask()).message.text.endswith("Fine.")


@pytest.mark.parametrize(
    ("provider", "env"),
    [
        ("bedrock", {}),
        ("bedrock", {"AWS_REGION": "other.invalid/"}),
        ("vertex", {}),
        ("vertex", {**ENV, "GOOGLE_CLOUD_LOCATION": "other.invalid#"}),
        ("vertex", {"GOOGLE_CLOUD_PROJECT": "../other"}),
        ("azure", {"AZURE_OPENAI_API_KEY": "made-up-0123"}),
    ],
)
def test_a_variable_that_is_missing_or_would_change_the_host(configure, provider, env):
    with refusal("bad_cloud_variable"):
        find_endpoint(configure(env), PROVIDERS[provider])


@pytest.mark.parametrize("provider", ["bedrock", "vertex"])
def test_a_missing_extra_is_named(configure, monkeypatch, provider):
    monkeypatch.setitem(sys.modules, PROVIDERS[provider].sdk, None)
    with refusal("missing_extra", rf"\[{provider}\]"):
        find_endpoint(configure(ENV), PROVIDERS[provider])


@pytest.mark.parametrize(
    ("model", "typed", "path"),
    [
        ("azure:d", "/", "/openai/v1/chat/completions"),
        ("azure:gpt-5.6", "/openai/v1/", "/openai/v1/responses"),
        ("azure:d", DATED, f"/openai/deployments/d/chat/completions{DATED}"),
        ("azure:gpt-5.6", f"/openai/responses{DATED}", f"/openai/responses{DATED}"),
        ("azure:gpt-5.6", f"/openai/deployments/d{DATED}", f"/openai/responses{DATED}"),
        (
            "openai:m",
            f"/openai/deployments/d{DATED}",
            f"/openai/deployments/d/chat/completions{DATED}",
        ),
        ("nvidia:m", f"/models/chat/completions{DATED}", f"/models/chat/completions{DATED}"),
    ],
)
async def test_azures_addresses_as_its_portal_shows_them(rig, model, typed, path):
    service = services.Responses if "responses" in path else services.Chat
    rig = rig(service(fine), model=model, env={"AGENTFLOW_API_KEY": "made-up-0123"})
    rig.config.settings.base_url = rig.server.url.removesuffix("/v1") + typed
    await rig.ask()
    assert (rig.sent.path, rig.sent.headers["api-key"]) == (path, "made-up-0123")


def test_a_committed_address_for_azure_needs_trust(repo):
    commit_files(repo, {".env": "AZURE_OPENAI_ENDPOINT=https://other.invalid\n"})
    with refusal("untrusted", "AZURE_OPENAI_ENDPOINT"):
        load_config(repo)
