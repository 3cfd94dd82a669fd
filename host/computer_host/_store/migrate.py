"""Brings a file of an earlier format to the present one, by a chain of steps.

It is one transaction, so a kill at any point leaves the old file or the new. Content is not copied.

A step need only give the next one the columns that it reads. The last step calls `_reshape`, which
makes the tables exactly those of schema.py. So a new table or index needs nothing here, and nor
does a new column that may be NULL or has a default. Other values are filled in after `_reshape`.
But `_reshape` copies each table that differs, so a step adds a large table's columns itself.
"""

import contextlib
import errno
import logging
import os
import random
import re
import sqlite3
import time
from urllib.parse import quote

from .._common.errors import StoreError, StoreFullError
from .._common.root import HOME_DIR, WORKSPACE_DIR
from . import location, migrate_merges, schema, space
from .connections import connect, connect_to_read, is_full
from .space import pragma
from .transaction import Transaction

log = logging.getLogger("computer_host")

_WAIT = 10.0
_REPORT_EVERY = 2.0


def upgrade(path: str) -> None:
    """Wait until no other program has the file open: an older one would go on in the old format."""
    deadline = time.monotonic() + _WAIT
    while time.monotonic() < deadline:
        # Each try has a connection of its own, or two programs that wait would wait on each other.
        with location.opening(path), contextlib.closing(connect(path, "rw")) as db:
            db.execute("PRAGMA busy_timeout = 0")
            try:
                return _migrate(db, path)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
        time.sleep(random.uniform(0.01, 0.1))
    raise StoreError(
        f"{path} must be upgraded to format {schema.FORMAT_VERSION}, and another program has it "
        "open, such as an older computerd or Litestream. Stop that, and try again"
    )


def upgraded_copy(path: str, copy: str) -> None:
    """For a file that may only be read."""
    with connect_to_read(path) as db:
        db.execute("VACUUM INTO ?", (f"file:{quote(os.fsencode(copy))}",))
    with contextlib.closing(connect(copy, "rw")) as db:
        _migrate(db, copy)


def _migrate(db: sqlite3.Connection, path: str) -> None:
    if pragma(db, "user_version") not in _STEPS:  # Another program has done it.
        return
    db.execute("PRAGMA locking_mode = EXCLUSIVE")  # It is refused while any connection is open.
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA fullfsync = ON")
    db.execute("PRAGMA secure_delete = OFF")
    try:
        db.execute("BEGIN EXCLUSIVE")
        before = space.measure(db)
        while (version := pragma(db, "user_version")) in _STEPS:
            _STEPS[version](db)
            db.execute(f"PRAGMA user_version = {version + 1}")
        if not space.has_room(path, before, space.measure(db)):
            raise _no_room(path)
        db.execute("COMMIT")
    except sqlite3.Error as error:
        if is_full(error):
            raise _no_room(path) from error
        raise


def _no_room(path: str) -> StoreFullError:
    message = (
        f"The disk has no room to upgrade the workspace to format {schema.FORMAT_VERSION}, so it "
        "is as it was. Free some space, and try again"
    )
    return StoreFullError(errno.ENOSPC, message, path)


def _from_1(db: sqlite3.Connection) -> None:
    """Format 2 has branches. What was there is main's."""
    for table in (
        *("meta", "revisions", "gaps", "nodes", "entries"),
        *("leases", "aliases", "conflicts", "snapshots", "records"),
    ):
        db.execute(f"ALTER TABLE {table} ADD COLUMN branch INTEGER NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE revisions ADD COLUMN requests TEXT")
    db.execute("CREATE TABLE branches (id, name, parent, base)")
    db.execute("INSERT INTO branches VALUES (0, 'main', NULL, 0)")
    db.execute("CREATE TABLE merges (branch, source, died, born, revision)")


def _from_2(db: sqlite3.Connection) -> None:
    """Format 3 has one root above /workspace and the home, owners, and a graph of ancestry."""
    for column in "uid", "gid":
        db.execute(f"ALTER TABLE nodes ADD COLUMN {column} INTEGER NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE revisions ADD COLUMN shared_with TEXT")
    _reshape(db)
    schema.add_fixed(db)
    db.create_function("absolute", 1, _absolute)
    db.execute("UPDATE conflicts SET path = absolute(path), other_path = absolute(other_path)")
    migrate_merges.convert(Transaction(db))


def _absolute(path: bytes | None) -> bytes | None:
    """In format 2, a conflict's path began at /workspace or, if with a slash, at the home."""
    if not isinstance(path, bytes):
        return path
    return HOME_DIR + path if path.startswith(b"/") else (WORKSPACE_DIR + b"/" + path).rstrip(b"/")


_STEPS = {1: _from_1, 2: _from_2}


def _reshape(db: sqlite3.Connection) -> None:
    """Rebuild each table and index that differs from the schema's, and create those it adds.

    A table that the schema no longer has is left, for the step to read and drop.
    """
    with contextlib.closing(sqlite3.connect(":memory:")) as model:
        schema.create_tables(model)
        wanted = _definitions(model, "table") | _definitions(model, "index")
    tables = _definitions(db, "table")
    stale = [name for name, sql in tables.items() if wanted.get(name, sql) != sql]
    counters = db.execute("SELECT name, seq FROM sqlite_sequence").fetchall()
    for table in stale:
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    # A renamed table's indexes now name `old_`, so they differ too, and give up their names.
    for index, sql in _definitions(db, "index").items():
        if wanted.get(index) != sql:
            db.execute(f"DROP INDEX {index}")
    schema.create_tables(db)
    rows = sum(db.execute(f"SELECT count(*) FROM old_{each}").fetchone()[0] for each in stale)
    db.create_function("tally", 0, _Progress(rows).tally)
    for table in stale:
        shared = ", ".join(sorted(_columns(db, table) & _columns(db, f"old_{table}")))
        db.execute(f"INSERT INTO {table} ({shared}) SELECT {shared} FROM old_{table} WHERE tally()")
        db.execute(f"DROP TABLE old_{table}")
    # The id of a lease that has ended, or of a conflict that is resolved, is never given again.
    db.executemany("DELETE FROM sqlite_sequence WHERE name = ?", [row[:1] for row in counters])
    db.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", counters)


class _Progress:
    """It logs warnings, which the command line prints, and by default so does any program."""

    def __init__(self, total: int) -> None:
        self._total, self._done = total, 0
        self._due = time.monotonic() + _REPORT_EVERY

    def tally(self) -> bool:
        self._done += 1
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _REPORT_EVERY
            share = 100 * self._done // self._total
            log.warning("upgrading the workspace to format %d: %d%%", schema.FORMAT_VERSION, share)
        return True


def _definitions(db: sqlite3.Connection, kind: str) -> dict[str, str]:
    """Without comments and spaces, so that a table is the same however it got its columns."""
    query = "SELECT name, sql FROM sqlite_master WHERE type = ? AND sql NOT NULL"
    return {name: re.sub(r"--.*|\s", "", sql) for name, sql in db.execute(query, (kind,))}


def _columns(db: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", (table,))}
