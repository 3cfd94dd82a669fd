"""A database that is written, copied or moved ends up with its own journal, and with no other."""

import contextlib
import sqlite3
import subprocess
import sys

import pytest

from tests.history.databases import rows, write

KILLED_WRITER = """
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.execute("pragma journal_mode=wal")
db.execute("create table if not exists t (who, pad)")
db.executemany("insert into t values ('local', ?)", [("x" * 200,)] * 30)
db.commit()
os._exit(0)
"""
endings = pytest.mark.parametrize("ending", ["close", "killed"])
names = pytest.mark.parametrize("name", ["app.db", "History"])


def write_locally(path):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, path], check=True)


def local_rows(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return dict(db.execute("SELECT who, count(*) FROM t GROUP BY 1"))


@endings
@names
@pytest.mark.parametrize("is_removed", [False, True])
@pytest.mark.parametrize("how", ["copy", "rename"])
async def test_a_database_takes_its_journal_along(files, how, is_removed, name, ending):
    await write(files, "old", 500, path=name, ending="killed")
    await write(files, "seed", path="seed.db", ending=ending)
    if is_removed:
        await files.fs.remove(name)
    await getattr(files.fs, how)("seed.db", name)
    assert await rows(files.fs, name) == {"seed": 30}
    assert await rows(files.fs, "seed.db") == ({"seed": 30} if how == "copy" else None)
    await files.undo()
    assert is_removed or await rows(files.fs, name) == {"old": 500}


@pytest.mark.parametrize("how", ["copy", "rename"])
async def test_a_database_that_is_put_onto_itself_keeps_its_journal(files, how):
    await write(files, "old", ending="killed")
    await getattr(files.fs, how)("app.db", "./app.db")
    await files.fs.write_bytes("app.db", await files.fs.read_bytes("app.db"))
    assert await rows(files.fs) == {"old": 30}


@pytest.mark.parametrize("is_removed", [False, True])
async def test_writing_a_database_removes_the_old_one_s_journal(files, is_removed):
    await write(files, "old", 500, ending="killed")
    await write(files, "seed", path="seed.db")
    if is_removed:
        await files.fs.remove("app.db")
    await files.fs.write_bytes("app.db", await files.fs.read_bytes("seed.db"))
    assert await rows(files.fs) == {"seed": 30}


@pytest.mark.parametrize("suffixes", [("", "-wal"), ("-wal", "")])
async def test_a_new_database_can_be_written_file_by_file(files, suffixes):
    await write(files, "seed", ending="killed")
    for suffix in suffixes:
        await files.fs.write_bytes(
            f"d/new.db{suffix}", await files.fs.read_bytes(f"app.db{suffix}")
        )
    assert await rows(files.fs, "d/new.db") == {"seed": 30}


async def test_a_plain_file_has_no_journal(files, tmp_path):
    await files.fs.write_text("travel-journal", "notes")
    await files.fs.write_text("travel", "plans")
    await files.fs.rename("travel", "trips")
    (tmp_path / "trips-journal").write_text("mine")
    await files.fs.download("trips", tmp_path / "trips", force=True)
    assert await files.fs.listdir() == ["travel-journal", "trips"]
    assert (tmp_path / "trips-journal").read_text() == "mine"


@names
@pytest.mark.parametrize("is_closed", [False, True])
@pytest.mark.parametrize("is_alone", [False, True])
async def test_an_upload_gives_the_local_rows(files, tmp_path, is_alone, is_closed, name):
    await write(files, "old", 500, path=f"d/{name}", ending="killed")
    (folder := tmp_path / "d").mkdir()
    write_locally(folder / name)
    if is_closed:
        local_rows(folder / name)
    ends = (folder / name, f"d/{name}") if is_alone else (folder, "d")
    await files.fs.upload(*ends)
    assert await rows(files.fs, f"d/{name}") == {"local": 30}
    before = await files.revision()
    assert ((await files.fs.upload(*ends)).files, await files.revision()) == (0, before)


@endings
@names
@pytest.mark.parametrize("is_alone", [False, True])
async def test_a_download_gives_the_stored_rows(files, tmp_path, is_alone, name, ending):
    path, local = f"d/{name}", tmp_path / "d" / name
    ends = (path, local) if is_alone else ("d", local.parent)
    await write(files, "old", 500, path=path, ending="killed")
    await files.fs.download(*ends)
    await files.undo()
    await write(files, "new", path=path, ending=ending)
    await files.fs.download(*ends)
    assert (await files.fs.download(*ends)).files == 0
    assert local_rows(local) == {"new": 30}


@pytest.mark.parametrize("is_alone", [False, True])
async def test_rows_in_a_local_journal_are_local_edits(files, tmp_path, is_alone):
    local = tmp_path / "d" / "app.db"
    ends = ("d/app.db", local) if is_alone else ("d", local.parent)
    await write(files, "stored", path="d/app.db")
    await files.fs.download(*ends)
    write_locally(local)
    with pytest.raises(FileExistsError, match=r"local edits to \S*app.db-wal\."):
        await files.fs.download(*ends)
    await files.fs.download(*ends, force=True)
    assert local_rows(local) == {"stored": 30}
