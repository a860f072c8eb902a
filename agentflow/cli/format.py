"""Formats statuses, numbers and times."""

import json

from agentflow.core.messages import Usage

_MARKS = {
    "pending": ("·", "dim"),
    "running": ("●", "cyan"),
    "merged": ("✓", "green"),
    "answered": ("✓", "green"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "skipped": ("✗", "yellow"),
    "dropped": ("-", "dim"),
    "interrupted": ("■", "yellow"),
}


def colour(status: str) -> str:
    return _MARKS[status][1]


def mark(status: str) -> tuple[str, str]:
    return _MARKS[status]


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"


def compact(number: int) -> str:
    if number >= 999_950:
        return f"{number / 1e6:.1f}M"
    return f"{number / 1e3:.1f}k" if number >= 1000 else str(number)


def format_usage(usage: Usage) -> list[str]:
    """Tokens, and cost where the price is known. Nothing if no model was asked."""
    if not usage.requests:
        return []
    cost = [] if usage.cost is None else [f"${usage.cost:.{2 if usage.cost >= 0.1 else 4}f}"]
    return [f"{compact(usage.tokens)} tokens", *cost]


def settings_lines(settings: dict[str, str]) -> list[str]:
    """Lines for agentflow.yaml. A JSON string is a YAML string too."""
    return [f"{key}: {json.dumps(line, ensure_ascii=False)}" for key, line in settings.items()]
