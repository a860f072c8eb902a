"""The text of the files that a task lists, so that its worker's first reply can be an edit."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolCall
from agentflow.core.plan import Task
from agentflow.core.threads import in_thread
from agentflow.ecosystems.prose import is_changelog, is_prose
from agentflow.tools.folder import Folder
from agentflow.tools.toolbox import Toolbox
from agentflow.tools.tree import File

MAX_CHARS = 24_000
_MOST_FILES = 20
# Every later call pays for the text again, so a longer file is shown in part.
_WHOLE_CHARS = 10_000
_EDGE_LINES = 30
_CHANGELOG_LINES = 60
_DEFINITION_LINES = 250
_PATH = re.compile(r"(?<![\w./-])\w[\w./-]*\.\w+")
_NAME = r"\w+(?:\.\w+)*"
_DEFINITION = re.compile(
    r"\s*(?:\w+ )*?(?:def|class|function|func|fn|struct|interface) (?:\(.*?\) )?(\w+)"
)


async def show(toolbox: Toolbox, root: Path, task: Task, room: int) -> str:
    """They are read with the worker's own tool, so that middleware and redaction apply."""
    shown: list[str] = []
    for path, lines in await in_thread(lambda: list(_choose(Folder(root), task, room))):
        page = {"offset": lines.start + 1, "limit": len(lines)} if lines else {}
        call = ToolCall(f"listed-{len(shown)}", "read", json.dumps({"path": path, **page}))
        result = await toolbox.call(call)
        if not result.failed and (room := room - len(result.text)) >= 0:
            shown.append(f'<file path="{path}">\n{result.text.rstrip()}\n</file>')
    return "\n".join(shown)


def _choose(folder: Folder, task: Task, room: int) -> Iterator[tuple[str, range | None]]:
    """Each path with the lines to show, or with None for all of them."""
    for path in (task.files or [*dict.fromkeys(_PATH.findall(task.goal))])[:_MOST_FILES]:
        with suppress(ToolError, OSError):
            file = folder.load(folder.resolve(path))
            if not isinstance(file, File) or file.binary:
                continue
            lines = file.text().split("\n")
            if file.size <= min(_WHOLE_CHARS, room) and not is_changelog(path):
                room -= file.size
                yield path, None
                continue
            for part in _parts(path, lines, task.goal):
                if (size := sum(len(line) + 1 for line in lines[part.start : part.stop])) <= room:
                    room -= size
                    yield path, part


def _parts(path: str, lines: list[str], goal: str) -> list[range]:
    """An edit that adds an import or a last definition must quote the top or the end."""
    if is_changelog(path):
        return [range(_CHANGELOG_LINES)]
    if is_prose(path):
        return []
    end = range(max(len(lines) - _EDGE_LINES - 1, _EDGE_LINES), len(lines))
    named = [one for one in _definitions(lines, _names_in(goal)) if one.stop > _EDGE_LINES]
    return list(filter(None, [range(_EDGE_LINES), *(named or [end])]))


def _names_in(goal: str) -> set[str]:
    """A plain word, such as "filter", is taken for a name only in backticks."""
    quoted = re.findall(_NAME, " ".join(re.findall("`(.*?)`", goal)))
    return {*quoted, *(word for word in re.findall(_NAME, goal) if re.search("_|.[A-Z]", word))}


def _definitions(lines: list[str], names: set[str]) -> Iterator[range]:
    """The lines of each definition of one of the names. It ends where the next one begins."""
    starts = [
        (_with_decorators(lines, number), len(line) - len(line.lstrip()), found[1])
        for number, line in enumerate(lines)
        if (found := _DEFINITION.match(line[:200]))
    ]
    shown, outer = 0, ""
    for index, (start, indent, name) in enumerate(starts):
        outer = outer if indent else name
        if start >= shown and any(_means(one, outer if indent else "", name) for one in names):
            end = next((at for at, depth, _ in starts[index + 1 :] if depth <= indent), len(lines))
            if end - start <= _DEFINITION_LINES:
                shown = end
                yield range(start, end)


def _with_decorators(lines: list[str], start: int) -> int:
    """A decorator's arguments may fill several lines, which are indented or close a bracket."""
    indent = " " * (len(lines[start]) - len(lines[start].lstrip()))
    for number in reversed(range(start)):
        line = lines[number].expandtabs(1)
        if line.startswith(f"{indent}@"):
            start = number
        elif not line.startswith((f"{indent} ", f"{indent})", f"{indent}]", f"{indent}}}")):
            break
    return start


def _means(given: str, outer: str, name: str) -> bool:
    """`Cart.add` is the method of that class alone, and `shop.add` is a function of a module."""
    *owners, last = given.split(".")
    return last == name and (not (owners and outer) or owners[-1] == outer)
