"""agentpack's `cases.json`, as an eval file."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from typing import Any

from pydantic import Field

from agentflow.settings.cross_validation import role_name
from agentflow.settings.document import Document
from agentflow.settings.schema import Section
from agentflow.settings.validation import validate


class _Judge(Section):
    criteria: str
    min_score: float | None = None


class _Case(Section):
    name: str
    query: str
    expect_specialists: list[str] = []
    min_specialists: int | None = None
    expect_keywords: list[str] = []
    expect_any_keywords: list[str] = []
    expect_no_delegation: bool = False
    min_tool_calls: dict[str, int] = {}
    budget_s: float = Field(default=300, gt=0)
    judge: _Judge | None = None


class _CasesFile(Section):
    cases: list[_Case]


def recognises(data: Any) -> bool:
    cases = data.get("cases") if isinstance(data, dict) else None
    return isinstance(cases, list) and any(isinstance(c, dict) and "query" in c for c in cases)


def translate(document: Document) -> Document:
    cases = validate(_CasesFile, document, foreign=True).cases
    return Document(document.name, {"cases": list(map(_translated, cases))}, document.lines)


def _translated(case: _Case) -> dict[str, Any]:
    return {
        "name": case.name,
        "task": case.query,
        "expect": {
            "roles": list(map(role_name, case.expect_specialists)),
            "min_roles": case.min_specialists,
            "keywords": case.expect_keywords,
            "any_keywords": case.expect_any_keywords,
            "no_delegation": case.expect_no_delegation,
            "min_tool_calls": case.min_tool_calls,
        },
        "budget": {"warn_seconds": case.budget_s, "seconds": 2 * case.budget_s},
        "judge": case.judge and case.judge.model_dump(exclude_none=True),
    }
