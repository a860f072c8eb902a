"""An attempt's checkpoint: records that are only appended, so that its size grows linearly."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from agentflow.core.executor import Record
from agentflow.core.secrets import Secrets
from agentflow.store.codec import FORMAT, require_format, to_json
from agentflow.store.lines import append_line, read_lines

# Format 1 has no checksums, so its records are known by their keys.
_POSITION = {"kind", "commit", "base", "heard"}
_FORMAT_1_KEYS = (
    {"kind", "fault"},
    {*_POSITION, "request"},
    {*_POSITION, "role", "kept", "seen", "conversation", "outcomes"},
)


class CheckpointFile:
    def __init__(self, run_folder: Path, key: str, secrets: Secrets) -> None:
        self._path = run_folder / "checkpoints" / f"{key}.jsonl"
        self._secrets = secrets
        self.records, self._size = _read(self._path)

    def append(self, record: Record) -> None:
        if not self._size:
            self._path.parent.mkdir(exist_ok=True)
            self._size = append_line(self._path, to_json({"format": FORMAT}), 0)
        stored = json.loads(self._secrets.redact_json(to_json(record)))
        line = to_json({**stored, "checksum": _checksum(stored)})
        self._size = append_line(self._path, line, self._size)
        self.records.append(stored)


def repair_checkpoints(run_folder: Path) -> list[Path]:
    """Cut each damaged checkpoint back to its last whole record, and keep a copy beside it."""
    damaged = []
    for path in sorted(run_folder.glob("checkpoints/*.jsonl")):
        _, whole = _read(path)
        if not whole or whole < path.stat().st_size:
            damaged.append(path)
            shutil.copy(path, path.with_suffix(".damaged"))
            if whole:
                os.truncate(path, whole)
            else:
                path.unlink()
    return damaged


def _read(path: Path) -> tuple[list[Record], int]:
    """The records before any damaged one, as each builds on the last, and their size in bytes."""
    lines, _ = read_lines(path)
    match _parse(lines[0]) if lines else None:
        case {"format": int(found), **rest} if found > FORMAT or not rest:
            require_format(found)
        case _:
            return [], 0
    records, size = [], len(lines[0]) + 1
    for line in lines[1:]:
        record = _parse(line)
        checksum = record.pop("checksum", None)
        if checksum != _checksum(record) and (checksum or set(record) not in _FORMAT_1_KEYS):
            break
        records.append(record)
        size += len(line) + 1
    return records, size


def _parse(line: bytes) -> Record:
    with suppress(ValueError):
        if isinstance(record := json.loads(line), dict):
            return record
    return {}


def _checksum(record: Record) -> int:
    return crc32(to_json(record).encode())
