"""The message of a task's commit: the worker's own, or else the task's goal."""

import re
import textwrap
from collections.abc import Collection

from agentflow.core.events import RunStarted
from agentflow.core.plan import Task
from agentflow.core.text import clip, shorten
from agentflow.forges.markdown import CLOSING, ISSUE_REFERENCE
from agentflow.store.spec import RunSpec

_WIDTH = 72
_LONGEST_SUBJECT = 100
_MOST_CHARS = 4_000
_ITEM = re.compile(r"\s{0,3}([-*+]|\d+[.)]) +")
_TRAILER = re.compile(r"(BREAKING CHANGE|[\w-]+): \S|(Fixes|Closes|Refs) #\d+$")
_REFERENCE = re.compile(ISSUE_REFERENCE, re.I)
# GitLab closes every issue of a list.
_CLOSING_A_LIST = re.compile(rf"{CLOSING.pattern}(?:(?:,|,? +and)? *{ISSUE_REFERENCE})*", re.I)
_OUR_TRAILER = re.compile(r"^Agentflow-\w+:.*\n?", re.M)


def commit_message(task: Task, written: str, *, pushed: bool) -> str:
    """The message that the worker has `written`, or else the first line of the task's goal.

    Commits that are `pushed` for remote workers can be read by others, so they never hold the goal.
    """
    if "\n" not in written:  # A model may copy the prompt's `\n` as it stands.
        written = written.replace("\\n\\n", "\n\n")
    if not (text := _OUR_TRAILER.sub("", written.replace("\r\n", "\n")).strip()):
        text = f"Task {task.id}" if pushed else task.goal.strip().partition("\n")[0].strip()
    subject, _, body = clip(text, _MOST_CHARS).partition("\n")
    if len(subject) > (_LONGEST_SUBJECT if written else _WIDTH):
        subject, body = shorten(subject, _WIDTH - 1), f"{subject}\n\n{body}"
    return f"{subject.strip()}\n\n{_wrap(body)}".strip()


def close_only(message: str, issues: Collection[str]) -> str:
    """A forge closes the issues after `Fixes`, so they go in brackets unless all were requested."""

    def defuse(found: re.Match[str]) -> str:
        words, listed = found[1], found[0].removeprefix(found[1])
        is_requested = all(one in issues for one in _REFERENCE.findall(listed))
        return found[0] if is_requested else f"{words}({listed})"

    return _CLOSING_A_LIST.sub(defuse, message)


def requested_issues(start: RunStarted, spec: RunSpec) -> set[str]:
    """The references to issues that the user gave. Text from a forge is not the user's."""
    if issue := start.issue:
        return {f"#{issue.number}", f"{issue.project}#{issue.number}", issue.address}
    goals = [] if start.feedback else [spec.goal, *(task.goal for task in spec.tasks)]
    return set(_REFERENCE.findall(re.sub(r"(?i)\bissue (?=\d)", "#", "\n".join(goals))))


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
