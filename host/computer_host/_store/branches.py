"""Creates, lists and deletes branches. view.py says how one shows its parent's tree."""

import contextlib
import os
import socket
import time
from dataclasses import dataclass

from .._common.errors import RefusedError
from . import chunks, conflicts, growth, leases, meta, space, versions
from .revisions import RevisionError
from .transaction import MAIN, Transaction, branch_named
from .view import HEAD, View, read_head

MAIN_NAME = "main"

_DEEPEST = 64  # A look-up may pass through every ancestor.
_NAMES_SHOWN = 10
_CHUNKS_AT_ONCE, _NODES_AT_ONCE, _ENTRIES_AT_ONCE = 64, 128, 1024
_SMALL_TABLES = ("revisions", "gaps", "snapshots", "records", "aliases", "merges")


@dataclass(frozen=True)
class Branch:
    """`revision` is its newest. It started from `parent` at `base`, and counts on from there."""

    name: str
    parent: str | None
    revision: int
    base: int


def find(db: Transaction, name: str) -> int:
    if (branch := branch_named(db, name)) is None:
        names = [repr(each.name) for each in listing(db)]
        known = ", ".join(names[:_NAMES_SHOWN]) + " and more" * (len(names) > _NAMES_SHOWN)
        raise RevisionError(f"there is no branch {name!r}; the workspace has {known}")
    return branch


def exists(db: Transaction) -> bool:
    query = "SELECT 1 FROM branches WHERE id = @branch AND name NOT NULL"
    return bool(db.execute(query).fetchone())


def ids(db: Transaction) -> list[int]:
    """Main first, and each after its parent."""
    return [
        row[0] for row in db.execute("SELECT id FROM branches WHERE +name NOT NULL ORDER BY id")
    ]


def name_of(db: Transaction) -> str:
    return str(db.execute("SELECT name FROM branches WHERE id = @branch").fetchone()[0])


def listing(db: Transaction) -> list[Branch]:
    rows = db.execute(
        "SELECT b.name, p.name, (SELECT max(revision) FROM revisions WHERE branch = b.id), b.base"
        " FROM branches b LEFT JOIN branches p ON p.id = b.parent"
        " WHERE +b.name NOT NULL ORDER BY b.id"
    )
    return [Branch(*row) for row in rows]


def create(db: Transaction, name: str, revision: int) -> None:
    """Start a branch at a kept revision, of this branch or another."""
    if branch_named(db, name) is not None:
        raise RefusedError(f"there is already a branch {name!r}")
    view: View | None = View(db, revision)
    parent, base = db.locate(revision)
    for _ in range(_DEEPEST):
        view = view and view.base
    if view:
        raise RefusedError(
            f"branches nest at most {_DEEPEST} deep: merge, and branch from higher up"
        )
    query = "INSERT INTO branches (name, parent, base) VALUES (?, @branch, ?)"
    new = db.on(parent.execute(query, (name, base)).lastrowid or 0)
    summary = f"branch from {name_of(parent)}"
    parent.execute(
        "INSERT INTO revisions (branch, revision, nonce, time_ns, kind, summary, files, bytes,"
        " next_id) SELECT ?, revision, ?, ?, 'create', ?, files, bytes, ?"
        " FROM revisions WHERE branch = @branch AND revision = ?",
        (
            new.branch,
            os.urandom(8),
            time.time_ns(),
            summary,
            leases.allocate_ids(db),
            base,
        ),
    )
    meta.put(new, "workspace", os.urandom(16).hex())
    meta.put(new, "used", 0)
    meta.put(new, "inherited", read_head(new).bytes)


def hold_open(db: Transaction, lifetime: float) -> int:
    """A lease that keeps no history, and says that this process has the branch open."""
    lease = leases.acquire(db, HEAD, lifetime)
    db.execute("UPDATE leases SET holder = ? WHERE id = ?", (f"{os.getpid()} {_place()}", lease))
    return lease


def delete(db: Transaction, name: str) -> None:
    """Refuse if anything depends on it. `sweep` then deletes the bulk of its rows."""
    if (db := db.on(find(db, name))).branch == MAIN:
        raise RefusedError("the branch 'main' cannot be deleted")
    query = "SELECT name FROM branches WHERE parent = @branch AND +name NOT NULL ORDER BY id"
    if children := [repr(each) for (each,) in db.execute(f"{query} LIMIT {_NAMES_SHOWN}")]:
        raise RefusedError(f"{name!r} has branches of its own: first delete {', '.join(children)}")
    query = "SELECT holder FROM leases WHERE branch = @branch AND floor = ? AND expires_ns > ?"
    for (holder,) in db.execute(query, (HEAD, time.time_ns())).fetchall():
        pid, place = holder.split(" ", 1)
        if place != _place() or _is_running(int(pid)):
            raise RefusedError(f"{name!r} is open in process {pid} on {place.split()[0]}: close it")
    discard(db)


def discard(db: Transaction) -> None:
    for conflict in conflicts.between(db):
        conflicts.forget(db, conflict.id)
    for (lease,) in db.execute("SELECT id FROM leases WHERE branch = @branch").fetchall():
        leases.release(db, lease)
    for table in _SMALL_TABLES:
        db.execute(f"DELETE FROM {table} WHERE branch = @branch")
    db.execute("DELETE FROM merges WHERE source = @branch")
    db.execute("UPDATE branches SET name = NULL WHERE id = @branch")


def sweep(db: Transaction) -> bool:
    """Delete a little of a deleted branch. False if there is no such branch."""
    row = db.execute("SELECT id, parent FROM branches WHERE name IS NULL LIMIT 1").fetchone()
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


def _place() -> str:
    """Where this process's id means this process: a container may share the host's name."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
