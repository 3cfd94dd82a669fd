"""Merge, undo, restore and resolve take a database or a repository whole from one side."""

import os

import pytest

from computer_host import ComputerError
from tests.history import conflicting
from tests.history.databases import change, rows, write
from tests.history.trees import sql

BASE = {"base": 30}
PAGE = b"\0page".ljust(512, b".")
CLUSTER = {
    "pg/PG_VERSION": "16\n",
    "pg/postgresql.conf": "port = 1\n\nshared_buffers = 1\n",
    "pg/base/1/PG_VERSION": "16\n",
    "pg/base/1/10": "table",
    "pg/global/pg_control": "control",
    "pg/pg_wal/1": "log",
}
REPOSITORY = {".git/HEAD": "ref", ".git/refs/heads/main": "1", ".git/objects/11/1": "one"}


@pytest.fixture
async def other(files):
    """A branch, made once main has a database, a PostgreSQL folder and a repository."""
    await write(files, "base")
    await change(files, CLUSTER | REPOSITORY)
    async with await files.branch("other") as branch:
        yield branch


async def listed(ws):
    return [(each.kind, each.path.removeprefix("/workspace/")) for each in await ws.conflicts()]


async def texts(ws, top):
    found = {}
    for each in await ws.fs.scandir(top):
        path = each.path.removeprefix("/workspace/")
        is_file = each.kind == "file"
        found |= {path: await ws.fs.read_text(path)} if is_file else await texts(ws, path)
    return found


@pytest.mark.parametrize("theirs", ["close", "killed", "torn"])
@pytest.mark.parametrize("ours", ["close", "killed", "torn"])
@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
async def test_a_database_that_both_wrote_is_one_conflict(files, other, ours, theirs, mode):
    await write(other, "other", ending=theirs, mode=mode)
    await write(files, "main", 500, ending=ours, mode=mode)
    (conflict,) = (await files.merge("other")).conflicts
    assert (conflict.kind, conflict.path) == ("database", "/workspace/app.db")
    assert await rows(files.fs) == BASE | {"main": 500}
    await other.close()
    await files.delete_branch("other")
    await write(files, "later", ending="killed")
    await files.gc(keep=0)
    await files.resolve(conflict, "other")
    assert await rows(files.fs) == BASE | {"other": 30}
    assert sql(files.path, "SELECT count(*) FROM conflict_parts") == [(0,)]


async def test_both_databases_can_be_kept(files, other):
    await write(other, "other", ending="killed")
    await write(files, "main")
    (conflict,) = (await files.merge("other")).conflicts
    sizes = [(await other.fs.stat(f"app.db{each}")).size for each in ("", "-wal", "-shm")]
    assert conflict.size == sum(sizes)
    with pytest.raises(ComputerError, match="has a journal"):
        await files.read_conflict(conflict)
    with pytest.raises(FileExistsError):
        await files.resolve(conflict, "other", to="app.db")
    with pytest.raises(ValueError, match='needs keep="other"'):
        await files.resolve(conflict, to="lost/app.db")
    await files.resolve(conflict, "other", to="lost/app.db")
    assert await rows(files.fs) == BASE | {"main": 30}
    assert await rows(files.fs, "lost/app.db") == BASE | {"other": 30}


async def test_a_database_with_no_journal_can_be_read_from_its_conflict(files, other):
    await write(other, "other")
    await write(files, "main")
    (conflict,) = (await files.merge("other")).conflicts
    assert await files.read_conflict(conflict) == await other.fs.read_bytes("app.db")


@pytest.mark.parametrize("reader", ["main", "other"])
async def test_a_side_that_only_read_contests_nothing(files, other, reader):
    reading, writing = (files, other) if reader == "main" else (other, files)
    await write(reading, "nobody", 0, ending="killed")
    assert await reading.fs.exists("app.db-shm")
    await write(writing, "writer", ending="killed")
    assert (await files.merge("other")).conflicts == ()
    assert await rows(files.fs) == BASE | {"writer": 30}


