"""Claims on history and on staged chunks. They live in the file, so every process honours them.

A lease that is not renewed expires, which is how a crashed process lets go.
"""

import time
from typing import Final, NamedTuple

from computer_protocol.tree import NodeId, Revision

from . import chunks, meta
from .transaction import Transaction

# The host mints main's ids from the first range. Each replica and other branch gets a later one.
ID_RANGE: Final = 1 << 36


class ReplicaLease(NamedTuple):
    """`holder` names the one connection that may commit. `answer` was given to `sequence`."""

    id: int
    floor: Revision
    holder: str
    first_id: NodeId
    sequence: int
    answer: bytes | None


def acquire(db: Transaction, floor: Revision, lifetime: float) -> int:
    query = "INSERT INTO leases (branch, floor, expires_ns) VALUES (@branch, ?, ?)"
    lease = db.execute(query, (floor, _expiry(lifetime))).lastrowid
    assert lease
    return lease


def renew(db: Transaction, lease: int, lifetime: float, floor: Revision = Revision(0)) -> None:
    query = "UPDATE leases SET expires_ns = ?, floor = max(floor, ?) WHERE id = ?"
    db.execute(query, (_expiry(lifetime), floor, lease))


def release(db: Transaction, lease: int) -> None:
    chunks.unpin(db, lease)
    db.execute("DELETE FROM leases WHERE id = ?", (lease,))


def release_expired(db: Transaction) -> None:
    expired = db.execute("SELECT id FROM leases WHERE expires_ns < ?", (time.time_ns(),))
    for (lease,) in expired.fetchall():
        release(db, lease)


def lowest_floor(db: Transaction, at_most: Revision) -> Revision:
    (floor,) = db.execute("SELECT min(floor) FROM leases WHERE branch = @branch").fetchone()
    return at_most if floor is None else min(Revision(floor), at_most)


def is_overrun(db: Transaction, floor: Revision) -> bool:
    """Whether the bound on history's size has taken some revisions after a lease's floor."""
    query = (
        "SELECT count(*) <= max(revision) - ?1 FROM revisions"
        " WHERE branch = @branch AND revision >= ?1"
    )
    return bool(db.execute(query, (floor,)).fetchone()[0])


def of_replica(db: Transaction, incarnation: str) -> ReplicaLease | None:
    row = db.execute(
        "SELECT id, floor, holder, first_id, sequence, answer FROM leases"
        " WHERE branch = @branch AND incarnation = ?",
        (incarnation,),
    ).fetchone()
    return ReplicaLease(*row) if row else None


def grant_replica(db: Transaction, incarnation: str, floor: Revision, lifetime: float) -> None:
    """Start a replica afresh, with ids that nothing has used."""
    if old := of_replica(db, incarnation):
        release(db, old.id)
    db.execute(
        "UPDATE leases SET incarnation = ?, first_id = ? WHERE id = ?",
        (incarnation, allocate_ids(db), acquire(db, floor, lifetime)),
    )


def allocate_ids(db: Transaction) -> int:
    """The first of a range of node ids that nothing in the file has used."""
    meta.put(db, "id_ranges", (ranges := int(meta.get(db, "id_ranges"))) + 1)
    return ranges * ID_RANGE


def highest_used(db: Transaction, ids: range) -> int:
    """The last of these ids that was ever given to a node, or 0."""
    last = "coalesce((SELECT max(id) FROM {} WHERE branch = @branch AND id BETWEEN ?1 AND ?2), 0)"
    query = f"SELECT max({last.format('nodes')}, {last.format('aliases')})"
    return int(db.execute(query, (ids[0], ids[-1])).fetchone()[0])


def hand_over(db: Transaction, incarnation: str, holder: str) -> None:
    query = "UPDATE leases SET holder = ? WHERE branch = @branch AND incarnation = ?"
    db.execute(query, (holder, incarnation))


def record_answer(db: Transaction, lease: int, sequence: int, answer: bytes) -> None:
    db.execute("UPDATE leases SET sequence = ?, answer = ? WHERE id = ?", (sequence, answer, lease))


def _expiry(lifetime: float) -> int:
    return time.time_ns() + int(lifetime * 1e9)
