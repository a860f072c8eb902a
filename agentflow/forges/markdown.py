"""Markdown that comes from a forge, and Markdown that goes to one."""

import re
from collections.abc import Iterator

CLOSING = re.compile(
    r"\b((?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?)"
    r"(?::\s*|\s+)(?:issues? +)?)((?:[\w./-]{,200}#|GH-|https?://\S{,300}/(?:issues|work_items)/)\d+)",
    re.I,
)
_FENCE = re.compile(r" {,3}(`{3,}(?!.*`)|~{3,})(.*)")
_CODE = r"\\.|(?P<ticks>`{1,8})(?!`)[^\n]{1,2000}?(?<!`)(?P=ticks)(?!`)"  # Or an escape.
_ACTIVE = re.compile(rf"{_CODE}|(?P<mark><|!\[|`+|(?<![\w/])@(?=\w))")
_HIDDEN = re.compile(rf"{_CODE}|`+|(?P<comment><!--(?s:.*?)(-->|\Z))")
_ESCAPES = str.maketrans({"<": "&lt;", "[": "\\[", "`": "\\`", "@": "@&#8203;"})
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
    """Without what the forge's page hides, and so a maintainer who chose the issue never saw."""

    def shown(prose: str) -> str:
        return _HIDDEN.sub(lambda found: "" if found["comment"] else found[0], prose)

    pieces = split_code(_INVISIBLE.sub("", text))
    return "".join(piece if is_code else shown(piece) for piece, is_code in pieces).strip()


def inert(text: str) -> str:
    """As text that does nothing when it is posted.

    A forge would run a line such as `/merge`, close an issue after `Fixes`, notify whoever is
    mentioned, load an image, and hide what follows an HTML tag.
    """

    def escape(found: re.Match[str]) -> str:
        return found[0].translate(_ESCAPES) if found["mark"] else found[0]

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
    """So that no line of it can pass for a heading of ours, or for another's comment."""
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def _backticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
