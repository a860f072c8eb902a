"""Reads JUnit's XML reports, which the runners of many ecosystems write."""

from collections.abc import Iterator
from xml.etree import ElementTree

from agentflow.core.outcomes import TestResult, TestStatus
from agentflow.ecosystems.check_script import CheckScript, Results, combine, numbered
from agentflow.ecosystems.files import ProjectFiles
from agentflow.ecosystems.registry import ecosystems


def locate_class(dotted: str, project: ProjectFiles) -> tuple[str | None, list[str]]:
    """The file of a name such as `tests.test_cart.TestTotal`, and the classes inside it."""
    parts = dotted.split(".")
    suffixes = [suffix for one in ecosystems() for suffix in one.tests.class_suffixes]
    for end in range(len(parts), 0, -1):
        for suffix in suffixes:
            if file := project.locate("/".join(parts[:end]) + suffix):
                return file, parts[end:]
    return None, parts


def read_junit(data: bytes, check: CheckScript) -> Results | None:
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError, ValueError):
        return None
    if root.tag not in ("testsuites", "testsuite"):
        return None
    cases = [case for suite in root.iter("testsuite") for case in _cases(suite, check)]
    if root.find("testsuite[@name='pytest']") is not None:
        # Here a name comes twice only for a test that failed and then failed to tear down.
        return combine({name: result} for name, result in cases)
    return numbered(cases)


def case_status(case: ElementTree.Element) -> TestStatus:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def _cases(suite: ElementTree.Element, check: CheckScript) -> Iterator[tuple[str, TestResult]]:
    for case in suite.findall("testcase"):
        name, owner = case.get("name"), case.get("classname", "")
        if name is None:
            continue  # pytest writes this for the test in which it was interrupted.
        status, messages = case_status(case), {child.get("message") for child in case}
        if {"collection failure", "collection skipped"} & messages:
            file, inside = locate_class(f"{owner}.{name}".lstrip("."), check.project)
            unit = "::".join([file, *inside]) if file else "/".join([*inside, ""])
            yield unit, TestResult(status, file, whole=True)
            continue
        file, inside = locate_class(owner, check.project)
        if not file:
            stated = case.get("file") or suite.get("file") or owner
            file = check.project.locate(check.relative(stated))
            inside = [] if stated == owner and file else [owner]
        yield "::".join(filter(None, [file, *inside, name])), TestResult(status, file)
