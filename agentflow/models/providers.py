"""The providers, and which endpoint and key a model's name stands for."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Literal
from urllib.parse import urlsplit

from agentflow.core.errors import InputError
from agentflow.settings.config import Config

CUSTOM_KEY = "AGENTFLOW_API_KEY"


@dataclass(frozen=True)
class Provider:
    name: str
    url: str
    key_variable: str | None = None  # None for a server on the user's own machine.
    client: Literal["nvidia", "openai", "anthropic"] = "openai"
    price_list: str | None = None  # Its id in genai-prices.
    fallbacks: tuple[str, ...] = ()  # Tried in order when no model is named.


NVIDIA = Provider(
    "nvidia",
    "https://integrate.api.nvidia.com/v1",
    "NVIDIA_API_KEY",
    client="nvidia",
    fallbacks=(
        "nvidia/nemotron-3-super-120b-a12b",
        "nvidia/nemotron-3-ultra-550b-a55b",
        "nvidia/nemotron-3.5-lightning-30b-a3b",
        "openai/gpt-oss-20b",
    ),
)
PROVIDERS = {
    provider.name: provider
    for provider in [
        NVIDIA,
        Provider("openai", "https://api.openai.com/v1", "OPENAI_API_KEY", price_list="openai"),
        Provider(
            "anthropic",
            "https://api.anthropic.com/v1",
            "ANTHROPIC_API_KEY",
            client="anthropic",
            price_list="anthropic",
        ),
        Provider(
            "openrouter",
            "https://openrouter.ai/api/v1",
            "OPENROUTER_API_KEY",
            price_list="openrouter",
        ),
        Provider("groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", price_list="groq"),
        Provider(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            price_list="google",
        ),
        Provider(
            "copilot",
            "https://api.githubcopilot.com",
            "COPILOT_API_KEY",
            price_list="github-copilot",
        ),
        Provider("ollama", "http://127.0.0.1:11434/v1"),
        Provider("lmstudio", "http://127.0.0.1:1234/v1"),
    ]
}


@dataclass(frozen=True)
class ModelEndpoint:
    provider: Provider
    url: str
    key_variable: str | None
    key: str | None = field(repr=False)

    @property
    def hosted(self) -> bool:
        """Whether this is a provider's own service, and not a server that the user chose."""
        return self.key_variable not in (None, CUSTOM_KEY)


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
    if provider.client == "anthropic" and not find_spec("langchain_anthropic"):
        cause = "Anthropic's models need the `anthropic` extra."
        cure = "Install agentflow again with it: pipx install --force '.[anthropic]' in its clone."
        raise InputError(cause, cure, code="missing_extra")
    if config.settings.base_url:
        url = _api_root(config.settings.base_url, provider)
        return ModelEndpoint(provider, url, CUSTOM_KEY, _read_key(config, CUSTOM_KEY))
    variable = provider.key_variable
    key = _read_key(config, variable) if variable else None
    if variable and not key:
        raise InputError(
            f"{variable} is not set.",
            "Put it in the environment or in .env, or choose another provider with "
            f"--model PROVIDER:NAME ({', '.join(PROVIDERS)}). `agentflow demo` needs no key.",
            code="missing_api_key",
        )
    return ModelEndpoint(provider, provider.url, variable, key)


def _read_key(config: Config, variable: str) -> str | None:
    key = (config.key(variable) or "").strip()
    if not (key.isascii() and key.isprintable()):
        cause = f"{variable} holds a character that no key has."
        raise InputError(cause, "Paste it again.", code="malformed_key")
    config.secrets.add(key)
    return key or None


def _api_root(base_url: str, provider: Provider) -> str:
    url = base_url.strip().rstrip("/").removesuffix("/chat/completions")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.netloc or parts.query or parts.fragment:
        cause = "AGENTFLOW_BASE_URL (base_url) is not a plain http or https address."
        cure = f"Write it like http://localhost:8000/v1, and put any key in {CUSTOM_KEY}."
        raise InputError(cause, cure, code="bad_base_url")
    # Anthropic's own tools take an address without the version.
    if not parts.path or (provider.client == "anthropic" and not url.endswith("/v1")):
        return url + "/v1"
    return url
