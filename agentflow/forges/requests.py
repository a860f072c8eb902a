"""Makes a run's request of an issue, or of a pull request's comments and failed checks."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from zlib import crc32

from agentflow.core.errors import AgentflowError
from agentflow.core.pull_requests import Feedback, IssueLink
from agentflow.core.text import clip, listing, shorten, without_colour
from agentflow.forges.base import (
    DELETED_USER,
    Comment,
    FailedCheck,
    Forge,
    Issue,
    Lines,
    PullRequest,
    Thread,
)
from agentflow.forges.markdown import code, fenced, quoted, visible
from agentflow.git.repository import Repository
from agentflow.prompts import render, render_sections

REPLY_MARKER = "<!-- agentflow:reply -->"
_MAX_CHARS = 60_000
_THREAD_CHARS = 20_000
_LOG_CHARS = 6_000
_LINE_CHARS = 400
_CONTEXT_LINES = 3
_MOST_LINES = 80
_ERROR = re.compile(r"^E\s|\berror\b|\bfail(s|ed|ure)?\b|fatal|panic|traceback|assert|not ok", re.I)


@dataclass
class ForgeRequest:
    goal: str = ""
    issue: IssueLink | None = None
    feedback: list[Feedback] = field(default_factory=list)
    pr_head: str | None = None  # The pull request's last commit, if the run is to start there.
    warnings: list[str] = field(default_factory=list)

    def leave_out(self, why: str, names: list[str]) -> None:
        if names:
            self.warnings.append(f"Left out, since {why}: {listing(names, 20)}")

    def trusted(self, comments: Iterable[Comment], authors: Collection[str]) -> list[Comment]:
        """The comments that a model may read. Warnings name the others, except our replies."""
        said = [one for one in comments if visible(one.text)]
        known = set(authors) - {DELETED_USER}
        strangers = [one for one in said if not (one.by_writer or one.author in known)]
        heard = [one for one in said if one.by_writer or one.author in known]
        internal = [one for one in heard if one.internal]
        self.leave_out("the author is not known to have write access", _names(strangers))
        self.leave_out("an internal note must not reach a pull request", _names(internal))
        return [one for one in heard if not (one.internal or one.text.startswith(REPLY_MARKER))]


def issue_request(issue: Issue, words: str) -> ForgeRequest:
    """`words` are the user's own, from -t."""
    link, request = issue.link, ForgeRequest(issue=issue.link)
    if not issue.is_open:
        request.warnings.append(f"The issue {link.address} is closed.")
    comments, text = request.trusted(issue.comments, [link.author]), quoted(visible(issue.text))
    room, kept = _MAX_CHARS - len(text), []
    while comments and (room := room - len(said := _said(comments[-1:]))) > 0:
        kept.append(said)
        comments.pop()
    request.leave_out("only the newest comments fit in a request", _names(comments))
    request.goal = render_sections(
        "issue",
        title=" ".join(visible(link.title.replace("<!--", "<! --")).split()),
        source=render("forge.issue", address=link.address, author=link.author),
        text=text,
        comments="\n\n".join(reversed(kept)),
        words=words,
    )
    return request


def feedback_request(
    forge: Forge,
    repo: Repository,
    pull: PullRequest,
    authors: Collection[str],
    done: Collection[str],
    words: str,
) -> ForgeRequest:
    """`done` has the keys of the feedback that earlier runs have dealt with."""
    request, threads = ForgeRequest(), list(forge.open_threads(pull))
    trusted = set(request.trusted((one for each in threads for one in each.comments), authors))
    checks = []
    try:
        checks += [check for check in forge.failed_checks(pull) if f"check-{check.id}" not in done]
    except AgentflowError as error:  # A token may be good for comments, and not for checks.
        request.warnings.append(f"The checks are left out. {error}")
    items = [
        *_threads(repo, threads, trusted, done),
        *(_check(repo, check, number) for number, check in enumerate(checks, 1)),
    ]
    room, texts = _MAX_CHARS, []
    for feedback, text in items:
        if (room := room - len(text)) > 0:
            request.feedback.append(feedback)
            texts.append(text)
    waiting = [feedback.address for feedback, _ in items[len(texts) :]]
    request.leave_out("the request is full, and so kept for the next --from-pr", waiting)
    request.goal = render_sections(
        "feedback",
        duty=render("forge.feedback", address=pull.address),
        items="\n\n".join(texts),
        words=words,
    )
    return request


