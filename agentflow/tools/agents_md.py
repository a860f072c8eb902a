"""A project's instructions for agents: AGENTS.md, or else CLAUDE.md, in any of its folders."""

from contextlib import suppress
from pathlib import Path

from agentflow.core.dependencies import in_dependency
from agentflow.core.errors import ToolError
from agentflow.git.artifacts import is_env_file
from agentflow.tools.folder import Folder
from agentflow.tools.tree import File, Tree, child, folders_above

MAX_TOP_CHARS = 20_000
_FILE_NAMES = ("AGENTS.md", "CLAUDE.md")


def project_instructions(root: Path) -> str:
    """Those of the top folder, or "" if it has none."""
    found = _instructions(Folder(root), ".", MAX_TOP_CHARS)
    return found[1] if found else ""


class NestedInstructions:
    """Hands over each lower folder's instructions once, when work first reaches that folder."""

    def __init__(self, tree: Tree, max_chars: int) -> None:
        self._tree = tree
        self._max_chars = max_chars
        self._reached: set[str] = set()

    def reaching(self, name: str) -> str:
        """What to add to the result of a call on the file `name`."""
        sections = []
        for folder in folders_above(name)[1:]:
            if folder in self._reached or in_dependency(folder):
                continue
            self._reached.add(folder)
            if found := _instructions(self._tree, folder, self._max_chars):
                source, text = found
                if source != name:
                    sections.append(f"\n\n[Instructions for {folder}/, from {source}:]\n{text}")
        return "".join(sections)


def _instructions(tree: Tree, folder: str, max_chars: int) -> tuple[str, str] | None:
    for file_name in _FILE_NAMES:
        with suppress(ToolError):
            name = tree.resolve(child(folder, file_name))
            # A cloned repository must not get the user's .env into a prompt by linking to it.
            if is_env_file(name):
                continue
            file = tree.load(name)
            if isinstance(file, File) and not file.binary and (text := file.text().strip()):
                rest = f"\n[Read {name} for the rest.]" if len(text) > max_chars else ""
                return name, text[:max_chars] + rest
    return None
