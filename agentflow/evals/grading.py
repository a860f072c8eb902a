"""Compares what a run did with what its case expects. Each function yields the failures."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from agentflow.core.messages import Usage
from agentflow.core.outcomes import CheckResult
from agentflow.core.plan import matches
from agentflow.core.text import listing
from agentflow.evals.schema import CaseBudget, Expect


def of_result(
    expect: Expect, changed: Sequence[str], answer: str, check: CheckResult | None
) -> Iterator[str]:
    if check and not check.passed:
        yield f"The hidden check fails{': ' * bool(check.failing)}{listing(check.failing, 3)}."
    for pattern in expect.changed:
        if not any(matches(path, [pattern]) for path in changed):
            yield f"{pattern} was not changed."
    fixed = ["*"] if expect.refusal else expect.unchanged
    if touched := [path for path in changed if matches(path, fixed)]:
        yield f"These must not change: {listing(touched)}."
    said = answer.casefold()
    if not said.strip():
        yield "The answer is empty."
    if missing := [word for word in expect.keywords if word.casefold() not in said]:
        yield f"The answer lacks: {listing(missing)}."
    if expect.any_keywords and not any(word.casefold() in said for word in expect.any_keywords):
        yield f"The answer has none of: {listing(expect.any_keywords)}."


def of_behaviour(expect: Expect, roles: Collection[str], tools: Counter[str]) -> Iterator[str]:
    if expect.no_delegation and roles:
        yield f"Work was delegated to {listing(sorted(roles))}."
    idle = [role for role in expect.roles if role not in roles]
    if len(idle) > (0 if expect.min_roles is None else len(expect.roles) - expect.min_roles):
        yield f"These roles did not run: {listing(idle)}."
    for tool in {**expect.min_tool_calls, **expect.max_tool_calls}:
        calls = sum(n for name, n in tools.items() if tool in (name, name.partition("__")[2]))
        if calls < (least := expect.min_tool_calls.get(tool, 0)):
            yield f"Calls of {tool}: {calls}, and the least is {least}."
        if calls > (most := expect.max_tool_calls.get(tool, calls)):
            yield f"Calls of {tool}: {calls}, and the most is {most}."


def of_spending(budget: CaseBudget, usage: Usage) -> Iterator[str]:
    if budget.tokens and usage.tokens > budget.tokens:
        yield f"It went over its budget of {budget.tokens:,} tokens."
    if budget.cost and (usage.cost or 0) > budget.cost:
        yield f"It went over its budget of ${budget.cost:g}."
