"""Workspace files that cannot be used, and disks that fill."""

import contextlib
import errno
import os
import sqlite3
import subprocess

import pytest

from computer_host import StoreError, Workspace
from tests.support import need


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


async def assert_refused_untouched(path, reason):
    before = path.read_bytes()
    with pytest.raises(StoreError, match=reason) as raised:
        await Workspace(path, backends=[]).open()
    assert str(path) in str(raised.value)
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("content", [b"x", b"some notes\n", bytes(8192), b"%PDF" * 5000], ids=len)
async def test_a_file_that_is_no_database(tmp_path, content):
    (tmp_path / "f").write_bytes(content)
    await assert_refused_untouched(tmp_path / "f", "not a workspace")


async def test_the_database_of_another_program(tmp_path):
    execute(tmp_path / "f", "CREATE TABLE mine (x)")
    await assert_refused_untouched(tmp_path / "f", "another program")


async def test_a_newer_format(tmp_path):
    async with Workspace(tmp_path / "f", backends=[]):
        pass
    execute(tmp_path / "f", "PRAGMA user_version = 99")
    await assert_refused_untouched(tmp_path / "f", "version 99.*upgrade")


@pytest.mark.parametrize(("name", "reason"), [(".", "a directory"), ("no/f", "does not exist")])
async def test_a_place_that_cannot_hold_one(tmp_path, name, reason):
    with pytest.raises(StoreError, match=reason):
        await Workspace(tmp_path / name, backends=[]).open()


async def test_a_damaged_file_is_named_and_never_read_wrong(tmp_path):
    async with Workspace(tmp_path / "ws.db", backends=[]) as ws:
        await ws.fs.write_text("f", "right")
        execute(ws.path, "UPDATE chunks SET data = CAST('wrong' AS BLOB)")
        out = tmp_path / "out"
        for attempt in ws.fs.read_text("f"), anext(ws.fs.grep("r")), ws.fs.download(".", out):
            with pytest.raises(StoreError, match=r"cannot read .*f: the workspace is damaged"):
                await attempt
        assert os.listdir(out) == []


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=3m", "tmpfs", disk]
    need(subprocess.run(mount, capture_output=True, timeout=30).returncode == 0, "to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True, timeout=30)


@pytest.mark.parametrize("size", [3 << 20, 10 << 20])
async def test_a_full_disk(small_disk, tmp_path, size):
    (tmp_path / "large").write_bytes(data := os.urandom(size))
    async with Workspace(small_disk / "ws.db", backends=[]) as ws:
        await ws.fs.write_text("f", "old")
        for attempt in ws.fs.write_bytes("f", data), ws.fs.upload(tmp_path / "large", "f"):
            with pytest.raises(OSError, match="No space left") as raised:
                await attempt
            assert raised.value.errno == errno.ENOSPC
        assert await ws.fs.read_text("f") == "old"
        await ws.fs.write_text("small", "fits")
    async with Workspace(small_disk / "ws.db", backends=[]) as ws:
        assert (await ws.check(), await ws.fs.listdir()) == ([], ["f", "small"])


async def test_files_can_be_rescued_from_a_full_disk(small_disk, tmp_path):
    async with Workspace(small_disk / "ws.db", backends=[]) as ws:
        await ws.fs.write_text("f", "precious")
        with pytest.raises(OSError), open(small_disk / "filler", "wb") as filler:
            filler.write(bytes(4 << 20))
        await ws.fs.download(".", tmp_path / "out")
    assert (tmp_path / "out/f").read_text() == "precious"


async def test_a_branch_that_was_closed_on_a_full_disk_can_be_deleted(small_disk):
    async with Workspace(small_disk / "ws.db", backends=[]) as ws:
        async with await ws.branch("try"):
            with pytest.raises(StoreError, match="is open in process"):
                await ws.delete_branch("try")
            await ws.gc()  # This empties the log, which has room of its own.
            with pytest.raises(OSError), open(small_disk / "filler", "wb") as filler:
                filler.write(bytes(4 << 20))
        (small_disk / "filler").unlink()
        await ws.delete_branch("try")
        assert [each.name for each in await ws.branches()] == ["main"]


async def test_a_download_onto_a_full_disk_keeps_the_old_file(files, small_disk):
    (small_disk / "f").write_text("old")
    await files.fs.write_bytes("f", os.urandom(4 << 20))
    plain = files.fs.download(".", small_disk, force=True)
    for attempt in plain, files.fs.download_tar(".", small_disk / "f"):
        with pytest.raises(OSError, match="No space left") as raised:
            await attempt
        assert raised.value.filename == str(small_disk / "f")
    assert (os.listdir(small_disk), (small_disk / "f").read_text()) == (["f"], "old")
