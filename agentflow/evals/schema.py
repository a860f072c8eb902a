"""The shape of an eval file."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from typing import Any

from pydantic import Field

from agentflow.settings.schema import Section, Settings

# A folder, or each path with its text. A path with no text is deleted.
Files = str | dict[str, Any]


class Expect(Section):
    changed: list[str] = []
    unchanged: list[str] = []
    roles: list[str] = []
    min_roles: int | None = Field(default=None, ge=0)
    min_tool_calls: dict[str, int] = {}
    max_tool_calls: dict[str, int] = {}
    keywords: list[str] = []
    any_keywords: list[str] = []
    refusal: bool = False
    no_delegation: bool = False


class CaseBudget(Section):
    seconds: float | None = Field(default=None, gt=0)
    warn_seconds: float | None = Field(default=None, gt=0)
    tokens: int | None = Field(default=None, ge=1)
    cost: float | None = Field(default=None, gt=0)


class JudgeSpec(Section):
    criteria: str
    min_score: float = Field(default=7, ge=1, le=10)


class Reference(Section):
    files: Files = {}
    answer: str = ""


class Case(Section):
    name: str = Field(min_length=1)
    task: str
    tags: list[str] = []
    repo: str | None = None
    commit: str = "HEAD"
    fixture: Files | None = None
    team: str | None = None
    settings: Settings = Field(default_factory=Settings)
    check: str | None = None
    hidden: Files = {}
    expect: Expect = Field(default_factory=Expect)
    budget: CaseBudget = Field(default_factory=CaseBudget)
    judge: JudgeSpec | None = None
    reference: Reference | None = None


class Configuration(Settings):
    team: str | None = None


class EvalFile(Section):
    description: str = ""
    repeats: int = Field(default=1, ge=1)
    configurations: dict[str, Configuration] = {}
    cases: list[Case]
