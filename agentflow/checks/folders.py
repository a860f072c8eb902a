"""Commands for a project in a subfolder. They have the form `(cd FOLDER && COMMAND)`."""

import re
import shlex
from posixpath import normpath

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.registry import ecosystems

_IN_FOLDER = re.compile(r"\(cd ([\w@%+=:,./-]+|'[^']*'(?:\"'\"'[^']*')*) && (.*)\)", re.S)
_TOKEN = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[()]| && """)


def in_folder(folder: str, command: str) -> str:
    path = f"./{folder}" if folder.startswith("-") else folder
    return f"(cd {shlex.quote(path)} && {command})" if folder else command


def by_folder(command: str) -> list[tuple[str, str]]:
    """Each step of `a && b` as its folder, which is empty for the top, and what runs there."""
    steps, start, depth = [], 0, 0
    for token in _TOKEN.finditer(command):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == " && " and not depth:
            steps.append(command[start : token.start()])
            start = token.end()
    return [_split(step) for step in (*steps, command[start:])]


def folder_of(command: str) -> tuple[str, str]:
    """The subfolder in which all of the command runs, and what runs there."""
    steps = by_folder(command)
    return steps[0] if len(steps) == 1 else ("", command)


def called_lines(command: str, project: ProjectFiles) -> str:
    """The command, with the scripts and the rules about tests that it leads to."""
    lines = command
    for ecosystem in ecosystems():
        lines = "\n".join([lines, *ecosystem.runner.called_lines(command, lines, project)])
    return lines


def mentions(lines: str, folder: str) -> bool:
    return bool(re.search(rf"(?<![\w-])(?<!\w/){re.escape(folder)}(?![\w.-])", lines))


def _split(step: str) -> tuple[str, str]:
    found = _IN_FOLDER.fullmatch(step)
    folder = normpath(shlex.split(found[1])[0]) if found else "."
    if not found or folder.split("/")[0] in ("", ".", "..") or re.search(r"\bcd \.\.", found[2]):
        return "", step
    return folder, found[2]
