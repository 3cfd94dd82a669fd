"""Names for revisions. A named revision is never collected."""

import time
from datetime import UTC, datetime

from computer_protocol.tree import Revision

from .._common.errors import RefusedError
from .revisions import VISIBLE, Snapshot, full_name, is_number, of_snapshot
from .transaction import Transaction

_LONGEST_NAME = 200


def check_name(name: str, kind: str = "snapshot") -> None:
    if not isinstance(name, str):
        raise TypeError(f"a {kind}'s name must be a str, not {type(name).__name__}")
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or name != name.strip():
        raise ValueError(
            f"a {kind}'s name is 1 to {_LONGEST_NAME} printable characters with no space at "
            f"either end, not {name[: _LONGEST_NAME + 20]!r}"
        )
    if is_number(name):
        raise ValueError(f"a {kind} cannot be named {name!r}: it would read as a revision")


def take(db: Transaction, name: str, revision: Revision, replace: bool) -> Snapshot:
    query = "SELECT revision FROM snapshots WHERE branch = @branch AND name = ?"
    row = db.execute(query, (name,)).fetchone()
    if row and row[0] != revision and not replace:
        raise RefusedError(
            f"the snapshot {name!r} already names revision {row[0]}: replace or delete it"
        )
    now = time.time_ns()
    db.execute("INSERT OR REPLACE INTO snapshots VALUES (@branch, ?, ?, ?)", (name, revision, now))
    return Snapshot(name, revision, as_time(now))


def delete(db: Transaction, name: str) -> None:
    of_snapshot(db, name := full_name(db, name))
    db.execute("DELETE FROM snapshots WHERE branch = @branch AND name = ?", (name,))


def listing(db: Transaction) -> list[Snapshot]:
    query = f"SELECT name, revision, time_ns FROM snapshots WHERE branch = @branch AND {VISIBLE}"
    rows = db.execute(f"{query} ORDER BY revision, time_ns")
    return [Snapshot(name, revision, as_time(time_ns)) for name, revision, time_ns in rows]


def as_time(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns / 1e9, UTC)
