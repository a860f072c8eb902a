"""Showing a model a file or a folder, a page at a time."""

import base64
import re
from collections.abc import Iterable
from itertools import islice

from agentflow.core.errors import ToolError
from agentflow.core.messages import Image, ToolResult
from agentflow.prompts import render
from agentflow.tools.arguments import declare
from agentflow.tools.tree import File

MAX_LINES = 2000
MAX_LINE_CHARS = 5000
MAX_IMAGE_BYTES = 3_750_000  # This is 5 MB in base64, the lowest limit of any provider.
_FOOTER_CHARS = 300
_IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}

READ = declare(
    "read",
    render("tools.read", max_lines=MAX_LINES),
    {"path": "string"},
    {"offset": "integer", "limit": "integer"},
)


def read_page(
    name: str, found: File | list[str], max_chars: int, offset: int = 1, limit: int = MAX_LINES
) -> ToolResult:
    """One page of at most `max_chars` characters."""
    if not (found.size if isinstance(found, File) else found):
        return ToolResult(f"[{name} is empty.]")
    if not isinstance(found, File):
        return ToolResult(
            _page([f"{entry}\n" for entry in found], len(found), max_chars, offset, limit)
        )
    if media_type := image_type(found.data):
        return _image(name, found, media_type)
    if found.binary:
        return ToolResult(f"[{name} is a binary file of {found.size:,} bytes.]")
    text = found.text()
    total = text.count("\n") + (not text.endswith("\n"))
    lines = (line[0] for line in re.finditer(r".+\n?|\n", text))
    page = _page(lines, total, max_chars, offset, limit)
    if not found.whole:
        read, size = f"{len(found.data):,}", f"{found.size:,}"
        page += "\n" + render("tools.read_partial", read=read, size=size)
    return ToolResult(page)


def image_type(data: bytes) -> str | None:
    return next((kind for kind, start in _IMAGE_SIGNATURES.items() if re.match(start, data)), None)


def _image(name: str, file: File, media_type: str) -> ToolResult:
    if file.size > MAX_IMAGE_BYTES:
        cause = f"{name} is an image of {file.size:,} bytes, too large to show."
        raise ToolError(cause, code="file_too_large")
    image = Image(media_type, base64.b64encode(file.data).decode())
    return ToolResult(f"[{name} is an image of {file.size:,} bytes.]", images=(image,))


def _page(lines: Iterable[str], total: int, max_chars: int, offset: int, limit: int) -> str:
    if offset > total:
        cause = f"Offset {offset} is past the end: there are {total} lines."
        raise ToolError(cause, code="offset_past_end")
    skipped = max(total + offset if offset < 0 else offset - 1, 0)
    count = limit if 0 < limit < MAX_LINES else MAX_LINES
    max_chars -= _FOOTER_CHARS
    shown: list[str] = []
    for line in islice(lines, skipped, skipped + count):
        if len(line) > MAX_LINE_CHARS:
            line = f"{line[:MAX_LINE_CHARS]}[… the line has {len(line):,} characters]\n"
        max_chars -= len(line)
        if max_chars < 0 and shown:
            break
        shown.append(line)
    if len(shown) == total:
        return "".join(shown)
    last = skipped + len(shown)
    more = f" Continue with offset={last + 1}." if last < total else ""
    return "".join(shown) + f"\n[Lines {skipped + 1}-{last} of {total}.{more}]"
