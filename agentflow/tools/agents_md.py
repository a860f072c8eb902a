"""A project's instructions for agents, as Codex and Claude Code find them, in any folder."""

import os
import re
from contextlib import suppress
from pathlib import Path
from posixpath import dirname, join

from agentflow.core.errors import ToolError
from agentflow.ecosystems.generated import in_dependency
from agentflow.prompts import render
from agentflow.settings.env_files import is_env_file
from agentflow.settings.gitdir import run_git
from agentflow.tools.folder import Folder
from agentflow.tools.tree import File, FileTree, child, folders_above

MAX_TOP_CHARS = 20_000
_ALTERNATIVES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")  # The first that exists is read.
_ADDITIONS = (".claude/CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md")
_RULES = ".claude/rules"
_MAX_IMPORT_DEPTH = 5
# A code block or a code span, which is passed over, or else an import.
_IMPORT = re.compile(
    r"^[ \t]*(?P<fence>`{3,}|~{3,})[^`\n]*$(?s:.*?)(?:^[ \t]*(?P=fence)|\Z)"
    r"|(?<!`)(?P<ticks>`+)(?!`)(?:.|\n(?!\n))+?(?<!`)(?P=ticks)(?!`)"
    r"|(?<![^\s(*])@(?P<path>(?:\\ |[^\s`])+)",
    re.M,
)


def project_instructions(checkout: Path, folder: Path | None = None) -> str:
    """The top folder's instructions, if any. `folder` is a worktree of the checkout."""
    tree = Folder(folder) if folder and folder != checkout else None
    return _joined(_Reader(tree, checkout).of_folder(".", MAX_TOP_CHARS))


def local_instructions(checkout: Path, folder: Path) -> str:
    """The instructions that are only in the user's checkout, such as those that git ignores."""
    files = _Reader(Folder(folder), checkout).of_folder(".", MAX_TOP_CHARS)
    return _joined([(name, text) for name, text in files if not os.path.lexists(folder / name)])


def instruction_file(checkout: Path, folder: Path, name: str) -> str:
    """The text of one such file in the worktree, with what it imports."""
    return _joined(_Reader(Folder(folder), checkout).of_files([name], MAX_TOP_CHARS))


def _joined(files: list[tuple[str, str]]) -> str:
    later = (
        f"{render('tools.instructions_from', source=name)}\n{text}" for name, text in files[1:]
    )
    return "\n\n".join([*(text for _, text in files[:1]), *later])


class NestedInstructions:
    """Gives each subfolder's instructions once, when a tool first touches a file under it."""

    def __init__(self, tree: FileTree, checkout: Path | None, max_chars: int) -> None:
        self._reader = _Reader(tree, checkout)
        self._max_chars = max_chars
        self._reached: set[str] = set()

    def for_file(self, name: str) -> str:
        """The text to append to the result of a call on that file."""
        sections = []
        for folder in folders_above(name)[1:]:
            if folder in self._reached or in_dependency(folder):
                continue
            self._reached.add(folder)
            for source, text in self._reader.of_folder(folder, self._max_chars):
                if source != name:
                    heading = render("tools.instructions_nested", folder=folder, source=source)
                    sections.append(f"\n\n{heading}\n{text}")
        return "".join(sections)


class _Reader:
    """What `tree` lacks, such as a file that git ignores, is taken from the user's checkout."""

    def __init__(self, tree: FileTree | None, checkout: Path | None) -> None:
        self._trees = [*([tree] if tree else []), *([Folder(checkout)] if checkout else [])]
        self._tree, self._checkout = tree, checkout

    def of_folder(self, folder: str, max_chars: int) -> list[tuple[str, str]]:
        main = filter(self._load, (child(folder, name) for name in _ALTERNATIVES))
        paths = [*[*main][:1], *(child(folder, name) for name in _ADDITIONS), *self._rules(folder)]
        return self.of_files(paths, max_chars)

    def of_files(self, paths: list[str], max_chars: int) -> list[tuple[str, str]]:
        """Each file's name and text. Short files stay whole, and the others share the rest."""
        found: dict[str, str] = {}
        for path in paths:
            self._collect(path, found, depth=0)
        for number, name in enumerate(sorted(found, key=lambda name: len(found[name]))):
            share = max_chars // (len(found) - number)
            max_chars -= min(share, len(found[name]))
            if len(found[name]) > share:
                found[name] = (
                    f"{found[name][:share]}\n{render('tools.instructions_cut', name=name)}"
                )
        return list(found.items())

    def _collect(self, path: str, found: dict[str, str], depth: int) -> bool:
        """Add the file and all that it imports. Return whether there is such a file."""
        if not (loaded := self._load(path)):
            return False
        name, text = loaded
        if name not in found and text not in found.values():
            found[name] = text
            for match in _IMPORT.finditer(text if depth < _MAX_IMPORT_DEPTH else ""):
                if written := (match["path"] or "").replace("\\ ", " ").partition("#")[0]:
                    target = join(dirname(name), written)
                    # Punctuation after a path belongs to the sentence.
                    if not self._collect(target, found, depth + 1):
                        self._collect(target.rstrip(".,;:!?)*"), found, depth + 1)
        return True

    def _rules(self, folder: str) -> list[str]:
        """Claude Code's rules, but for those that their front matter limits to some paths."""
        names, rules = set[str](), child(folder, _RULES)
        for tree in self._trees:
            with suppress(ToolError):
                if isinstance(entries := tree.load(tree.resolve(rules)), list):
                    names.update(f"{rules}/{name}" for name in entries if name.endswith(".md"))
        loaded = filter(None, map(self._load, sorted(names)))
        return [name for name, text in loaded if not re.match(r"---\n(.+\n)*?paths:", text)]

    def _load(self, path: str) -> tuple[str, str] | None:
        """The name behind any links, and the text. Both trees refuse a path that leads outside."""
        for tree in self._trees:
            with suppress(ToolError):
                name = tree.resolve(path)
                if is_env_file(path) or is_env_file(name):
                    return None
                file = tree.load(name)
                if isinstance(file, File) and (tree is self._tree or self._is_shared(name)):
                    text = "" if file.binary else file.text().strip()
                    return (name, text) if text else None
        return None

    def _is_shared(self, name: str) -> bool:
        """A cloned repository or a worker must not import an ignored key from the checkout."""
        assert self._checkout
        tracked = ("ls-files", "--error-unmatch", "--", f":(literal){name}")
        return name.endswith(".md") or run_git(self._checkout, os.environ, *tracked).ok
