"""One database, written from two sandboxes, or changed while a process has it open."""

import asyncio

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from tests.history.databases import rows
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
# Opens the database, waits for the word, and then commits rows through several checkpoints.
BUSY = """
import sqlite3, sys, time
db = sqlite3.connect("data/app.db", isolation_level=None)
db.execute("PRAGMA journal_mode = WAL")
db.execute("PRAGMA wal_autocheckpoint = 20")
db.execute("CREATE TABLE IF NOT EXISTS t (who, pad)")
print(flush=True)
input()
for _ in range(60):
    db.execute("INSERT INTO t VALUES (?, ?)", (sys.argv[1], "x" * 900))
    time.sleep(0.01)
print(flush=True)
input()
db.close()
"""
NAMES = ("holder", "other")


@pytest.fixture
async def pair(tmp_path, mount):
    backends = [SandboxBackend(id=name, mount=mount) for name in NAMES]
    async with Workspace(tmp_path / "ws.db", backends=backends) as ws:
        yield ws
        assert await ws.check() == []


async def once(ws, *statements, backend="other"):
    return (await run(ws, COMMAND, backend=backend, stdin="\n".join(statements))).split()


async def hold(ws, journal_mode):
    """Returns a process with an open connection, and a function that runs a statement on it."""
    await once(ws, f"PRAGMA journal_mode = {journal_mode}", "CREATE TABLE t (x)")
    process = await ws.spawn(COMMAND, backend="holder")
    events = process.events()

    async def execute(statement):
        await run(ws, "true", backend="holder")  # It has now heard of the other writer's turn.
        await process.write(statement + "\n")
        answer = b""
        while not answer.endswith(b"\n"):
            answer += (await asyncio.wait_for(anext(events), 30)).data
        await ws.sync()
        return answer.decode().strip()

    await execute("SELECT * FROM t")
    return process, execute


@pytest.mark.parametrize(
    "rival", ["sandbox", "restore", pytest.param("removal", marks=pytest.mark.long)]
)
async def test_a_holder_goes_on_with_its_own_version_which_is_one_conflict(pair, rival):
    if rival == "restore":
        await once(pair, "CREATE TABLE t (x)", "INSERT INTO t VALUES ('theirs')")
        await pair.snapshot("theirs")
        await pair.fs.remove("db")
    process, execute = await hold(pair, "WAL")
    if rival == "restore":
        await pair.restore("theirs", force=True)
    elif rival == "removal":
        await run(pair, "rm db*", backend="other")
        await once(pair, "CREATE TABLE t (x)", "INSERT INTO t VALUES ('theirs')")
    else:
        await once(pair, "INSERT INTO t VALUES ('theirs')")
    assert await execute("INSERT INTO t VALUES ('stale')") == ""
    assert await once(pair, "SELECT * FROM t", "PRAGMA integrity_check") == ["theirs", "ok"]
    await execute("PRAGMA wal_checkpoint")
    await execute("INSERT INTO t VALUES ('more')")
    assert await execute("SELECT * FROM t") == "stale more"
    await process.close_stdin()
    (conflict,) = (await process.wait()).conflicts
    assert [conflict] == await pair.conflicts()
    assert (conflict.kind, conflict.path) == ("database", "/workspace/db")
    for name in NAMES:
        assert await once(pair, "SELECT * FROM t", backend=name) == ["theirs"]
    await pair.resolve(conflict, "other")
    assert await once(pair, "SELECT * FROM t", "PRAGMA integrity_check") == ["stale", "more", "ok"]


async def test_a_holder_that_only_read_loses_nothing_and_undoes_nothing(pair):
    process, execute = await hold(pair, "WAL")
    await once(pair, "INSERT INTO t VALUES ('theirs')")
    assert await execute("SELECT * FROM t") == ""
    await process.close_stdin()
    await process.wait()
    assert await once(pair, "SELECT * FROM t", backend="holder") == ["theirs"]
    assert await pair.conflicts() == []


