"""Collection, as small pieces of work, after any of which the file is sound.

A run of revisions that nothing needs loses its rows in `revisions` first, and is noted in `gaps`.
Then the versions that lay wholly in the gap go, then their chunks, then the pages that those held.
"""

import sqlite3
import time
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Final

from . import chunks, leases, versions
from .schema import LIVE
from .space import pragma

DEFAULT_RETENTION: Final = 7 * 24 * 3600.0

_REVISIONS_AT_ONCE = 256
_ROWS_AT_ONCE = 128
_CHUNKS_AT_ONCE = 64
_PAGES_AT_ONCE = 256

_IN_GAP = f"born > :kept_before AND died > :first AND died <= :kept_after AND died < {LIVE}"


def read_retention(db: sqlite3.Connection) -> float:
    row = db.execute("SELECT value FROM meta WHERE key = 'retention'").fetchone()
    return float(row[0]) if row else DEFAULT_RETENTION


def write_retention(db: sqlite3.Connection, retention: float) -> None:
    db.execute("INSERT OR REPLACE INTO meta VALUES ('retention', ?)", (retention,))


@dataclass
class Pass:
    """One collection, of the revisions before `head` that were replaced over `keep` seconds ago."""

    head: int
    keep: float
    revisions: int = 0
    _started_ns: int = field(default_factory=time.time_ns)
    _reached: int = -1

    def is_due(self, db: sqlite3.Connection) -> bool:
        """Whether there is anything to do. It only reads."""
        (unfinished,) = db.execute(
            "SELECT EXISTS (SELECT 1 FROM gaps) OR EXISTS (SELECT 1 FROM pins WHERE lease = ?)"
            " OR EXISTS (SELECT 1 FROM leases WHERE expires_ns < ?)"
            " OR (SELECT freelist_count FROM pragma_freelist_count) > ?",
            (chunks.GARBAGE, time.time_ns(), _PAGES_AT_ONCE),
        ).fetchone()
        return bool(unfinished or self._next_gap(db))

    def step(self, db: sqlite3.Connection, seconds: float) -> bool:
        """Do one piece of work, and more until `seconds` have passed. False if none was left."""
        deadline = time.monotonic() + seconds
        leases.release_expired(db)
        while delete_garbage(db) or self._open_gap(db) or vacuum(db):
            if time.monotonic() >= deadline:
                return True
        return False

    def _next_gap(self, db: sqlite3.Connection) -> list[int]:
        """The oldest run of revisions that nothing needs, and then the kept one that follows."""
        (floor,) = db.execute("SELECT min(floor) FROM leases").fetchone()
        horizon = self.head if floor is None else min(floor, self.head)
        cutoff = self._started_ns - self.keep * 1e9
        rows = db.execute(
            "SELECT revision, time_ns, EXISTS (SELECT 1 FROM snapshots WHERE revision = r.revision)"
            " FROM revisions r WHERE revision > ? AND revision <= ? ORDER BY revision",
            (self._reached, horizon),
        )
        run: list[int] = []
        # A revision's age counts from when it was replaced, so the latest step can be undone
        # however long the workspace lay idle before it.
        for (revision, _, pinned), (following, replaced_ns, _) in pairwise(rows):
            if (self.keep and replaced_ns > cutoff) or (pinned and run):
                break
            if not pinned:
                run[-1:] = [revision, following]
                if len(run) > _REVISIONS_AT_ONCE:
                    break
        rows.close()
        return run

    def _open_gap(self, db: sqlite3.Connection) -> bool:
        if not (run := self._next_gap(db)):
            return False
        span = (run[0], run[-1])
        db.execute("DELETE FROM revisions WHERE revision >= ? AND revision < ?", span)
        db.execute(
            "INSERT INTO gaps SELECT coalesce(max(revision), -1), ?1, ?2"
            " FROM revisions WHERE revision < ?1",
            span,
        )
        # While a merged directory can be restored, its alias says that its id is not free.
        db.execute(
            "DELETE FROM aliases WHERE born < ?"
            " AND NOT EXISTS (SELECT 1 FROM nodes WHERE id = aliases.id)",
            (run[-1],),
        )
        self.revisions += len(run) - 1
        self._reached = run[-2]
        return True


def delete_garbage(db: sqlite3.Connection) -> bool:
    """Delete a little of what is already given up. False if there is none."""
    return chunks.unpin(db, chunks.GARBAGE, _CHUNKS_AT_ONCE) or _sweep(db)


def vacuum(db: sqlite3.Connection) -> bool:
    """Give some free pages back to the disk. False if there are none to give."""
    before = pragma(db, "freelist_count")
    for _ in range(min(before, _PAGES_AT_ONCE)):  # sqlite3 stops this pragma after one page.
        db.execute("PRAGMA incremental_vacuum(1)").close()
    return pragma(db, "freelist_count") < before


def _sweep(db: sqlite3.Connection) -> bool:
    row = db.execute("SELECT kept_before, first, kept_after FROM gaps LIMIT 1").fetchone()
    if row is None:
        return False
    gap = dict(zip(("kept_before", "first", "kept_after"), row, strict=True))
    some = f"{_IN_GAP} ORDER BY died LIMIT {_ROWS_AT_ONCE}"
    spans = db.execute(
        f"SELECT id, min(died), max(died) FROM (SELECT id, died FROM nodes WHERE {some})"
        " GROUP BY id",
        gap,
    ).fetchall()
    for span in spans:
        versions.drop(db, *span)
    entries = db.execute(f"SELECT parent, died, name FROM entries WHERE {some}", gap).fetchall()
    db.executemany("DELETE FROM entries WHERE parent = ? AND died = ? AND name = ?", entries)
    if not spans and not entries:
        db.execute("DELETE FROM gaps WHERE first = :first", gap)
    return True
