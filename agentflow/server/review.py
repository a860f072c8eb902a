"""A run's change as the page reviews it: every file with its counts, and the lines in pages."""

from dataclasses import asdict
from typing import Any

from agentflow.git.apply_plan import Preview
from agentflow.git.file_diffs import FileDiff, list_files, read_hunks
from agentflow.git.run_diff import RunDiff
from agentflow.server.responses import HttpError

_PAGE_LINES = 1000
_LINES_AT_FIRST = 3000
_FILES_AT_FIRST = 200
_LINE_CHARS = 2000


def changed_files(diff: RunDiff) -> dict[str, Any]:
    """The small files come with their first page. For the rest it is null."""
    files: list[dict[str, Any]] = []
    room = _LINES_AT_FIRST
    for part in diff.parts:
        listed, shown = list_files(diff.repo.git, part.before, part.after), []
        for file in listed[:_FILES_AT_FIRST]:
            if (size := file.added + file.removed) <= min(room, _PAGE_LINES):
                shown.append(file)
                room -= size
        hunks = read_hunks(diff.repo.git, part.before, part.after, shown)
        files += [
            asdict(file)
            | {"id": _file_id(file), "page": _page(hunks[file], 0) if file in hunks else None}
            for file in listed
        ]
    return {"files": files, "note": diff.note}


def file_page(diff: RunDiff, file_id: str, start: int) -> dict[str, Any]:
    part, file = _find(diff, file_id)
    return _page(read_hunks(diff.repo.git, part.before, part.after, [file])[file], start)


def _find(diff: RunDiff, file_id: str) -> tuple[Preview, FileDiff]:
    for part in diff.parts:
        for file in list_files(diff.repo.git, part.before, part.after):
            if _file_id(file) == file_id:
                return part, file
    raise HttpError(404, "That file has changed since the diff was read.", code="bad_path")


def _file_id(file: FileDiff) -> str:
    """Files with the same blobs have the same lines, so the name does not matter."""
    return "-".join(file.blobs)


def _page(lines: list[str], start: int) -> dict[str, Any]:
    shown = lines[start : start + _PAGE_LINES]
    return {"lines": [*map(_shortened, shown)], "left": max(len(lines) - start - len(shown), 0)}


def _shortened(line: str) -> str:
    rest = len(line) - _LINE_CHARS
    return f"{line[:_LINE_CHARS]} … and {rest:,} more characters" if rest > 0 else line
