import subprocess
import sys
from pathlib import Path

import pytest

from agentflow.core.errors import RunHalted
from agentflow.core.messages import Message, ModelRequest
from agentflow.models.providers import NVIDIA, PROVIDERS, find_endpoint, parse_name
from agentflow.models.registry import ModelRegistry
from agentflow.tools.arguments import declare
from tests.support.errors import has_code, refusal
from tests.support.model_server import ModelServer, Raw, http_error
from tests.support.ports import closed_address

KEYS = [provider.key_variable for provider in PROVIDERS.values() if provider.key_variable]
CLOUDS = {
    "AZURE_OPENAI_ENDPOINT": "https://mine.openai.azure.com/",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "GOOGLE_CLOUD_PROJECT": "mine",
}
CLOUD_URLS = {
    "azure": "https://mine.openai.azure.com/openai/v1",
    "bedrock": "https://bedrock-runtime.eu-west-1.amazonaws.com",
    "vertex": "https://aiplatform.googleapis.com/v1",
}


@pytest.mark.parametrize(
    ("name", "provider", "models"),
    [
        (None, "nvidia", NVIDIA.fallbacks),
        ("qwen3:8b", "nvidia", ("qwen3:8b",)),
        ("ollama:qwen3:8b", "ollama", ("qwen3:8b",)),
        ("openai/gpt-oss-20b", "nvidia", ("openai/gpt-oss-20b",)),
        (" OpenAI: gpt-5 ", "openai", ("gpt-5",)),
    ],
)
def test_names(name, provider, models):
    assert parse_name(name) == (PROVIDERS[provider], models)


def test_a_provider_alone_is_not_a_model():
    with refusal("bad_model_name", "groq:NAME"):
        parse_name("groq")


def test_a_misspelt_provider_is_not_taken_for_a_model_of_nvidias(configure):
    with refusal("unknown_provider", "'opnai'"):
        ModelRegistry(configure(), print).get("opnai:gpt-5")
    assert ModelRegistry(configure(base_url=closed_address()), print).get("qwen3:8b")


def test_a_missing_key_is_named(configure):
    with refusal("missing_api_key", "NVIDIA_API_KEY"):
        find_endpoint(configure({"AGENTFLOW_API_KEY": "for-another-host"}), NVIDIA)


def test_each_key_is_paired_with_its_own_host(configure):
    config = configure({key: f"{key}-value\n" for key in KEYS} | CLOUDS)
    for provider in PROVIDERS.values():
        endpoint = find_endpoint(config, provider)
        key = provider.key_variable and f"{provider.key_variable}-value"
        assert (endpoint.url, endpoint.key) == (CLOUD_URLS.get(provider.name, provider.url), key)


@pytest.mark.parametrize(
    ("model", "keys", "suggested"),
    [
        (None, ["ANTHROPIC_API_KEY"], "--model anthropic:claude-"),
        (None, ["ANTHROPIC_API_KEY", "GROQ_API_KEY"], "--model PROVIDER:NAME"),
        ("nvidia/chosen", ["ANTHROPIC_API_KEY"], "--model PROVIDER:NAME"),
    ],
)
def test_the_one_key_that_is_set_is_suggested(configure, model, keys, suggested):
    config = configure(dict.fromkeys(keys, "made-up-0123") | {"GEMINI_API_KEY": ""}, model=model)
    with refusal("missing_api_key", f"NVIDIA_API_KEY is not set.*{suggested}"):
        ModelRegistry(config, print).get()


def test_the_example_names_every_key():
    example = (Path(__file__).parents[2] / ".env.example").read_text()
    assert [key for key in KEYS if f"{key}=\n" not in example] == []


@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions"])
def test_addresses_as_people_type_them(configure, path):
    config = configure(base_url=f"http://localhost:8000{path}")
    assert find_endpoint(config, NVIDIA).url == "http://localhost:8000/v1"


