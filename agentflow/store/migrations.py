"""Reads what earlier formats stored as if this one had. The files themselves are not changed.

Events and requests need nothing: each format has only added events, and fields with defaults.
"""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

GRAPH_DATABASE = "graph.sqlite"  # Formats 1 and 2 kept the supervisor's checkpoint in it.

_RENAMED_IN_3 = {"fault": "rejection", "heard": "notes_read"}
_POSITION = {"kind", "commit", "base", "heard"}
_FORMAT_1_KEYS = (
    {"kind", "fault"},
    {*_POSITION, "request"},
    {*_POSITION, "role", "kept", "seen", "conversation", "outcomes"},
)
_LAST_CHECKPOINT = "SELECT type, checkpoint FROM checkpoints ORDER BY checkpoint_id DESC LIMIT 1"


def is_format_1_record(fields: dict[str, Any]) -> bool:
    """Format 1 has no checksums, so its records are known by their keys."""
    return set(fields) in _FORMAT_1_KEYS


def migrate_record(fields: dict[str, Any]) -> dict[str, Any]:
    renamed = {_RENAMED_IN_3.get(key, key): value for key, value in fields.items()}
    return {**renamed, "kind": "rejection"} if "rejection" in renamed else renamed


def read_graph_database(path: Path) -> dict[str, Any] | None:
    """The supervisor's checkpoint, or None if it had no plan. Raise ValueError if it is damaged."""
    from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

    try:
        with closing(sqlite3.connect(path)) as database:
            row = database.execute(_LAST_CHECKPOINT).fetchone()
        values = JsonPlusSerializer().loads_typed(row)["channel_values"] if row else {}
        if "plan" not in values:
            return None
        plan = {**values["plan"], "number": values["plans"]}
    except (sqlite3.Error, LookupError, TypeError, NotImplementedError) as error:
        raise ValueError(error) from error
    return {"plan": plan, "messages": values.get("messages"), "answer": values.get("answer")}
