"""Changes the user's own settings and stored keys, and keeps all else in those files."""

import io
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from agentflow.core.errors import InputError
from agentflow.settings.env_files import KEYS_FILE
from agentflow.settings.layers import SETTINGS_FILE
from agentflow.settings.yaml_edit import BOM, edit_yaml, read_source

Changes = Mapping[str, str | None]  # None removes the entry.


def save_user_files(folder: Path, settings: Changes, variables: Changes) -> list[Path]:
    """Return the files that changed. Only their owner can read them."""
    settings_file, keys_file = folder / SETTINGS_FILE, folder / KEYS_FILE
    try:
        old = {path: _exact_text(path) for path in (settings_file, keys_file)}
        new = {
            settings_file: _edit_settings(old[settings_file], str(settings_file), settings),
            keys_file: _edit_variables(old[keys_file], variables),
        }
        changed = {path: text for path, text in new.items() if text != old[path]}
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if keys_file in changed:
            _keep_out_of_git(keys_file.resolve())
        _replace_all(changed)
    except OSError as error:
        cause = f"Your settings in {folder} cannot be written: {error.strerror}."
        raise InputError(cause, code="cannot_write") from None
    return list(changed)


def _exact_text(path: Path) -> str:
    return path.read_bytes().decode() if path.exists() else ""


def _edit_settings(text: str, name: str, changes: Changes) -> str:
    wanted = dict(read_source(text, name).data or {})
    for key, value in changes.items():
        if value is None:
            wanted.pop(key, None)
        else:
            wanted[key] = value
    return edit_yaml(text, name, wanted)


def _edit_variables(text: str, changes: Changes) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    to_add = {name: value for name, value in changes.items() if value is not None}
    edited = ""
    for name, value, original, _ in parse_stream(io.StringIO(text.removeprefix(BOM))):
        if name not in changes:
            edited += original.string
        elif name in to_add and to_add[name] == value:
            edited += original.string
            del to_add[name]
        else:
            edited += original.string.removesuffix(original.string.lstrip())  # The blank lines.
            if name in to_add:
                edited += _assignment(name, to_add.pop(name)) + newline
    if to_add and edited and not edited.endswith(("\n", "\r")):
        edited += newline
    edited += "".join(_assignment(name, value) + newline for name, value in to_add.items())
    return BOM * text.startswith(BOM) + edited


def _assignment(name: str, value: str) -> str:
    if re.fullmatch(r"[\w.:/+=@-]+", value):
        return f"{name}={value}"
    escaped = re.sub(r"['\\]", r"\\\g<0>", value)
    return f"{name}='{escaped}'"


def _keep_out_of_git(file: Path) -> None:
    """Many people keep their configuration folder in a repository, and publish it."""
    ignores = file.with_name(".gitignore")
    in_repository = any((folder / ".git").exists() for folder in file.parents)
    listed = ignores.read_bytes() if ignores.exists() else b""
    if in_repository and (line := b"/" + os.fsencode(file.name)) not in listed.splitlines():
        with ignores.open("ab") as opened:
            opened.write(b"\n" * (listed[-1:] not in (b"", b"\n")) + line + b"\n")


def _replace_all(texts: Mapping[Path, str]) -> None:
    """All are written before any is replaced, so that a full disk parts no key from its address."""
    drafts: dict[Path, Path] = {}
    try:
        for path, text in texts.items():
            target = path.resolve()  # A link to the file stays a link.
            descriptor, name = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
            drafts[target] = Path(name)
            with os.fdopen(descriptor, "wb") as file:
                file.write(text.encode())
        for target, draft in drafts.items():
            draft.replace(target)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