@pytest.mark.parametrize("mover", ["main", "other"])
async def test_a_database_that_one_side_moved_gets_the_others_rows(files, other, mover):
    moving, writing = (files, other) if mover == "main" else (other, files)
    await moving.fs.mkdir("data")
    await moving.fs.rename("app.db", "data/new.db")
    await write(writing, "writer", ending="killed")
    assert (await files.merge("other")).conflicts == ()
    assert await rows(files.fs, "data/new.db") == BASE | {"writer": 30}
    assert await rows(files.fs) is None


@pytest.mark.parametrize("remover", ["main", "other"])
async def test_a_log_never_outlives_a_removed_database(files, other, remover):
    removing, writing = (files, other) if remover == "main" else (other, files)
    await removing.fs.remove("app.db")
    await write(writing, "writer", ending="killed")
    ours, theirs = await rows(files.fs), await rows(other.fs)
    (conflict,) = (await files.merge("other")).conflicts
    assert await rows(files.fs) == ours
    await files.resolve(conflict, "other")
    assert await rows(files.fs) == theirs


async def test_two_new_databases_in_two_new_folders_are_not_mixed(files, other):
    await write(other, "other", path="a/b/state", ending="killed")
    await write(files, "main", path="a/b/state")
    await files.merge("other")
    assert await listed(files) == [("database", "a/b/state")]
    assert await rows(files.fs, "a/b/state") == {"main": 30}


async def test_a_conflict_goes_whole_to_the_branch_that_merges_this_one(files, other):
    async with await files.branch("third") as third:
        await write(other, "other", ending="killed")
        await write(files, "main")
        await files.merge("other")
        await files.fs.rename("app.db", "new.db")
        (conflict,) = (await third.merge("main")).conflicts
        await third.resolve(conflict, "other")
        assert await rows(third.fs, "new.db") == BASE | {"other": 30}


async def test_duckdb_keeps_its_own_log(files):
    await change(files, {"d.duckdb": PAGE})
    async with await files.branch("other") as other:
        await change(other, {"d.duckdb.wal": "theirs"})
    await change(files, {"d.duckdb": PAGE * 2})
    await files.merge("other")
    assert await listed(files) == [("database", "d.duckdb")]
    assert not await files.fs.exists("d.duckdb.wal")


async def test_text_that_is_only_named_like_a_database_merges_by_line(files):
    names = ["travel", "travel-journal", "dream-journal", "zone.db"]
    await change(files, dict.fromkeys(names, "a\n\nb\n"))
    async with await files.branch("other") as other:
        await change(other, dict.fromkeys(names, "A\n\nb\n"))
    await change(files, dict.fromkeys(names, "a\n\nB\n"))
    assert (await files.merge("other")).conflicts == ()
    assert await texts(files, ".") == dict.fromkeys(names, "A\n\nB\n")


async def test_a_postgresql_folder_is_one_conflict_and_its_settings_merge(files, other):
    settings = "pg/postgresql.conf"
    theirs = {"pg/base/1/11": "new", "pg/pg_wal/1": "theirs", "pg/base/2/PG_VERSION": "16\n"}
    ours = {"pg/base/1/10": "ours", "pg/pg_wal/2": "ours"}
    await change(other, theirs | {settings: "port = 2\n\nshared_buffers = 1\n"})
    await change(files, ours | {settings: "port = 1\n\nshared_buffers = 2\n"})
    merged = {settings: "port = 2\n\nshared_buffers = 2\n"}
    (conflict,) = (await files.merge("other")).conflicts
    assert await texts(files, "pg") == CLUSTER | ours | merged
    await files.fs.rename("pg", "moved")
    assert await listed(files) == [("database", "moved")]
    await files.resolve(conflict, "other")
    await files.fs.rename("moved", "pg")
    assert await texts(files, "pg") == CLUSTER | theirs | merged


