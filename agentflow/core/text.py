"""Shortening and laying out text for a model or a person."""

import re
from collections.abc import Sequence


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail, where commands say what they ran and how it ended."""
    if len(text) <= limit:
        return text
    head = limit // 3
    gap = f"\n[… {len(text) - limit:,} characters left out …]\n"
    return text[:head] + gap + text[head - limit :]


def headline(text: str, limit: int = 72) -> str:
    """The first line, no longer than `limit`."""
    line = text.strip().partition("\n")[0].strip()
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def shorten(line: str, limit: int) -> str:
    """As `headline`, but it ends with a whole word, unless there is no space to cut at."""
    if len(line) <= limit:
        return line
    return (line[:limit].rpartition(" ")[0] or line[: limit - 1]).rstrip() + "…"


def listing(names: Sequence[str], most: int = 10) -> str:
    """Names joined by commas, with a count of those past `most`."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def without_colour(text: str) -> str:
    return re.sub(r"\x1b(\[[0-9;]*m|\(B)", "", text)
