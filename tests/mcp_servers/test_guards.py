import sqlite3
from contextlib import closing, suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agentflow.core.errors import ToolError
from agentflow.tools.mcp.guards import check_postgres, check_sqlite, split_password
from tests.support.errors import has_code

PIECES = ["/*", "*/", "--", "\n", "\r", " ", "(", ";", "SELECT ", "EXPLAIN ", "ATTACH '' AS a"]


@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
@example("--\rSELECT \n")
@example("/* /* */")
@example("/*/ SELECT */")
def test_no_query_that_the_sqlite_guard_passes_attaches_a_database(prefix):
    query = prefix + "ATTACH '' AS a"
    with closing(sqlite3.connect(":memory:")) as database:
        with suppress(ToolError, sqlite3.Error):
            check_sqlite({"query": query})
            database.execute(query)
        assert "a" not in [row[1] for row in database.execute("PRAGMA database_list")]


@pytest.mark.parametrize(
    "sql",
    [
        "select 1;\n",
        "-- why\r\n/* how */ (SELECT 1)",
        "SELECT string_agg(name, '; ') AS \"a;b\" FROM t",
        "SELECT pg_size_pretty(pg_table_size('t')), * FROM pg_stat_activity, pg_locks",
    ],
)
def test_ordinary_queries_pass(sql):
    assert check_postgres({"sql": sql}) is None


def test_a_query_must_be_text():
    with pytest.raises(ToolError, check=has_code("bad_arguments")):
        check_postgres({"sql": {"text": "COMMIT; DROP TABLE t"}})


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://me:a%40b@h:1/d", ("postgresql://me@h:1/d", "a@b")),
        ("postgres://me:a@b@h/d", ("postgres://me@h/d", "a@b")),
        ("postgres://h/d?password=x&user=me", ("postgres://h/d?user=me", "x")),
        ("postgres://me@h:5432/d", ("postgres://me@h:5432/d", None)),
    ],
)
def test_a_password_is_taken_out_of_a_url(url, expected):
    assert split_password(url) == expected
