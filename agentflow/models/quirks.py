"""How each provider differs from an ordinary server of chat completions."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agentflow import __version__
from agentflow.models.providers import Provider


@dataclass(frozen=True, kw_only=True)
class Quirks:
    # The choice of API and client.
    serves_only_messages: bool = False
    serves_responses: bool = False
    prefers_responses: bool = False  # Only there do its models keep their reasoning between calls.
    chat_client: str = "chat"  # A key of `connection.CLIENTS`.
    is_ollama: bool = False

    # Signing in and naming a model.
    takes_api_key_header: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    login_command: str = ""
    default_publisher: str = ""  # The prefix of its own models' names, which users may leave out.

    # The body of a chat completion.
    limit_field: str = "max_tokens"
    nests_effort: bool = False  # It takes `reasoning.effort`, and not `reasoning_effort`.
    # Whether each earlier reply needs `reasoning_content`. With None, only DeepSeek's models do.
    needs_reasoning_content: bool | None = None
    has_gemini_rules: bool = False  # It refuses some schema keywords, and calls with no signature.
    max_call_id: int | None = None
    needs_cache_marks: bool = False  # It caches a prompt for Claude only up to a mark.


_ORDINARY = Quirks()
_QUIRKS = {
    "anthropic": Quirks(serves_only_messages=True),
    "azure": Quirks(
        serves_responses=True,
        takes_api_key_header=True,
        limit_field="max_completion_tokens",
        max_call_id=40,
    ),
    "bedrock": Quirks(serves_responses=True, login_command="aws sso login"),
    # It refuses a request that names no editor.
    "copilot": Quirks(
        serves_responses=True, headers={"Editor-Version": f"agentflow/{__version__}"}
    ),
    "deepseek": Quirks(needs_reasoning_content=True),
    "gemini": Quirks(has_gemini_rules=True),
    "groq": Quirks(needs_reasoning_content=False),
    "nvidia": Quirks(chat_client="nvidia"),
    "ollama": Quirks(is_ollama=True),
    "openai": Quirks(
        serves_responses=True, prefers_responses=True, limit_field="max_completion_tokens"
    ),
    "openrouter": Quirks(nests_effort=True, needs_cache_marks=True),
    "vertex": Quirks(
        login_command="gcloud auth application-default login",
        default_publisher="google/",
        has_gemini_rules=True,
    ),
}


def quirks_of(provider: Provider) -> Quirks:
    return _QUIRKS.get(provider.name, _ORDINARY)
