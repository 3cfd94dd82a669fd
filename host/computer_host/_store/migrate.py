"""Brings a file of format 1 to format 2, which gives most tables a `branch` column.

It is one transaction, so a kill at any point leaves the old file or the new. Content is not copied.
"""

import contextlib
import os
import random
import sqlite3
import time
from urllib.parse import quote

from computer_protocol.tree import HOME

from .._common.errors import StoreError
from . import location, schema
from .connections import connect, connect_to_read
from .space import pragma

_WAIT = 10.0
_REBUILT = (
    *("meta", "revisions", "gaps", "nodes", "entries"),
    *("leases", "aliases", "conflicts", "snapshots", "records"),
)


def upgrade(path: str) -> None:
    """Wait until no other program has the file open: an older one would go on in the old format."""
    deadline = time.monotonic() + _WAIT
    while time.monotonic() < deadline:
        # Each try has a connection of its own, or two programs that wait would wait on each other.
        with location.opening(path), contextlib.closing(connect(path, "rw")) as db:
            db.execute("PRAGMA busy_timeout = 0")
            try:
                return _migrate(db)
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
        _migrate(db)


def _migrate(db: sqlite3.Connection) -> None:
    if pragma(db, "user_version") != 1:  # Another program has done it.
        return
    db.execute("PRAGMA locking_mode = EXCLUSIVE")  # It is refused while any connection is open.
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA fullfsync = ON")
    db.execute("BEGIN EXCLUSIVE")
    if pragma(db, "user_version") != 1:
        return
    counters = db.execute("SELECT name, seq FROM sqlite_sequence").fetchall()
    indexes = "SELECT name FROM sqlite_master WHERE type = 'index' AND tbl_name = ? AND sql > ''"
    for table in _REBUILT:
        for (index,) in db.execute(indexes, (table,)).fetchall():
            db.execute(f"DROP INDEX {index}")
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    schema.create_tables(db)
    for table in _REBUILT:
        added = ", NULL" if table == "revisions" else ""
        db.execute(f"INSERT INTO {table} SELECT 0, *{added} FROM old_{table}")
        db.execute(f"DROP TABLE old_{table}")
    # The id of a lease that has ended, or of a conflict that is resolved, is never given again.
    db.executemany("DELETE FROM sqlite_sequence WHERE name = ?", [row[:1] for row in counters])
    db.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", counters)
    schema.add_root(db, HOME)
    db.execute("COMMIT")
