"""The only readers of users' YAML, JSON and `.env` files."""

import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from agentflow.settings.document import Document, error_at
from agentflow.settings.syntax import parse_json, parse_yaml

MAX_FILE_CHARS = 2_000_000


def read_text(path: Path, served: bytes | None = None) -> str:
    """`served` is the content, if that has been read from a pipe."""
    error_here = partial(error_at, str(path), None)
    try:
        with io.TextIOWrapper(
            io.BytesIO(served) if served else path.open("rb"), "utf-8-sig"
        ) as file:
            text = file.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError:
        raise error_here("This is not UTF-8 text.", "Save it as UTF-8.", code="not_utf8") from None
    except OSError as error:
        raise error_here(f"{error.strerror}.", "Check the path.", code="bad_path") from None
    if len(text) > MAX_FILE_CHARS:
        cause = f"The file is longer than {MAX_FILE_CHARS:,} characters."
        raise error_here(cause, code="input_too_large")
    return text


def read_document(path: Path) -> Document:
    """Read JSON or YAML, according to the file's suffix."""
    parse = parse_json if path.suffix.lower() in (".json", ".jsonc") else parse_yaml
    return parse(read_text(path), str(path))


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), str(path)).data


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), str(path)).data


def read_env(path: Path, served: bytes | None = None) -> dict[str, str]:
    return dict(parse_env(read_text(path, served), str(path), is_own=lambda name: False).data)


def parse_env(text: str, file: str, is_own: Callable[[str], object]) -> Document:
    """The variables that have a value. Nothing is expanded, and no message quotes a value.

    The last value counts, as for other programs, but agentflow's own variables may have only one.
    """
    from dotenv.parser import parse_stream

    document = Document(file, {})
    for name, value, original, broken in parse_stream(io.StringIO(text)):
        blanks = original.string.removesuffix(original.string.lstrip())
        line = original.line + blanks.count("\n")
        if broken or (name and value is None and not name.isidentifier()):
            cure = "Write NAME=value, and close any quote."
            raise error_at(
                document.name, line, "This line cannot be read.", cure, code="bad_syntax"
            )
        if not name or not (value := (value or "").strip()):
            continue
        if value[0] in "\u201c\u2018":
            cause, cure = (
                f"The value of {name} is in curly quotes.",
                "Use straight quotes, or none.",
            )
            raise error_at(document.name, line, cause, cure, code="bad_syntax")
        if is_own(name) and document.data.get(name, value) != value:
            cause = f"{name} has another value on line {document.lines[name,]}."
            raise error_at(document.name, line, cause, "Keep one of them.", code="duplicate_key")
        document.data[name], document.lines[name,] = value, line
    return document
