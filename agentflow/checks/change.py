"""Splits a change into its tests and its code, and makes commits that have only one of the two."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, partial
from posixpath import basename

from agentflow.checks.detect import MAKEFILES
from agentflow.checks.doctests import with_old_doctests
from agentflow.checks.runner_files import RunnerFiles
from agentflow.checks.setup.install import MANIFESTS
from agentflow.checks.syntax import only_adds_tests, split_rust
from agentflow.core.outcomes import CheckResult
from agentflow.ecosystems.files import ProjectFiles
from agentflow.git.changes import ABSENT, tree_changes
from agentflow.git.repository import Repository
from agentflow.git.trees import commit_with

_TEST_PATH = re.compile(
    r"""(^|/)(tests?|e2e|testdata|test[-_]\w+|__(tests|snapshots|mocks|fixtures)__)/
    |^(specs?|fixtures|golden|snapshots)/
    |(^|/)(tests?|test[-_][^/]+|[^/]+[-_.]tests?|[^/]+Tests?)\.\w+$
    |\.spec\.[cm]?[jt]sx?$|_spec\.(rb|lua|js)$|\.(snap|golden)$""",
    re.VERBOSE,
)
_NEVER_A_TEST = re.compile(r"^(\.|docs?/)|(^|/)README[^/]*$|^specs?/.*\.md$")
_PROSE = re.compile(r"(^|/)(docs?/|\.|[A-Z]+$)|\.(md|rst|txt|adoc|png|jpe?g|gif|svg|ico)$")
_PYTHON_TEST = re.compile(r"\.py::(\w+::)*test\w*(\[|$)")


class Change:
    """What lies between two commits, as one check sees it. Making one, or a commit, calls git."""

    def __init__(
        self, repo: Repository, before: str, after: str, command: str, results: list[CheckResult]
    ) -> None:
        self._repo = repo
        self._before, self._after = before, after
        self._read = cache(repo.read)
        modes = {} if before == after else tree_changes(repo.git, before, after)
        self.added = {path for path, (old, _) in modes.items() if old == ABSENT}
        self.deleted = {path for path, (_, new) in modes.items() if new == ABSENT}
        tops = ("package.json", *MAKEFILES)
        trees = [ProjectFiles(tops, partial(self._read, commit)) for commit in (before, after)]
        self._runner = runner = RunnerFiles(command, trees)

        reported = set(_test_files(results)) & modes.keys()
        self._runner_files = [p for p in modes if p not in reported and runner.is_whole(p)]
        others = [p for p in modes if p not in self._runner_files and not is_manifest(p)]
        self._test_files = [p for p in others if p in reported or _looks_like_a_test(p)]
        self._code_files = [p for p in others if p not in self._test_files]
        # For each Rust file: its code and its tests, before and after.
        self._rust = {
            path: [split_rust(self._read(commit, path) or b"") for commit in (before, after)]
            for path in self._code_files
            if path.endswith(".rs")
        }
        self._old_doctests = dict(self._edited_doctests(results))
        self._old_runner_parts = dict(self._spliced(modes.keys() - set(self._runner_files)))

        # The changed files that hold tests, or their helpers and data.
        self.tests = self._test_files + [p for p, (a, b) in self._rust.items() if a[1] != b[1]]
        # Those of them that were there, and to which more was done than to add tests.
        self.edited_tests = [*filter(self._was_edited, self.tests), *self._old_doctests]
        # Those that are gone, with no file of the same name or content in their place.
        self.deleted_tests = self._deleted_tests()
        # The changed files that say how the tests are run, and those of them that are programs.
        self.runner = [*self._runner_files, *self._old_runner_parts]
        self.scripts = runner.scripts & set(self.runner)
        # The changed files in which a test could be expected to show a change.
        same = {path for path, (old, new) in self._rust.items() if old[0] == new[0]}
        self.source = [p for p in self._code_files if not _PROSE.search(p) and p not in same]
        self.has_code = bool(self._code_files)

    def old_tests_on_new_code(self) -> str:
        rust = {p: new[0] + old[1] for p, (old, new) in self._rust.items() if p in self.tests}
        taken = [*self._test_files, *self._runner_files]
        written = self._old_runner_parts | self._old_doctests | rust
        return commit_with(self._repo, self._after, self._before, taken, written)

    def new_tests_on_old_code(self) -> str:
        rust = {p: old[0] + new[1] for p, (old, new) in self._rust.items() if p in self.tests}
        taken = set(self._code_files) - set(self.runner)
        return commit_with(self._repo, self._after, self._before, taken, rust)

    def runner_alone(self, commit: str) -> str:
        """One of the two commits, without its code and its tests."""
        needed = [
            path
            for path in self._repo.files(commit)
            if is_manifest(path) or self._runner.is_whole(path) or self._runner.is_mixed(path)
        ]
        return commit_with(self._repo, self._repo.empty_root(), commit, needed, {})

    def _spliced(self, paths: Iterable[str]) -> Iterable[tuple[str, bytes]]:
        """Each file that holds more than the runner's settings, with those as they were."""
        for path in sorted(filter(self._runner.is_mixed, paths)):
            old, new = (
                (self._read(commit, path) or b"").decode("utf-8-sig", "replace")
                for commit in (self._before, self._after)
            )
            if (spliced := self._runner.spliced(path, new, old) if new else old) != new:
                yield path, spliced.encode()

    def _edited_doctests(self, results: list[CheckResult]) -> Iterable[tuple[str, bytes]]:
        """Each file of code whose doctests the check runs, with those as they were."""
        tested = {test.file for result in results for test in (result.tests or {}).values()}
        for path in self._code_files:
            if path in tested and path.endswith(".py"):
                old, new = (
                    self._read(commit, path) or b"" for commit in (self._before, self._after)
                )
                if (spliced := with_old_doctests(new, old)) != new:
                    yield path, spliced

    def _was_edited(self, path: str) -> bool:
        old: bytes | None
        new: bytes | None
        if path in self._rust:
            (_, old), (_, new) = self._rust[path]
        elif path in self.added:
            return False
        else:
            old, new = self._read(self._before, path), self._read(self._after, path)
        return bool(old) and not (old and new and only_adds_tests(path, old, new))

    def _deleted_tests(self) -> list[str]:
        if not (gone := sorted(self.deleted.intersection(self.tests))):
            return []
        added = self.added.intersection(self.tests)
        names, contents = set(map(basename, added)), {self._read(self._after, p) for p in added}
        return [
            path
            for path in gone
            if basename(path) not in names and self._read(self._before, path) not in contents
        ]


def is_manifest(path: str) -> bool:
    return any(fnmatchcase(basename(path), glob) for glob in MANIFESTS)


def _looks_like_a_test(path: str) -> bool:
    return bool(_TEST_PATH.search(path)) and not _NEVER_A_TEST.search(path)


def _test_files(results: list[CheckResult]) -> Iterable[str]:
    """Doctests, linters' plugins and Rust's unit tests name files of the code, and are left out."""
    for result in results:
        for name, test in (result.tests or {}).items():
            if not test.file or test.whole or test.file.endswith(".rs"):
                continue
            if not test.file.endswith(".py") or _PYTHON_TEST.search(name):
                yield test.file
