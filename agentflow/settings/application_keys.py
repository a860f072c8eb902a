"""Tells the keys that a repository's `.env` has for its application from those for agentflow."""

from collections.abc import Mapping
from pathlib import Path

from agentflow.settings.config import Config
from agentflow.settings.document import Document
from agentflow.settings.gitdir import run_git
from agentflow.settings.variables import ADDRESS_OF

# These files may mention a variable for agentflow's sake.
_NOT_THE_APPLICATION = ("*.md", ".env*", "*/.env*", "*agentflow.yaml", "*mcp*.json", ".github")
_KEY_ENDINGS = ("_KEY", "_TOKEN", "_TOKEN_BEDROCK")


def is_applications_key(config: Config, variable: str, *other_signs: str) -> bool:
    """Whether only `.env` sets it, and the project's own code mentions it or one of `other_signs`.

    Such a key must not turn on a service, which would then read or fill the application's account.
    """
    is_given = config.keys and config.keys(variable)
    if is_given or not config.env.get(variable) or not config.is_from_dotenv(variable):
        return False
    return _code_mentions(config.paths.root, config.environ, variable, *other_signs)


def prefer_stored_keys(
    dotenv: Document, stored: Mapping[str, str], root: Path, environ: Mapping[str, str]
) -> None:
    """Drop from `dotenv` each key of the application, with its address, if one is stored too."""
    for name, value in stored.items():
        is_key = name.endswith(_KEY_ENDINGS) and not name.startswith("AGENTFLOW_")
        is_in_both = value and dotenv.data.get(name) and not environ.get(name)
        if is_key and is_in_both and _code_mentions(root, environ, name):
            del dotenv.data[name]
            dotenv.data.pop(ADDRESS_OF.get(name), None)


def _code_mentions(root: Path, environ: Mapping[str, str], *texts: str) -> bool:
    patterns = (f"-e{text}" for text in texts)
    excluded = (f":(exclude){glob}" for glob in _NOT_THE_APPLICATION)
    search = ("grep", "-qiIF", *patterns, "--", *excluded)
    return run_git(root, environ, *search).ok
