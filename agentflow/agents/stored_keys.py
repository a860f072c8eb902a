"""Which of the user's stored keys an external agent's program gets."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from agentflow.settings.config import Config
from agentflow.settings.schema import Role


def stored_keys_for(role: Role, config: Config, needed: Sequence[str]) -> dict[str, str]:
    """Those that match `needed` or the role's own `access.env`, unless the shell sets them.

    A preset's `access.env` does not count, since a key would replace a subscription's login.
    """
    patterns = [*needed, *role.access.env]
    return {
        name: value
        for name, value in config.stored_keys.items()
        if value
        and not (config.environ.get(name) or name.startswith("AGENTFLOW_"))
        and any(fnmatchcase(name, pattern) for pattern in patterns)
    }