def log_excerpt(log: str) -> str:
    """The end of a long log, and before it the first lines that speak of an error."""
    plain = without_colour(log).replace("\x1b[0K", "").replace("\r\n", "\n")
    # A progress bar draws its line again and again.
    lines = [shorten(line.rpartition("\r")[2], _LINE_CHARS) for line in plain.strip().split("\n")]
    chosen: set[int] = set()

    def take(indexes: Iterable[int], room: int) -> int:
        for index in indexes:
            if index not in chosen and 0 <= index < len(lines):
                if room < len(lines[index]) + 1:
                    break
                room -= len(lines[index]) + 1
                chosen.add(index)
        return room

    from_end = range(len(lines) - 1, -1, -1)
    errors = (index for index, line in enumerate(lines) if _ERROR.search(line))
    near = (index + step for index in errors for step in range(-_CONTEXT_LINES, 2 * _CONTEXT_LINES))
    left = take(from_end, _LOG_CHARS // 3)
    take(from_end, take(near, _LOG_CHARS * 2 // 3 + left))
    gaps = {index for index in chosen if index and index - 1 not in chosen}
    return "\n".join("[…]\n" * (index in gaps) + lines[index] for index in sorted(chosen))


def _threads(
    repo: Repository, threads: list[Thread], trusted: set[Comment], done: Collection[str]
) -> Iterator[tuple[Feedback, str]]:
    number = 0
    for thread in threads:
        comments = [one for one in thread.comments if one in trusted]
        keys = tuple(f"{one.id}-{crc32(one.text.encode(errors='replace')):x}" for one in comments)
        if all(key in done for key in keys):
            continue
        label, lines = f"comment-{(number := number + 1)}", thread.lines
        address, path = comments[-1].address, lines.path if lines else None
        feedback = Feedback(label=label, keys=keys, address=address, thread=thread.id, path=path)
        earlier = [one for one, key in zip(comments, keys, strict=True) if key in done]
        parts = [
            f"## {label}{_place(lines) if lines else ''}",
            _lines(repo, lines) if lines else "",
            render("forge.answered", comments=clip(_said(earlier), _LOG_CHARS)) if earlier else "",
            clip(_said([one for one in comments if one not in earlier]), _THREAD_CHARS),
        ]
        yield feedback, "\n\n".join(filter(None, parts))


def _check(repo: Repository, check: FailedCheck, number: int) -> tuple[Feedback, str]:
    label, keys = f"check-{number}", (f"check-{check.id}",)
    log = log_excerpt(repo.secrets.redact(check.log))
    text = f"## {label}: {code(check.name)}\n\n{fenced(log) if log else render('forge.no_log')}"
    return Feedback(label=label, keys=keys, address=check.address, wants_answer=False), text


def _place(lines: Lines) -> str:
    numbers = (
        f"line {lines.last}" if lines.first == lines.last else f"lines {lines.first}-{lines.last}"
    )
    return f": {code(lines.path)}" + (f", {numbers}" if lines.last else "")


def _lines(repo: Repository, lines: Lines) -> str:
    """As they were when the comment was written. They end with the last line that it is about."""
    if not (lines.first and lines.last):
        return ""
    if lines.hunk:
        found, count = lines.hunk.split("\n"), 2 * abs(lines.last - lines.first) + 1
    else:
        content = (repo.cat_file(lines.commit, lines.path) or b"").decode(errors="replace")
        found, count = content.split("\n")[: lines.last], abs(lines.last - lines.first) + 1
    shown = found[-min(count + _CONTEXT_LINES, _MOST_LINES) :]
    text = "\n".join(shorten(repo.secrets.redact(line), _LINE_CHARS) for line in shown)
    return fenced(text) if text.strip() else ""


def _said(comments: list[Comment]) -> str:
    return "\n\n".join(f"{one.author} wrote:\n{quoted(visible(one.text))}" for one in comments)


def _names(comments: list[Comment]) -> list[str]:
    return [f"{one.author} ({one.address})" for one in comments]
