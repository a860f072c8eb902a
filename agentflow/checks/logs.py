"""Reads results from what `go test`, `cargo test` and unittest print."""

import posixpath
import re
from collections.abc import Iterator

from agentflow.checks.reports import Results, numbered, place_class
from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.files import ProjectFiles

STATUS: dict[str, TestStatus] = {
    **dict.fromkeys(("PASS", "ok"), "passed"),
    **dict.fromkeys(("FAIL", "FAILED"), "failed"),
    **dict.fromkeys(("SKIP", "ignored"), "skipped"),
}
GO_PACKAGE = re.compile(r"^(ok  |FAIL|\?   )\t(\S+).*$", re.M)
GO_TEST = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$", re.M)
CARGO_TARGET = re.compile(
    r"^ +(?:Running (?:unittests )?(\S+) \(.*/(\w+)-\w+\)|Doc-tests (\S+))$", re.M
)
CARGO_TEST = re.compile(r"^test (.+?)(?: - should panic)? \.\.\. (ok|FAILED|ignored)", re.M)
CARGO_TOTAL = re.compile(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored", re.M)
UNITTEST_TOTAL = re.compile(r"^-{70}\nRan (\d+) tests? in .*$", re.M)
UNITTEST_TEST = re.compile(r"^(FAIL: |ERROR: |UNEXPECTED SUCCESS: )?([\w.]+) \(([\w.]+)\)", re.M)
UNITTEST_LOADER = re.compile(r"unittest\.loader\.\w+\.?")


def read_log(log: str, tree: ProjectFiles) -> Iterator[Results]:
    """A report for each runner whose every test the log names."""
    for read in (_go, _cargo, _unittest):
        if (results := read(log, tree)) is not None:
            yield results


def _go(log: str, tree: ProjectFiles) -> Results | None:
    pieces = GO_PACKAGE.split(log)
    if len(pieces) == 1:
        return None
    files = _go_files(tree)
    results = {}
    for text, verdict, package in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=False):
        if verdict == "ok  " and not re.search(r"^PASS$", text, re.M) and package in files:
            return None  # The command turned off the list of tests that passed.
        found = {name: STATUS[word] for word, name in GO_TEST.findall(text)}
        for name, status in found.items():
            file = files.get(package, {}).get(name.partition("/")[0])
            results[f"{package}::{name}"] = TestResult(status, file)
        crashed = "failed" not in found.values() or re.search(r"^panic: ", text, re.M)
        if verdict == "FAIL" and crashed:
            results[package] = TestResult("failed", whole=True)
    return results


def _go_files(tree: ProjectFiles) -> dict[str, dict[str, str]]:
    """For each package that has tests, the file of each."""
    modules = [
        (manifest.removesuffix("go.mod"), name[1])
        for manifest in sorted(tree.named("go.mod"), key=len, reverse=True)
        if (name := re.search(r'^module\s+"?([^\s"]+)', tree.text(manifest), re.M))
    ]
    files: dict[str, dict[str, str]] = {}
    for file in tree.named("*_test.go"):
        top, module = next((each for each in modules if file.startswith(each[0])), ("", ""))
        package = posixpath.dirname(f"{module}/{file.removeprefix(top)}")
        for test in re.findall(r"^func ((?:Test|Example|Fuzz)\w*)\(", tree.text(file), re.M):
            files.setdefault(package, {})[test] = file
    return files


def _cargo(log: str, tree: ProjectFiles) -> Results | None:
    pieces = CARGO_TARGET.split(log)[1:]
    if not pieces:
        return None
    functions: dict[str, list[str]] = {}
    for source in tree.named("*.rs"):
        for function in re.findall(r"\bfn (\w+)", tree.text(source)):
            functions.setdefault(function, []).append(source)
    results = []
    for start in range(0, len(pieces), 4):
        target, binary, documented, text = pieces[start : start + 4]
        unit = f"{binary} {target}" if target else f"{documented} doc-tests"
        found, totals = CARGO_TEST.findall(text), CARGO_TOTAL.findall(text)
        if totals and sum(int(count) for total in totals for count in total) != len(found):
            return None  # The tests' own output is mixed into the list.
        if not totals and re.search(r"^running \d+ test", text, re.M):
            results.append((unit, TestResult("failed", whole=True)))
        for name, word in found:
            if documented:
                name, file = re.sub(r" ?\(line \d+\)", "", name), tree.locate(name.split()[0])
            else:
                hints = {*_words(name)[:-1], *_words(unit)}
                sources = functions.get(name.rpartition("::")[2], [])
                file = max(sources, key=lambda f: _likeness(hints, f), default=tree.locate(target))
            results.append((f"{unit}::{name}", TestResult(STATUS[word], file)))
    return numbered(results)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("-", "_"))


def _likeness(hints: set[str], file: str) -> tuple[int, int]:
    """How well a path fits a test's crate and modules. A crate's root file is the last resort."""
    words = set(_words(file)) - {"mod", "lib", "main"}
    return len(words & hints), -len(words - hints)


def _unittest(log: str, tree: ProjectFiles) -> Results | None:
    pieces = UNITTEST_TOTAL.split(log)
    if len(pieces) == 1:
        return None
    text = "".join(pieces[:-1:2])
    marks = list(UNITTEST_TEST.finditer(text))
    if sum(not mark[1] for mark in marks) < sum(map(int, pieces[1::2])):
        return None  # Without -v, only failures are named.
    results = {}
    for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), None], strict=False):
        failed, test, owner = mark.groups()
        ending = text[mark.end() : end].partition("=" * 70)[0]
        skipped = re.search(r"(\.\.\. |^)(skipped ['\"]|expected failure$)", ending, re.M)
        status: TestStatus = "failed" if failed else "skipped" if skipped else "passed"
        unloaded = bool(UNITTEST_LOADER.match(owner))
        whole = unloaded or test.startswith(("setUp", "tearDown"))
        file, inside = place_class(test if unloaded else owner.removesuffix(f".{test}"), tree)
        name = "::".join(filter(None, [file, *inside, None if whole else test]))
        if file or whole or failed or "..." in ending:
            results[name] = TestResult(status, file, whole)
    return results
