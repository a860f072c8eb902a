"""The files, and the parts of files, that decide how a command runs the tests."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from posixpath import basename, dirname, join, normpath

from agentflow.checks.folders import called_lines, folder_of
from agentflow.ecosystems.files import ProjectFiles, is_inside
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
        self.folder, self._command = folder_of(command)
        mixed = [join(self.folder, name) for runner in _RUNNERS for name in runner.mixed_files]
        projects = (ProjectFiles(mixed, read).inside(self.folder) for read in versions)
        self._lines = "\n".join(called_lines(self._command, project) for project in projects)
        self._whole = [glob for runner in _RUNNERS for glob in self._in_use(runner.files)]
        self._mixed = {name: one for one in _RUNNERS for name in self._in_use(one.mixed_files)}
        started = [*_AFTER_INTERPRETER.finditer(self._lines), *_PROGRAM.finditer(self._lines)]
        # A program that the check starts may be the code under test, so its name has to fit too.
        paths = (match["script"] for match in started)
        self.scripts = {normpath(join(self.folder, p)) for p in paths if _SCRIPT_NAME.search(p)}

    def is_whole(self, path: str) -> bool:
        """Whether all of the file belongs to the runner."""
        named_so = any(fnmatchcase(basename(path), glob) for glob in self._whole)
        return path in self.scripts or (named_so and self._applies(path))

    def is_mixed(self, path: str) -> bool:
        """Whether it may also hold dependencies, or say how the code is built."""
        return basename(path) in self._mixed and self._applies(path)

    def restored(self, path: str, new: str, old: str) -> str:
        """A mixed file with the runner's part of `old`. It is `new` if those parts agree."""
        return self._mixed[basename(path)].restore(self._command, new, old)

    def _applies(self, path: str) -> bool:
        """A runner also reads the settings in the folders above its own."""
        return is_inside(path, self.folder) or is_inside(self.folder, dirname(path))

    def _in_use(self, files: Mapping[str, str]) -> list[str]:
        return [
            name
            for names, program in files.items()
            if not program or re.search(rf"\b{program}\b", self._lines)
            for name in names.split()
        ]
