"""Commands from other processes to a run, as one file each."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import get_args

from agentflow.core.commands import ControlCommand, Stop
from agentflow.store.codec import to_json, validate
from agentflow.store.lines import replace_text

_KINDS: dict[str, type[ControlCommand]] = {kind.kind: kind for kind in get_args(ControlCommand)}


@dataclass(frozen=True)
class CommandQueue:
    folder: Path

    def put(self, command: ControlCommand) -> None:
        self.folder.mkdir(exist_ok=True)
        replace_text(self.folder / f"{time.time_ns()}-{token_hex(2)}", to_json(command))

    def waiting(self) -> list[ControlCommand]:
        return [command for _, command in self._read() if command]

    def take(self) -> Iterator[ControlCommand]:
        """Each command is removed only after the caller has handled it."""
        for path, command in self._read():
            if command:
                yield command
                path.unlink()

    def clean(self) -> list[Path]:
        """Remove the damaged files and return them. Also remove any stop that was left unread."""
        damaged = [path for path, command in self._read() if not command and path.is_file()]
        for path in [*damaged, *(path for path, command in self._read() if command == Stop())]:
            path.unlink()
        return damaged

    def _read(self) -> Iterator[tuple[Path, ControlCommand | None]]:
        """Oldest first."""
        for path in sorted(self.folder.glob("[0-9]*")):
            command = None
            with suppress(OSError, ValueError, LookupError, TypeError):
                fields = json.loads(path.read_bytes())
                command = validate(_KINDS[fields["kind"]], fields)
            yield path, command
