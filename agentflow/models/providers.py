"""The providers, and which endpoint and key a model's name stands for."""

import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from agentflow.core.errors import InputError
from agentflow.settings.config import Config
from agentflow.settings.extras import require_extra

CUSTOM_KEY = "AGENTFLOW_API_KEY"
AZURE_ADDRESS = "AZURE_OPENAI_ENDPOINT"


@dataclass(frozen=True)
class Provider:
    name: str
    title: str
    url: str  # A cloud's address has fields, which `_cloud_fields` fills.
    key_variable: str | None = None
    example: str = ""  # A current model, to suggest to someone who has this provider's key.
    price_list: str | None = None  # Its id in genai-prices.
    fallbacks: tuple[str, ...] = ()  # Tried in order when no model is named.
    sdk: str | None = None  # The module that signs in without a key. An extra installs it.
    responses_url: str | None = None  # Where Responses is served, if not at `url`.
    keys_page: str = ""  # Where a newcomer gets a key.
    variables: tuple[str, ...] = ()  # What a cloud needs besides a key.


NVIDIA = Provider(
    "nvidia",
    "NVIDIA",
    "https://integrate.api.nvidia.com/v1",
    "NVIDIA_API_KEY",
    fallbacks=(
        "nvidia/nemotron-3.5-super-vl-120b-a12b",
        "nvidia/nemotron-3-ultra-550b-a55b",
        "nvidia/nemotron-3.5-lightning-30b-a3b",
    ),
    keys_page="https://build.nvidia.com",
)
PROVIDERS = {
    provider.name: provider
    for provider in [
        NVIDIA,
        Provider(
            "openai",
            "OpenAI",
            "https://api.openai.com/v1",
            "OPENAI_API_KEY",
            "gpt-6.2-sol",
            price_list="openai",
            keys_page="https://platform.openai.com/api-keys",
        ),
        Provider(
            "anthropic",
            "Anthropic",
            "https://api.anthropic.com/v1",
            "ANTHROPIC_API_KEY",
            "claude-sonnet-5-6",
            price_list="anthropic",
            keys_page="https://platform.claude.com/settings/keys",
        ),
        Provider(
            "openrouter",
            "OpenRouter",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            "anthropic/claude-sonnet-5.6",
            price_list="openrouter",
            keys_page="https://openrouter.ai/keys",
        ),
        Provider(
            "groq",
            "Groq",
            "https://api.groq.com/openai/v1",
            "GROQ_API_KEY",
            "openai/gpt-oss-120b",
            price_list="groq",
            keys_page="https://console.groq.com/keys",
        ),
        Provider(
            "gemini",
            "Google Gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            "gemini-3.8-flash",
            price_list="google",
            keys_page="https://aistudio.google.com/apikey",
        ),
        Provider(
            "copilot",
            "GitHub Copilot",
            "https://api.githubcopilot.com",
            "COPILOT_API_KEY",
            "claude-sonnet-5.5",
            price_list="github-copilot",
        ),
        Provider(
            "deepseek",
            "DeepSeek",
            "https://api.deepseek.com",
            "DEEPSEEK_API_KEY",
            "deepseek-v4-pro",
            price_list="deepseek",
            keys_page="https://platform.deepseek.com/api_keys",
        ),
        Provider(
            "azure",
            "Azure OpenAI",
            "",
            "AZURE_OPENAI_API_KEY",
            "YOUR_DEPLOYMENT",
            price_list="azure",
            variables=(AZURE_ADDRESS,),
        ),
        Provider(
            "bedrock",
            "Amazon Bedrock",
            "https://bedrock-runtime.{region}.amazonaws.com",
            "AWS_BEARER_TOKEN_BEDROCK",
            "global.anthropic.claude-sonnet-5-6",
            price_list="aws",
            sdk="botocore",
            responses_url="https://bedrock-mantle.{region}.api.aws",
            variables=("AWS_REGION",),
        ),
        Provider(
            "vertex",
            "Google Vertex AI",
            "https://{host}/v1",
            price_list="google",
            sdk="google.auth",
            variables=("GOOGLE_CLOUD_PROJECT",),
        ),
        Provider("ollama", "Ollama", "http://127.0.0.1:11434/v1"),
        Provider("lmstudio", "LM Studio", "http://127.0.0.1:1234/v1"),
    ]
}


@dataclass(frozen=True)
class ModelEndpoint:
    provider: Provider
    url: str
    key_variable: str | None
    key: str | None = field(repr=False)
    query: dict[str, str] = field(default_factory=dict)  # Azure's `api-version`.
    cloud: dict[str, str] = field(default_factory=dict)  # The region, and Vertex's project.

    @property
    def hosted(self) -> bool:
        """Whether this is a provider's own service, and not a server that the user chose."""
        return bool(self.cloud) or self.key_variable not in (None, CUSTOM_KEY)


def parse_name(name: str | None) -> tuple[Provider, tuple[str, ...]]:
    """The provider that [PROVIDER:]NAME means, and the models to try there."""
    name = (name or NVIDIA.name).strip()
    prefix, _, model = name.partition(":")
    provider = PROVIDERS.get(prefix.lower())
    if provider is None:
        return NVIDIA, (name,)
    if model.strip():
        return provider, (model.strip(),)
    if not provider.fallbacks:
        cure = f"Write it as {provider.name}:NAME."
        raise InputError(f"{name!r} names no model.", cure, code="bad_model_name")
    return provider, provider.fallbacks


