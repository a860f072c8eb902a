"""The tags that a final reply may hold, and the outcome that it stands for."""

import json
import re
from typing import Any

from agentflow.core.errors import PlanError, TaskFailed
from agentflow.core.outcomes import Outcome

_FENCED = re.compile(r"```(?:json)?(.*)```", re.S)


def _tag(name: str) -> re.Pattern[str]:
    # A tag in backticks is only being mentioned.
    return re.compile(rf"(?<!`)<{name}\s*(?:/>|>(.*?)(?:</{name}>|\Z))", re.S)


def extract_tag(name: str, text: str) -> tuple[list[str], str]:
    """What each such tag holds, and the text without them."""
    return [held.strip() for held in _tag(name).findall(text)], _tag(name).sub("", text).strip()


def parse_json(text: str) -> Any:
    """The value of a text that is JSON and nothing else, in a code fence or not."""
    fenced = _FENCED.fullmatch(text.strip())
    try:
        value = json.loads(fenced[1] if fenced else text)
        json.dumps(value, allow_nan=False)  # Python reads NaN, and the report's readers do not.
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def read_outcome(text: str) -> Outcome:
    """Raise TaskFailed if the agent gave up, and PlanError if a tag cannot be read."""
    if reasons := [reason for reason in extract_tag("blocked", text)[0] if reason]:
        raise TaskFailed(f"Blocked: {reasons[0]}", code="blocked")
    lists, text = extract_tag("new_tasks", text)
    explanations, text = extract_tag("tests_changed", text)
    messages, text = extract_tag("commit", text)
    outputs, summary = extract_tag("output", text)
    new_tasks: list[Any] = []
    for listed in filter(None, lists):
        tasks = _parse("new_tasks", listed)
        if not isinstance(tasks, list) or not all(isinstance(one, str | dict) for one in tasks):
            cause = '<new_tasks> must hold a list, such as ["goal", "another goal"].'
            raise PlanError(cause, code="bad_tag")
        new_tasks += tasks
    output = _parse("output", outputs[-1]) if outputs else None
    message = messages[-1] if messages else ""
    return Outcome(summary or message, output, new_tasks, "\n".join(explanations).strip(), message)


def requested_changes(review: Outcome) -> str | None:
    """What a reviewer wants changed, or None if it passed the work. Silence is no pass."""
    if isinstance(review.output, dict) and isinstance(review.output.get("passed"), bool):
        feedback = str(review.output.get("feedback") or review.summary)
        return None if review.output["passed"] else feedback
    approvals, _ = extract_tag("approve", review.summary)
    changes, _ = extract_tag("revise", review.summary)
    if approvals and not changes:
        return None
    return review.summary.replace("<revise>", "").replace("</revise>", "").strip()


def _parse(tag: str, text: str) -> Any:
    try:
        return parse_json(text)
    except ValueError as error:
        raise PlanError(f"What <{tag}> holds is not JSON: {error}.", code="bad_tag") from None
