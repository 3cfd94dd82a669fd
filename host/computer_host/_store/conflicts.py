"""Versions that lost a merge. Each keeps its chunks until it is resolved.

A conflict's row holds the version that lost. Its other versions are rows of `conflict_parts`: the
base that both sides started from or, where many files lost as one, each of those members.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, Final

from computer_protocol.chunking import Chunk
from computer_protocol.content import chunks_of, digest
from computer_protocol.tree import Kind, Node, NodeId, Revision

from .._common.errors import RefusedError, damaged
from .._common.results import Conflict
from .._common.root import spelled
from . import chunks
from .edit import PendingConflict
from .rows import HEAD, NODE_COLUMNS, node_from
from .transaction import Transaction
from .view import View

# Conflicts and their parts both own chunks by their ids, so those of parts start far above.
_FIRST_PART: Final = 1 << 48
_MOST_SEARCHED: Final = 100
_ITS_PARTS = "FROM conflict_parts p WHERE conflict = c.id"
_COLUMNS = f"""id, path, kind, revision,
    coalesce((SELECT sum(p.size) {_ITS_PARTS} AND suffix NOT NULL), size), other_path,
    (SELECT p.size {_ITS_PARTS} AND suffix IS NULL)"""
_FIELDS = "node_kind, mode, mtime_ns, size, content, uid, gid"
_VERSION = "0, node_kind, mode, mtime_ns, size, content, 0, uid, gid"


def record(
    db: Transaction, revision: Revision, lost: PendingConflict, supplied: Mapping[bytes, Chunk]
) -> None:
    """Call once the revision's nodes and entries are written."""
    version = lost.version
    query = "SELECT id, content FROM conflicts WHERE branch = @branch AND token IN (?, ?)"
    earlier = db.execute(f"{query} ORDER BY id", (lost.token, lost.replaces)).fetchall()
    for twin, _ in earlier[1:]:
        forget(db, twin)
    conflict_id, replaced = earlier[0] if earlier else (None, b"")
    holder = View(db).at(lost.path)
    conflict_id = db.execute(
        "INSERT OR REPLACE INTO conflicts (branch, id, revision, kind, path, other_path, token,"
        f" {_FIELDS}, node) VALUES (@branch, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(conflict_id, revision, lost.kind, lost.path, lost.other_path, lost.token),
            *_fields(version),
            holder.id if holder else 0,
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
    old_parts = _part_ids(db, conflict_id)
    if lost.base:
        _add_part(db, conflict_id, None, lost.base, supplied)
    for suffix, member in lost.members.items():
        _add_part(db, conflict_id, suffix, member, supplied)
    _drop_parts(db, old_parts)  # Last, as the new ones may need their chunks.


def between(
    db: Transaction, after: Revision = Revision(-1), until: Revision = HEAD
) -> list[Conflict]:
    """The unresolved conflicts that arose in a span of revisions, oldest first."""
    rows = db.execute(
        f"SELECT {_COLUMNS} FROM conflicts c "
        "WHERE branch = @branch AND revision > ? AND revision <= ? ORDER BY revision, id",
        (after, until),
    )
    return [_conflict(row) for row in rows]


def pending(db: Transaction, after: Revision = Revision(-1)) -> list[PendingConflict]:
    """Those that arose after a revision, as another branch would record them."""
    rows = db.execute(
        f"SELECT id, kind, path, other_path, {_VERSION}"
        " FROM conflicts WHERE branch = @branch AND revision > ? ORDER BY revision, id",
        (after,),
    )
    return [
        PendingConflict(
            kind,
            node_from(version),
            path,
            other_path,
            base=base_of(db, number),
            members=members_of(db, number),
        )
        for number, kind, path, other_path, *version in rows.fetchall()
    ]


def find(db: Transaction, conflict: Conflict | int) -> tuple[Conflict, Node]:
    """An unresolved conflict as it now stands, and the version that lost."""
    number = conflict.id if isinstance(conflict, Conflict) else conflict
    if isinstance(number, bool) or not isinstance(number, int):
        raise TypeError(f"expected a Conflict or its id, not {conflict!r}")
    query = f"SELECT {_COLUMNS}, {_VERSION} FROM conflicts c WHERE id = ? AND +branch = @branch"
    if not 0 < number <= HEAD or not (row := db.execute(query, (number,)).fetchone()):
        raise RefusedError(f"there is no conflict {number}; it may have been resolved")
    return _conflict(row), node_from(row)


def base_of(db: Transaction, conflict_id: int) -> Node | None:
    """The version that both sides started from, if there was one and it is known."""
    query = f"SELECT {_VERSION} FROM conflict_parts WHERE conflict = ? AND suffix IS NULL"
    row = db.execute(query, (conflict_id,)).fetchone()
    return node_from(row) if row else None


def version_with(db: Transaction, node_id: NodeId, wanted: bytes) -> Node | None:
    """The recent version of a node whose content has this digest, if it is kept."""
    rows = db.execute(
        f"SELECT {NODE_COLUMNS} FROM nodes n WHERE branch = @branch AND id = ?"
        f" ORDER BY died DESC LIMIT {_MOST_SEARCHED}",
        (node_id,),
    )
    with contextlib.closing(rows):
        return next((node for node in map(node_from, rows) if digest(node.content) == wanted), None)


def members_of(db: Transaction, conflict_id: int) -> dict[bytes, Node | None]:
    """See `PendingConflict.members`."""
    query = f"SELECT suffix, {_VERSION} FROM conflict_parts WHERE conflict = ? AND suffix NOT NULL"
    rows = db.execute(f"{query} ORDER BY suffix", (conflict_id,))
    return {row[0]: node_from(row) if row[2] else None for row in rows}


def node_of(db: Transaction, conflict_id: int) -> NodeId:
    """What stood at a conflict's path when it arose, or 0."""
    (node_id,) = db.execute("SELECT node FROM conflicts WHERE id = ?", (conflict_id,)).fetchone()
    return NodeId(node_id)


def forget(db: Transaction, conflict_id: int) -> None:
    _, lost = find(db, conflict_id)
    if lost.kind is Kind.FILE:
        chunks.release(db, -conflict_id, chunks_of(lost.content))
    _drop_parts(db, _part_ids(db, conflict_id))
    db.execute("DELETE FROM conflicts WHERE id = ?", (conflict_id,))


def _fields(node: Node | None) -> tuple[int | bytes, ...]:
    if node is None:
        return 0, 0, 0, 0, b"", 0, 0
    return int(node.kind), node.mode, node.mtime_ns, node.size, node.content, node.owner, node.group


def _add_part(
    db: Transaction,
    conflict_id: int,
    suffix: bytes | None,
    version: Node | None,
    supplied: Mapping[bytes, Chunk],
) -> None:
    next_id = f"SELECT coalesce(max(id) + 1, {_FIRST_PART}) FROM conflict_parts"
    part = db.execute(
        f"INSERT INTO conflict_parts VALUES (({next_id}), ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (conflict_id, suffix, *_fields(version)),
    ).lastrowid
    assert part
    if version and version.kind is Kind.FILE:
        try:
            chunks.use(db, [(-part, b"", version.content)], supplied)
        except chunks.MissingChunkError:
            # The stored file is damaged. A base is only a help, and a member must not go unseen.
            if suffix is None:
                _drop_parts(db, [part])


def _part_ids(db: Transaction, conflict_id: int) -> list[int]:
    rows = db.execute("SELECT id FROM conflict_parts WHERE conflict = ?", (conflict_id,))
    return [part for (part,) in rows]


def _drop_parts(db: Transaction, parts: list[int]) -> None:
    for part in parts:
        query = "SELECT node_kind, content FROM conflict_parts WHERE id = ?"
        kind, content = db.execute(query, (part,)).fetchone()
        if kind == Kind.FILE:
            chunks.release(db, -part, chunks_of(content))
        db.execute("DELETE FROM conflict_parts WHERE id = ?", (part,))


def _conflict(row: Any) -> Conflict:
    number, path, kind, revision, size, other, base_size = row[:7]
    types = tuple(map(type, (path, kind, revision, size, other or b"", base_size or 0)))
    if types != (bytes, str, int, int, bytes, int):
        raise damaged(f"conflict {number} cannot be read")
    if kind == "system":  # It has no other path, so that column holds its reason.
        return Conflict(
            number, "/", "system", revision, size, reason=other.decode(errors="replace")
        )
    other_path = other and spelled(other)
    return Conflict(number, spelled(path), kind, revision, size, other_path, base_size)
