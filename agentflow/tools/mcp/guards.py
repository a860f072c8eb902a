"""Checks on SQL for the two database servers, which run outside the sandbox and check too little.

Each accepts only what it can read for certain, so neither needs the database's whole grammar.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from agentflow.core.errors import ToolError

# The comments that both databases read alike: not nested, and with no bare carriage return.
_FIRST_WORD = re.compile(r"(?:[\s(]|--[^\r\n]*\r?\n|/\*(?:(?!/\*|\*/).)*+\*/)*+(\w*)", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_ALTERS_QUOTING = re.compile(r"[\\$]|--|/\*")
_PASSWORD = re.compile(r"^(postgres(?:ql)?://[^:/?#]*):([^/?#]*)@|(?<=[?&])password=([^&#]*)&?")

# ATTACH and VACUUM INTO, which write to any path, are not among these.
_SQLITE_STATEMENTS = "SELECT WITH VALUES EXPLAIN INSERT REPLACE UPDATE DELETE CREATE ALTER DROP"
_POSTGRES_STATEMENTS = "SELECT WITH VALUES EXPLAIN TABLE SHOW"
# A read-only transaction stops none of these. The last two lines could call the others indirectly.
_POSTGRES_ESCAPES = r"""\b(?: lo_(?:import|export) | dblink | set_config
        | pg_(?: read_(?:binary_)?file | ls_ | stat_file | file_ | logdir | advisory | try_advisory
               | terminate | cancel | reload | rotate | promote | switch_ | log_ | import_
               | backup_ | start_backup | stop_backup | wal_replay | logical_ | create_ | drop_
               | copy_ | replication_slot_advance | replication_origin_ | stat_\w{0,20}reset
               | truncate_ | background )
        | heap_force | brin_(?:de)?summarize | gin_clean
        | query_to_xml | ts_stat | ts_rewrite | crosstab | connectby | xpath_table
        | u&" )\w*"""


def check_sqlite(arguments: dict[str, Any]) -> None:
    """The server's driver refuses a second statement itself."""
    if "query" in arguments:
        _begins_with(str(arguments["query"]), _SQLITE_STATEMENTS)


def check_postgres(arguments: dict[str, Any]) -> None:
    """The server opens a read-only transaction, which a stacked COMMIT would end."""
    sql = arguments.get("sql")
    if not isinstance(sql, str):  # The driver would take an object as a query with options.
        raise ToolError("`sql` must be the text of a query.", code="bad_arguments")
    _begins_with(sql, _POSTGRES_STATEMENTS)
    unquoted = sql if _ALTERS_QUOTING.search(sql) else _QUOTED.sub("", sql)
    if ";" in unquoted.rstrip("; \t\r\n"):
        cure = "Write a semicolon in text as chr(59)."
        raise ToolError("Send one statement at a time.", cure, code="sql_refused")
    if found := re.search(_POSTGRES_ESCAPES, sql, re.IGNORECASE | re.VERBOSE):
        cause = f"{found[0]} is refused: it can act outside a read-only transaction."
        raise ToolError(cause, code="sql_refused")


GUARDS: dict[str, Callable[[dict[str, Any]], None]] = {
    "sqlite": check_sqlite,
    "postgres": check_postgres,
}


def move_secrets_to_env(guard: str | None, argv: list[str], env: dict[str, str]) -> None:
    """Change how a guarded server is started, so that its argv holds no password."""
    if guard == "postgres":
        argv[-1], password = split_password(argv[-1])
        if password:
            env["PGPASSWORD"] = password


def split_password(argument: str) -> tuple[str, str | None]:
    """Take the password out of a PostgreSQL URL, since every user can read a process's argv."""
    found = _PASSWORD.search(argument)
    if not found:
        return argument, None
    kept = f"{found[1]}@" if found[1] else ""
    return argument.replace(found[0], kept, 1), unquote(found[2] or found[3] or "")


def _begins_with(sql: str, statements: str) -> None:
    found = _FIRST_WORD.match(sql)
    if not found or found[1].upper() not in statements.split():
        raise ToolError(f"A statement must begin with one of: {statements}.", code="sql_refused")
