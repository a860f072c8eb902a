"""Splits a change into its tests and its code, and makes commits that have only one of the two."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from posixpath import basename

from agentflow.checks.detect import MAKEFILES
from agentflow.checks.runner_files import RunnerFiles
from agentflow.checks.setup import MANIFESTS
from agentflow.checks.syntax import only_adds_tests, split_rust
from agentflow.checks.tree import Tree
from agentflow.core.outcomes import CheckResult
from agentflow.workspace.repository import Repository
from agentflow.workspace.trees import commit_with

_TEST_PATH = re.compile(
    r"(^|/)((tests?|specs?|e2e|testdata|test[-_]\w+|__(tests|snapshots|mocks|fixtures)__)/"
    r"|(tests?|test[-_][^/]+|[^/]+[-_.](tests?|spec)|[^/]+Tests?)\.\w+$)"
)
_PROSE = re.compile(
    r"(^|/)(docs?/|\.|[A-Z]+$)|\.(md|rst|txt|adoc|png|jpe?g|gif|svg|ico)$",
)
_DOCTEST = re.compile(r"\.py::\w+(\.\w+)*\.\w+$")


class Change:
    """What lies between two commits, as one check sees it. Its methods call git."""

    def __init__(
        self,
        repo: Repository,
        before: str,
        after: str,
        command: str,
        results: Iterable[CheckResult],
    ) -> None:
        self._repo = repo
        self._before, self._after = before, after
        self._read = cache(repo.read)
        self._paths = [] if before == after else repo.changed_files(before, after)
        tops = ("package.json", *MAKEFILES)
        trees = [Tree(tops, partial(self._read, commit)) for commit in (before, after)]
        self._runner = RunnerFiles(command, trees)
        # A docstring's test, like Rust's unit test, is in a file of the code itself.
        self._reported = {
            test.file
            for result in results
            for name, test in (result.tests or {}).items()
            if test.file and not test.whole
            if not (test.file.endswith(".rs") or _DOCTEST.search(name))
        }

    @cached_property
    def runner(self) -> list[str]:
        """The changed files that say how the tests are run."""
        whole = (path for path in self._paths if self._runner.is_whole(path))
        return [path for path in whole if path not in self._reported] + [
            path for path in self._old_parts if not path.endswith(".rs")
        ]

    @cached_property
    def tests(self) -> list[str]:
        """The changed files that hold tests, or their helpers and data."""
        rust = [path for path in self._paths if path.endswith(".rs") and self._rust_differs(path)]
        return [path for path in self._paths if self._is_test(path) or path in rust]

    @cached_property
    def edited_tests(self) -> list[str]:
        """Those of `tests` that were there, and to which more was done than to add tests."""
        return [path for path in self.tests if self._was_edited(path)]

    @cached_property
    def deleted_tests(self) -> list[str]:
        """Those of `tests` that are gone, with no file of that name or content in their place."""
        gone = [path for path in self.tests if self._read(self._after, path) is None]
        added = [path for path in self.tests if self._read(self._before, path) is None]
        names, contents = set(map(basename, added)), {self._read(self._after, p) for p in added}
        return [
            path
            for path in gone
            if basename(path) not in names and self._read(self._before, path) not in contents
        ]

    @cached_property
    def code(self) -> list[str]:
        """The other changed files, apart from those that list dependencies."""
        return [
            path
            for path in self._paths
            if not (self._is_test(path) or self._runner.is_whole(path) or is_manifest(path))
        ]

    @cached_property
    def source(self) -> list[str]:
        """Those of `code` in which a test could be expected to show a change."""
        rust = {path for path in self.code if path.endswith(".rs")}
        same = {path for path in rust if len({code for code, _ in self._rust(path)}) == 1}
        return [path for path in self.code if not _PROSE.search(path) and path not in same]

    @cached_property
    def commands(self) -> list[str]:
        """The changed files that may hold the command behind the check, if only in a variable."""
        makefiles = filter(self._runner.is_makefile, self._paths)
        return [*{*self.runner, *makefiles}]

    @property
    def scripts(self) -> set[str]:
        return self._runner.scripts

    def existed(self, paths: Iterable[str]) -> bool:
        return any(self._read(self._before, path) is not None for path in paths)

    def remaining(self, paths: Iterable[str]) -> set[str]:
        return set(paths) - {path for path in self._paths if self._read(self._after, path) is None}

    @cached_property
    def old_tests_on_new_code(self) -> str:
        whole = [path for path in self._paths if self._is_test(path) or self._runner.is_whole(path)]
        return commit_with(self._repo, self._after, self._before, whole, self._old_parts)

    def new_tests_on_old_code(self) -> str:
        written = {}
        for path in set(self.tests) & set(self.code):
            (code, _), (_, tests) = self._rust(path)
            written[path] = code + tests
        return commit_with(self._repo, self._after, self._before, self.code, written)

    def runner_alone(self, commit: str) -> str:
        """One of the two commits, without its code and its tests."""
        needed = [
            path
            for path in self._repo.files(commit)
            if is_manifest(path) or self._runner.is_whole(path) or self._runner.is_mixed(path)
        ]
        return commit_with(self._repo, self._repo.empty_root(), commit, needed, {})

    def _is_test(self, path: str) -> bool:
        if path in self._reported:
            return True
        other = is_manifest(path) or self._runner.is_whole(path) or path.startswith(".")
        return bool(_TEST_PATH.search(path)) and not other

    def _was_edited(self, path: str) -> bool:
        old, new = self._read(self._before, path), self._read(self._after, path)
        if not self._is_test(path):
            (_, old), (_, new) = self._rust(path)
        return bool(old) and not (old and new and only_adds_tests(path, old, new))

    @cached_property
    def _old_parts(self) -> dict[str, bytes]:
        """The files that hold code or dependencies too, with their tests' part as it was."""
        written = {}
        for path in self._paths:
            if self._runner.is_mixed(path) and not self._runner.is_whole(path):
                old, new = (self._text(commit, path) for commit in (self._before, self._after))
                spliced = self._runner.spliced(path, new, old) if new else old
                if spliced != new:
                    written[path] = spliced.encode()
            elif path.endswith(".rs") and not self._is_test(path) and self._rust_differs(path):
                (_, tests), (code, _) = self._rust(path)
                written[path] = code + tests
        return written

    def _text(self, commit: str, path: str) -> str:
        return (self._read(commit, path) or b"").decode("utf-8-sig", "replace")

    def _rust(self, path: str) -> list[tuple[bytes, bytes]]:
        return [split_rust(self._read(c, path) or b"") for c in (self._before, self._after)]

    def _rust_differs(self, path: str) -> bool:
        return len({tests for _, tests in self._rust(path)}) > 1


def is_manifest(path: str) -> bool:
    return any(fnmatchcase(basename(path), glob) for glob in MANIFESTS)
