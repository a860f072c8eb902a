"""The settings, paths, environment and secrets that a run starts with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from agentflow.core.secrets import Secrets
from agentflow.settings.document import Document
from agentflow.settings.paths import Paths
from agentflow.settings.schema import Settings

KeySource = Callable[[str], str | None]


@dataclass(frozen=True)
class Config:
    paths: Paths
    settings: Settings
    environ: Mapping[str, str]  # The process's own environment.
    env: Mapping[str, str]  # That, over the repository's `.env` and the user's stored keys.
    secrets: Secrets
    sources: Mapping[str, str]  # Where each top-level setting was given.
    keys: KeySource | None = None
    shared_mcp: Document | None = None  # The repository's `.mcp.json`, if the user trusts it.
    warnings: Sequence[str] = ()  # About files that were passed over.
    variable_files: Mapping[str, str] = field(default_factory=dict)  # Which file sets each one.
    stored_keys: Mapping[str, str] = field(default_factory=dict)  # The user's `keys.env` alone.

    def variable_source(self, variable: str) -> str:
        in_file = not self.environ.get(variable) and self.variable_files.get(variable)
        return in_file or "the environment"

    def is_from_dotenv(self, variable: str) -> bool:
        return Path(self.variable_source(variable)).name == ".env"

    def key(self, variable: str) -> str | None:
        """The secret of that name, which from now on is redacted everywhere."""
        value = (self.keys and self.keys(variable)) or self.env.get(variable)
        if value:
            self.secrets.add(value)
        return value or None
