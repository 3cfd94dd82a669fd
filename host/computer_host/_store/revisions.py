"""Turns a caller's name for a revision into its number.

A revision is kept for exactly as long as it has a row in `revisions`. Collection deletes that row
before anything that the revision needs, so a transaction that finds the row can read its tree.
"""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import TypeAlias

from computer_protocol.tree import Revision

from .._common.errors import StoreError, damaged
from .transaction import Transaction, branch_named, is_qualified
from .view import read_head

VISIBLE = "name >= '!'"  # Snapshots whose names start with a space belong to `checkouts`.
PROMPT = re.compile(r"prompt-(\d{1,9}): ", re.ASCII)  # How the name of a prompt's snapshot starts.
_SNAPSHOTS_SHOWN = 10
_BRANCH = "branch:"


@dataclass(frozen=True)
class Snapshot:
    """A name for a revision, and when it was given."""

    name: str
    revision: Revision
    time: datetime


Ref: TypeAlias = int | str | Snapshot


class RevisionError(StoreError, LookupError):
    """There is no such snapshot, or the revision is yet to come or was collected."""


def resolve(db: Transaction, ref: Ref) -> Revision:
    """The kept revision of this branch that a number, a snapshot, or either as text stands for."""
    if is_qualified(revision := resolve_anywhere(db, ref)):
        raise RevisionError(f"{ref!r} is another branch, and this takes a revision of its own")
    return revision


def resolve_anywhere(db: Transaction, ref: Ref) -> Revision:
    """As `resolve`, but a name that no snapshot has may be a branch's, for its newest revision.

    `branch:NAME` is the branch even if a snapshot has its name.
    """
    if isinstance(ref, Snapshot):
        ref = ref.revision
    if isinstance(ref, bool) or not isinstance(ref, int | str):
        raise TypeError(f"expected a revision's number or a snapshot's name, not {ref!r}")
    if isinstance(ref, str) and not is_number(ref):
        branch = branch_named(db, ref.removeprefix(_BRANCH)) if ref.startswith(_BRANCH) else None
        if branch is None and _snapshot(db, ref) is None:
            branch = branch_named(db, ref)
        if branch is not None:
            return db.qualify(branch, read_head(db.on(branch)).revision)
        return of_snapshot(db, ref)
    revision, first, head = Revision(int(ref)), db.first_revision, read_head(db).revision
    if not first <= revision <= head:
        raise RevisionError(f"there is no revision {revision}: they run from {first} to {head}")
    return require_kept(db, revision)


def resolve_or_head(db: Transaction, ref: Ref | None) -> Revision:
    return read_head(db).revision if ref is None else resolve(db, ref)


def require_kept(db: Transaction, revision: Revision) -> Revision:
    """Raise if a revision that was resolved earlier has been collected since."""
    db, number = db.locate(revision)
    query = "SELECT min(revision) FROM revisions WHERE branch = @branch AND revision >= ?"
    (kept,) = db.execute(query, (number,)).fetchone()
    if kept != number:
        why = " with its branch" if kept is None else f"; the next that is kept is {kept}"
        raise RevisionError(f"revision {number} was collected{why}")
    return revision


def is_kept(db: Transaction, revision: Revision) -> bool:
    return nonce_of(db, revision) is not None


def nonce_of(db: Transaction, revision: Revision) -> bytes | None:
    """None if the revision is not kept."""
    query = "SELECT nonce FROM revisions WHERE branch = @branch AND revision = ?"
    row = db.execute(query, (revision,)).fetchone()
    return row[0] if row else None


def is_pinned(first: str, last: str) -> str:
    """SQL for whether a snapshot or a branch needs a revision between two expressions."""
    span = f"BETWEEN {first} AND {last}"
    return f"""(EXISTS (SELECT 1 FROM snapshots WHERE branch = @branch AND revision {span})
        OR EXISTS (SELECT 1 FROM branches WHERE parent = @branch AND base {span})
        OR EXISTS (SELECT 1 FROM branches WHERE id = @branch AND id > 0 AND base {span}))"""


def is_number(text: str) -> bool:
    return text.isascii() and text.removeprefix("-").isdigit()


def full_name(db: Transaction, name: str) -> str:
    """`prompt-3` is short for the snapshot `prompt-3: Fix the tests`, unless one has that name."""
    if not PROMPT.match(f"{name}: ") or ":" in name:
        return name
    query = "SELECT min(name) FROM snapshots WHERE branch = @branch AND (name = ? OR name GLOB ?)"
    return db.execute(query, (name, f"{name}: *")).fetchone()[0] or name


def of_snapshot(db: Transaction, name: str) -> Revision:
    if (revision := _snapshot(db, full_name(db, name))) is not None:
        return revision
    query = f"SELECT name FROM snapshots WHERE branch = @branch AND {VISIBLE} ORDER BY time_ns DESC"
    newest = ", ".join(repr(each) for (each,) in db.execute(f"{query} LIMIT {_SNAPSHOTS_SHOWN}"))
    known = f"the newest are {newest}" if newest else "this workspace has none"
    raise RevisionError(f"there is no snapshot {name!r}; {known}")


def _snapshot(db: Transaction, name: str) -> Revision | None:
    query = (
        "SELECT revision, EXISTS (SELECT 1 FROM snapshots INDEXED BY snapshots_revision"
        " WHERE branch = @branch AND revision = s.revision AND name = s.name)"
        " FROM snapshots s WHERE branch = @branch AND name = ?"
    )
    if not (name.isprintable() and (row := db.execute(query, (name,)).fetchone())):
        return None
    if not row[1]:
        raise damaged(f"the snapshot {name!r} disagrees with its index")
    return Revision(row[0])
