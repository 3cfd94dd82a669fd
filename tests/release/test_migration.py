"""A workspace that a release stored opens whole, however its migration is disturbed."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest

from computer_host import StoreError, Workspace
from computer_host._store import migrate
from tests.history.test_format import build
from tests.history.trees import sql

DESCRIBE = """
async def describe(ws):
    revisions = range(await ws.revision() + 1)
    fields = "revision revision_before time kind summary exit_code id".split()
    steps = [[getattr(step, each) for each in fields] for step in await ws.log()]
    return repr([
        ws.id, await ws.check(), steps, await ws.snapshots(), await ws.conflicts(),
        [await ws.patch(0, each) for each in revisions], await ws.records("app").items(),
    ])
"""
STORE = f"""
import asyncio, os, sys
from computer_host import Workspace
{DESCRIBE}
async def main():
    async with Workspace(sys.argv[1], backends=[]) as ws:
        for number in range(30):
            await ws.fs.write_text(f"d{{number % 3}}/f{{number % 7}}", f"{{number}}\\n" * 99)
        await ws.snapshot("main")
        await ws.fs.rename("d0", "moved")
        await ws.records("app").update({{"key": b"value"}})
        print(await describe(ws), flush=True)
        input()
        os._exit(0)  # All of it is still in the write-ahead log.

asyncio.run(main())
"""
# Dies at the Nth score of SQLite's instructions, or else says that it has finished.
KILLED = """
import os, sys
from computer_host._store import migrate
ticks, connect = iter(range(int(sys.argv[2]), -1, -1)), migrate.connect

def doomed(*arguments):
    db = connect(*arguments)
    db.execute("PRAGMA cache_size = 1")  # So that unfinished work reaches the disk.
    db.set_progress_handler(lambda: not next(ticks) and os._exit(9), 20)
    return db

migrate.connect = doomed
migrate.upgrade(sys.argv[1])
"""

namespace = {}
exec(DESCRIBE, namespace)
describe = namespace["describe"]


@pytest.fixture
def older(tmp_path, source):
    """A released program that has stored a workspace and has it open, and what it saw there."""
    env = {**os.environ, "PYTHONPATH": f"{source}/host:{source}/protocol"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", STORE, tmp_path / "ws.db"]
    with subprocess.Popen(command, env=env, **pipes) as process:
        yield process, process.stdout.readline().strip()
        process.kill()


async def test_it_refuses_beside_an_older_program_and_then_waits_for_it(
    older, tmp_path, monkeypatch
):
    (process, seen), path = older, tmp_path / "ws.db"
    with monkeypatch.context() as patch:
        patch.setattr(migrate, "_WAIT", 0.3)
        with pytest.raises(StoreError, match="another program has it open"):
            await Workspace(path).open()
    assert sql(path, "PRAGMA user_version") == [(1,)]

    async def look():
        async with Workspace(path) as ws:
            return await describe(ws)

    looks = asyncio.gather(*(look() for _ in range(4)))
    await asyncio.sleep(0.3)
    process.communicate("\n")
    assert await looks == [seen] * 4


@pytest.mark.parametrize("stride", [149, pytest.param(29, marks=pytest.mark.long)])
async def test_a_kill_at_any_point_leaves_it_whole(older, tmp_path, stride):
    process, seen = older
    process.communicate("\n")
    kills = 0
    for scores in range(0, 10_000, stride):
        (folder := tmp_path / str(scores)).mkdir()
        for each in tmp_path.glob("ws.db*"):
            shutil.copy(each, folder)
        code = subprocess.run([sys.executable, "-c", KILLED, folder / "ws.db", str(scores)])
        async with Workspace(folder / "ws.db") as ws:
            assert await describe(ws) == seen
        if code.returncode != 9:
            break
        kills += 1
    assert (code.returncode, kills > 3) == (0, True), kills


async def test_leases_and_ids_carry_over_and_the_schema_is_a_new_files(tmp_path, files):
    path = build(tmp_path, 1)
    before = (
        sql(path, "SELECT * FROM leases"),
        sql(path, "SELECT * FROM sqlite_sequence ORDER BY 1"),
    )
    migrate.upgrade(str(path))
    leases = [row[1:] for row in sql(path, "SELECT * FROM leases")]
    assert (leases, sql(path, "SELECT * FROM sqlite_sequence ORDER BY 1")[1:]) == before
    schema = "SELECT name, sql FROM sqlite_master ORDER BY 1"
    assert sql(path, schema) == sql(files.path, schema)


async def test_a_read_only_file_is_read_as_it_is(tmp_path, monkeypatch):
    before = (path := build(tmp_path, 1)).read_bytes()
    monkeypatch.setattr("computer_host._store.location.is_writable", lambda path: False)
    async with Workspace(path, backends=[]) as ws:
        assert (await ws.fs.read_text("contested"), await ws.check()) == ("replica", [])
        await ws.fork(tmp_path / "writable.db")
    assert path.read_bytes() == before
    assert sql(tmp_path / "writable.db", "PRAGMA user_version") == [(2,)]
