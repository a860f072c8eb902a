"""The file tools: read, write, edit and grep."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolResult, ToolSpec
from agentflow.core.protocols import Tool
from agentflow.core.secrets import Secrets
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.tools.agents_md import NestedInstructions
from agentflow.tools.arguments import declare
from agentflow.tools.folder import Folder
from agentflow.tools.grep import grep_tool
from agentflow.tools.hidden import HiddenValues
from agentflow.tools.reading import READ, show
from agentflow.tools.toolbox import MAX_RESULT_CHARS
from agentflow.tools.tree import File, Missing, Tree

WRITE = declare(
    "write",
    "Create a file, and its folders, or replace all of one. To change a part, use edit.",
    {"path": "string", "content": "string"},
)
EDIT = declare(
    "edit",
    "Replace the text old with new in a file. Copy old exactly, indentation included. It must "
    "occur once, unless replace_all is true.",
    {"path": "string", "old": "string", "new": "string"},
    {"replace_all": "boolean"},
)

OnPath = Callable[[str], None]


def file_tools(
    root: Path,
    *,
    saw: OnPath,
    wrote: OnPath,
    max_chars: int = MAX_RESULT_CHARS,
    secrets: Secrets | None = None,
    in_place: bool = False,
) -> list[Tool]:
    """`saw` and `wrote` get paths relative to `root`. A page of `read` fits in `max_chars`."""
    folder = Folder(root)
    tools = PathTools(folder, max_chars)
    hidden = HiddenValues(secrets or Secrets(), in_place)
    return [
        tools.read(saw),
        tools.make(WRITE, partial(_write, folder, hidden), wrote),
        tools.make(EDIT, partial(_edit, folder, hidden), wrote),
        grep_tool(folder),
    ]


class PathTools:
    """Makes the tools that act on one `path`. Their results bring its folders' instructions."""

    def __init__(self, tree: Tree, max_chars: int) -> None:
        self._tree = tree
        self._instructions = NestedInstructions(tree, max_chars // 5)
        self._page_chars = max_chars - max_chars // 5

    def read(self, saw: OnPath) -> Tool:
        def read(name: str, **page: int) -> ToolResult:
            return show(name, self._tree.load(name), self._page_chars, **page)

        return self.make(READ, read, saw)

    def make(self, spec: ToolSpec, action: Callable[..., ToolResult], tell: OnPath) -> Tool:
        def act(path: str, **others: Any) -> tuple[str, ToolResult]:
            if path.endswith("/") and spec is not READ:
                raise ToolError(f"{path} names a folder.", "Give the path of a file.")
            name = self._tree.resolve(path)
            result = action(name, **others)
            return name, replace(result, text=result.text + self._instructions.reaching(name))

        async def run(arguments: dict[str, Any]) -> ToolResult:
            name, result = await in_thread(act, **arguments)
            tell(name)
            return result

        return Tool(spec, run, read_only=spec is READ)


def _write(folder: Folder, hidden: HiddenValues, name: str, content: str) -> ToolResult:
    try:
        before = _file(folder, name)
    except Missing:
        before = None
    data = hidden.rewritten(before, content)
    folder.store(name, data, make_folders=True)
    return ToolResult(f"{'Replaced' if before else 'Created'} {name} ({len(data):,} bytes).")


def _edit(
    folder: Folder, hidden: HiddenValues, name: str, old: str, new: str, replace_all: bool = False
) -> ToolResult:
    data, lines = hidden.edited(_file(folder, name), old, new, replace_all)
    folder.store(name, data)
    return ToolResult(f"Edited {name} at line{'s' * (len(lines) > 1)} {listing(lines)}.")


def _file(folder: Folder, name: str) -> File:
    if not isinstance(found := folder.load(name), File):
        raise ToolError(f"{name} is a folder.", "Give the path of a file.")
    return found
