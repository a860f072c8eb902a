"""The file tools: read, write, edit and grep."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolResult, ToolSpec
from agentflow.core.protocols import Tool
from agentflow.core.secrets import Secrets
from agentflow.core.text import listing
from agentflow.core.threads import in_thread
from agentflow.prompts import render
from agentflow.tools.agents_md import NestedInstructions
from agentflow.tools.arguments import declare
from agentflow.tools.folder import Folder
from agentflow.tools.grep import grep_tool
from agentflow.tools.reading import READ, read_page
from agentflow.tools.redacted_edits import RedactedEditor
from agentflow.tools.toolbox import MAX_RESULT_CHARS
from agentflow.tools.tree import File, FileTree, PathNotFound

WRITE = declare("write", render("tools.write"), {"path": "string", "content": "string"})
EDIT = declare(
    "edit",
    render("tools.edit"),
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
    checkout: Path | None = None,
) -> list[Tool]:
    """`saw` and `wrote` get paths relative to `root`. A page of `read` fits in `max_chars`."""
    folder = Folder(root)
    tools = PathTools(folder, checkout, max_chars)
    editor = RedactedEditor(secrets or Secrets(), in_place)

    def load_file(name: str) -> File:
        if not isinstance(found := folder.load(name), File):
            raise ToolError(f"{name} is a folder.", "Give the path of a file.", code="not_a_file")
        return found

    def write(name: str, content: str) -> ToolResult:
        before = None
        with suppress(PathNotFound):
            before = load_file(name)
        data = editor.apply_write(before, content)
        folder.store(name, data, make_folders=True)
        return ToolResult(f"{'Replaced' if before else 'Created'} {name} ({len(data):,} bytes).")

    def edit(name: str, old: str, new: str, replace_all: bool = False) -> ToolResult:
        data, lines = editor.apply_edit(load_file(name), old, new, replace_all)
        folder.store(name, data)
        return ToolResult(f"Edited {name} at line{'s' * (len(lines) > 1)} {listing(lines)}.")

    writers = [tools.make(WRITE, write, wrote), tools.make(EDIT, edit, wrote)]
    return [tools.read(saw), *writers, grep_tool(folder)]


class PathTools:
    """Makes tools that take a `path`, and appends its folders' instructions to their results."""

    def __init__(self, tree: FileTree, checkout: Path | None, max_chars: int) -> None:
        self._tree = tree
        self._instructions = NestedInstructions(tree, checkout, max_chars // 5)
        self._page_chars = max_chars - max_chars // 5

    def read(self, saw: OnPath) -> Tool:
        def read(name: str, **page: int) -> ToolResult:
            return read_page(name, self._tree.load(name), self._page_chars, **page)

        return self.make(READ, read, saw)

    def make(self, spec: ToolSpec, action: Callable[..., ToolResult], notify: OnPath) -> Tool:
        def act(path: str, **others: Any) -> tuple[str, ToolResult]:
            if path.endswith("/") and spec is not READ:
                raise ToolError(
                    f"{path} names a folder.", "Give the path of a file.", code="not_a_file"
                )
            name = self._tree.resolve(path)
            result = action(name, **others)
            return name, replace(result, text=result.text + self._instructions.for_file(name))

        async def run(arguments: dict[str, Any]) -> ToolResult:
            name, result = await in_thread(act, **arguments)
            notify(name)
            return result

        return Tool(spec, run, read_only=spec is READ)
