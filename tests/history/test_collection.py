import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import pytest

from computer_host import RevisionError, Workspace
from computer_host._store import chunks, leases
from computer_host._store.store import Quota, Store
from computer_protocol.chunking import compress, hash_of
from tests import internals
from tests.history.trees import size_on_disk, sql
from tests.support import eventually, need

DAY = 86_400


def kept(path):
    return [revision for (revision,) in sql(path, "SELECT revision FROM revisions")]


def age(path, days):
    sql(path, f"UPDATE revisions SET time_ns = time_ns - {days * DAY * 10**9}")


async def rewrite(ws, times):
    for _ in range(times):
        await ws.fs.write_bytes("f", os.urandom(100))


async def test_the_file_stops_growing(files):
    sizes = []
    for number in range(200):
        await files.fs.write_bytes(f"d{number}/unique", os.urandom(50_000))
        await files.fs.remove(f"d{number}", recursive=True)
        if number % 50 == 49:
            await files.gc(keep=0)
            sizes.append(size_on_disk(files))
    assert max(sizes) == sizes[0] < 400_000


async def test_space_returns_to_the_disk_once_no_snapshot_needs_it(files):
    data = os.urandom(8 << 20)
    await files.fs.write_bytes("big", data)
    await files.snapshot("s")
    await files.fs.remove("big")
    await files.gc(keep=0)
    assert await files.fs.at("s").read_bytes("big") == data
    await files.delete_snapshot("s")
    collected = await files.gc(keep=0)
    assert collected.revisions == 1
    assert collected.bytes >= len(data)
    assert size_on_disk(files) < 400_000


async def test_versions_between_snapshots_go_and_shared_chunks_stay(files):
    shared = os.urandom(1 << 20)
    for number in range(9):
        await files.fs.write_bytes("log", shared + bytes([number]))
        if number % 4 == 0:
            await files.snapshot(f"s{number}")
    await files.gc(keep=0)
    assert kept(files.path) == [1, 5, 9]
    assert sql(files.path, "SELECT count(*) FROM nodes WHERE kind = 1") == [(3,)]
    for number in (0, 4, 8):
        assert await files.fs.at(f"s{number}").read_bytes("log") == shared + bytes([number])


async def test_a_revisions_age_counts_from_when_it_was_replaced(files):
    await rewrite(files, 3)
    age(files.path, 8)
    await files.fs.remove("f")
    await files.gc(keep=timedelta(days=9))
    assert kept(files.path) == [0, 1, 2, 3, 4]
    await files.gc(keep=timedelta(days=7))
    assert kept(files.path) == [3, 4]


async def test_age_alone_collects_nothing_unless_the_user_asks(tmp_path):
    async with Workspace(path := tmp_path / "ws.db", backends=[]) as ws:
        await rewrite(ws, 3)
        await ws.branch("try")
        await ws.delete_branch("try")
    age(path, 3650)
    sql(path, "UPDATE branches SET deleted_ns = 1 WHERE id = 1")
    async with Workspace(path, backends=[]) as ws:
        assert (await ws.gc()).revisions == 0
    async with Workspace(path, backends=[]) as ws:
        assert (len(await ws.log()), len(await ws.deleted_branches())) == (4, 1)
    async with Workspace(path, backends=[], retention=DAY) as ws:
        await ws.gc()
        assert (kept(path), await ws.deleted_branches()) == ([3], [])


async def test_collection_runs_by_itself(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[], retention=10) as ws:
        await rewrite(ws, 3)
        age(ws.path, 8)
        await eventually(lambda: kept(ws.path) == [3])


async def test_a_short_program_collects_too(tmp_path):
    path = tmp_path / "ws.db"
    async with Workspace(path, backends=[], retention=7 * DAY) as ws:
        await rewrite(ws, 3)
    age(path, 8)
    async with Workspace(path, backends=[]):
        pass
    assert kept(path) == [3]


async def test_a_program_that_sets_no_retention_keeps_to_the_files(tmp_path):
    store = Store(str(tmp_path / "ws.db"), Quota(), retention=30 * DAY)
    await store.open()
    await store.close()
    async with Workspace(store.path, backends=[]) as ws:
        await rewrite(ws, 2)
        age(ws.path, 29)
        assert (await ws.gc()).revisions == 0
        age(ws.path, 2)
        await ws.gc()
        assert kept(ws.path) == [2]


