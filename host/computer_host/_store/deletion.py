"""Deletes branches, in four stages.

deleted     It has given up its name, and nothing else. It can be restored.
expired     Its history is due for collection. It keeps only the revisions that are the base
            for a merge of other branches, as when two of them have merged it.
discarded   It has no revisions. The bulk of its rows is yet to be swept.
gone        Only its place in the graph of ancestry may be left.
"""

import time
from typing import Final

from computer_protocol.tree import Revision

from .._common.errors import RefusedError
from . import ancestry, branches, chunks, conflicts, growth, leases, meta, space, versions
from .graph import Graph
from .revisions import RevisionError
from .schema import LIVE
from .transaction import MAIN, Transaction, branch_named
from .view import read_head

DISCARDED: Final = "name IS NULL AND deleted_ns IS NULL"
_EXPIRED = "name IS NULL AND deleted_name IS NULL AND deleted_ns NOT NULL"
_CHUNKS_AT_ONCE, _NODES_AT_ONCE, _ENTRIES_AT_ONCE = 64, 128, 1024


def delete(db: Transaction, *names: str, purge: bool = False) -> None:
    """`purge` expires them at once, and also takes the name of one that is already deleted."""
    found = set()
    for name in names:
        deleted = purge and branch_named(db, name) is None and _last_deleted(db, name)
        found.add(deleted or branches.find(db, name))
    for branch in sorted(found, reverse=True):  # Each before its parent.
        if db.execute("SELECT name FROM branches WHERE id = ?", (branch,)).fetchone()[0]:
            _give_up_name(db.on(branch))
        if purge:
            expire(db.on(branch))


def _give_up_name(db: Transaction) -> None:
    name = branches.name_of(db)
    if db.branch == MAIN:
        raise RefusedError("the branch 'main' cannot be deleted")
    query = "SELECT 1 FROM branches WHERE parent = @branch AND +name NOT NULL"
    if db.execute(query).fetchone():
        children = branches.names([each for each in branches.listing(db) if each.parent == name])
        raise RefusedError(f"{name!r} has branches of its own: first delete {children}")
    for holder in branches.holders(db):
        raise RefusedError(f"{name!r} is open in {holder}: close it")
    _release_leases(db)
    assert db.origin
    db.execute(
        "UPDATE branches SET deleted_name = name, name = NULL, deleted_at = ?,"
        # A clock that steps back must not change which was deleted last.
        " deleted_ns = max(?, (SELECT coalesce(max(deleted_ns), 0) + 1 FROM branches))"
        " WHERE id = @branch",
        (read_head(db.on(db.origin.parent)).revision, time.time_ns()),
    )


def restore(db: Transaction, name: str, new_name: str) -> None:
    if (branch := _last_deleted(db, name)) is None:
        if branch_named(db, name) is not None:
            raise RefusedError(f"the branch {name!r} is not deleted")
        known = branches.names(branches.listing(db, deleted=True)) or "none"
        raise RevisionError(
            f"there is no deleted branch {name!r}, or its history has been collected;"
            f" those that can be restored are: {known}"
        )
    if branch_named(db, new_name) is not None:
        raise RefusedError(f"there is already a branch {new_name!r}: restore under another name")
    query = "SELECT p.deleted_name FROM branches b JOIN branches p ON p.id = b.parent AND b.id = ?"
    if parent := db.execute(query, (branch,)).fetchone()[0]:
        raise RefusedError(f"{name!r} is a branch of {parent!r}: first restore that")
    db.execute(
        "UPDATE branches SET name = ?, deleted_name = NULL, deleted_ns = NULL, deleted_at = NULL"
        " WHERE id = ?",
        (new_name, branch),
    )


def due(db: Transaction, revision: Revision, time_ns: float) -> int | None:
    """A branch of this one that was deleted by then, and by the time it had that revision."""
    query = (
        "SELECT min(id) FROM branches WHERE parent = @branch AND deleted_name NOT NULL"
        " AND deleted_at <= ? AND deleted_ns <= ?"
    )
    found: int | None = db.execute(query, (revision, time_ns)).fetchone()[0]
    return found


def expire_beyond(db: Transaction, bound: int) -> None:
    """Expire each branch after which others of more than `bound` bytes have been deleted."""
    rows = db.execute(
        "SELECT id, value FROM branches JOIN meta ON branch = id AND key = 'used'"
        " WHERE deleted_name NOT NULL ORDER BY deleted_ns DESC"
    )
    later = 0
    for branch, size in rows.fetchall():
        if later > bound:
            expire(db.on(branch))
        later += max(0, size)


def expire(db: Transaction) -> None:
    """Give up a deleted branch, and its own deleted branches, for good."""
    query = "UPDATE branches SET deleted_name = NULL WHERE id = @branch AND deleted_name NOT NULL"
    if not db.execute(query).rowcount:
        return
    for (child,) in db.execute("SELECT id FROM branches WHERE parent = @branch").fetchall():
        expire(db.on(child))
    _drop_all_but_history(db)
    if _last_needed(db) is None:
        discard(db)


