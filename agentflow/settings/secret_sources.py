"""Gathers the secrets of the environment, the environment files and the settings."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentflow.core.secrets import Secret, Secrets
from agentflow.settings.env_files import (
    OWN_KEY_AT_TOP,
    env_file_secrets,
    file_secrets,
    read_assignments,
    readable_file_secrets,
    stored_key_secrets,
)
from agentflow.settings.gitdir import encrypted_files, find_git_dir, run_git
from agentflow.settings.paths import locate
from agentflow.settings.secret_values import labelled_secrets, variable_secrets
from agentflow.settings.secrets import named_secrets

_GREP = ("grep", "--no-color", "--no-recurse-submodules", "-haoF", "-f", "-")


def find_secrets(root: Path, environ: Mapping[str, str], settings: Mapping[str, Any]) -> Secrets:
    secrets = Secrets()
    secrets.extend(_environment_secrets(environ, settings.get("sandbox", {}).get("env", ())))
    secrets.extend(stored_key_secrets(locate(root, environ).user_settings))
    in_settings = named_secrets([settings]).values()
    secrets.extend(Secret(value, "a secret of the settings") for value in in_settings)
    if (root / ".worktreeinclude").is_file():
        listed = run_git(root, environ, "ls-files", "-zoi", "--exclude-from=.worktreeinclude")
        for path in listed.output.split("\0")[:-1]:
            secrets.extend(file_secrets(path, read_assignments(root, path)))
    if (git_dir := find_git_dir(root)) and (git_dir / "git-crypt").is_dir():
        encrypted = run_git(root, environ, "ls-files", "-z", "--", *encrypted_files(git_dir))
        secrets.extend(readable_file_secrets(root, encrypted.output.split("\0")[:-1]))
    # A task that runs in place, or without the sandbox, can read these too.
    secrets.extend(env_file_secrets(root, [file.name for file in root.glob("*")]))
    if (root / ".git").exists():
        exempt_committed(secrets, root, environ, "HEAD")
    return secrets


def exempt_committed(secrets: Secrets, root: Path, environ: Mapping[str, str], commit: str) -> None:
    """Stop hiding the project's values that `commit` holds, since anyone can read them there."""
    candidates = [secret for secret in secrets.hidden if not secret.own]
    secrets.exempt(committed_secrets(candidates, root, environ, commit))


def committed_secrets(
    secrets: list[Secret], root: Path, environ: Mapping[str, str], commit: str
) -> list[Secret]:
    """Those that a file of `commit` holds. If git fails, as with no commit yet, there are none."""

    def grep(wanted: list[Secret], *options: str) -> list[Secret]:
        if not wanted:
            return []
        patterns = "\n".join({line for secret in wanted for line in _search_lines(secret)})
        result = run_git(root, environ, *_GREP, *options, commit, "--", stdin=patterns)
        found = result.output if result.ok else ""
        return [s for s in wanted if any(line in found for line in _search_lines(s))]

    # Usually nothing is found, and then one search is enough.
    anywhere = grep(secrets)
    as_words = grep([secret for secret in anywhere if secret.whole_word], "--word-regexp")
    return [secret for secret in anywhere if not secret.whole_word] + as_words


def _search_lines(secret: Secret) -> set[str]:
    """Git searches line by line, so the longest line stands for a value that has several."""
    lines = (max(spelling.split("\n"), key=len).strip() for spelling in secret.spellings)
    return {line for line in lines if line and line.isprintable()}


def _environment_secrets(environ: Mapping[str, str], passed: list[str]) -> Iterator[Secret]:
    for name, value in environ.items():
        source, own = f"the value of {name}", bool(OWN_KEY_AT_TOP.fullmatch(name))
        if own or name in passed:
            yield from variable_secrets(name, value, source, own=own)
        else:
            yield from labelled_secrets(name, value, source)
