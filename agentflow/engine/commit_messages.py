"""The message of a task's commit: the worker's own, or else the task's goal."""

import re
import textwrap

from agentflow.core.plan import Task
from agentflow.core.text import clip, shorten

_WIDTH = 72
_LONGEST_SUBJECT = 100
_MOST_CHARS = 4_000
_ITEM = re.compile(r"\s{0,3}([-*+]|\d+[.)]) +")
_TRAILER = re.compile(r"(BREAKING CHANGE|[\w-]+): \S|(Fixes|Closes|Refs) #\d+$")
_OUR_TRAILER = re.compile(r"^Agentflow-\w+:.*\n?", re.M)


def commit_message(task: Task, written: str, *, pushed: bool) -> str:
    """Where commits are `pushed` to reach remote workers, others may read them, but no goal."""
    if "\n" not in written:  # A model may copy the prompt's `\n` as it stands.
        written = written.replace("\\n\\n", "\n\n")
    if not (text := _OUR_TRAILER.sub("", written.replace("\r\n", "\n")).strip()):
        text = f"Task {task.id}" if pushed else task.goal.strip().partition("\n")[0].strip()
    subject, _, body = clip(text, _MOST_CHARS).partition("\n")
    if len(subject) > (_LONGEST_SUBJECT if written else _WIDTH):
        subject, body = shorten(subject, _WIDTH - 1), f"{subject}\n\n{body}"
    return f"{subject.strip()}\n\n{_wrap(body)}".strip()


def _wrap(body: str) -> str:
    """Code, tables and trailers stay as they are."""
    parts = re.split(r"(^```.*?^```[^\n]*)", body, flags=re.M | re.S)
    paragraphs = [
        paragraph
        for index, part in enumerate(parts)
        for paragraph in ([part] if index % 2 else map(_fill, re.split(r"\n\s*\n", part)))
    ]
    return "\n\n".join(filter(None, paragraphs))


def _fill(paragraph: str) -> str:
    lines = [line.rstrip() for line in paragraph.strip("\n").split("\n")]
    is_trailers = all(map(_TRAILER.match, lines)) and all(
        " " not in line[_WIDTH:] for line in lines
    )
    if is_trailers or all(line.startswith(("    ", "\t", "|", ">")) for line in lines):
        return "\n".join(lines)
    blocks: list[str] = []
    for line in lines:
        if blocks and not (_ITEM.match(line) or _TRAILER.match(line)):
            blocks[-1] += f" {line.strip()}"
        else:
            blocks.append(line)
    return "\n".join(map(_fill_block, blocks))


def _fill_block(text: str) -> str:
    indent = " " * len(item[0]) if (item := _ITEM.match(text)) else ""
    return textwrap.fill(
        text, _WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
