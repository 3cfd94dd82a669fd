"""Real SQLite databases in a workspace that has no sandbox. Each change is one step."""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

from computer_host._files import operations
from computer_host._store.publish import Cause
from computer_protocol import content
from computer_protocol.chunking import compress, cut, hash_of
from tests import internals

SUFFIXES = ("", "-wal", "-shm", "-journal")


async def change(ws, files):
    """Write several files, and remove those that are None, as one command would."""
    chunks, contents = {}, {}
    for path, data in files.items():
        data = data.encode() if isinstance(data, str) else data
        extents = []
        for piece in cut([data]) if data else ():
            if isinstance(piece, bytes):
                chunks[hash_of(piece)] = compress(piece, hash_of(piece))
            extents.append(
                (hash_of(piece), len(piece)) if isinstance(piece, bytes) else (content.HOLE, piece)
            )
        contents[path] = None if data is None else content.pack(extents)

    def work(edit):
        for path, packed in contents.items():
            if packed is None:
                operations.remove(edit, path, recursive=True, missing_ok=True)
            else:
                operations.write(edit, path, packed, None)

    await internals.store(ws).edit(work, Cause("command", "a writer"), chunks)
    return await ws.revision()


@contextlib.asynccontextmanager
async def opened(fs, path):
    """A connection to a copy of a database, and a function that reads the copy's files."""
    with tempfile.TemporaryDirectory() as folder:
        copies = {path + suffix: Path(folder, "copy" + suffix) for suffix in SUFFIXES}
        for name, copy in copies.items():
            if await fs.exists(name):
                copy.write_bytes(await fs.read_bytes(name))

        def on_disk():
            return {name: at.read_bytes() if at.exists() else None for name, at in copies.items()}

        with contextlib.closing(sqlite3.connect(copies[path], isolation_level=None)) as db:
            yield db, on_disk


async def write(ws, who, count=30, *, path="app.db", ending="close", mode="WAL"):
    """Commit rows. A "killed" writer leaves its log. A "torn" one dies in a further transaction."""
    async with opened(ws.fs, path) as (db, on_disk):
        before = on_disk()
        db.execute("PRAGMA synchronous = OFF")
        db.execute(f"PRAGMA journal_mode = {mode}")
        db.execute("CREATE TABLE IF NOT EXISTS t (who, pad)")
        if count:
            db.execute("BEGIN")
            db.executemany("INSERT INTO t VALUES (?, ?)", [(who, "x" * 200)] * count)
            db.execute("COMMIT")
        if ending == "torn":
            db.execute("PRAGMA cache_size = 1")  # So that pages reach the files before any commit.
            db.execute("BEGIN")
            db.execute("UPDATE t SET who = 'uncommitted'")
            db.executemany("INSERT INTO t VALUES ('uncommitted', ?)", [("y" * 2000,)] * 30)
        if ending == "close":
            db.close()
        after = on_disk()
    return await change(ws, {name: data for name, data in after.items() if data != before[name]})


async def rows(fs, path="app.db"):
    """How many rows each writer has, or None if there is no database. It must be sound."""
    if not await fs.exists(path):
        assert not any([await fs.exists(path + suffix) for suffix in SUFFIXES])
        return None
    async with opened(fs, path) as (db, _):
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return dict(db.execute("SELECT who, count(*) FROM t GROUP BY 1"))