async def test_a_reader_outlasts_collection_by_another_process(files):
    data = os.urandom(9 << 20)
    await files.fs.write_bytes("big", data)
    stream = files.fs.read_stream("big")
    first = await anext(stream)
    async with Workspace(files.path, backends=[]) as other:
        await other.fs.remove("big")
        await other.gc(keep=0)
        assert first + b"".join([piece async for piece in stream]) == data
        assert (await other.gc(keep=0)).revisions == 1


async def test_a_reader_that_races_collection_reads_all_or_is_refused(files):
    async def read(revision, text):
        try:
            async with internals.store(files).reading(revision):
                assert revision in kept(files.path)
                await collecting
                assert await files.fs.at(revision).read_text("f") == text
        except RevisionError:
            assert revision not in kept(files.path)
            return "refused"
        return "read"

    outcomes = set()
    for delay in (0, 0.0002, 0.0005, 0.001, 0.002, 0.004, None):
        await files.fs.write_text("f", str(delay))
        revision = await files.revision()
        await files.fs.remove("f")
        collecting = asyncio.create_task(files.gc(keep=0))
        await (collecting if delay is None else asyncio.sleep(delay))
        outcomes.add(await read(revision, str(delay)))
        await collecting
    assert outcomes == {"read", "refused"}


async def test_a_lease_keeps_revisions_chunks_and_aliases_until_it_expires(files):
    await rewrite(files, 4)
    staged = compress(b"staged", hash_of(b"staged"))

    def crashed_replica(db):
        chunks.stage(db, leases.acquire(db, 2, 1000), [staged])
        db.execute("INSERT INTO aliases VALUES (0, 98, 1, 1), (0, 99, 1, 3)")

    await internals.store(files).write(crashed_replica)
    await files.gc(keep=0)
    assert kept(files.path) == [2, 3, 4]
    assert sql(files.path, "SELECT id FROM aliases") == [(99,)]
    assert await internals.store(files).read(lambda db: chunks.get(db, staged.hash)) == staged
    sql(files.path, "UPDATE leases SET expires_ns = 0")
    await files.gc(keep=0)
    assert kept(files.path) == [4]
    assert sql(files.path, "SELECT count(*) FROM chunks") == [(1,)]


async def test_own_leases_are_renewed_first_with_their_newest_floors(files):
    async with internals.store(files).lease() as lease:
        await rewrite(files, 3)
        lease.floor = 2
        sql(files.path, "UPDATE leases SET expires_ns = 0")
        await files.gc(keep=0)
        assert kept(files.path) == [2, 3]


async def test_a_long_read_elsewhere_does_not_hold_collection_up(files):
    await rewrite(files, 2)
    with closing(sqlite3.connect(files.path, isolation_level=None)) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM nodes").fetchall()
        assert (await asyncio.wait_for(files.gc(keep=0), 30)).revisions == 2


FILL_AND_RECOVER = """
import asyncio, errno, os, sys
from computer_host import Workspace

async def main(path, size):
    async with Workspace(path, backends=[]) as ws:
        for _ in range(2):
            try:
                for number in range(10_000):
                    await ws.fs.write_bytes(f"d/{number}", os.urandom(int(size)))
            except OSError as error:
                print(errno.errorcode[error.errno], number > 1)
            await ws.fs.remove("d", recursive=True)
            await ws.gc(keep=0)
        print(await ws.check())

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize("size", [50_000, 5 << 20])
def test_a_disk_that_the_workspace_filled_can_be_emptied(tmp_path, size):
    mount = 'mount -t tmpfs -o size=48m small "$0" && exec "$@"'
    on_small_disk = ["unshare", "-rm", "sh", "-c", mount, tmp_path]
    need(subprocess.run([*on_small_disk, "true"]).returncode == 0, "user namespaces")
    program = [sys.executable, "-c", FILL_AND_RECOVER, tmp_path / "ws.db", str(size)]
    done = subprocess.run([*on_small_disk, *program], capture_output=True, text=True, timeout=100)
    assert done.stdout == "ENOSPC True\nENOSPC True\n[]\n", done.stderr


@pytest.mark.parametrize("keep", [-1, "1d", float("nan")])
async def test_keep_must_be_a_duration(files, keep):
    with pytest.raises((TypeError, ValueError), match="keep"):
        await files.gc(keep=keep)


async def test_downloads_to_temporary_folders_do_not_pile_up_history(files, tmp_path):
    for number in range(6):
        await files.fs.write_text(f"out/{number}/{number}", "")
        await files.fs.remove(f"out/{number - 1}", recursive=True, missing_ok=True)
        await files.fs.download("out", folder := tmp_path / f"copy {number}")
        shutil.rmtree(folder)
    await files.gc(keep=0)
    assert len(await files.log()) == 1
