"""One SQLite database, changed from elsewhere while a process holds its connection."""

import asyncio

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from tests.support import run

# With no fsync, the other writer's log comes and goes within one commit.
CLIENT = """
import sqlite3, sys
db = sqlite3.connect("db", isolation_level=None)
db.execute("PRAGMA synchronous = OFF")
for line in sys.stdin:
    try:
        print(*(row[0] for row in db.execute(line)), flush=True)
    except sqlite3.Error as error:
        print(error, flush=True)
"""
COMMAND = ["python3", "-uIS", "-c", CLIENT]


@pytest.fixture
async def pair(tmp_path, mount):
    backends = [SandboxBackend(id=name, mount=mount) for name in ("holder", "other")]
    async with Workspace(tmp_path / "ws.db", backends=backends) as ws:
        yield ws
        assert await ws.check() == []


async def once(ws, *statements):
    return (await run(ws, COMMAND, backend="other", stdin="\n".join(statements))).split()


async def hold(ws, journal_mode):
    """Returns a process with an open connection, and a function that runs a statement on it."""
    await once(ws, f"PRAGMA journal_mode = {journal_mode}", "CREATE TABLE t (x)")
    process = await ws.spawn(COMMAND, backend="holder")
    events = process.events()

    async def execute(statement):
        await run(ws, "true", backend="holder")  # It has now seen the other writer's turn.
        await process.write(statement + "\n")
        answer = b""
        while not answer.endswith(b"\n"):
            answer += (await asyncio.wait_for(anext(events), 30)).data
        await ws.sync()
        return answer.decode().strip()

    await execute("SELECT * FROM t")
    return process, execute


@pytest.mark.parametrize("rival", ["sandbox", "restore"])
async def test_a_stale_log_is_a_conflict_and_never_undoes_newer_rows(pair, rival):
    if rival == "restore":
        await once(pair, "CREATE TABLE t (x)", "INSERT INTO t VALUES ('theirs')")
        await pair.snapshot("theirs")
        await pair.fs.remove("db")
    process, execute = await hold(pair, "WAL")
    if rival == "restore":
        await pair.restore("theirs")
    else:
        await once(pair, "INSERT INTO t VALUES ('theirs')")
    assert await execute("INSERT INTO t VALUES ('stale')") == ""
    assert await once(pair, "SELECT * FROM t", "PRAGMA integrity_check") == ["theirs", "ok"]
    (conflict,) = [each for each in await pair.conflicts() if each.path == "/workspace/db-wal"]
    assert b"stale" in await pair.read_conflict(conflict)
    await execute("INSERT INTO t VALUES ('more')")
    await process.close_stdin()
    await process.wait()
    assert await once(pair, "SELECT * FROM t") == ["theirs"]


async def test_with_a_rollback_journal_sqlite_refuses_the_stale_write(pair):
    _, execute = await hold(pair, "DELETE")
    await once(pair, "INSERT INTO t VALUES ('theirs')")
    assert "readonly" in await execute("INSERT INTO t VALUES ('stale')")
    assert await once(pair, "SELECT * FROM t") == ["theirs"]
