"""Programs that never stop writing are stored all the same, and only as they once stood."""

import contextlib
import sqlite3
import sys

import pytest

from computer_host import Workspace
from computer_host.backends import SandboxBackend
from tests.faults.daemons import Standalone, kill, remote, sandbox_pid
from tests.support import eventually, run

DATABASE = """
import os, random, sqlite3, sys
db = sqlite3.connect("db", isolation_level=None)
db.executescript(f'''
    PRAGMA journal_mode={sys.argv[1]}; PRAGMA synchronous=OFF; PRAGMA wal_autocheckpoint=50;
    CREATE TABLE t(key, data); CREATE INDEX i ON t(key);
    INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3500)
        SELECT random(), randomblob(1900) FROM n''')
print(flush=True)
while True:
    db.execute("INSERT INTO t VALUES (random(), randomblob(50))")
"""

# Counts in a, then in b, so that at every instant a is b or b + 1.
COUNTER = """
import mmap, os, sys
a, b = (os.open(name, os.O_RDWR | os.O_CREAT) for name in "ab")
os.pwrite(a, bytes(8), 0), os.pwrite(b, bytes(8), 0)
maps = [memoryview(mmap.mmap(fd, 8)).cast("Q") for fd in (a, b)] if sys.argv[1] == "mapped" else []
print(flush=True)
for number in range(1, 1 << 60):
    if maps:
        maps[0][0] = number
        maps[1][0] = number
    else:
        os.pwrite(a, number.to_bytes(8, sys.byteorder), 0)
        os.pwrite(b, number.to_bytes(8, sys.byteorder), 0)
"""


async def start(ws, *argv):
    process = await ws.spawn([sys.executable, "-c", *argv])
    assert (await anext(process.events())).data == b"\n"
    return process


async def count_rows(ws, folder):
    folder.mkdir()
    for name in await ws.fs.listdir("."):
        (folder / name).write_bytes(await ws.fs.read_bytes(name))
    with contextlib.closing(sqlite3.connect(folder / "db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return db.execute("SELECT count(*) FROM t").fetchone()[0]


@pytest.mark.parametrize("journal", ["wal", "delete"])
async def test_a_busy_database_is_sound_after_a_kill(ws, tmp_path, journal):
    writer = await start(ws, DATABASE, journal)
    await ws.sync()
    first = await ws.revision()

    async def committed_unasked():
        return await ws.revision() > first + 1

    await eventually(committed_unasked, 120)
    await kill(sandbox_pid(ws))
    assert (await writer.wait()).status == "lost"
    assert await count_rows(ws, tmp_path / "copy") > 3500


async def test_a_large_log_is_stored_while_it_grows(ws):
    await run(ws, "head -c 5M /dev/urandom > big")
    await run(ws, "(while :; do echo line >> big; sleep .05; done) >/dev/null 2>&1 &")

    async def has_lines():
        return (await ws.fs.stat("big")).size >= (5 << 20) + 10 * len("line\n")

    await eventually(has_lines)


@pytest.mark.parametrize(
    ("how", "wrapper"),
    [
        ("mapped", None),
        ("written", 'echo 0 > /proc/sys/user/max_inotify_instances && exec "$@"'),
        ("written", 'setpriv --bounding-set=-all --inh-caps=-all --ambient-caps=-all "$@"; :'),
    ],
    ids=["mapped", "no inotify", "neither PID 1 nor capable"],
)
async def test_barriers_store_an_instant(tmp_path, how, wrapper):
    async with (
        Standalone("shim", wrapper=wrapper) as daemon,
        Workspace(tmp_path / "ws.db", backends=[remote(f"unix:{daemon.socket}")]) as ws,
    ):
        await start(ws, COUNTER, how)
        await assert_counts_agree(ws)


async def test_a_process_that_forbids_tracing_is_paused_by_a_signal(ws):
    await start(ws, "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)" + COUNTER, "written")
    await assert_counts_agree(ws)


async def assert_counts_agree(ws):
    seen = set()
    while len(seen) < 8:
        assert await ws.sync() == ()
        view = ws.fs.at(await ws.revision())
        a, b = [int.from_bytes(await view.read_bytes(name), sys.byteorder) for name in "ab"]
        assert a - b in (0, 1)
        seen.add(a)


async def test_a_file_with_no_room_holds_back_the_rest_while_commands_run(tmp_path):
    backends = [SandboxBackend(mount="shim")]
    async with Workspace(tmp_path / "ws.db", backends=backends, max_bytes=1000) as ws:
        await run(ws, "echo 1 | tee db > journal")
        writer = await ws.spawn("head -c 2000 /dev/zero >> db; echo 2 > journal; echo; read")
        await anext(writer.events())
        assert [each.path for each in await ws.sync()] == ["/workspace/db", "/workspace/journal"]
        assert await ws.fs.read_text("journal") == "1\n"
        result = await ws.exec("echo 2 > db")
        assert result.skipped == ()
        assert [await ws.fs.read_text(name) for name in ("db", "journal")] == ["2\n", "2\n"]


async def test_a_renamed_file_that_has_no_room_keeps_its_stored_version(tmp_path):
    backends = [SandboxBackend(mount="shim")]
    async with Workspace(tmp_path / "ws.db", backends=backends, max_bytes=1000) as ws:
        await run(ws, "echo old > a")
        result = await ws.exec("mv a b; head -c 2000 /dev/zero >> b")
        assert [each.path for each in result.skipped] == ["/workspace/b"]
        assert await ws.fs.read_text("b") == "old\n"
