"""The pinned packages themselves."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import psutil
import pytest

from agentflow.tools.mcp.direct import connected
from scripts.index_mcp_tools import MADE_UP_KEYS, summaries
from tests.mcp_servers.support import KEYLESS
from tests.support import needs
from tests.support.ports import reserved_port
from tests.support.repos import make_config, write_files
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("packages")]

PASSWORD = "made-up-pg-123"


@pytest.mark.parametrize("name", [*KEYLESS, "brave-search", "postgres", "slack", "google-maps"])
async def test_a_server_starts_and_has_the_tools_of_the_index(repo, name):
    config = make_config(repo, MADE_UP_KEYS)
    if name == "puppeteer":
        needs.program("chromium")
    async with connected(config, name, print) as connection:
        await connection.server.install(print)
        assert summaries(await connection.list_specs()) == connection.server.known_tools()


async def test_what_writes_outside_or_shows_the_environment_is_hidden(start):
    worker = start(MADE_UP_KEYS)
    await worker.servers.preload(["git", "everything", "slack", "puppeteer"])
    assert {"git__git_log", "everything__echo", "slack__slack_get_users"} <= {*worker.tools}
    hidden = "commit add reset checkout create_branch get-env gzip post_ reply_to reaction unsafe"
    assert not [name for name in worker.tools for word in hidden.split() if word in name]


async def test_each_workers_filesystem_is_its_own_worktree(start, repo):
    one = start()
    two = one.another_worker()
    for worker, text in ((one, "one"), (two, "two")):
        await worker.find("filesystem")
        await worker.text("filesystem__write_file", path="note.txt", content=text)
    assert [(it.shell.folder / "note.txt").read_text() for it in (one, two)] == ["one", "two"]
    await one.fails("filesystem__write_file", path=str(repo / "note.txt"), content="no")
    assert not (repo / "note.txt").exists()


async def test_saved_schemas_need_no_process(start):
    await start().find("time")
    before = psutil.Process().children()
    worker = start()
    await worker.find("time")
    assert "time__convert_time" in worker.tools
    assert psutil.Process().children() == before


async def test_memory_keeps_every_write_of_two_runs_at_once(start):
    workers = [start(), start()]
    for worker in workers:
        await worker.find("memory")
    entities = [{"name": f"e{n}", "entityType": "t", "observations": []} for n in range(30)]
    await asyncio.gather(
        *(
            workers[n % 2].text("memory__create_entities", entities=[entity])
            for n, entity in enumerate(entities)
        )
    )
    assert len(json.loads(await workers[0].text("memory__read_graph"))["entities"]) == 30


async def test_sqlite_writes_no_file_but_its_own(start, tmp_path):
    worker, target = start(), tmp_path / "outside.db"
    await worker.find("sqlite")
    await worker.text("sqlite__create_table", query="CREATE TABLE t (x)")
    for query in (f"VACUUM INTO '{target}'", f"/**/ attach '{target}' AS o"):
        await worker.fails("sqlite__write_query", "sql_refused", query=query)
    await worker.call("sqlite__write_query", query=f"DELETE FROM t; VACUUM INTO '{target}'")
    await worker.call("sqlite__describe_table", table_name=f"t); VACUUM INTO ('{target}'")
    assert not target.exists()


async def test_fetch_refuses_loopback_and_files(start, tmp_path):
    write_files(tmp_path, {"site/index.html": "Private words"})
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        worker = start()
        await worker.find("fetch")
        local = await worker.fails("fetch__fetch", url=f"http://127.0.0.1:{site.server_port}/")
        file = await worker.fails("fetch__fetch", url=f"file://{tmp_path}/site/index.html")
        site.shutdown()
    assert "not a public address" in local
    assert "Private words" not in local + file


@pytest.fixture
def postgres():
    """A real server on loopback. Yields its superuser's URL, and a folder that it can write."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    programs = debian[-1] if debian else Path(needs.program("initdb")).parent
    user = {"user": "nobody"} if os.getuid() == 0 else {}  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), reserved_port()
        write_files(folder, {"password": PASSWORD})
        if user:
            shutil.chown(folder, **user)
        options = {
            "cwd": folder,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
            **user,
        }
        initdb = "--no-sync -U admin -A scram-sha-256 --pwfile password --no-locale -E UTF8 data"
        subprocess.run([programs / "initdb", *initdb.split()], check=True, **options)
        listen = ["-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with subprocess.Popen([programs / "postgres", *listen], **options) as server:
            try:
                url = f"postgresql://admin:{PASSWORD}@127.0.0.1:{port}/postgres"
                sql = "CREATE TABLE t (id serial, name text); INSERT INTO t (name) VALUES ('a;b')"
                fill = [programs / "psql", "-X", url, "-c", sql]
                until(lambda: subprocess.run(fill, **options).returncode == 0)
                yield url, folder
            finally:
                server.send_signal(signal.SIGINT)


async def test_postgres_reads_and_cannot_write_even_as_superuser(start, postgres):
    url, folder = postgres
    worker = start({"POSTGRES_CONNECTION_STRING": url})
    await worker.find("postgres")
    for sql in [
        "DELETE FROM t",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
        "SELECT * INTO u FROM t",
        "SELECT nextval('t_id_seq')",
        "EXPLAIN ANALYZE DELETE FROM t",
        "COMMIT; DELETE FROM t",
        "SELECT 1; COMMIT; DELETE FROM t",
        r"SELECT E'\''; COMMIT; DELETE FROM t; SELECT '''",
        "SELECT $$'$$; COMMIT; DELETE FROM t; SELECT $$'$$",
        "SELECT 1 /*'*/; COMMIT; DELETE FROM t; --'",
        f"/* /* */ SELECT */ COPY t TO '{folder}/out'",
        f"SELECT lo_export(lo_from_bytea(0, 'x'), '{folder}/out')",
        f"SELECT pg_read_file('{folder}/password')",
        f"SELECT query_to_xml('SELECT pg_read' || '_file(''{folder}/password'')', true, true, '')",
        rf"""SELECT U&"pg_read\005ffile"('{folder}/password')""",
    ]:
        await worker.fails("postgres__query", sql=sql)
    await worker.call("postgres__query", sql="EXPLAIN ANALYZE CREATE TABLE u AS SELECT 1")
    sql = "SELECT *, to_regclass('u') AS u FROM t WHERE name = 'a;b';"
    rows = json.loads(await worker.text("postgres__query", sql=sql))
    assert rows == [{"id": 1, "name": "a;b", "u": None}]
    assert not (folder / "out").exists()
    lines = [" ".join(it.cmdline()) for it in psutil.Process().children(recursive=True)]
    assert any("server-postgres" in line for line in lines)
    assert not any(PASSWORD in line for line in lines)


async def test_a_search_loads_one_server_and_mentions_the_others(start):
    needs.program("chromium")
    worker = start()
    assert "memory__read_graph" in await worker.find("read")
    assert len({name.partition("__")[0] for name in worker.tools}) == 1
    await worker.find("browser")
    assert {"puppeteer__browser_navigate", "puppeteer__browser_click"} <= {*worker.tools}
