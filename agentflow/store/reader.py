"""Reads what is whole of a journal that may be damaged."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agentflow.core import events as ev
from agentflow.store.codec import FORMAT, decode_whole
from agentflow.store.lines import read_lines

JOURNAL = "journal.jsonl"
START = "start.json"  # A copy of the journal's first line, without which the rest is of no use.


class JournalContents(NamedTuple):
    events: list[ev.Event]  # The first is always a RunStarted.
    offset: int  # Where the next line will begin.
    whole: bool


def read_journal(run_folder: Path) -> JournalContents:
    try:
        lines, offset = read_lines(run_folder / JOURNAL)
    except OSError:
        lines, offset = [], 0
    events = decode_whole(lines)
    if events and isinstance(events[0], ev.RunStarted):
        return JournalContents(events, offset, whole=len(events) == len(lines))
    return JournalContents([read_start(run_folder), *events], offset, whole=False)


def read_start(run_folder: Path) -> ev.RunStarted:
    for name in (JOURNAL, START):
        with suppress(OSError), (run_folder / name).open("rb") as file:
            match decode_whole([file.readline()]):
                case [ev.RunStarted() as start]:
                    return start
    return unknown_start(run_folder, f"agentflow/{run_folder.name}")


def unknown_start(run_folder: Path, branch: str | None) -> ev.RunStarted:
    """Stands in for a first event that cannot be read."""
    return ev.RunStarted(
        format=FORMAT,
        run=run_folder.name,
        goal="",
        folder="",
        base=None,
        branch=branch,
        model=None,
        workers=0,
        seq=1,
        time=run_folder.stat().st_mtime,
    )
