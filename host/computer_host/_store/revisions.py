"""Turns a caller's name for a revision into its number.

A revision is kept for exactly as long as it has a row in `revisions`. Collection deletes that row
before anything that the revision needs, so a transaction that finds the row can read its tree.
"""

import sqlite3
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from .._common.errors import StoreError, damaged
from .view import read_head

VISIBLE = "name >= '!'"  # Snapshots whose names start with a space belong to `checkouts`.
_SNAPSHOTS_SHOWN = 10


@dataclass(frozen=True)
class Snapshot:
    """A name for a revision, and when it was given."""

    name: str
    revision: int
    time: datetime


Ref: TypeAlias = int | str | Snapshot


class RevisionError(StoreError, LookupError):
    """There is no such snapshot, or the revision is yet to come or was collected."""


def resolve(db: sqlite3.Connection, ref: Ref) -> int:
    """The kept revision that a number, a number in text, a snapshot or its name stands for."""
    if isinstance(ref, Snapshot):
        ref = ref.revision
    if isinstance(ref, bool) or not isinstance(ref, int | str):
        raise TypeError(f"expected a revision's number or a snapshot's name, not {ref!r}")
    if isinstance(ref, str) and not is_number(ref):
        return of_snapshot(db, ref)
    revision, head = int(ref), read_head(db).revision
    if not 0 <= revision <= head:
        raise RevisionError(f"there is no revision {revision}: they run from 0 to {head}")
    query = "SELECT min(revision) FROM revisions WHERE revision >= ?"
    (kept,) = db.execute(query, (revision,)).fetchone()
    if kept != revision:
        raise RevisionError(f"revision {revision} was collected; the next that is kept is {kept}")
    return revision


def resolve_or_head(db: sqlite3.Connection, ref: Ref | None) -> int:
    return read_head(db).revision if ref is None else resolve(db, ref)


def is_kept(db: sqlite3.Connection, revision: int) -> bool:
    return bool(db.execute("SELECT 1 FROM revisions WHERE revision = ?", (revision,)).fetchone())


def nonce_of(db: sqlite3.Connection, revision: int) -> bytes | None:
    """None if the revision is not kept."""
    row = db.execute("SELECT nonce FROM revisions WHERE revision = ?", (revision,)).fetchone()
    return row[0] if row else None


def is_number(text: str) -> bool:
    return text.isascii() and text.removeprefix("-").isdigit()


def of_snapshot(db: sqlite3.Connection, name: str) -> int:
    query = (
        "SELECT revision, EXISTS (SELECT 1 FROM snapshots INDEXED BY snapshots_revision"
        " WHERE revision = s.revision AND name = s.name) FROM snapshots s WHERE name = ?"
    )
    if name.isprintable() and (row := db.execute(query, (name,)).fetchone()):
        if not row[1]:
            raise damaged(f"the snapshot {name!r} disagrees with its index")
        return int(row[0])
    query = f"SELECT name FROM snapshots WHERE {VISIBLE} ORDER BY time_ns DESC LIMIT ?"
    newest = ", ".join(repr(each) for (each,) in db.execute(query, (_SNAPSHOTS_SHOWN,)))
    known = f"the newest are {newest}" if newest else "this workspace has none"
    raise RevisionError(f"there is no snapshot {name!r}; {known}")
