"""Markdown that comes from a forge, and Markdown that goes to one."""

import re
from collections.abc import Iterator

ISSUE_REFERENCE = r"(?:[\w./-]{,200}#|GH-|https?://\S{,300}/(?:issues|work_items)/)\d+"
CLOSING = re.compile(
    r"\b((?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?)"
    rf"(?::\s*|\s+)(?:issues? +)?\[?)({ISSUE_REFERENCE})",
    re.I,
)
_FENCE = re.compile(r" {,3}(`{3,}(?!.*`)|~{3,})(.*)")
_CODE = r"\\[^@]|(?P<ticks>`{1,8})(?!`)[^\n]{1,2000}?(?<!`)(?P=ticks)(?!`)"  # Or an escape.
_MENTION = r"(?<![^\W_]|/)@(?=\w)"
_ACTIVE = re.compile(rf"{_CODE}|(?P<mark><|!\[|`+|{_MENTION}|&(?=#0*64;|#[xX]0*40;|commat;))")
_BLOCK = r"^ {,3}(?P<fence>`{3,}(?!.*`)|~{3,})(?s:.*?)(^ {,3}(?P=fence)[`~]* *\r?$|\Z)"
# Inside a line, a comment that is never closed is shown as text.
_COMMENT = r"<!--(?s:.*?)-->|^ {,3}<!--(?s:.*)|^ {,3}\[[^]\n]+]: *(#|<>).*"
_HIDDEN = re.compile(rf"{_BLOCK}|{_CODE}|`+|(?P<comment>{_COMMENT})", re.M)
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", "[": "\\[", "`": "\\`", "@": "@&#8203;"})
_INVISIBLE = re.compile("[\u200b\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]")


def split_code(text: str) -> Iterator[tuple[str, bool]]:
    """The text in pieces, each with whether it is a fenced block.

    An open block is closed. Fences move to the margin, where no list can end a block early.
    """
    piece, fence = "", ""
    for line in text.splitlines():
        found = _FENCE.fullmatch(line)
        if found and not fence:
            yield piece, False
            piece, fence = f"{line.lstrip()}\n", found[1]
        elif found and found[1].startswith(fence) and not found[2].strip():
            yield f"{piece}{line}\n", True
            piece, fence = "", ""
        else:
            piece += f"{line}\n"
    yield piece + fence, bool(fence)


def visible(text: str) -> str:
    """The text without the parts that the forge's page hides, which no maintainer has seen."""
    plain = _INVISIBLE.sub("", text)
    return _HIDDEN.sub(lambda found: "" if found["comment"] else found[0], plain).strip()


def inert_title(text: str) -> str:
    """A title is not Markdown, but it can mention somebody and close an issue."""
    return CLOSING.sub(r"\1(\2)", re.sub(_MENTION, "@\u200b", text))


def inert(text: str) -> str:
    """As text that does nothing when it is posted.

    A forge would run a line such as `/merge`, close an issue after `Fixes`, notify whoever is
    mentioned, load an image, and hide what follows an HTML tag.
    """

    def escape(found: re.Match[str]) -> str:
        # In a table, a bar ends the cell, and with it the code.
        may_split = found["ticks"] and "|" in found[0] and re.search(r"<\w|!\[|@\w", found[0])
        return found[0].translate(_ESCAPES) if found["mark"] or may_split else found[0]

    pieces = (
        re.sub(r"^(?=/|<!--)", " ", piece, flags=re.M)
        if is_code
        else re.sub(r"^(?=/)", r"\\", _ACTIVE.sub(escape, piece), flags=re.M)
        for piece, is_code in split_code(text.replace("\0", ""))
    )
    return CLOSING.sub(r"\1(\2)", "".join(pieces)).strip("\n")


def code(text: str) -> str:
    line = " ".join(text.split())
    return f"{(ticks := _backticks(line, 1))} {line} {ticks}" if "`" in line else f"`{line}`"


def fenced(text: str) -> str:
    return f"{(fence := _backticks(text, 3))}\n{text}\n{fence}"


def quoted(text: str) -> str:
    """A block quote, so that no line can pass for our heading or for someone else's comment."""
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