def expired(db: Transaction) -> list[int]:
    """Each before its parent."""
    query = f"SELECT id FROM branches WHERE {_EXPIRED} ORDER BY id DESC"
    return [branch for (branch,) in db.execute(query)]


def has_spare_end(db: Transaction) -> bool:
    """Whether this branch has expired, and nothing needs its newest revision."""
    is_expired = db.execute(f"SELECT 1 FROM branches WHERE id = @branch AND {_EXPIRED}").fetchone()
    return bool(is_expired) and _last_needed(db) != read_head(db).revision


def trim(db: Transaction) -> None:
    """Cut an expired branch back to the last revision that is needed. It must have no gaps."""
    if (last := _last_needed(db)) is None:
        discard(db)
    else:
        rewind(db, last)


def rewind(db: Transaction, revision: Revision) -> None:
    """Make `revision` the head, as if nothing had come after it."""
    for conflict in conflicts.between(db, revision):
        conflicts.forget(db, conflict.id)
    where = "WHERE branch = @branch AND"
    later = f"SELECT id, min(died), max(died) FROM nodes {where} born > ? GROUP BY id"
    for span in db.execute(later, (revision,)).fetchall():
        versions.drop(db, *span)
    db.execute(f"DELETE FROM entries {where} born > ?", (revision,))
    for table in ("nodes", "entries"):
        query = f"UPDATE {table} SET died = {LIVE} {where} died > ? AND died < {LIVE}"
        db.execute(query, (revision,))
    for table in ("revisions", "snapshots"):
        db.execute(f"DELETE FROM {table} {where} revision > ?", (revision,))


def discard(db: Transaction) -> None:
    _drop_all_but_history(db)
    for table in "revisions", "gaps":
        db.execute(f"DELETE FROM {table} WHERE branch = @branch")
    ancestry.forget(db)
    query = "UPDATE branches SET name = NULL, deleted_name = NULL, deleted_ns = NULL"
    db.execute(f"{query} WHERE id = @branch")


def sweep(db: Transaction) -> bool:
    """Delete a little of a discarded branch. False if there is no such branch."""
    row = db.execute(f"SELECT id, parent FROM branches WHERE {DISCARDED} LIMIT 1").fetchone()
    if row is None:
        return False
    deleted, used = db.on(row[0]), space.measure(db).used
    more = chunks.unpin(db, chunks.GARBAGE, _CHUNKS_AT_ONCE) or _delete_rows(deleted)
    # The pages were the deleted branch's, though the database will count them against this one.
    freed = used - space.measure(db).used
    growth.note_growth(deleted, -freed)
    growth.note_growth(db, freed)
    if not more:  # What is left of its count is content that was merged, most likely upwards.
        growth.note_growth(db.on(row[1]), meta.get(deleted, "used", 0))
        deleted.execute("DELETE FROM meta WHERE branch = @branch")
        deleted.execute("DELETE FROM branches WHERE id = @branch")
    return True


def _delete_rows(db: Transaction) -> bool:
    spans = db.execute(
        "SELECT id, min(died), max(died) FROM (SELECT id, died FROM nodes"
        f" WHERE branch = @branch ORDER BY id, died LIMIT {_NODES_AT_ONCE}) GROUP BY id"
    ).fetchall()
    for span in spans:
        versions.drop(db, *span)
    entries = db.execute(
        "DELETE FROM entries WHERE branch = @branch AND (parent, died, name) IN (SELECT parent,"
        f" died, name FROM entries WHERE branch = @branch LIMIT {_ENTRIES_AT_ONCE})"
    ).rowcount
    return bool(spans or entries)


def _last_deleted(db: Transaction, name: str) -> int | None:
    query = "SELECT id FROM branches WHERE deleted_name = ? ORDER BY deleted_ns DESC"
    row = db.execute(query, (name,)).fetchone()
    return row[0] if row else None


def _last_needed(db: Transaction) -> Revision | None:
    query = f"SELECT base FROM branches WHERE parent = @branch AND {branches.STORED}"
    pinned = {base for (base,) in db.execute(query)} | ancestry.kept_to_redo(db)
    graph = Graph(db)
    query = "SELECT revision FROM revisions WHERE branch = @branch ORDER BY revision DESC"
    for (revision,) in db.execute(query).fetchall():
        if revision in pinned or graph.is_needed(db.branch, revision, as_the_last=True):
            return Revision(revision)
    return None


def _drop_all_but_history(db: Transaction) -> None:
    for conflict in conflicts.between(db):
        conflicts.forget(db, conflict.id)
    _release_leases(db)
    for table in "snapshots", "records", "aliases":
        db.execute(f"DELETE FROM {table} WHERE branch = @branch")


def _release_leases(db: Transaction) -> None:
    for (lease,) in db.execute("SELECT id FROM leases WHERE branch = @branch").fetchall():
        leases.release(db, lease)