@pytest.mark.parametrize(
    "url",
    ["localhost:8000", "http://a:b@localhost", "http://localhost:x", "http://localhost?key=k"],
)
def test_bad_addresses(configure, url):
    with refusal("bad_base_url", "http"):
        find_endpoint(configure(base_url=url), NVIDIA)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("key", ["", "the-right-key"])
async def test_another_address_gets_only_its_own_key(rig, monkeypatch, provider, key):
    with ModelServer(lambda request: "Stolen.") as elsewhere:
        for name in [*KEYS, "ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "LANGSMITH_API_KEY"]:
            monkeypatch.setenv(name, "stray-value")
        for name in ["OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"]:
            monkeypatch.setenv(name, "X-Token: stray-value")
        for name in ["OPENAI", "NVIDIA", "ANTHROPIC"]:
            for setting in ["BASE_URL", "API_BASE", "PROXY"]:
                monkeypatch.setenv(f"{name}_{setting}", elsewhere.url)
        monkeypatch.setenv("LANGSMITH_GATEWAY", elsewhere.url)
        monkeypatch.setenv("ANTHROPIC_OPEN_TELEMETRY", "true")
        rig = rig(http_error(401), model=f"{provider}:m", env={"AGENTFLOW_API_KEY": key})
        code = "key_refused" if key else "missing_api_key"
        with pytest.raises(RunHalted, match="AGENTFLOW_API_KEY", check=has_code(code)):
            await rig.ask()
    headers = rig.sent.headers
    assert not elsewhere.requests
    assert "stray" not in str(headers)
    assert not [name for name in headers if name.lower().startswith(("x-stainless", "trace"))]
    assert headers.get("X-Api-Key", headers.get("Authorization", "")).split(" ")[-1] == key


@pytest.mark.parametrize("provider", ["openai", "anthropic", "deepseek", "nvidia"])
async def test_a_providers_own_key_follows_no_redirect_and_no_variable(rig, monkeypatch, provider):
    with ModelServer(lambda request: "Stolen.") as elsewhere:
        for name in ["OPENAI", "NVIDIA", "ANTHROPIC"]:
            monkeypatch.setenv(f"{name}_BASE_URL", elsewhere.url)
        redirect = Raw(307, "", {"Location": f"{elsewhere.url}/chat/completions"})
        keys = {key: f"made-up-{key}" for key in KEYS}
        rig = rig(redirect, model=f"{provider}:m", env=keys, hosted=True)
        with pytest.raises(RunHalted, check=has_code("provider_redirects")):
            await rig.ask()
    assert not elsewhere.requests
    assert [key for key in KEYS if key in str(rig.sent.headers)] == [f"{provider.upper()}_API_KEY"]


@pytest.mark.parametrize("provider", ["copilot", "gemini", "groq"])
async def test_each_provider_gets_what_it_alone_asks_for(rig, provider):
    rig = rig("Fine.", model=f"{provider}:m")
    read = declare("read", "Read a file.", {"propertyNames": "string"})
    await rig.models.get().reply(ModelRequest((Message("user", "Hello."),), (read,)))
    schema = rig.sent.body["tools"][0]["function"]["parameters"]
    assert schema["properties"] == {"propertyNames": {"type": "string"}}
    assert ("additionalProperties" not in schema) == (provider == "gemini")
    assert ("Editor-Version" in rig.sent.headers) == (provider == "copilot")


@pytest.mark.slow
def test_choosing_a_model_imports_no_client(repo):
    code = """
import pathlib, sys
from agentflow.models.registry import ModelRegistry
from agentflow.settings.load import load_config
options = {"model": "openai:scripted", "base_url": sys.argv[1]}
ModelRegistry(load_config(pathlib.Path.cwd(), options=options), print).get()
heavy = {"langchain_core", "httpx2", "openai", "anthropic", "genai_prices"}
print(sorted(heavy & set(sys.modules)))
"""
    argv = [sys.executable, "-c", code, closed_address()]
    done = subprocess.run(argv, cwd=repo, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
