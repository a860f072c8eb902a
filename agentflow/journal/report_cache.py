"""The report of a run that has ended, kept so that listing runs replays no journal."""

import json
from pathlib import Path
from zlib import crc32

from agentflow.core.state import Report
from agentflow.journal.codec import FORMAT
from agentflow.journal.lines import replace_text


def save_report(path: Path, report: Report) -> None:
    replace_text(path, json.dumps({**report, "format": FORMAT, "checksum": _checksum(report)}))


def load_report(path: Path) -> Report | None:
    """None if the file is missing, damaged or of another format. The journal has it all."""
    try:
        report = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(report, dict) or report.pop("format", None) != FORMAT:
        return None
    return report if report.pop("checksum", None) == _checksum(report) else None


def _checksum(report: Report) -> int:
    return crc32(json.dumps(report).encode())
