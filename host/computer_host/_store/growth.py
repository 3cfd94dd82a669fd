"""Bounds history in bytes: a revision may go once `max_history` bytes were written after it.

Weighing the history itself would mean reading all of it. Instead a branch has an odometer: the
bytes in use, plus all that collection ever freed. Now and then its reading is noted beside the
newest revision, as a mark. Dropping the revisions before a mark leaves the tree as it then stood,
and what the odometer has gained since, whether that was content or only rows.
"""

import json
from typing import Any, Final, NamedTuple

from computer_protocol import limits
from computer_protocol.tree import Revision

from . import meta, space
from .transaction import MAIN, Transaction
from .view import read_head

DEFAULT_MAX_HISTORY: Final = 10 * limits.GIB
CHECK_EVERY: Final = 128 * limits.KIB

_TIMES_THE_QUOTA = 4
_LEAST_FOR_A_QUOTA = 16 * limits.MIB
_MARKS_IN_THE_BOUND = 64
# A healthy replica is always a few writes behind, and must not lose its place under a small bound.
_EXTRA_FOR_LEASES = 32 * limits.MIB


class Excess(NamedTuple):
    """Revisions before `revision` are over the bound. No lease saves those before `leased`."""

    revision: Revision
    leased: Revision


def max_history(db: Transaction, quota: int) -> int:
    """The bound that is stored in the file, or else the default beside this quota of bytes."""
    default = min(DEFAULT_MAX_HISTORY, max(_TIMES_THE_QUOTA * quota, _LEAST_FOR_A_QUOTA))
    return int(meta.get(db, "max_history", default))


def note_freed(db: Transaction, size: int) -> None:
    if size > 0:
        meta.put(db, "freed", meta.get(db, "freed", 0) + size)


def note_growth(db: Transaction, size: int) -> None:
    """Count pages against the branch that took them, so a busy one costs no other its history.

    Main has no count of its own: it has all the rest.
    """
    if size and db.branch != MAIN:
        query = "UPDATE meta SET value = value + ? WHERE key = 'used' AND branch = @branch"
        db.execute(query, (size,))


def mark(db: Transaction, bound: int) -> Excess | None:
    """Add a mark if one is due, and then say what is over the bound, if anything is."""
    head, used = read_head(db), _used(db)
    reading = used + meta.get(db, "freed", 0)
    marks: list[list[Any]] = json.loads(meta.get(db, "marks", "[]"))
    spacing = max(bound // _MARKS_IN_THE_BOUND, CHECK_EVERY)
    if marks and reading - marks[-1][1] < spacing:
        return None

    def newest_behind(distance: int) -> Revision:
        return max(
            (revision for revision, at in marks if reading - at >= distance), default=Revision(0)
        )

    # One spacing may lie between two marks, and another may be written before the next call.
    excess = Excess(newest_behind(bound - 2 * spacing), newest_behind(bound + _EXTRA_FOR_LEASES))
    # Marks for one revision serve alike, and the first of them is reached soonest.
    readings = {revision: at for revision, at in reversed(marks[:-1]) if revision >= excess.leased}
    kept = [*sorted(readings.items()), *marks[-1:], (head.revision, reading)]
    meta.put(db, "marks", json.dumps(kept))
    added = max(0, head.bytes - meta.get(db, "inherited", 0))
    # A tree that only grows has had much written, and still has next to no history.
    if excess.revision and used - added - _staged(db) > bound - 2 * spacing:
        return excess
    return None


def _used(db: Transaction) -> int:
    if db.branch != MAIN:
        return int(meta.get(db, "used"))
    (others,) = db.execute("SELECT total(value) FROM meta WHERE key = 'used'").fetchone()
    return space.measure(db).used - int(others)


def _staged(db: Transaction) -> int:
    query = "SELECT total(length(data)) FROM chunks WHERE id IN (SELECT chunk FROM pins)"
    return int(db.execute(query).fetchone()[0])