@pytest.mark.parametrize("remover", ["main", "other"])
async def test_a_removed_postgresql_folder_stays_or_goes_whole(files, other, remover):
    removing, writing = (files, other) if remover == "main" else (other, files)
    await removing.fs.remove("pg", recursive=True)
    await change(writing, {"pg/pg_wal/2": "new"})
    (conflict,) = (await files.merge("other")).conflicts
    for is_there in (remover == "other", remover == "main"):
        assert await files.fs.exists("pg") == is_there
        assert not is_there or await texts(files, "pg") == CLUSTER | {"pg/pg_wal/2": "new"}
        if await files.conflicts():
            await files.resolve(conflict, "other")


async def test_a_repository_can_be_resolved_whole_with_the_objects_that_it_needs(files, other):
    theirs = {".git/refs/heads/main": "2", ".git/refs/tags/v": "2", ".git/objects/22/2": "two"}
    await change(other, theirs)
    await change(files, {".git/refs/heads/main": "3", ".git/ORIG_HEAD": "1"})
    (conflict,) = (await files.merge("other")).conflicts
    assert (conflict.kind, conflict.path) == ("repository", "/workspace/.git")
    later = {".git/objects/33/3": "three", ".git/config": "ours"}
    await change(files, {".git/objects/11": None, ".git/objects/22": None} | later)
    await files.resolve(conflict, "other")
    assert await texts(files, ".git") == REPOSITORY | theirs | later


async def test_undoing_an_older_write_leaves_newer_rows_whole(files):
    await write(files, "base")
    step = await write(files, "first")
    await write(files, "second", ending="killed")
    (conflict,) = (await files.undo(step)).conflicts
    assert await rows(files.fs) == BASE | {"first": 30, "second": 30}
    await files.resolve(conflict, "other")
    assert await rows(files.fs) == BASE


@pytest.mark.parametrize("part", ["app.db", "app.db-wal"])
@pytest.mark.parametrize(("then", "now"), [("killed", "close"), ("close", "killed")])
async def test_restoring_a_part_of_a_database_restores_all_of_it(files, part, then, now):
    await write(files, "base")
    revision = await write(files, "then", ending=then)
    await write(files, "between", 300)
    await write(files, "now", ending=now)
    await files.restore(revision, path=part)
    assert await rows(files.fs) == BASE | {"then": 30}


async def test_restoring_inside_a_folder_restores_its_unit_but_not_what_lies_apart(files):
    revision = await change(files, CLUSTER | REPOSITORY)
    apart = {"pg/postgresql.conf": "new", ".git/objects/22/2": "two"}
    later = {"pg/base/1/10": "new", "pg/pg_wal/2": "new", ".git/index": "2"}
    await change(files, later | apart | {".git/objects/11": None, ".git/refs/heads/main": "2"})
    await files.restore(revision, path="pg/base/1")
    await files.restore(revision, path=".git/refs/heads/main")
    assert await texts(files, ".") == CLUSTER | REPOSITORY | apart
    await change(files, later)
    await files.restore(revision, path="pg/postgresql.conf")
    assert await texts(files, "pg") == CLUSTER | {k: v for k, v in later.items() if "pg/" in k}


async def test_one_file_that_lost_is_never_paired_with_anothers_log(files):
    """A database with no telling name is a plain file for as long as it has no journal."""
    await write(files, "base", path="state")
    async with await files.branch("other") as other:
        await write(other, "other", path="state")
    await write(files, "main", path="state")
    (conflict,) = (await files.merge("other")).conflicts
    await write(files, "later", path="state", ending="killed")
    await files.resolve(conflict, "other")
    assert await rows(files.fs, "state") == BASE | {"other": 30}


async def test_a_log_that_lost_alone_is_not_put_beside_a_database(files):
    await write(files, "base", ending="killed")
    conflict = await conflicting.write_to_replaced(files, "app.db-wal", os.urandom(100))
    with pytest.raises(ComputerError, match="one part of a database"):
        await files.resolve(conflict, "other")
    assert await rows(files.fs) == BASE
