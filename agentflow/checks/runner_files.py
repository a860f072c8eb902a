"""The files, and the parts of files, that decide how a command runs the tests."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from posixpath import basename, normpath

from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.registry import any_of, ecosystems

_RUNNERS = [ecosystem.runner for ecosystem in ecosystems()]
_SCRIPT_NAME = re.compile(r"test|spec|(\b|_)(check|verify|validate|ci|run|smoke)s?(\b|_)", re.I)
_INTERPRETER = any_of(runner.interpreters for runner in _RUNNERS).pattern
_AFTER_INTERPRETER = re.compile(
    rf"\b(?:{_INTERPRETER})(?: +(?!-c\b|--check|-m\b)-\S+)* +(?P<script>[\w./-]+)"
)
_PROGRAM = re.compile(r"(?:^|[;&|\t@]) *(?:\w+=\S* +)*(?P<script>[\w./-]+)", re.M)


class RunnerFiles:
    def __init__(self, command: str, versions: Iterable[Callable[[str], bytes | None]]) -> None:
        """`versions` read a file of the project, before and after a change."""
        self._command = command
        self._lines = command  # With the scripts and the rules about tests that it leads to.
        mixed = [name for runner in _RUNNERS for name in runner.mixed_files]
        for project in map(partial(ProjectFiles, mixed), versions):
            for runner in _RUNNERS:
                called = runner.called_lines(command, self._lines, project)
                self._lines = "\n".join([self._lines, *called])
        self._whole = [glob for runner in _RUNNERS for glob in self._in_use(runner.files)]
        self._mixed = {name: one for one in _RUNNERS for name in self._in_use(one.mixed_files)}
        started = [*_AFTER_INTERPRETER.finditer(self._lines), *_PROGRAM.finditer(self._lines)]
        # A program that the check starts may be the code under test, so its name has to fit too.
        paths = (match["script"] for match in started)
        self.scripts = {normpath(path) for path in paths if _SCRIPT_NAME.search(path)}

    def is_whole(self, path: str) -> bool:
        """Whether all of the file belongs to the runner."""
        return path in self.scripts or any(fnmatchcase(basename(path), g) for g in self._whole)

    def is_mixed(self, path: str) -> bool:
        """Whether it may also hold dependencies, or say how the code is built."""
        return basename(path) in self._mixed

    def restored(self, path: str, new: str, old: str) -> str:
        """A mixed file with the runner's part of `old`. It is `new` if those parts agree."""
        return self._mixed[basename(path)].restore(self._command, new, old)

    def _in_use(self, files: Mapping[str, str]) -> list[str]:
        return [
            name
            for names, program in files.items()
            if not program or re.search(rf"\b{program}\b", self._lines)
            for name in names.split()
        ]
