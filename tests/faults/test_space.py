"""Quotas, full disks and damage: each is reported, and none stops sync for good."""

import asyncio
import contextlib
import errno
import hashlib
import os
import random
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from computer_host import StoreError, SyncError, Workspace
from computer_host.backends import SandboxBackend
from tests import internals
from tests.faults import daemons
from tests.support import eventually, run


@pytest.mark.parametrize(
    ("quota", "script"),
    [
        ({"max_bytes": 1 << 20}, "head -c 2M /dev/urandom >over"),
        ({"max_bytes": 1 << 20}, "truncate -s 2M over"),
        ({"max_files": 5}, "touch over{1..9}"),
    ],
)
async def test_a_quota_gives_enospc_or_a_report(tmp_path, mount, quota, script):
    async with Workspace(tmp_path / "ws.db", backends=[SandboxBackend(mount=mount)], **quota) as ws:
        await run(ws, "echo fine >f")
        result = await ws.exec(script)
        if mount == "fuse":
            assert "No space left on device" in result.stderr
        else:
            assert result.skipped
            assert all("/over" in each.path and "quota" in each.reason for each in result.skipped)
        sizes = [entry.size for entry in await ws.fs.scandir()]
        assert len(sizes) <= 5
        assert sum(sizes) <= 1 << 20
        result = await ws.exec("rm over* && head -c 900K /dev/zero >g")
        assert (result.exit_code, result.skipped) == (0, ())
        assert await ws.fs.listdir() == ["f", "g"]


async def fill_the_hosts_disk(folder, mount):
    async with Workspace(f"{folder}/host/ws.db", backends=[SandboxBackend(mount=mount)]) as ws:
        await run(ws, "echo kept >old")
        with pytest.raises(OSError, match="No space") as refused:
            await ws.fs.write_bytes("large", os.urandom(20 << 20))
        assert refused.value.errno == errno.ENOSPC
        with pytest.raises(SyncError, match="No space") as caught:
            await ws.exec("echo small >new; head -c 20M /dev/urandom >large; sync large; echo $?")
        assert caught.value.result.stdout == ("1\n" if mount == "fuse" else "0\n")
        for _ in range(6):  # Tries that fail must not use up the room that is left.
            with pytest.raises(SyncError, match="No space"):
                await ws.sync()
        assert await ws.fs.read_text("old") == "kept\n"
        assert await run(ws, "rm large; cat old new") == "kept\nsmall\n"
        assert await ws.fs.listdir() == ["new", "old"]
        assert await ws.check() == []


async def close_on_a_full_disk(folder, mount):
    """The branch's machine stays until it has stored the work. For one's own, closing waits."""
    path, ballast = f"{folder}/host/ws.db", Path(folder, "host/ballast")
    for name in "sandbox", "own":
        ws = await Workspace(path, backends=[SandboxBackend(id=name, mount=mount)]).open()
        address = internals.address(ws)
        await ws.ready()
        room = os.statvfs(path)
        ballast.write_bytes(bytes(room.f_bavail * room.f_frsize - (2 << 20)))
        with pytest.raises(SyncError, match="No space") as caught:
            await ws.exec(f"head -c 3M /dev/urandom | tee {name} | sha1sum")
        closing = asyncio.create_task(ws.close())
        if name == "sandbox":
            with pytest.raises(SyncError, match="The machine keeps them"):
                await closing
        else:
            assert not (await asyncio.wait([closing], timeout=1))[0]
        ballast.unlink()
        if name == "own":
            await closing
        await eventually(lambda at=address: not at.may_be_served())
        async with Workspace(path, backends=[]) as ws:
            stored = hashlib.sha1(await ws.fs.read_bytes(name)).hexdigest()
            assert (stored, await ws.check()) == (caught.value.result.stdout[:40], [])


@pytest.mark.parametrize("job", [fill_the_hosts_disk, close_on_a_full_disk])
def test_a_full_host_disk_is_reported_and_the_work_waits_in_the_container(tmp_path, mount, job):
    command = [sys.executable, "-m", "tests.faults.test_space", job.__name__, tmp_path, mount]
    isolated = daemons.nesting(tmp_path, {"host": 16 << 20}, command)
    subprocess.run(isolated, cwd=daemons.ROOT, check=True, timeout=100)


@pytest.mark.parametrize("settings", [{"disks": {"cache": 4 << 20}}])
async def test_a_full_cache_disk_refuses_writes_and_still_serves_reads(far, proxy, mount):
    data = random.Random(0).randbytes(30 << 20)
    await far.fs.write_bytes("in", data)
    assert (await run(far, "sha1sum in"))[:40] == hashlib.sha1(data).hexdigest()
    assert proxy.to_daemon.bytes < 2 * len(data)
    result = await far.exec("head -c 40M /dev/urandom >out")
    assert "No space left" in (result.stderr if mount == "fuse" else result.skipped[0].reason)
    result = await far.exec("rm out; echo fine >f")
    assert (result.exit_code, result.skipped) == (0, ())
    assert await far.fs.listdir() == ["f", "in"]


async def test_a_damaged_chunk_gives_errors_and_spoils_nothing_else(ws, mount):
    data = random.Random(0).randbytes(2 << 20)
    await ws.fs.write_bytes("f", data)
    with contextlib.closing(sqlite3.connect(ws.path)) as db, db:
        db.execute("UPDATE chunks SET data = zeroblob(size) WHERE id = 2")
    with pytest.raises(StoreError, match="damaged"):
        await ws.fs.read_bytes("f")
    assert await ws.check()
    result = await ws.exec("echo fine >g; cat f")
    assert result.exit_code == 1
    assert data.startswith(result.stdout_bytes)
    assert "Input/output" in result.stderr if mount == "fuse" else "damaged" in str(result.skipped)
    assert await ws.fs.read_text("g") == "fine\n"
    await ws.fs.write_bytes("f", data)
    assert await ws.fs.read_bytes("f") == data
    await ws.fs.write_bytes("copy", data)
    assert await run(ws, "cmp f copy && wc -c <f") == f"{len(data)}\n"


async def test_a_damaged_file_leaves_the_rest_of_a_new_directory_usable(ws):
    for name in "abc":
        await ws.fs.write_text(f"d/{name}", name)
    with contextlib.closing(sqlite3.connect(ws.path)) as db, db:
        db.execute("UPDATE chunks SET data = x'00' WHERE data = CAST('b' AS BLOB)")
    result = await ws.exec("cat d/a d/b d/c")
    assert (result.exit_code, result.stdout) == (1, "ac")
    assert await ws.fs.listdir("d") == ["a", "b", "c"]
    await ws.fs.write_text("d/b", "b")
    assert await run(ws, "cat d/*") == "abc"


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]](*sys.argv[2:]))
