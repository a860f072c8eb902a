"""A run's settings as they are kept on disk, with a name in the place of each secret."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agentflow.core.errors import InputError
from agentflow.core.secrets import REDACTED, Secrets
from agentflow.settings.config import Config
from agentflow.settings.document import Where, dotted
from agentflow.settings.secrets import map_texts, named_secrets

_PLACEHOLDER = re.compile(r"<secret (\w*)>")
_NOT_STORED = "This run was started with a secret, which is not stored."


def storable(config: Config) -> dict[str, Any]:
    """What `load_config` takes as `stored`, to resume a run with the same settings."""
    values = config.settings.model_dump(mode="json", exclude_unset=True)
    names = {secret: name for name, secret in named_secrets([values, config.env]).items()}

    def hide(_: Where, text: str) -> str:
        # Otherwise a repository's settings could write a placeholder, and have a key filled in.
        text = text.replace("<secret ", "<secret >")
        for secret in sorted(names, key=len, reverse=True):
            text = text.replace(secret, f"<secret {names[secret]}>")
        return config.secrets.seal(text)

    return dict(map_texts(values, hide))


def restore(stored: Mapping[str, Any], sources: Callable[[], Iterable[Mapping[str, Any]]]) -> Any:
    """Put the secrets back, from the variables and settings that `sources` gives."""

    def secret(match: re.Match[str]) -> str:
        if not match[1]:
            return "<secret "
        for source in sources():
            if found := named_secrets([source]).get(match[1]) or source.get(match[1]):
                return str(found)
        raise InputError(
            _NOT_STORED, f"Set the variable {match[1]} to it.", code="secret_not_stored"
        )

    return map_texts(dict(stored), lambda _, text: _PLACEHOLDER.sub(secret, text))


def unsealed(settings: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    """Put back the secrets that were stored without a name, such as those of environment files."""

    def unseal(where: Where, text: str) -> str:
        if REDACTED in (restored := secrets.unseal(text)):
            cure = f"Put the value that `{dotted(where)}` held back where it was set."
            raise InputError(_NOT_STORED, cure, code="secret_not_stored")
        return restored

    return dict(map_texts(settings, unseal))
