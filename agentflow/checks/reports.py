"""Reads report files: JUnit's XML, and the JSON of Jest and Vitest.

A test is named `FILE::TEST`. A result that stands for a whole file has the file's name.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.files import ProjectFiles

Results = dict[str, TestResult]
JEST_STATUS: dict[str, TestStatus] = {"passed": "passed", "failed": "failed"}
SOURCE_SUFFIXES = (".py", ".java", ".kt", ".scala", ".rb", ".php", ".cs")


def numbered(results: Iterable[tuple[str, TestResult]]) -> Results:
    """Keep apart the tests that share a name."""
    seen: Counter[str] = Counter()
    named = {}
    for name, result in results:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = result
    return named


def combine(reports: Iterable[Results]) -> Results:
    """A test that was run more than once counts as failed if it ever failed."""
    results = [each for report in reports for each in report.items()]
    order = ("skipped", "passed", "failed")
    worst = dict(sorted(results, key=lambda each: order.index(each[1].status)))
    return {name: worst[name] for name, _ in results}


def place_class(dotted: str, tree: ProjectFiles) -> tuple[str | None, list[str]]:
    """The file of a name such as `tests.test_cart.TestTotal`, and the classes inside it."""
    parts = dotted.split(".")
    for end in range(len(parts), 0, -1):
        for suffix in SOURCE_SUFFIXES:
            if file := tree.locate("/".join(parts[:end]) + suffix):
                return file, parts[end:]
    return None, parts


def read_junit(data: bytes, tree: ProjectFiles, folder: Path) -> Results | None:
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None
    if root.tag not in ("testsuites", "testsuite"):
        return None
    reports = [list(_junit_cases(suite, tree, folder)) for suite in root.iter("testsuite")]
    if root.find("testsuite[@name='pytest']") is not None:
        # Here a name comes twice only for a test that failed and then failed to tear down.
        return combine({name: result} for report in reports for name, result in report)
    return numbered(each for report in reports for each in report)


def _junit_cases(
    suite: ElementTree.Element, tree: ProjectFiles, folder: Path
) -> Iterator[tuple[str, TestResult]]:
    for case in suite.findall("testcase"):
        name, owner = case.get("name"), case.get("classname", "")
        if name is None:
            continue  # The test in which pytest was interrupted.
        tags = {child.tag: child.get("message") for child in case}
        status: TestStatus = "skipped" if "skipped" in tags else "passed"
        if tags.keys() & {"failure", "error"}:
            status = "failed"
        if {"collection failure", "collection skipped"} & set(tags.values()):
            file, inside = place_class(f"{owner}.{name}".lstrip("."), tree)
            unit = "::".join([file, *inside]) if file else "/".join([*inside, ""])
            yield unit, TestResult(status, file, whole=True)
            continue
        file, inside = place_class(owner, tree)
        if not file:
            stated = case.get("file") or suite.get("file") or owner
            file = tree.locate(_relative(stated, folder))
            inside = [] if stated == owner and file else [owner]
        yield "::".join(filter(None, [file, *inside, name])), TestResult(status, file)


def read_jest(data: bytes, folder: Path) -> Results | None:
    try:
        return numbered(
            each for suite in json.loads(data)["testResults"] for each in _jest_cases(suite, folder)
        )
    except (ValueError, LookupError, TypeError):
        return None


def _jest_cases(suite: dict[str, Any], folder: Path) -> Iterator[tuple[str, TestResult]]:
    file = _relative(suite["name"], folder)
    cases = suite["assertionResults"]
    for case in cases:
        title = " > ".join(filter(None, [*case["ancestorTitles"], case["title"]]))
        status = JEST_STATUS.get(case["status"], "skipped")
        yield f"{file}::{title}", TestResult(status, file)
    if suite.get("status") == "failed" and all(case["status"] != "failed" for case in cases):
        yield file, TestResult("failed", file, whole=True)


def _relative(path: str, folder: Path) -> str:
    return path.removeprefix("file://").removeprefix(f"{folder}/").removeprefix("./")
