"""Help in a manual's notation, where Typer's has `{FILE}`, `<list[str]>` and `[x>=1]`."""

import re
from typing import Any

_NOTES = re.compile(r"  \[(?:default: ([^;\]]+))?[^\[]*\]$")


def tidy_help(command: Any) -> Any:
    for parameter in command.params:
        _tidy(parameter)
    for inner in getattr(command, "commands", {}).values():
        tidy_help(inner)
    return command


def _tidy(parameter: Any) -> None:
    typers_record = parameter.get_help_record
    is_argument = parameter.param_type_name == "argument"

    def record(context: Any) -> tuple[str, str]:
        name, text = typers_record(context)
        if notes := _NOTES.search(text):
            text = text[: notes.start()]
            text = f"{text} Default: {notes[1]}." if notes[1] else text
        return parameter.metavar if is_argument else name, text

    parameter.get_help_record = record
    if is_argument:
        usage = parameter.metavar if parameter.required else f"[{parameter.metavar}]"
        parameter.get_usage_pieces = lambda context: [usage]
