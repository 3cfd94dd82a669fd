"""Versions that lost a merge. Each keeps its chunks until it is resolved."""

from collections.abc import Mapping
from typing import Any

from computer_protocol.chunking import Chunk
from computer_protocol.content import chunks_of
from computer_protocol.tree import Kind, Node

from .._common.errors import RefusedError, damaged
from .._common.results import Conflict
from .._common.root import spelled
from . import chunks
from .edit import PendingConflict
from .rows import HEAD, node_from
from .transaction import Transaction

_COLUMNS = "id, path, kind, revision, size, other_path"


def record(
    db: Transaction, revision: int, lost: PendingConflict, supplied: Mapping[bytes, Chunk]
) -> None:
    version = lost.version
    query = "SELECT id, content FROM conflicts WHERE branch = @branch AND token = ?"
    row = db.execute(query, (lost.token,)).fetchone()
    conflict_id, replaced = row or (None, b"")
    conflict_id = db.execute(
        "INSERT OR REPLACE INTO conflicts VALUES (@branch, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(conflict_id, revision, lost.kind, lost.path, lost.other_path, lost.token),
            *(int(version.kind), version.mode, version.mtime_ns, version.size, version.content),
        ),
    ).lastrowid
    assert conflict_id
    if version.kind is Kind.FILE:
        try:
            chunks.use(db, [(-conflict_id, replaced, version.content)], supplied)
        except chunks.MissingChunkError:
            # Only a version with a token is new here. Any other is a stored file that is damaged,
            # which must not stop the commit that replaces it.
            if lost.token is not None:
                raise
        chunks.release(db, -conflict_id, chunks_of(replaced).keys() - chunks_of(version.content))


def between(db: Transaction, after: int = -1, until: int = HEAD) -> list[Conflict]:
    """The unresolved conflicts that arose in a span of revisions, oldest first."""
    rows = db.execute(
        f"SELECT {_COLUMNS} FROM conflicts "
        "WHERE branch = @branch AND revision > ? AND revision <= ? ORDER BY revision, id",
        (after, until),
    )
    return [_conflict(row) for row in rows]


def pending(db: Transaction, after: int = -1) -> list[PendingConflict]:
    """Those that arose after a revision, as another branch would record them."""
    rows = db.execute(
        "SELECT kind, path, other_path, 0, node_kind, mode, mtime_ns, size, content, 0"
        " FROM conflicts WHERE branch = @branch AND revision > ? ORDER BY revision, id",
        (after,),
    )
    return [PendingConflict(row[0], node_from(row[3:]), row[1], row[2]) for row in rows]


def find(db: Transaction, conflict: Conflict | int) -> tuple[Conflict, Node]:
    """An unresolved conflict as it now stands, and the version that lost."""
    number = conflict.id if isinstance(conflict, Conflict) else conflict
    if isinstance(number, bool) or not isinstance(number, int):
        raise TypeError(f"expected a Conflict or its id, not {conflict!r}")
    query = (
        f"SELECT {_COLUMNS}, node_kind, mode, mtime_ns, content FROM conflicts"
        " WHERE id = ? AND +branch = @branch"
    )
    if not 0 < number <= HEAD or not (row := db.execute(query, (number,)).fetchone()):
        raise RefusedError(f"there is no conflict {number}; it may have been resolved")
    found, (kind, mode, mtime_ns, content) = _conflict(row), row[6:]
    return found, node_from((0, kind, mode, mtime_ns, found.size, content, 0))


def forget(db: Transaction, conflict_id: int) -> None:
    _, lost = find(db, conflict_id)
    if lost.kind is Kind.FILE:
        chunks.release(db, -conflict_id, chunks_of(lost.content))
    db.execute("DELETE FROM conflicts WHERE id = ?", (conflict_id,))


def _conflict(row: Any) -> Conflict:
    number, path, kind, revision, size, other = row[:6]
    if tuple(map(type, (path, kind, revision, size, other or b""))) != (
        bytes,
        str,
        int,
        int,
        bytes,
    ):
        raise damaged(f"conflict {number} cannot be read")
    return Conflict(number, spelled(path), kind, revision, size, other and spelled(other))
