"""Requests from other processes to a run, as one file each."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any

from agentflow.store.lines import replace_text

Letter = dict[str, Any]


@dataclass(frozen=True)
class Mailbox:
    folder: Path

    def post(self, **letter: object) -> None:
        self.folder.mkdir(exist_ok=True)
        replace_text(self.folder / f"{time.time_ns()}-{token_hex(2)}", json.dumps(letter))

    def letters(self) -> Iterator[tuple[Path, Letter]]:
        """Those that are whole, oldest first."""
        return ((path, letter) for path in self._files() if (letter := _read(path)))

    def remove_damaged(self) -> list[Path]:
        damaged = [path for path in self._files() if not _read(path) and path.is_file()]
        for path in damaged:
            path.unlink()
        return damaged

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*"))


def _read(path: Path) -> Letter | None:
    with suppress(OSError, ValueError):
        letter: Letter = json.loads(path.read_bytes())
        match letter:
            case (
                {"kind": "stop"}
                | {"kind": "send", "task": str(), "text": str()}
                | {"kind": "approve", "approval": str(), "granted": bool()}
            ):
                return letter
    return None
