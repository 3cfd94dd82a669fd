"""Collection, as small pieces of work, after any of which the file is sound.

A run of revisions that nothing needs loses its rows in `revisions` first, and is noted in `gaps`.
Then the versions that lay wholly in the gap go, then their chunks, then the pages that those held.
"""

import math
import time
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from computer_protocol.tree import Revision

from . import ancestry, appends, branches, chunks, deletion, growth, leases, meta, versions
from .graph import Graph
from .revisions import is_pinned
from .schema import LIVE
from .space import measure, pragma
from .transaction import Transaction

_REVISIONS_AT_ONCE = 256
_ROWS_AT_ONCE = 128
_CHUNKS_AT_ONCE = 64
_PAGES_AT_ONCE = 256

_IN_GAP = (
    "branch = @branch AND +born > :kept_before"
    f" AND died > :first AND died <= :kept_after AND died < {LIVE}"
)


def read_retention(db: Transaction) -> float:
    """In seconds. Unless the user has set one, only its size bounds history."""
    return float(meta.get(db, "retention", math.inf))


@dataclass
class Pass:
    """One collection, of a branch's revisions before `head` that were replaced `keep` seconds ago.

    A lease keeps every revision from its floor on, but before `leased` only the floor itself.
    The revisions in `spared` are kept, as those of snapshots are.
    Deleted branches go with the history that was being made when they were deleted.
    """

    branch: int
    head: Revision
    keep: float
    leased: int = 0
    spared: frozenset[int] = frozenset()
    vacuums: bool = True
    revisions: int = 0
    _started_ns: int = field(default_factory=time.time_ns)
    _reached: int = -1

    @classmethod
    def of_excess(cls, db: Transaction, excess: growth.Excess) -> "Pass":
        """It spares the start of a step that is still going, so that a runaway can be undone."""
        starts = db.execute(
            "SELECT min(revision) FROM revisions WHERE branch = @branch AND step IS NOT NULL"
            " GROUP BY step HAVING min(revision) <= ?1 AND max(revision) >= ?1",
            (excess.revision,),
        )
        spared = frozenset(each for (first,) in starts for each in (first - 1, first))
        # The next writes will fill the pages that it frees, so they need not go back to the disk.
        return cls(db.branch, excess.revision, 0, excess.leased, spared, vacuums=False)

    def is_due(self, db: Transaction) -> bool:
        """Whether there is anything to do. It only reads."""
        if not branches.is_stored(db := db.on(self.branch)):
            return False
        (unfinished,) = db.execute(
            "SELECT EXISTS (SELECT 1 FROM gaps WHERE branch = @branch)"
            " OR EXISTS (SELECT 1 FROM pins WHERE lease = ?)"
            f" OR EXISTS (SELECT 1 FROM branches WHERE {deletion.DISCARDED})"
            " OR EXISTS (SELECT 1 FROM leases WHERE expires_ns < ?)"
            " OR (SELECT freelist_count FROM pragma_freelist_count) > ?",
            (chunks.GARBAGE, time.time_ns(), _PAGES_AT_ONCE),
        ).fetchone()
        return bool(unfinished or self.finds_history(db) or appends.is_due(db))

    def finds_history(self, db: Transaction) -> bool:
        """Whether there are revisions to drop. It only reads."""
        db = db.on(self.branch)
        is_child_due = deletion.due(db, self.head, self._cutoff_ns)
        return bool(is_child_due or deletion.has_spare_end(db) or self._next_gap(db))

    def step(self, db: Transaction, seconds: float) -> bool:
        """Do one piece of work, and more until `seconds` have passed. False if none was left."""
        deadline = time.monotonic() + seconds
        while deletion.sweep(db) or self._drop_deleted(db.on(self.branch)):
            if time.monotonic() >= deadline:
                return True
        is_another, db = db.branch != self.branch, db.on(self.branch)
        if not branches.is_stored(db):
            return False
        leases.release_expired(db)
        used, more = measure(db).used, True
        while more:
            more = delete_garbage(db) or self._open_gap(db)
            if time.monotonic() >= deadline:
                break
        growth.note_freed(db, freed := used - measure(db).used)
        if is_another:  # The database counts only what a branch does to itself.
            growth.note_growth(db, -freed)
        while not more and (appends.compact(db) or (self.vacuums and vacuum(db))):
            more = time.monotonic() >= deadline
        return more

    @property
    def _cutoff_ns(self) -> float:
        return self._started_ns - self.keep * 1e9 if self.keep else math.inf

    def _drop_deleted(self, db: Transaction) -> bool:
        if child := deletion.due(db, self.head, self._cutoff_ns):
            deletion.expire(db.on(child))
            return True
        if (has_spare_end := deletion.has_spare_end(db)) and not delete_garbage(db):
            deletion.trim(db)
        return has_spare_end

    def _next_gap(self, db: Transaction) -> list[int]:
        """The oldest run of revisions that nothing needs, and then the kept one that follows."""
        horizon = max(leases.lowest_floor(db, self.head), self.leased)
        graph, to_redo = Graph(db), cache(lambda: ancestry.kept_to_redo(db))
        rows = db.execute(
            f"SELECT revision, time_ns, {is_pinned('r.revision', 'r.revision')}"
            " OR revision IN (SELECT floor FROM leases WHERE branch = @branch AND floor < ?)"
            " FROM revisions r WHERE branch = @branch AND revision > ? AND revision <= ?"
            " ORDER BY revision",
            (self.leased, self._reached, horizon),
        )
        run: list[int] = []
        # A revision's age counts from when it was replaced, so the latest step can be undone
        # however long the workspace lay idle before it.
        for (revision, _, held), (following, replaced_ns, _) in pairwise(rows):
            if replaced_ns > self._cutoff_ns:
                break
            pinned = held or revision in self.spared or revision in to_redo()
            if (pinned := pinned or graph.is_needed(db.branch, revision)) and run:
                break
            if not pinned:
                run[-1:] = [revision, following]
                if len(run) > _REVISIONS_AT_ONCE:
                    break
        rows.close()
        return run

    def _open_gap(self, db: Transaction) -> bool:
        if not (run := self._next_gap(db)):
            return False
        span = (run[0], run[-1])
        revisions = "FROM revisions WHERE branch = @branch"
        db.execute(f"DELETE {revisions} AND revision >= ? AND revision < ?", span)
        db.execute(
            "INSERT INTO gaps SELECT @branch, coalesce(max(revision), -1), ?1, ?2"
            f" {revisions} AND revision < ?1",
            span,
        )
        # While a merged directory can be restored, its alias says that its id is not free.
        db.execute(
            "DELETE FROM aliases WHERE branch = @branch AND born < ?"
            " AND NOT EXISTS (SELECT 1 FROM nodes WHERE branch = @branch AND id = aliases.id)",
            (run[-1],),
        )
        self.revisions += len(run) - 1
        self._reached = run[-2]
        return True


def delete_garbage(db: Transaction) -> bool:
    """Delete a little of what is already given up. False if there is none."""
    return chunks.unpin(db, chunks.GARBAGE, _CHUNKS_AT_ONCE) or _sweep(db)


def vacuum(db: Transaction) -> bool:
    """Give some free pages back to the disk. False if there are none to give."""
    before = pragma(db, "freelist_count")
    for _ in range(min(before, _PAGES_AT_ONCE)):  # sqlite3 stops this pragma after one page.
        db.execute("PRAGMA incremental_vacuum(1)").close()
    return pragma(db, "freelist_count") < before


def _sweep(db: Transaction) -> bool:
    query = "SELECT kept_before, first, kept_after FROM gaps WHERE branch = @branch LIMIT 1"
    row = db.execute(query).fetchone()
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
    query = "DELETE FROM entries WHERE branch = @branch AND (parent, died, name) = (?, ?, ?)"
    db.executemany(query, entries)
    if not spans and not entries:
        db.execute("DELETE FROM gaps WHERE branch = @branch AND first = :first", gap)
    return True
