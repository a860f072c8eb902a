"""The environment, the repository's `.env` and the user's stored keys, as layers of settings."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from agentflow.settings.document import Document, closest, suggest
from agentflow.settings.env_files import KEYS_FILE, OWN_KEY_AT_TOP
from agentflow.settings.files import parse_env, read_text
from agentflow.settings.gitdir import ENCRYPTED_START
from agentflow.settings.layers import Layer
from agentflow.settings.pipes import read_pipe
from agentflow.settings.schema import Settings

_PREFIX = "AGENTFLOW_"
_BASE_URL = "AGENTFLOW_BASE_URL"
SETTING_VARIABLES = {"AGENTFLOW_MODEL": "model", _BASE_URL: "base_url"}
_KNOWN = (*SETTING_VARIABLES, "AGENTFLOW_API_KEY", "AGENTFLOW_HOME", "AGENTFLOW_SERVER_TOKEN")
_OWN = re.compile(rf"({_PREFIX}|MEM0_)\w+|{OWN_KEY_AT_TOP.pattern}")
# The keys whose address is not fixed, and the variable that gives it.
ADDRESS_OF = {
    "AGENTFLOW_API_KEY": _BASE_URL,
    "AZURE_OPENAI_API_KEY": "AZURE_OPENAI_ENDPOINT",
    "MEM0_API_KEY": "MEM0_HOST",
}
# These choose programs, libraries, proxies and certificates, so only the shell may set them.
_NEVER_FROM_A_FILE = re.compile(
    r"AGENTFLOW_HOME|PATH|HOME|SHELL|ENV|BASH_ENV|TMPDIR|NODE_(OPTIONS|PATH|EXTRA_CA_CERTS)"
    r"|(LD_|DYLD_|PYTHON|GIT_|XDG_|SSL_CERT_).*|.*_CA_BUNDLE|(HTTPS?|ALL|NO)_PROXY",
    re.IGNORECASE,
)


def read_dotenv(root: Path, environ: Mapping[str, str]) -> Document:
    return _read_variables(root / ".env", environ)


def read_stored_keys(user_settings: Path, environ: Mapping[str, str]) -> Document:
    return _read_variables(user_settings / KEYS_FILE, environ)


def _read_variables(path: Path, environ: Mapping[str, str]) -> Document:
    """The file's variables, without those that only the shell may set."""
    served = read_pipe(path) if path.is_fifo() else None
    if not (served or path.is_file()) or _is_locked(path):
        return Document(path.name, {})
    document = parse_env(read_text(path, served), str(path), _OWN.fullmatch)
    if "AGENTFLOW_HOME" in document.data and not environ.get("AGENTFLOW_HOME"):
        cause, cure = "A file cannot set AGENTFLOW_HOME.", "Export it in your shell instead."
        raise document.error(("AGENTFLOW_HOME",), cause, cure, code="bad_variable")
    items = document.data.items()
    document.data = {name: value for name, value in items if not _NEVER_FROM_A_FILE.fullmatch(name)}
    return document


def merge_variables(weakest_first: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """An empty variable overrides nothing."""
    merged: dict[str, str] = {}
    for variables in weakest_first:
        merged |= {name: value for name, value in variables.items() if value or name not in merged}
    return merged


def drop_misdirected_keys(
    stored: Document,
    environ: Mapping[str, str],
    env: Mapping[str, str],
    own_base_url: str | None,
    base_url: str | None,
) -> None:
    """A stored key belongs to the address that is stored with it, or else to the shell's.

    `env` and `base_url` are in effect, and may come from a repository, a flow or an option.
    """
    own = merge_variables([environ, stored.data, {_BASE_URL: own_base_url or ""}])
    in_effect = {**env, _BASE_URL: base_url or ""}
    for key, address in ADDRESS_OF.items():
        if own.get(address, "").strip(" /") != in_effect.get(address, "").strip(" /"):
            stored.data.pop(key, None)


def unread_dotenv(root: Path) -> list[str]:
    """A warning, if there is a `.env` that `read_dotenv` had to pass over."""
    path = root / ".env"
    if path.is_fifo() and not read_pipe(path):
        return [f"{path} is a pipe that gave nothing in time. Unlock the program that serves it."]
    return [f"{path} is not read, since git-crypt has locked it."] if _is_locked(path) else []


def _is_locked(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(len(ENCRYPTED_START)) == ENCRYPTED_START


def variable_layer(variables: Document) -> Layer:
    for name in variables.data:
        if name.upper().startswith(_PREFIX) and name not in _KNOWN:
            _refuse_if_mistaken(variables, name)
    given = {key: variables.data.get(name, "").strip() for name, key in SETTING_VARIABLES.items()}
    return Layer({key: value for key, value in given.items() if value}, variables)


def _refuse_if_mistaken(variables: Document, name: str) -> None:
    """Outside `.env` only a near miss is refused, since we set such names for external agents."""
    word = name[len(_PREFIX) :].lower()
    if match := closest(word, (known.removeprefix(_PREFIX) for known in _KNOWN), cutoff=0.7):
        cure = f"Did you mean {_PREFIX}{match}?"
    elif word in Settings.model_fields:
        cure = f"Set `{word}` in agentflow.yaml."
    elif (name,) in variables.lines:
        cure = suggest("", _KNOWN)
    else:
        return
    raise variables.error((name,), f"There is no variable {name}.", cure, code="bad_variable")
