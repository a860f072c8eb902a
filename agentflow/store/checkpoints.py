"""An attempt's checkpoint: records that are only appended, so that its size grows linearly."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

from agentflow.core.checkpoints import (
    CheckpointRecord,
    FilesRecord,
    RejectionRecord,
    Saved,
    last_position,
)
from agentflow.core.secrets import Secrets
from agentflow.core.state import TaskState
from agentflow.store.codec import FORMAT, decode_record, require_format, to_json
from agentflow.store.lines import append_line, read_lines
from agentflow.store.migrations import is_format_1_record, migrate_record


class CheckpointFile:
    def __init__(self, run_folder: Path, key: str, secrets: Secrets) -> None:
        self._path = run_folder / "checkpoints" / f"{key}.jsonl"
        self._secrets = secrets
        self.records, self._size = _read(self._path)

    def append(self, record: CheckpointRecord) -> None:
        if not self._size:
            self._path.parent.mkdir(exist_ok=True)
            self._size = append_line(self._path, to_json({"format": FORMAT}), 0)
        fields = json.loads(self._secrets.redact_json(to_json(record)))
        line = to_json({**fields, "checksum": _checksum(fields)})
        self._size = append_line(self._path, line, self._size)
        self.records.append(decode_record(fields))

    def copy_from(self, other: "CheckpointFile") -> None:
        self._path.unlink(missing_ok=True)
        self.records, self._size = [], 0
        for record in other.records:
            if not isinstance(record, RejectionRecord):  # Those name events of the other run.
                self.append(record)


def record_reopening(checkpoint: CheckpointFile, state: TaskState) -> None:
    """Add what the journal says of how the task goes on, unless the checkpoint has that."""
    if not (state.reopening and (rejection := state.reopening.rejection)):
        return
    rejections = (one.rejection for one in checkpoint.records if isinstance(one, RejectionRecord))
    if any(one.reopened == state.reopened for one in rejections):
        return
    if commit := state.reopening.commit:
        # A conversation from an earlier run has read none of this run's notes.
        notes = 0 if state.added == state.reopened else last_position(checkpoint.records).notes_read
        base = state.reopening.base
        checkpoint.append(FilesRecord(commit=commit, base=base, saved=Saved(), notes_read=notes))
    checkpoint.append(RejectionRecord(replace(rejection, reopened=state.reopened)))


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


def _read(path: Path) -> tuple[list[CheckpointRecord], int]:
    """The records up to the first damaged one, and their size in bytes.

    Each record builds on the one before, so none after the damage can be used.
    """
    lines, _ = read_lines(path)
    match _parse(lines[0]) if lines else None:
        case {"format": int(found), **rest} if found > FORMAT or not rest:
            require_format(found)
        case _:
            return [], 0
    records, size = [], len(lines[0]) + 1
    with suppress(ValueError):
        for line in lines[1:]:
            fields = _parse(line)
            checksum = fields.pop("checksum", None)
            if checksum != _checksum(fields) and (checksum or not is_format_1_record(fields)):
                break
            records.append(decode_record(migrate_record(fields)))
            size += len(line) + 1
    return records, size


def _parse(line: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(fields := json.loads(line), dict):
            return fields
    return {}


def _checksum(fields: dict[str, Any]) -> int:
    return crc32(to_json(fields).encode())
