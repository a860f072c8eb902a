"""A project's instructions for agents: AGENTS.md, or else CLAUDE.md, in any of its folders."""

from contextlib import suppress
from pathlib import Path

from agentflow.core.errors import ToolError
from agentflow.ecosystems.generated import in_dependency
from agentflow.prompts import render
from agentflow.settings.env_files import is_env_file
from agentflow.tools.folder import Folder
from agentflow.tools.tree import File, FileTree, child, folders_above

MAX_TOP_CHARS = 20_000
_FILE_NAMES = ("AGENTS.md", "CLAUDE.md")


def project_instructions(root: Path) -> str:
    """The instructions of the top folder, or "" if it has none."""
    return _instructions(Folder(root), ".", MAX_TOP_CHARS)[1]


class NestedInstructions:
    """Gives each subfolder's instructions once, when a tool first touches a file under it."""

    def __init__(self, tree: FileTree, max_chars: int) -> None:
        self._tree = tree
        self._max_chars = max_chars
        self._reached: set[str] = set()

    def for_file(self, name: str) -> str:
        """The text to append to the result of a call on that file."""
        sections = []
        for folder in folders_above(name)[1:]:
            if folder in self._reached or in_dependency(folder):
                continue
            self._reached.add(folder)
            source, text = _instructions(self._tree, folder, self._max_chars)
            if text and source != name:
                heading = render("tools.instructions_nested", folder=folder, source=source)
                sections.append(f"\n\n{heading}\n{text}")
        return "".join(sections)


def _instructions(tree: FileTree, folder: str, max_chars: int) -> tuple[str, str]:
    """The name and the text of the folder's file, which are both empty if it has none."""
    for file_name in _FILE_NAMES:
        with suppress(ToolError):
            name = tree.resolve(child(folder, file_name))
            # A cloned repository must not get the user's .env into a prompt by linking to it.
            if is_env_file(name):
                continue
            file = tree.load(name)
            if isinstance(file, File) and not file.binary and (text := file.text().strip()):
                if len(text) > max_chars:
                    text = text[:max_chars] + "\n" + render("tools.instructions_cut", name=name)
                return name, text
    return "", ""