def refuse_misspelt_provider(config: Config, provider: Provider, model: str) -> None:
    """NVIDIA's own names have no colon, so `opnai:gpt-5` was not meant for its service."""
    if provider is NVIDIA and ":" in model and not config.settings.base_url:
        prefix = model.partition(":")[0]
        cure = f"Write the model as PROVIDER:NAME, with one of {', '.join(PROVIDERS)}."
        raise InputError(f"There is no provider {prefix!r}.", cure, code="unknown_provider")


def find_endpoint(config: Config, provider: Provider) -> ModelEndpoint:
    """A provider's key goes with its own address, and AGENTFLOW_API_KEY with any other."""
    if base_url := config.settings.base_url:
        url, query = _api_root(base_url, provider, "AGENTFLOW_BASE_URL (base_url)", CUSTOM_KEY)
        return ModelEndpoint(provider, url, CUSTOM_KEY, _read_key(config, CUSTOM_KEY), query)
    variable = provider.key_variable
    key = _read_key(config, variable) if variable else None
    if provider.sdk:
        require_extra(provider.name, provider.title, provider.sdk)
        cloud = _cloud_fields(config, provider)
        return ModelEndpoint(provider, provider.url.format(**cloud), variable, key, cloud=cloud)
    if variable and not key:
        cause = (
            f"{'' if config.settings.model else 'No model is chosen, and '}{variable} is not set."
        )
        raise InputError(cause, _cure_for_key(config), code="missing_api_key")
    if provider.name == "azure":
        address = _required(config, AZURE_ADDRESS, "https://NAME.openai.azure.com", ".+")
        url, query = _api_root(address, provider, AZURE_ADDRESS, str(variable))
        return ModelEndpoint(provider, url, variable, key, query)
    return ModelEndpoint(provider, provider.url, variable, key)


def _cure_for_key(config: Config) -> str:
    others = [
        provider
        for provider in PROVIDERS.values()
        if provider.example and (config.key(str(provider.key_variable)) or "").strip()
    ]
    init = "Run `agentflow init` in a terminal to choose a model or an installed agent."
    if len(others) == 1 and not config.settings.model:
        variable, model = others[0].key_variable, f"{others[0].name}:{others[0].example}"
        option = f"add --model {model} (or set AGENTFLOW_MODEL to that)"
        return f"{init} To use your {variable} now, {option}."
    return (
        f"{init} Or put the key in .env, and name another provider's model "
        "with --model PROVIDER:NAME. `agentflow demo` needs no key."
    )


def _read_key(config: Config, variable: str) -> str | None:
    key = (config.key(variable) or "").strip()
    if not (key.isascii() and key.isprintable()):
        cause = f"{variable} holds a character that no key has."
        raise InputError(cause, "Paste it again.", code="malformed_key")
    config.secrets.add(key)
    return key or None


def _cloud_fields(config: Config, provider: Provider) -> dict[str, str]:
    """They become part of an address, so a repository's `.env` must not put a host in one."""
    name = "[a-z0-9-]+"
    if provider.name == "bedrock":
        older = config.env.get("AWS_DEFAULT_REGION", "")
        return {"region": _required(config, "AWS_REGION", "us-east-1", name, older)}
    project = _required(config, "GOOGLE_CLOUD_PROJECT", "my-project", rf"([a-z0-9.-]+:)?{name}")
    region = _required(config, "GOOGLE_CLOUD_LOCATION", "us-east5", name, "global")
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    host = hosts.get(region, f"{region}-aiplatform")
    return {"project": project, "region": region, "host": f"{host}.googleapis.com"}


def _required(config: Config, variable: str, example: str, pattern: str, default: str = "") -> str:
    value = (config.env.get(variable) or default).strip()
    if re.fullmatch(pattern, value):
        return value
    cause = f"{variable} is not {'valid' if value else 'set'}."
    raise InputError(cause, f"Set it, as in {variable}={example}.", code="bad_cloud_variable")


def _api_root(
    address: str, provider: Provider, source: str, key_variable: str
) -> tuple[str, dict[str, str]]:
    """The address without a route, and its query."""
    url, _, after = address.strip().partition("?")
    url = re.sub(r"/*(/chat/completions|/responses|/messages)?/*$", "", url, count=1)
    query = dict(parse_qsl(after, keep_blank_values=True))
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    plain = url.isprintable() and "#" not in address and query.keys() <= {"api-version"}
    if not (valid and plain) or "@" in parts.netloc:
        cause = f"{source} is not a plain http or https address."
        cure = f"Write it like http://localhost:8000/v1, and put any key in {key_variable}."
        raise InputError(cause, cure, code="bad_base_url")
    if provider.name == "azure" and not parts.path:
        return url + ("/openai" if query else "/openai/v1"), query
    # Anthropic's own tools take an address without the version.
    if not parts.path or (provider.name == "anthropic" and not url.endswith("/v1")):
        return url + "/v1", query
    return url, query
