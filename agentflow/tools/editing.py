"""Changes a file's text, and keeps its encoding, BOM, line ends and trailing blanks."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher, get_close_matches
from itertools import accumulate, islice

from agentflow.core.errors import ToolError
from agentflow.core.text import clip, listing
from agentflow.prompts import render
from agentflow.tools.tree import BOM, MAX_FILE_BYTES, File

_MAX_MATCHES = 10_000
_MAX_COMPARED_LINES = 5000


def apply_write(before: File | None, content: str) -> bytes:
    """Encode the content like the old file, since a model is shown neither CRLF nor a BOM."""
    if before is None or before.binary:
        return _encode(content, "utf-8")
    text, encoding = before.decode()
    if "\r" not in content and _line_end(text) == "\r\n":
        content = content.replace("\n", "\r\n")
    if text.startswith(BOM):
        content = BOM + content.removeprefix(BOM)
    return _encode(content, encoding if max(content, default="") <= "\xff" else "utf-8")


def apply_edit(file: File, old: str, new: str, replace_all: bool) -> tuple[bytes, list[str]]:
    """The file's new bytes, and the lines at which `old` began."""
    if file.binary or not file.whole:
        cause = f"Only text files of up to {MAX_FILE_BYTES:,} bytes can be edited."
        raise ToolError(cause, code="not_editable")
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old:
        raise ToolError(
            "`old` is empty.", "Give the text to replace, or use write.", code="bad_arguments"
        )
    if old == new:
        raise ToolError(
            "`old` and `new` are the same, so nothing would change.", code="bad_arguments"
        )
    text, encoding = file.decode()
    matches = _find(text, old, overlapping=not replace_all)
    if not matches and old.endswith("\n"):  # The file's last line may have no end.
        ends = _find(text, old[:-1], overlapping=True)
        if matches := [match for match in ends if match[2] == len(text)]:
            old, new = old[:-1], new.removesuffix("\n")
    if not matches:
        cause = f"`old` is not in the file. {_tabs_or_spaces(file.text(), old)}".rstrip()
        raise ToolError(cause, _nearest_lines(file.text(), old), code="no_match")
    lines = [str(line) for line, _, _ in matches]
    if len(matches) > 1 and not replace_all:
        cause = f"`old` is in the file {len(matches)} times, at lines {listing(lines)}."
        cure = "Add neighbouring lines to pick one, or set replace_all."
        raise ToolError(cause, cure, code="many_matches")
    usual_end = _line_end(text)
    pieces, done = [], 0
    for _, start, end in matches:
        pieces += [text[done:start], _replacement(text[start:end], old, new, usual_end)]
        done = end
    return _encode("".join(pieces) + text[done:], encoding), lines


def _find(text: str, old: str, *, overlapping: bool) -> list[tuple[int, int, int]]:
    """Each match's line, start and end. Trailing blanks are ignored only if nothing is exact."""
    lines = text.split("\n")
    starts = list(accumulate((len(line) + 1 for line in lines), initial=0))

    def search(trim: Callable[[str], str]) -> Iterator[tuple[int, int, int]]:
        # Trimming takes only from the ends of lines, so lines and columns stay as in `text`.
        flat = "\n".join(map(trim, lines))
        needle = "\n".join(map(trim, old.split("\n")))
        must_end_line = needle[-1:] != old[-1:]
        line = counted = 0
        at = flat.find(needle) if needle else -1
        while at >= 0:
            end = at + len(needle)
            line, counted = line + flat.count("\n", counted, at), at
            if not must_end_line or flat[end : end + 1] in ("\n", ""):
                first = starts[line] + at - flat.rfind("\n", 0, at) - 1
                last = starts[line + needle.count("\n")] + end - flat.rfind("\n", 0, end) - 1
                yield line + 1, first, last
            at = flat.find(needle, at + 1 if overlapping else end)

    for trim in (lambda line: line.removesuffix("\r"), lambda line: line.rstrip(" \t\r")):
        if matches := list(islice(search(trim), _MAX_MATCHES + 1)):
            break
    if len(matches) > _MAX_MATCHES:
        raise ToolError(
            f"`old` is in the file more than {_MAX_MATCHES:,} times.", code="many_matches"
        )
    return matches


def _replacement(found: str, old: str, new: str, usual_end: str) -> str:
    """Return `new`, but with the file's own bytes for each line that the edit does not change."""
    found_lines, old_lines, new_lines = (re.split(r"(?<=\n)", text) for text in (found, old, new))
    end = _line_end(found) if "\n" in found else usual_end
    lines = [line.replace("\n", end) for line in new_lines]
    for kept, at, count in SequenceMatcher(None, old_lines, new_lines).get_matching_blocks():
        lines[at : at + count] = found_lines[kept : kept + count]
    return "".join(lines)


def _line_end(text: str) -> str:
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def _encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        cause = f"The file's encoding, {encoding}, cannot hold {text[error.start]!a}."
        raise ToolError(cause, code="not_encodable") from None


def _tabs_or_spaces(text: str, old: str) -> str:
    """Say so if `old` would match but for its blanks, and only one of the two has tabs there."""
    lines, wanted = text.split("\n"), old.strip().split("\n")
    flat, needle = ("\n".join(" ".join(line.split()) for line in each) for each in (lines, wanted))
    if not needle or (at := flat.find(needle)) < 0:
        return ""
    first = flat.count("\n", 0, at)
    asked = old.strip("\n").split("\n")[-len(wanted) :]
    for number, (line, own) in enumerate(zip(lines[first:], asked, strict=False), first + 1):
        has_tabs = "\t" in line.rstrip()
        if has_tabs != ("\t" in own.rstrip()) and own.rstrip() not in line:
            return render(f"tools.edit_{'tabs' if has_tabs else 'spaces'}", line=number)
    return ""


def _nearest_lines(text: str, old: str) -> str:
    """The lines that `old` most resembles. They are only shown, never edited."""
    lines = text.split("\n")
    wanted = {line.strip()[:200]: at for at, line in enumerate(old.split("\n")) if line.strip()}
    bare = [line.strip()[:200] for line in lines]
    if wanted and wanted.keys().isdisjoint(bare):
        longest = max(wanted, key=len)
        close = get_close_matches(longest, bare[:_MAX_COMPARED_LINES], 1, 0.5)
        wanted = dict.fromkeys(close, wanted[longest])
    votes: Counter[int] = Counter()
    for at, line in enumerate(bare):
        if line in wanted:
            votes[at - wanted[line]] += len(line)
    if not votes:
        return "Nothing in it is similar. Read the file again."
    best = votes.most_common(1)[0][0]
    first = max(best - 2, 0)
    shown = lines[first : best + old.count("\n") + 3]
    excerpt = clip("\n".join(shown), 4000)
    return f"Copy it exactly. The nearest lines are {first + 1}-{first + len(shown)}:\n{excerpt}"
