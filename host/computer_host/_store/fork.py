"""Copies a workspace file that is in use into a new, independent one.

The copy is finished under a hidden name, and takes its own only when it is whole and on the disk.
"""

import errno
import os
import secrets
import sqlite3
import tempfile
import threading
from contextlib import closing
from urllib.parse import quote

from computer_protocol.tree import Revision

from . import branches, chunks, collect, conflicts, deletion, leases, meta, versions
from .connections import connect, explain
from .database import Database
from .location import PRIVATE
from .revisions import require_kept
from .schema import LIVE
from .transaction import MAIN, Transaction
from .view import View, read_head

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


def fork(
    source: Database, target: str, revision: Revision | None, abandoned: threading.Event
) -> int:
    """Copy history up to `revision`, or all of it, and return the copy's head. It blocks.

    Only a copy of all of main has the other branches too.
    """
    # SQLite would apply a journal that an earlier file of this name left behind.
    for taken in (target, f"{target}-wal", f"{target}-journal"):
        if os.path.lexists(taken):
            raise OSError(errno.EEXIST, "A fork never replaces a file, and this one exists", taken)
    reader = source.connect_to_read()
    folder = os.path.dirname(target)
    try:
        with tempfile.TemporaryDirectory(prefix=".fork-", dir=folder) as scratch:
            copy = os.path.join(scratch, "copy")
            with reader as db:
                db.set_progress_handler(abandoned.is_set, 10_000)
                db.execute("VACUUM INTO ?", (f"file:{quote(os.fsencode(copy))}",))
            with closing(connect(copy, "rw")) as db:
                db.set_progress_handler(abandoned.is_set, 10_000)
                head = _separate(Transaction(db, source.branch), revision)
            os.chmod(copy, PRIVATE)
            _flush(copy)
            if not abandoned.is_set():
                _claim(copy, target)
        _flush(folder)
    except sqlite3.Error as error:
        raise explain(error, target) from error
    except OSError as error:
        raise OSError(error.errno, error.strerror, target) from None
    return head


def _separate(db: Transaction, revision: Revision | None) -> int:
    db.execute("PRAGMA journal_mode = OFF")  # A copy that fails is thrown away.
    db.execute("PRAGMA secure_delete = ON")
    db.execute("BEGIN")
    for (lease,) in db.execute("SELECT id FROM leases").fetchall():
        leases.release(db, lease)
    db.execute("DELETE FROM aliases")
    db.execute("DELETE FROM meta WHERE key IN ('marks', 'compacted')")  # A rewind outdates them.
    for branch in branches.ids(db, deleted_too=True):
        meta.put(db.on(branch), "workspace", secrets.token_hex(16))
        _sweep(db.on(branch))  # After a rewind, new revisions could come to lie in an open gap.
    if revision is not None or db.branch != MAIN:
        _keep_only(View(db, read_head(db).revision if revision is None else revision))
    _sweep(db.on(MAIN))
    db.execute("COMMIT")
    return read_head(db.on(MAIN)).revision


def _sweep(db: Transaction) -> None:
    while deletion.sweep(db) or collect.delete_garbage(db) or collect.vacuum(db):
        pass


def _keep_only(view: View) -> None:
    """Leave one branch, main, whose history leads to this tree through the branches above it."""
    require_kept(view.db, view.revision)
    line = [view]
    while line[0].base:
        line.insert(0, line[0].base)
    for each in line:
        deletion.rewind(each.db, each.revision)
    for each in line[1:]:
        _fold_into_main(each.db)
    for branch in branches.ids(view.db, deleted_too=True)[1:]:
        deletion.discard(view.db.on(branch))
    view.db.execute("DELETE FROM ancestry")


def _fold_into_main(db: Transaction) -> None:
    """Main's head is this branch's base. Give main the branch's history from there on."""
    main, base = db.on(MAIN), db.first_revision
    query = "SELECT DISTINCT id FROM nodes WHERE branch = @branch"
    runs = {
        node_id: versions.runs_of(db, node_id) + versions.runs_of(main, node_id)
        for (node_id,) in db.execute(query).fetchall()
    }
    # The branch's copy of a base's row says when main's own row ends.
    for table, key in ("nodes", "id"), ("entries", "parent, name"):
        copies = f"FROM {table} WHERE branch = @branch AND born = {base}"
        holes = ", ".join("?" for _ in key.split())
        main.executemany(
            f"UPDATE {table} SET died = ? WHERE branch = @branch AND died = {LIVE}"
            f" AND ({key}) = ({holes})",
            db.execute(f"SELECT died, {key} {copies}").fetchall(),
        )
        db.execute(f"DELETE {copies}")
    db.execute("DELETE FROM revisions WHERE branch = @branch AND revision = ?", (base,))
    for conflict in conflicts.between(main):
        conflicts.forget(main, conflict.id)
    for table in "snapshots", "records":
        main.execute(f"DELETE FROM {table} WHERE branch = @branch")
    for table in "nodes", "entries", "revisions", "conflicts", "snapshots", "records":
        db.execute(f"UPDATE {table} SET branch = {MAIN} WHERE branch = @branch")
    for node_id, before in runs.items():
        after = versions.runs_of(main, node_id)
        chunks.start_runs(db, node_id, after - before)
        chunks.end_runs(db, node_id, before - after)


def _claim(copy: str, target: str) -> None:
    """Give the copy its name, unless something has taken that meanwhile."""
    try:
        os.link(copy, target)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        open(target, "xb").close()
        os.replace(copy, target)


def _flush(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
