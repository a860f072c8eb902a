"""Splits a change into its tests and its code, and makes commits that have only one of the two."""

import re
from collections.abc import Iterable
from functools import cache, partial
from posixpath import basename

from agentflow.checks.runner_files import RunnerFiles
from agentflow.core.outcomes import CheckResult
from agentflow.ecosystems.added_tests import only_adds_tests
from agentflow.ecosystems.files import is_inside
from agentflow.ecosystems.manifests import is_manifest
from agentflow.ecosystems.registry import any_of, ecosystem_of, ecosystems, is_code
from agentflow.git.repository import Repository
from agentflow.git.trees import ABSENT, tree_changes

_TEST_PATH = re.compile(
    r"""(^|/)(tests?|e2e|testdata|test[-_]\w+|__(tests|snapshots|mocks|fixtures)__)/
    |^(specs?|fixtures|golden|snapshots)/
    |(^|/)(tests?|test[-_][^/]+|[^/]+[-_.]tests?|[^/]+Tests?)\.\w+$
    |\.(snap|golden)$""",
    re.VERBOSE,
)
_ECOSYSTEM_TEST_PATH = any_of(one.tests.paths for one in ecosystems())
_NEVER_A_TEST = re.compile(r"^(\.|docs?/)|(^|/)README[^/]*$|^specs?/.*\.md$")
_NOT_TESTABLE = re.compile(r"(^|/)(docs?/|\.|[A-Z]+$)|\.(md|rst|txt|adoc|png|jpe?g|gif|svg|ico)$")


class SplitChange:
    """Sorts the changed files into code, tests and runner settings. The constructor calls git."""

    def __init__(
        self, repo: Repository, before: str, after: str, command: str, results: list[CheckResult]
    ) -> None:
        self._repo = repo
        self._before, self._after = before, after
        self._read = cache(repo.cat_file)
        modes = {} if before == after else tree_changes(repo.git, before, after)
        self.added = {path for path, (old, _) in modes.items() if old == ABSENT}
        self.deleted = {path for path, (_, new) in modes.items() if new == ABSENT}
        versions = [partial(self._read, commit) for commit in (before, after)]
        self._runner = runner = RunnerFiles(command, versions)

        reported = set(_test_files(results)) & modes.keys()
        self._runner_files = [p for p in modes if p not in reported and runner.is_whole(p)]
        others = [p for p in modes if p not in self._runner_files and not is_manifest(p)]
        below = {p: p.removeprefix(f"{runner.folder}/") for p in others}
        self._code_files = [p for p in others if not (p in reported or looks_like_a_test(below[p]))]
        # The tests outside a subfolder's project belong to another check.
        own = [p for p in others if p in reported or is_inside(p, runner.folder)]
        self._test_files = [p for p in own if p not in self._code_files]
        # For each file of code that may hold tests too: its code and its tests, before and after.
        self._split = {
            path: [split(source) for source in self._versions(path)]
            for path in self._code_files
            if (split := ecosystem_of(path).tests.split_source)
        }
        self._old_doctests = dict(self._edited_doctests(results))
        self._old_runner_parts = dict(
            self._edited_runner_parts(modes.keys() - set(self._runner_files))
        )

        # The changed files that hold tests, or their helpers and data.
        self.tests = self._test_files + [p for p, (a, b) in self._split.items() if a[1] != b[1]]
        # The old test files whose edit did more than add tests.
        self.edited_tests = [*filter(self._was_edited, self.tests), *self._old_doctests]
        # The test files that are gone, with no new file of the same name or content.
        self.deleted_tests = self._deleted_tests()
        # The changed files that say how the tests are run, and those of them that are programs.
        self.runner = [*self._runner_files, *self._old_runner_parts]
        self.scripts = runner.scripts & set(self.runner)
        # The changed files whose change a test could be expected to notice.
        same = {path for path, (old, new) in self._split.items() if old[0] == new[0]}
        self.source = [p for p in self._code_files if not _NOT_TESTABLE.search(p) and p not in same]
        self.has_code = bool(self._code_files)

    def old_tests_on_new_code(self) -> str:
        joined = {}
        for path, (old, new) in self._split.items():
            if path in self.tests and (split := ecosystem_of(path).tests.split_source):
                code = split(self._old_doctests[path])[0] if path in self._old_doctests else new[0]
                joined[path] = code + old[1]
        taken = [*self._test_files, *self._runner_files]
        written = self._old_runner_parts | self._old_doctests | joined
        return self._repo.commit_with(self._after, self._before, taken, written)

    def new_tests_on_old_code(self) -> str:
        joined = {p: old[0] + new[1] for p, (old, new) in self._split.items() if p in self.tests}
        taken = set(self._code_files) - set(self.runner)
        return self._repo.commit_with(self._after, self._before, taken, joined)

    def runner_alone(self, commit: str) -> str:
        """Make a commit that has only the manifests and the runner's files of `commit`."""
        needed = [
            path
            for path in self._repo.ls_tree(commit)
            if is_manifest(path) or self._runner.is_whole(path) or self._runner.is_mixed(path)
        ]
        return self._repo.commit_with(self._repo.empty_root(), commit, needed, {})

    def _versions(self, path: str) -> tuple[bytes, bytes]:
        return self._read(self._before, path) or b"", self._read(self._after, path) or b""

    def _edited_runner_parts(self, paths: Iterable[str]) -> Iterable[tuple[str, bytes]]:
        """Each mixed file whose runner settings changed, with the old settings put back."""
        for path in sorted(filter(self._runner.is_mixed, paths)):
            old, new = (source.decode("utf-8-sig", "replace") for source in self._versions(path))
            if (restored := self._runner.restored(path, new, old) if new else old) != new:
                yield path, restored.encode()

    def _edited_doctests(self, results: list[CheckResult]) -> Iterable[tuple[str, bytes]]:
        """Each tested or included file whose doctests changed, with the old doctests put back."""
        tested = {test.file for result in results for test in (result.tests or {}).values()}
        restorers = {path: ecosystem_of(path).tests.with_old_doctests for path in tested if path}
        # Reading every tested file is slow, and only a file that is not code can be included.
        for path in [] if all(map(is_code, self._code_files)) else [*restorers]:
            if (tests := ecosystem_of(path).tests).included_docs:
                text = (self._read(self._before, path) or b"").decode(errors="replace")
                for doc in tests.included_docs(path, text):
                    restorers[doc] = tests.with_old_included_doctests
        for path in self._code_files:
            if restore := restorers.get(path):
                old, new = self._versions(path)
                if (restored := restore(new, old)) != new:
                    yield path, restored

    def _was_edited(self, path: str) -> bool:
        if path in self._split:
            (_, old), (_, new) = self._split[path]
        elif path in self.added:
            return False
        else:
            old, new = self._versions(path)
        return bool(old) and not (new and only_adds_tests(path, old, new))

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


def looks_like_a_test(path: str) -> bool:
    named_so = _TEST_PATH.search(path) or _ECOSYSTEM_TEST_PATH.search(path)
    return bool(named_so) and not _NEVER_A_TEST.search(path)


def _test_files(results: list[CheckResult]) -> Iterable[str]:
    for result in results:
        for name, test in (result.tests or {}).items():
            if test.file and not test.whole and ecosystem_of(test.file).tests.is_in_test_file(name):
                yield test.file
