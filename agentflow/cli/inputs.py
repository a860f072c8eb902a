"""Arguments that hold text, or say where to find it."""

import sys
from pathlib import Path
from typing import Annotated, Any

from agentflow.cli.error_handler import UsageError
from agentflow.cli.options import argument, option

FlowArgument = Annotated[Path | None, argument("FILE", "The flow file.")]
FlowOption = Annotated[Path | None, option("FILE", "Another way to give FILE.", "-c", "--config")]


def flow_file(file: Path | None, config: Path | None) -> Path:
    if file and config:
        raise UsageError(f"Two files were given: {file} and {config}.", "Give one.")
    if not (path := file or config):
        raise UsageError("No flow file was given.", "Name one, such as flow.yaml.")
    return path


def read_given(value: str) -> str:
    """The value itself, standard input for `-`, or a file's text for `@FILE`."""
    from agentflow.settings.files import MAX_FILE_CHARS, read_text

    if value.startswith("@"):
        return read_text(Path(value[1:]).expanduser())
    if value != "-":
        return value
    try:
        with open(sys.stdin.fileno(), encoding="utf-8-sig", closefd=False) as stdin:
            text = stdin.read(MAX_FILE_CHARS + 1)
    except UnicodeDecodeError:
        raise UsageError("Standard input is not UTF-8 text.", "Convert it to UTF-8.") from None
    if len(text) > MAX_FILE_CHARS:
        raise UsageError(f"Standard input is longer than {MAX_FILE_CHARS:,} characters.")
    return text


def read_inputs(value: str | None) -> dict[str, Any]:
    from agentflow.settings.syntax import parse_json

    inputs = {} if value is None else parse_json(read_given(value), "--inputs").data
    if not isinstance(inputs, dict):
        raise UsageError("--inputs must be a JSON object.", """Write it as '{"name": "value"}'.""")
    return inputs
