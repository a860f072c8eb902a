"""Recognises environment files, and reads the secrets in them."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from agentflow.core.errors import InputError
from agentflow.core.secrets import Secret
from agentflow.ecosystems.generated import in_dependency
from agentflow.settings.document import error_at
from agentflow.settings.files import MAX_FILE_CHARS
from agentflow.settings.key_files import key_assignments
from agentflow.settings.pipes import file_content
from agentflow.settings.secret_values import VariableAssignment, variable_secrets

KEYS_FILE = "keys.env"  # In the user's own settings folder. It is a `.env` for every repository.

_NAME = re.compile(
    r"(^|/)(\.env(rc)?([._-][^/]*)?|[^/]+\.env(\.\w+)?|\.flaskenv|\.dev\.vars[^/]*|\.envs/.+)$",
    re.IGNORECASE,
)
_PERSONAL = re.compile(r"(^|/)\.env((\.[^/]*)?\.local)?\Z")
# Code and data, an editor's swap file, and what is encrypted or packed.
_OTHER_KIND = re.compile(r"\.([cm]?[jt]s|py|rb|go|md|sw[a-p]|un~|gpg|enc|age|zip|gz)$")
_TEMPLATE = re.compile(r"[._-](example|sample|template|dist|defaults)(\.env)?$", re.IGNORECASE)
_MAX_UNNAMED_BYTES = 64_000
# Shells and other loaders take lines that python-dotenv does not, and old keys stay in comments.
_LOOSE = re.compile(
    r"""(?<![^\s#;])([A-Za-z_][\w.-]*)([ \t]*=[ \t]*|(?<=[A-Z\d]):[ \t]+)"""
    r"""(?:"([^"\n]*)"|'([^'\n]*)'|`([^`]*)`|["']?([^\s;]*))"""
)
_OWN_KEY = re.compile(r"AGENTFLOW_(API_KEY|SERVER_TOKEN)")
# agentflow reads these from the environment, the top `.env` and the user's KEYS_FILE.
# Elsewhere they are the project's.
OWN_KEY_AT_TOP = re.compile(
    rf"{_OWN_KEY.pattern}|(GH|GITHUB|GITHUB_PERSONAL_ACCESS)_TOKEN"
    r"|(NVIDIA|OPENAI|ANTHROPIC|OPENROUTER|GROQ|GEMINI|COPILOT|DEEPSEEK|AZURE_OPENAI|MEM0)_API_KEY"
    r"|AWS_BEARER_TOKEN_BEDROCK"
)


def is_env_file(path: str) -> bool:
    """Whether the name is that of an environment file with real values, and not of a template."""
    return bool(_NAME.search(path)) and not (_TEMPLATE.search(path) or _OTHER_KIND.search(path))


def is_personal_env_file(path: str) -> bool:
    """Whether it is one that nobody commits. Many projects do commit `.env.test` or `.envrc`."""
    return bool(_PERSONAL.search(path))


def read_assignments(root: Path, path: str) -> list[VariableAssignment]:
    """Every value that an environment file may set, or the secret values of any other file."""
    file, named = root / path, is_env_file(path)
    try:
        if in_dependency(path) or not (file.is_file() or file.is_fifo()):
            return []
        if file.stat().st_size > (MAX_FILE_CHARS if named else _MAX_UNNAMED_BYTES):
            if named:
                cause = f"The file is longer than {MAX_FILE_CHARS:,} bytes."
                raise error_at(path, None, cause, code="input_too_large")
            return []
        text = io.TextIOWrapper(io.BytesIO(file_content(file)), "utf-8-sig", "replace").read()
    except OSError:
        return []  # Nobody else can read it or copy it either.
    if not named and not _only_assigns(text):
        return [] if "\0" in text else list(key_assignments(path, text))
    found = list(dict.fromkeys([*_assignments(text), *key_assignments(path, text)]))
    if "\0" in text or any("\ufffd" in assignment.value for assignment in found):
        cause = "This is not UTF-8 text, so its secrets cannot be hidden."
        raise error_at(path, None, cause, "Save it as UTF-8.", code="not_utf8")
    return found


def file_secrets(
    path: str, assignments: list[VariableAssignment], *, is_read: bool = False
) -> Iterator[Secret]:
    """`is_read` says that agentflow takes its own keys from this file, as from the top `.env`."""
    own_names = OWN_KEY_AT_TOP if is_read or path == ".env" else _OWN_KEY
    for each in assignments:
        own = bool(own_names.fullmatch(each.name))
        source = f"the value of {each.name} in {path}"
        yield from variable_secrets(each.name, each.value, source, own=own, prefix=each.prefix)


def env_file_secrets(root: Path, paths: Iterable[str]) -> Iterator[Secret]:
    """The secrets in those paths that are named as environment files and can be read."""
    return readable_file_secrets(root, filter(is_env_file, paths))


def readable_file_secrets(root: Path, paths: Iterable[str]) -> Iterator[Secret]:
    for path in paths:
        with suppress(InputError):
            yield from file_secrets(path, read_assignments(root, path))


def stored_key_secrets(user_settings: Path) -> Iterator[Secret]:
    with suppress(InputError):  # Loading the settings refuses such a file.
        yield from file_secrets(KEYS_FILE, read_assignments(user_settings, KEYS_FILE), is_read=True)


def _only_assigns(text: str) -> bool:
    """Whether a file of any other name is made of lines such as NAME=value."""
    from dotenv.parser import parse_stream

    if "\0" in text or "\ufffd" in text or not re.search(r"(?m)^(export )?[A-Z][A-Z\d_]*=", text):
        return False
    return not any(binding.error for binding in parse_stream(io.StringIO(text)))


def _assignments(text: str) -> Iterator[VariableAssignment]:
    from dotenv.parser import parse_stream

    for name, value, original, _ in parse_stream(io.StringIO(text)):
        line = original.string.strip()
        if name and value and (start := re.search(rf"{re.escape(name)}'?\s*=\s*(['\"]?)", line)):
            yield VariableAssignment(name, value, start[0])
            rest = line[start.end() :]
            if start[1]:  # Between quotes, the file's spelling may have escapes.
                spelt = re.match(rf"(?s)(\\.|[^\\{start[1]}])*", rest)
                yield VariableAssignment(name, spelt[0] if spelt else rest, start[0])
            if start[1] or not (value.startswith("`") or re.search(r"\s\w+=|;$", value)):
                continue
        yield from _loose_assignments(line)
    # A value in backticks may span lines, which the parser above takes apart.
    for name, value in re.findall(r"\b(\w+)=`([^`]*\n[^`]*)`", text):
        yield VariableAssignment(name, value, f"{name}=`")


def _loose_assignments(line: str) -> Iterator[VariableAssignment]:
    for found in _LOOSE.finditer(line):
        assert found.lastindex
        # In a comment, "NOTE: words" and "size=large" are prose.
        if not line.startswith("#") or (found[1].isupper() and "=" in found[2]):
            prefix = line[found.start() : found.start(found.lastindex)]
            yield VariableAssignment(found[1], found[found.lastindex], prefix)
