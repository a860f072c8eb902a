"""Searching files for a regular expression, in bounded time."""

import asyncio
import math
import re
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from agentflow.core.errors import ToolError
from agentflow.core.messages import ToolResult
from agentflow.core.protocols import Tool
from agentflow.core.text import listing
from agentflow.prompts import render
from agentflow.tools.arguments import declare
from agentflow.tools.tree import FileTree

if TYPE_CHECKING:
    import regex

MAX_MATCHES = 200
MAX_SECONDS = 30
MAX_LINE_SECONDS = 2
_MAX_SLOW_FILES = 3
_EXCERPT_CHARS = 240
_MAX_REPEATS = 200_000
_MAX_GLOBS = 100
_SEES_PAST_LINE = re.compile(r"\(\?(<?!|>)|\\[AZz]|[*+]\+")

GREP = declare(
    "grep", render("tools.grep"), {"pattern": "string"}, {"path": "string", "glob": "string"}
)


def grep_tool(tree: FileTree) -> Tool:
    async def grep(arguments: dict[str, Any]) -> ToolResult:
        search = _GrepSearch(tree)
        try:
            return ToolResult(await asyncio.to_thread(search.run, **arguments))
        finally:
            search.deadline = 0  # After a cancellation, this ends the thread.

    return Tool(GREP, grep, read_only=True)


class _GrepSearch:
    def __init__(self, tree: FileTree) -> None:
        self.deadline = time.monotonic() + MAX_SECONDS
        self._tree = tree
        self._notes: list[str] = []
        self._too_large: list[str] = []

    def run(self, pattern: str, path: str = ".", glob: str = "") -> str:
        top = self._tree.resolve(path)
        matches = self._search(self._compile(pattern), top, _glob_filter(glob, top))
        found = list(islice(matches, MAX_MATCHES + 1))
        if len(found) > MAX_MATCHES:
            found[-1] = render("tools.grep_more_matches")
        if self._too_large:
            self._notes.append(render("tools.grep_too_large", names=listing(self._too_large)))
        if not found and r"\|" in pattern:
            self._notes.append(render("tools.grep_literal_bar"))
        return "\n".join([*(found or ["No matches."]), *self._notes])

    def _compile(self, pattern: str) -> "regex.Pattern[str]":
        import regex  # Unlike `re`, it has a time limit and lets other threads run.

        # Counted repeats are unrolled while compiling, which that limit does not cover.
        if math.prod(int(n) or 1 for n in re.findall(r"\{(\d+)[,}]", pattern)) > _MAX_REPEATS:
            cause = "The pattern's repeat counts are too large."
            raise ToolError(cause, "Use + or *.", code="pattern_too_complex")
        try:
            return regex.compile(pattern, regex.MULTILINE)
        except regex.error as error:
            self._notes.append(render("tools.grep_plain_text", error=error))
            return regex.compile(regex.escape(pattern))

    def _search(
        self, pattern: "regex.Pattern[str]", top: str, wanted: Callable[[str], bool]
    ) -> Iterator[str]:
        slow = 0
        for name, file in self._tree.walk(top, wanted):
            if time.monotonic() > self.deadline or slow == _MAX_SLOW_FILES:
                self._notes.append(render("tools.grep_out_of_time", name=name))
                return
            if file.binary:
                continue
            if not file.whole:
                self._too_large.append(name)
            try:
                yield from self._matching_lines(pattern, name, file.text())
            except (TimeoutError, MemoryError):
                self._notes.append(render("tools.grep_slow_pattern", name=name))
                slow += 1

    def _matching_lines(self, pattern: "regex.Pattern[str]", name: str, text: str) -> Iterator[str]:
        if not text or _surely_absent(pattern, text):
            return
        for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
            if time.monotonic() > self.deadline:
                raise TimeoutError
            if match := pattern.search(line, concurrent=True, timeout=MAX_LINE_SECONDS):
                yield f"{name}:{number}:{_excerpt(line, match.start())}"


def _surely_absent(pattern: "regex.Pattern[str]", text: str) -> bool:
    """Most files hold no match, and one search of the whole says so fastest."""
    if _SEES_PAST_LINE.search(pattern.pattern):
        return False
    try:
        return not pattern.search(text, concurrent=True, timeout=0.05)
    except TimeoutError:
        return False


def _excerpt(line: str, at: int) -> str:
    start = max(min(at - _EXCERPT_CHARS // 3, len(line) - _EXCERPT_CHARS), 0)
    end = start + _EXCERPT_CHARS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))


def _glob_filter(glob: str, top: str) -> Callable[[str], bool]:
    """Globs are as in .gitignore, plus {a,b}, and start at the root or at the searched folder."""
    from pathspec import GitIgnoreSpec

    if not glob:
        return lambda _: True
    excluding = glob.startswith("!")
    globs = [glob.removeprefix("!").removeprefix("./")]
    while len(globs) <= _MAX_GLOBS and (group := re.search(r"\{([^{}]*)\}", globs[0])):
        head = globs.pop(0)
        globs += [head.replace(group[0], choice, 1) for choice in group[1].split(",")]
    if len(globs) > _MAX_GLOBS or glob.count("*") > 6 + 3 * glob.count(","):
        raise ToolError("The glob is too complex.", code="pattern_too_complex")
    spec = GitIgnoreSpec.from_lines(part.strip() for each in globs for part in each.split(","))
    return lambda name: excluding != any(map(spec.match_file, {name, name.removeprefix(f"{top}/")}))
