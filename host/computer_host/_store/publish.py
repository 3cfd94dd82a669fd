"""The one write path: an Edit becomes the next revision."""

import json
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from computer_protocol.chunking import Chunk
from computer_protocol.tree import Kind, Node, NodeId, Revision

from . import bulk, chunks, conflicts
from .edit import Edit
from .schema import LIVE
from .transaction import Transaction
from .versions import count_runs
from .view import Head, read_head

_LONGEST_SUMMARY = 2000


@dataclass(frozen=True)
class Cause:
    """What made a revision. Revisions that share a `step` read as one in the log.

    `shared_with` are the other writers who changed the same files, or may have.
    """

    kind: Literal["write", "command", "background", "restore", "resolve", "undo", "merge"]
    summary: str
    step: str | None = None
    shared_with: "tuple[Cause, ...]" = ()


def publish(db: Transaction, edit: Edit, cause: Cause, supplied: Mapping[bytes, Chunk]) -> Head:
    """Store an edit of the head, unless it changes nothing, and return the head after it.

    Chunks that the edit needs are stored already, or are in `supplied`.
    """
    head = read_head(db)
    nodes = list(edit.changed_nodes())
    entries = list(edit.changed_entries())
    if not (nodes or entries or edit.conflicts or edit.aliases):
        return head
    revision = Revision(head.revision + 1)
    _write_nodes(db, revision, nodes, supplied)
    _write_entries(db, revision, entries)
    for conflict in edit.conflicts:
        conflicts.record(db, revision, conflict, supplied)
    db.executemany(
        "INSERT OR REPLACE INTO aliases VALUES (@branch, ?, ?, ?)",
        ((loser, winner, revision) for loser, winner in edit.aliases.items()),
    )
    files, size = head.files, head.bytes
    for before, after in nodes:
        files += (after is not None) - (before is not None)
        size += (after.size if after else 0) - (before.size if before else 0)
    return add_revision(
        db, Head(revision, b"", files, size, max(head.next_id, edit.next_id)), cause
    )


def add_revision(db: Transaction, totals: Head, cause: Cause) -> Head:
    new = totals._replace(nonce=os.urandom(8))
    others = [(each.kind, _stored(each.summary), each.step) for each in cause.shared_with]
    db.execute(
        "INSERT INTO revisions (branch, revision, nonce, files, bytes, next_id,"
        " time_ns, kind, summary, step, shared_with)"
        " VALUES (@branch, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *new,
            time.time_ns(),
            cause.kind,
            _stored(cause.summary),
            cause.step,
            json.dumps(others) if others else None,
        ),
    )
    return new


def _stored(summary: str) -> str:
    return summary[:_LONGEST_SUMMARY].encode(errors="backslashreplace").decode()


def record_exit(db: Transaction, step: str, since: Revision, exit_code: int) -> None:
    """Note a command's exit code on the revisions that it made after `since`."""
    query = (
        "UPDATE revisions SET exit_code = ? WHERE branch = @branch AND revision > ? AND step = ?"
    )
    db.execute(query, (exit_code, since, step))


def _write_nodes(
    db: Transaction,
    revision: Revision,
    nodes: list[tuple[Node | None, Node | None]],
    supplied: Mapping[bytes, Chunk],
) -> None:
    db.executemany(
        f"UPDATE nodes SET died = ? WHERE branch = @branch AND id = ? AND died = {LIVE}",
        ((revision, before.id) for before, _ in nodes if before),
    )
    if db.origin:
        _copy_inherited(db, revision, [before for before, _ in nodes if before])
    rows = (_row(db, after, revision, LIVE) for _, after in nodes if after)
    bulk.write(db, "INSERT INTO nodes VALUES {rows}", rows)
    versions = (
        (after.id, before.content if before else b"", after.content)
        for before, after in nodes
        if after and after.kind is Kind.FILE
        if supplied or not (before and before.content == after.content)
    )
    chunks.use(db, versions, supplied)


def _copy_inherited(db: Transaction, revision: Revision, replaced: list[Node]) -> None:
    """Give a branch a row for each of these versions that is its base's: see view.py."""
    base = db.first_revision
    rows = (_row(db, node, base, revision) for node in replaced)
    if bulk.write(db, "INSERT OR IGNORE INTO nodes VALUES {rows}", rows):
        copies = db.execute(
            f"SELECT id, {chunks.FILE_CONTENT} FROM nodes"
            f" WHERE branch = @branch AND died >= ? AND died < {LIVE} AND +born = ?",
            (revision, base),
        )
        for node_id, content in copies.fetchall():
            chunks.start_runs(db, node_id, count_runs([content]))


def _row(db: Transaction, n: Node, born: Revision, died: Revision) -> tuple[int | bytes, ...]:
    return (
        db.branch, n.id, born, died,
        int(n.kind), n.mode, n.mtime_ns, n.size, n.links, n.content, n.owner, n.group,
    )  # fmt: skip


def _write_entries(
    db: Transaction, revision: Revision, entries: list[tuple[NodeId, bytes, NodeId, NodeId]]
) -> None:
    db.executemany(
        "UPDATE entries SET died = ?"
        f" WHERE branch = @branch AND parent = ? AND died = {LIVE} AND name = ?",
        ((revision, parent, name) for parent, name, before, _ in entries if before),
    )
    if db.origin:  # Where the branch had no row to end, it gets a copy of the base's.
        base = db.origin.base
        rows = ((db.branch, at, revision, name, base, old) for at, name, old, _ in entries if old)
        bulk.write(db, "INSERT OR IGNORE INTO entries VALUES {rows}", rows)
    rows = ((db.branch, at, LIVE, name, revision, new) for at, name, _, new in entries if new)
    bulk.write(db, "INSERT INTO entries VALUES {rows}", rows)
