"""Copies a workspace file that is in use into a new, independent one.

The copy is finished under a hidden name, and takes its own only when it is whole and on the disk.
"""

import errno
import os
import secrets
import sqlite3
import tempfile
import threading
from contextlib import closing
from urllib.parse import quote

from . import collect, conflicts, leases, versions
from .connections import connect, explain
from .database import Database
from .revisions import resolve
from .schema import LIVE
from .view import read_head

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def fork(source: Database, target: str, revision: int | None, abandoned: threading.Event) -> int:
    """Copy history up to `revision`, or all of it, and return the copy's head. It blocks."""
    # SQLite would apply a journal that an earlier file of this name left behind.
    for taken in (target, f"{target}-wal", f"{target}-journal"):
        if os.path.lexists(taken):
            raise OSError(errno.EEXIST, "A fork never replaces a file, and this one exists", taken)
    reader = source.connect_to_read()
    mode = os.stat(source.path).st_mode & 0o777 | 0o200
    folder = os.path.dirname(target)
    try:
        with tempfile.TemporaryDirectory(prefix=".fork-", dir=folder) as scratch:
            copy = os.path.join(scratch, "copy")
            with reader as db:
                db.set_progress_handler(abandoned.is_set, 10_000)
                db.execute("VACUUM INTO ?", (f"file:{quote(os.fsencode(copy))}",))
            with closing(connect(copy, "rw")) as db:
                db.set_progress_handler(abandoned.is_set, 10_000)
                head = _separate(db, revision)
            os.chmod(copy, mode)
            _flush(copy)
            if not abandoned.is_set():
                _claim(copy, target)
        _flush(folder)
    except sqlite3.Error as error:
        raise explain(error, target) from error
    except OSError as error:
        raise OSError(error.errno, error.strerror, target) from None
    return head


def _separate(db: sqlite3.Connection, revision: int | None) -> int:
    db.execute("PRAGMA journal_mode = OFF")  # A copy that fails is thrown away.
    db.execute("PRAGMA secure_delete = ON")
    db.execute("BEGIN")
    db.execute("UPDATE meta SET value = ? WHERE key = 'workspace'", (secrets.token_hex(16),))
    for (lease,) in db.execute("SELECT id FROM leases").fetchall():
        leases.release(db, lease)
    db.execute("DELETE FROM aliases")
    db.execute("DELETE FROM meta WHERE key IN ('marks', 'compacted')")  # A rewind outdates them.
    if revision is not None:
        _rewind(db, resolve(db, revision))
    # No gap may stay open: after a rewind, new revisions could come to lie in it.
    while collect.delete_garbage(db) or collect.vacuum(db):
        pass
    db.execute("COMMIT")
    return read_head(db).revision


def _rewind(db: sqlite3.Connection, revision: int) -> None:
    """Make `revision` the head, as if nothing had come after it."""
    for conflict in conflicts.between(db, revision):
        conflicts.forget(db, conflict.id)
    later = "SELECT id, min(died), max(died) FROM nodes WHERE born > ? GROUP BY id"
    for span in db.execute(later, (revision,)).fetchall():
        versions.drop(db, *span)
    db.execute("DELETE FROM entries WHERE born > ?", (revision,))
    for table in ("nodes", "entries"):
        db.execute(
            f"UPDATE {table} SET died = {LIVE} WHERE died > ? AND died < {LIVE}", (revision,)
        )
    for table in ("revisions", "snapshots"):
        db.execute(f"DELETE FROM {table} WHERE revision > ?", (revision,))


def _claim(copy: str, target: str) -> None:
    """Give the copy its name, unless something has taken that meanwhile."""
    try:
        os.link(copy, target)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        open(target, "xb").close()
        os.replace(copy, target)


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
