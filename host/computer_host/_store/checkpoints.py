"""Copies the write-ahead log into the database, and never while another connection commits.

SQLite up to 3.51.2 has a race, its "WAL-reset bug". If a commit restarts the log just as a
checkpoint begins, the checkpoint marks pages as copied that are not, and they are later lost.
No checkpoint mode rules that out: those that take the write lock go on without it if it is busy.
So automatic checkpoints are off, and a second connection holds the write lock during each of ours.
The checkpoint that SQLite runs at close is safe, as it runs only when no other connection is open.
"""

import contextlib
import os
import sqlite3
import sys
import time

from .space import pragma

# SQLite cuts the log back to this size when it restarts it, so a larger file is a full log.
_LOG_LIMIT = 32 << 20
_BRIEFLY = 0.1
_WORTH_WRITING_EARLY = 1 << 20
_SYNC_FILE_RANGE_WRITE = 2


class Checkpointer:
    """Works on the writer's thread, between transactions. `lock` is a connection of its own."""

    def __init__(self, db: sqlite3.Connection, lock: sqlite3.Connection, log: int) -> None:
        self._db = db
        self._lock = lock
        self._log = log
        db.execute("PRAGMA wal_autocheckpoint = 0")
        self._kept = _LOG_LIMIT
        db.execute(f"PRAGMA journal_size_limit = {self._kept}")
        self._notice_litestream()
        lock.execute(f"PRAGMA busy_timeout = {_BRIEFLY * 1000:.0f}")

    def after_commit(self, unsynced: int) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._notice_litestream()
        if unsynced >= _WORTH_WRITING_EARLY:
            _start_writing(self._log)
        if os.fstat(self._log).st_size > _LOG_LIMIT:
            with contextlib.suppress(sqlite3.Error):  # The commit stands, and the next tries again.
                self.run(0)

    def run(self, timeout: float) -> bool:
        """Returns whether all was copied. Another writer, or a long read, can prevent that."""
        deadline = time.monotonic() + timeout
        while not (complete := self._try()) and time.monotonic() < deadline:
            time.sleep(0.005)
        return complete

    def truncate(self) -> None:
        """Give the log's space back to the disk, unless it stays in use."""
        if self.run(_BRIEFLY):
            self._db.execute("PRAGMA journal_size_limit = 0")
            try:  # Any write restarts a log that is all copied. This one changes nothing.
                self._db.execute("BEGIN IMMEDIATE")
                self._db.execute(f"PRAGMA user_version = {pragma(self._db, 'user_version')}")
                self._db.execute("COMMIT")
            finally:
                self._db.rollback()
                self._db.execute(f"PRAGMA journal_size_limit = {self._kept}")

    def _notice_litestream(self) -> None:
        """Keep none of a restarted log, if Litestream has ever backed this file up.

        After a stop, it looks for the last page that it read. If that is still there behind a new
        log, it takes that for the end of the old one, and misses all that had followed.
        """
        query = "SELECT 1 FROM sqlite_master WHERE name = '_litestream_seq'"
        if self._kept and self._db.execute(query).fetchall():
            self._kept = 0
            self._db.execute("PRAGMA journal_size_limit = 0")

    def _try(self) -> bool:
        try:
            self._lock.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                return False
            raise
        try:
            busy, pages, copied = self._db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            return bool(not busy and pages == copied)
        finally:
            self._lock.rollback()


def _start_writing(descriptor: int) -> None:
    """Have the disk work during the next commit, so the checkpoint's fsync has less to wait for."""
    if sys.platform == "linux":
        from ctypes import CDLL, c_int64

        CDLL(None).sync_file_range(descriptor, c_int64(0), c_int64(0), _SYNC_FILE_RANGE_WRITE)
