"""Gathers the secrets of the environment, the environment files and the settings."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentflow.core.errors import InputError
from agentflow.core.secrets import Secret, Secrets
from agentflow.settings.env_files import (
    OWN_KEY_AT_TOP,
    file_secrets,
    has_env_name,
    read_assignments,
)
from agentflow.settings.secret_values import labelled_secrets, variable_secrets
from agentflow.settings.secrets import named_secrets

_GREP = ("grep", "--no-color", "--no-recurse-submodules", "-haoF", "-f", "-")


def find_secrets(root: Path, environ: Mapping[str, str], settings: Mapping[str, Any]) -> Secrets:
    secrets = Secrets()
    secrets.extend(_environment_secrets(environ, settings.get("sandbox", {}).get("env", ())))
    in_settings = named_secrets([settings]).values()
    secrets.extend(Secret(value, "a secret of the settings") for value in in_settings)
    if (root / ".worktreeinclude").is_file():
        listed = _git(root, environ, "ls-files", "-zoi", "--exclude-from=.worktreeinclude")
        for path in listed.split("\0")[:-1]:
            secrets.extend(file_secrets(path, read_assignments(root, path)))
    # A task that runs in place, or without the sandbox, can read these too.
    add_env_files(secrets, root, environ, [file.name for file in root.glob("*")])
    return secrets


def add_env_files(
    secrets: Secrets, root: Path, environ: Mapping[str, str], paths: Iterable[str]
) -> None:
    """Add the values of those paths that are named as environment files, unless HEAD has them."""
    for path in filter(has_env_name, paths):
        with suppress(InputError):
            secrets.extend(file_secrets(path, read_assignments(root, path)))
    exempt_committed(secrets, root, environ, "HEAD")


def exempt_committed(secrets: Secrets, root: Path, environ: Mapping[str, str], commit: str) -> None:
    """Stop hiding the project's values that `commit` holds, since anyone can read them there."""
    if not (root / ".git").exists():
        return

    def held(candidates: list[Secret], *options: str) -> list[Secret]:
        if not candidates:
            return []
        patterns = "\n".join({line for secret in candidates for line in _search_lines(secret)})
        found = _git(root, environ, *_GREP, *options, commit, "--", stdin=patterns)
        return [s for s in candidates if any(line in found for line in _search_lines(s))]

    found = held([secret for secret in secrets.hidden if not secret.own])
    secrets.exempt(secret for secret in found if not secret.whole_word)
    secrets.exempt(held([secret for secret in found if secret.whole_word], "--word-regexp"))


def _search_lines(secret: Secret) -> set[str]:
    """Git searches line by line, so the longest line stands for a value that has several."""
    lines = (max(spelling.split("\n"), key=len).strip() for spelling in secret.spellings)
    return {line for line in lines if line.isprintable()}


def _environment_secrets(environ: Mapping[str, str], passed: list[str]) -> Iterator[Secret]:
    for name, value in environ.items():
        source, own = f"the value of {name}", bool(OWN_KEY_AT_TOP.fullmatch(name))
        if own or name in passed:
            yield from variable_secrets(name, value, source, own=own)
        else:
            yield from labelled_secrets(name, value, source)


def _git(root: Path, environ: Mapping[str, str], *arguments: str, stdin: str = "") -> str:
    """What git prints, or nothing if it fails, as it does where there is no commit yet."""
    from agentflow.process import run_sync

    env = {k: v for k, v in environ.items() if not k.startswith("GIT_") or "CONFIG" in k}
    result = run_sync(["git", "-c", "core.fsmonitor=", *arguments], cwd=root, env=env, input=stdin)
    return result.output if result.ok else ""
