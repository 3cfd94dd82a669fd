"""Claims on history and on staged chunks. They live in the file, so every process honours them.

A lease that is not renewed expires, which is how a crashed process lets go.
"""

import sqlite3
import time
from typing import Final, NamedTuple

from . import chunks

# The host mints from the first range of ids, and each replica gets a later one.
ID_RANGE: Final = 1 << 36


class ReplicaLease(NamedTuple):
    """`holder` names the one connection that may commit. `answer` was given to `sequence`."""

    id: int
    floor: int
    holder: str
    first_id: int
    sequence: int
    answer: bytes | None


def acquire(db: sqlite3.Connection, floor: int, lifetime: float) -> int:
    query = "INSERT INTO leases (floor, expires_ns) VALUES (?, ?)"
    lease = db.execute(query, (floor, _expiry(lifetime))).lastrowid
    assert lease
    return lease


def renew(db: sqlite3.Connection, lease: int, lifetime: float, floor: int = 0) -> None:
    query = "UPDATE leases SET expires_ns = ?, floor = max(floor, ?) WHERE id = ?"
    db.execute(query, (_expiry(lifetime), floor, lease))


def release(db: sqlite3.Connection, lease: int) -> None:
    chunks.unpin(db, lease)
    db.execute("DELETE FROM leases WHERE id = ?", (lease,))


def release_expired(db: sqlite3.Connection) -> None:
    expired = db.execute("SELECT id FROM leases WHERE expires_ns < ?", (time.time_ns(),))
    for (lease,) in expired.fetchall():
        release(db, lease)


def lowest_floor(db: sqlite3.Connection, at_most: int) -> int:
    (floor,) = db.execute("SELECT min(floor) FROM leases").fetchone()
    return at_most if floor is None else min(int(floor), at_most)


def is_overrun(db: sqlite3.Connection, floor: int) -> bool:
    """Whether the bound on history's size has taken some revisions after a lease's floor."""
    query = "SELECT count(*) <= max(revision) - ?1 FROM revisions WHERE revision >= ?1"
    return bool(db.execute(query, (floor,)).fetchone()[0])


def of_replica(db: sqlite3.Connection, incarnation: str) -> ReplicaLease | None:
    row = db.execute(
        "SELECT id, floor, holder, first_id, sequence, answer FROM leases WHERE incarnation = ?",
        (incarnation,),
    ).fetchone()
    return ReplicaLease(*row) if row else None


def grant_replica(db: sqlite3.Connection, incarnation: str, floor: int, lifetime: float) -> None:
    """Start a replica afresh, with ids that nothing has used."""
    if old := of_replica(db, incarnation):
        release(db, old.id)
    (ranges,) = db.execute("SELECT value FROM meta WHERE key = 'id_ranges'").fetchone()
    db.execute("UPDATE meta SET value = value + 1 WHERE key = 'id_ranges'")
    db.execute(
        "UPDATE leases SET incarnation = ?, first_id = ? WHERE id = ?",
        (incarnation, ranges * ID_RANGE, acquire(db, floor, lifetime)),
    )


def highest_used(db: sqlite3.Connection, ids: range) -> int:
    """The last of these ids that was ever given to a node, or 0."""
    query = (
        "SELECT max(coalesce((SELECT max(id) FROM nodes WHERE id BETWEEN ?1 AND ?2), 0),"
        " coalesce((SELECT max(id) FROM aliases WHERE id BETWEEN ?1 AND ?2), 0))"
    )
    return int(db.execute(query, (ids[0], ids[-1])).fetchone()[0])


def hand_over(db: sqlite3.Connection, incarnation: str, holder: str) -> None:
    db.execute("UPDATE leases SET holder = ? WHERE incarnation = ?", (holder, incarnation))


def record_answer(db: sqlite3.Connection, lease: int, sequence: int, answer: bytes) -> None:
    db.execute("UPDATE leases SET sequence = ?, answer = ? WHERE id = ?", (sequence, answer, lease))


def _expiry(lifetime: float) -> int:
    return time.time_ns() + int(lifetime * 1e9)