async def test_with_a_rollback_journal_sqlite_refuses_the_stale_write(pair):
    _, execute = await hold(pair, "DELETE")
    await once(pair, "INSERT INTO t VALUES ('theirs')")
    assert "readonly" in await execute("INSERT INTO t VALUES ('stale')")
    assert await once(pair, "SELECT * FROM t") == ["theirs"]


async def test_sandboxes_that_take_turns_lose_nothing(pair):
    await once(pair, "PRAGMA journal_mode = WAL", "CREATE TABLE t (x)")
    for turn in range(6):
        await once(pair, f"INSERT INTO t VALUES ({turn})", backend=NAMES[turn % 2])
    assert await once(pair, "SELECT * FROM t") == list("012345")
    assert await pair.conflicts() == []


@pytest.mark.parametrize("is_new", [False, pytest.param(True, marks=pytest.mark.long)])
async def test_of_two_busy_writers_one_stands_whole_and_both_are_told(pair, is_new):
    await pair.fs.mkdir("data")
    if not is_new:
        await run(pair, ["python3", "-ISc", BUSY, "base"], stdin="\n\n", backend="other")
    writers = [await pair.spawn(["python3", "-ISc", BUSY, each], backend=each) for each in NAMES]
    streams = [each.events() for each in writers]
    for _ in range(2):
        for stream in streams:
            await asyncio.wait_for(anext(stream), 60)
        await pair.sync()
        for writer in writers:
            await writer.write("\n")
    results = [await each.wait() for each in writers]
    (conflict,) = await pair.conflicts()
    assert [(each.exit_code, len(each.conflicts)) for each in results] == [(0, 1), (0, 1)]
    await pair.resolve(conflict, "other", to="lost.db")
    both = [await rows(pair.fs, path) for path in ("data/app.db", "lost.db")]
    wanted = [({} if is_new else {"base": 60}) | {name: 60} for name in NAMES]
    assert both in (wanted, wanted[::-1])


async def test_an_idle_server_keeps_its_folder_until_it_stops(pair):
    setup = "mkdir -p pg/global pg/base; cd pg; echo 16 >PG_VERSION; echo 0 | tee base/1 global/c"
    await run(pair, setup, backend="other")
    serve = "cd pg; cat */* >postmaster.pid; echo; read x; cat */*; echo own >base/2; rm *.pid"
    server = await pair.spawn(serve, backend="holder")
    await anext(server.events())
    await run(pair, "cd pg; echo 1 | tee base/1 global/c", backend="other")
    await run(pair, "true", backend="holder")
    await server.write("\n")
    result = await server.wait()
    assert result.stdout.split() == ["0", "0"]
    assert await run(pair, "cat pg/*/*", backend="holder") == "1\n1\n"
    (conflict,) = result.conflicts
    await pair.resolve(conflict, "other")
    assert await run(pair, "cat pg/*/*", backend="other") == "0\nown\n0\n"


async def test_a_closed_database_catches_up_with_no_command_to_prompt_it(pair):
    await pair.fs.write_bytes("a.duckdb", b"1" * 512)
    script = (
        "exec 3<>a.duckdb; echo; read x; exec 3>&-; until grep -q 2 a.duckdb; do sleep .1; done"
    )
    process = await pair.spawn(script, backend="holder")
    await anext(process.events())
    await pair.fs.write_bytes("a.duckdb", b"2" * 512)
    assert await run(pair, "head -c1 a.duckdb", backend="holder") == "1"
    await process.write("\n")
    assert (await asyncio.wait_for(process.wait(), 30)).exit_code == 0


async def test_a_unit_that_is_in_use_still_shows_the_parts_not_yet_looked_at(pair):
    """A new FUSE daemon fetches a directory at first look, and those below it along with it."""
    commit = "git add -A && git -c user.name=A -c user.email=a@example.com commit -qm work"
    await run(pair, f"git init -q && touch one && {commit}", backend="other")
    await run(pair, f"touch two && {commit}", backend="holder")
    assert await pair.conflicts() == []
    assert await run(pair, "cat .git/logs/refs/heads/* | wc -l", backend="holder") == "2\n"
