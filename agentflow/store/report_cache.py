"""The report of a run that no process works on, kept so that listing runs replays no journal."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast
from zlib import crc32

from agentflow.core.report import Report
from agentflow.store.codec import FORMAT
from agentflow.store.lines import replace_text

Stamp = tuple[int, int]  # A journal's size, and when it was last written.


@dataclass(frozen=True)
class CachedReport:
    report: Report
    journal: Stamp


def stamp(journal: Path) -> Stamp:
    try:
        found = journal.stat()
    except OSError:
        return 0, 0
    return found.st_size, found.st_mtime_ns


def save_report(path: Path, report: Report, journal: Stamp) -> None:
    fields = {**report, "format": FORMAT, "journal": journal}
    replace_text(path, json.dumps({**fields, "checksum": _checksum(fields)}))


def load_report(path: Path) -> CachedReport | None:
    """None if there is none in this format. Raise ValueError or OSError if it is damaged."""
    try:
        fields = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    if not (isinstance(fields, dict) and {"run", "status", "tasks"} <= fields.keys()):
        raise ValueError("not a report")
    if fields.get("format") != FORMAT:
        return None
    if fields.pop("checksum", None) != _checksum(fields):
        raise ValueError("wrong checksum")
    del fields["format"]
    size, written = fields.pop("journal", (0, 0))
    return CachedReport(cast(Report, fields), (size, written))


def _checksum(fields: dict[str, Any]) -> int:
    return crc32(json.dumps(fields).encode())
