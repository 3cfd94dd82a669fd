"""Stored chunks. One lives for as long as a row of `uses` or `pins` names it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import starmap
from typing import Final

from computer_protocol import content as extents
from computer_protocol import limits
from computer_protocol.chunking import Chunk, expand
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import Kind, Node

from .._common.errors import StoreError, damaged
from . import bulk
from .schema import LIVE
from .transaction import Transaction

# Pins the chunks that collection has let go of, so that a large file's are deleted a few at a time.
GARBAGE: Final = 0
# A version's extents, in SQL. Only a file has any.
FILE_CONTENT: Final = f"CASE kind WHEN {int(Kind.FILE)} THEN content ELSE x'' END"
_WELL_FORMED: Final = (
    "typeof(size) = 'integer' AND typeof(data) = 'blob'"
    f" AND size BETWEEN max(length(data), 1) AND {limits.MAX_CHUNK}"
)
_GET: Final = f"SELECT size, data FROM chunks WHERE hash = ? AND {_WELL_FORMED}"
_PIN: Final = "INSERT OR REPLACE INTO pins SELECT id, ? FROM chunks WHERE hash = ?"


class MissingChunkError(StoreError):
    """New content names a chunk that is not stored, or has another size."""


def put(db: Transaction, chunks: Iterable[Chunk]) -> None:
    # Writing the same bytes again fixes a damaged copy.
    bulk.write(
        db,
        "INSERT INTO chunks (hash, size, data) VALUES {rows} ON CONFLICT (hash) "
        "DO UPDATE SET size = excluded.size, data = excluded.data "
        "WHERE (size, data) IS NOT (excluded.size, excluded.data)",
        ((chunk.hash, chunk.size, chunk.data) for chunk in chunks),
    )


def get(db: Transaction, chunk_hash: bytes) -> Chunk | None:
    row = db.execute(_GET, (chunk_hash,)).fetchone()
    return Chunk(chunk_hash, *row) if row else None


def get_many(db: Transaction, hashes: Iterable[bytes]) -> Iterator[Chunk]:
    """Those that are stored, in the order given. Their bytes are not checked, but can be sent."""
    query = (
        "SELECT column1, size, data FROM (VALUES {rows}) CROSS JOIN chunks ON hash = column1"
        f" WHERE {_WELL_FORMED}"
    )
    for cursor in bulk.execute(db, query, zip(hashes)):
        yield from starmap(Chunk, cursor)


def read(db: Transaction, chunk_hash: bytes) -> bytes:
    """A chunk's plain bytes, checked against its hash."""
    chunk = get(db, chunk_hash)
    if chunk is None:
        raise damaged(f"chunk {chunk_hash.hex()} is missing")
    try:
        return expand(chunk)
    except ProtocolError as error:
        raise damaged(str(error)) from None


def read_range(db: Transaction, layout: extents.Layout, start: int, end: int) -> bytes:
    return b"".join(
        bytes(length)
        if chunk_hash == extents.HOLE
        else read(db, chunk_hash)[offset : offset + length]
        for chunk_hash, offset, length in layout.cover(start, end)
    )


def read_node(db: Transaction, node: Node, start: int = 0, length: int | None = None) -> bytes:
    """A file's bytes or a link's target, or some of them."""
    end = node.size if length is None else min(node.size, start + length)
    if node.kind is not Kind.FILE:
        return node.content[start:end]
    return read_range(db, extents.Layout(node.content), min(start, end), end)


def pin(db: Transaction, lease: int, hashes: Iterable[bytes]) -> list[bytes]:
    """Keep these chunks for a lease. Returns those to send: the missing, and the damaged."""
    return [h for h in hashes if not (db.execute(_PIN, (lease, h)).rowcount and _is_sound(db, h))]


def stage(db: Transaction, lease: int, chunks: list[Chunk]) -> None:
    """Store chunks ahead of the commit that will use them."""
    put(db, chunks)
    db.executemany(_PIN, ((lease, chunk.hash) for chunk in chunks))


def _is_sound(db: Transaction, chunk_hash: bytes) -> bool:
    try:
        return bool(read(db, chunk_hash))
    except StoreError:
        return False


def staged(db: Transaction, lease: int) -> tuple[int, int]:
    """How many chunks a lease has pinned that no file uses, and their size in all."""
    count, size = db.execute(
        "SELECT count(*), coalesce(sum(size), 0) FROM pins CROSS JOIN chunks ON id = chunk"
        " WHERE lease = ? AND NOT EXISTS (SELECT 1 FROM uses WHERE uses.chunk = chunks.id)",
        (lease,),
    ).fetchone()
    return count, size


def unpin(db: Transaction, lease: int, most: int = -1) -> bool:
    """Let go of a lease's chunks, and delete those that nothing uses. False if it had none."""
    some = "SELECT chunk FROM pins WHERE lease = ?1 ORDER BY chunk LIMIT ?2"
    db.execute(
        f"DELETE FROM chunks WHERE id IN (SELECT chunk FROM ({some}) p WHERE"
        " NOT EXISTS (SELECT 1 FROM uses WHERE chunk = p.chunk)"
        " AND NOT EXISTS (SELECT 1 FROM pins WHERE chunk = p.chunk AND lease != ?1))",
        (lease, most),
    )
    query = f"DELETE FROM pins WHERE lease = ?1 AND chunk IN ({some})"
    return db.execute(query, (lease, most)).rowcount > 0


def use(
    db: Transaction,
    versions: Iterable[tuple[int, bytes, bytes]],
    supplied: Mapping[bytes, Chunk],
) -> None:
    """Record the chunks that each (owner, old content, new content) starts to use."""
    versions = list(versions)
    revived = _last_contents(db, [owner for owner, old, _ in versions if not old])
    wanted: list[tuple[int, bytes, int]] = []
    given: dict[bytes, Chunk] = {}  # Even one that is in use already, as its copy may be damaged.
    for owner, old, new in versions:
        old = old or revived.get(owner, b"")
        had = set(extents.extents(old)) if old else ()
        for extent in dict.fromkeys(extents.extents(new)):
            if extent not in had and extent[0] != extents.HOLE:
                wanted.append((owner, *extent))
            if chunk := supplied.get(extent[0]):
                given[chunk.hash] = chunk
    put(db, given.values())
    if not wanted:
        return
    query = (
        "INSERT INTO uses SELECT id, column1, 1 FROM (VALUES {rows})"
        " CROSS JOIN chunks WHERE hash = column2 AND size = column3"
        " ON CONFLICT (chunk, owner) DO UPDATE SET runs = runs + 1"
    )
    if bulk.write(db, query, wanted) != len(wanted):
        raise MissingChunkError("a file names a chunk that was never stored, or misstates its size")


def _last_contents(db: Transaction, nodes: list[int]) -> dict[int, bytes]:
    """The content that each of these nodes last had, if it is one that was removed before."""
    if not nodes:
        return {}
    rows = db.execute(
        f"SELECT n.id, {FILE_CONTENT} FROM json_each(?) CROSS JOIN nodes n"
        " ON n.branch = @branch AND n.id = value AND died = (SELECT max(died) FROM nodes"
        f" WHERE branch = @branch AND id = value AND died < {LIVE})",
        (json.dumps(nodes),),
    )
    return dict(rows)


def start_runs(db: Transaction, owner: int, started: Mapping[bytes, int]) -> None:
    """Record that so many more runs of a node's versions use each of these chunks."""
    db.executemany(
        "INSERT INTO uses SELECT id, ?1, ?3 FROM chunks WHERE hash = ?2"
        " ON CONFLICT (chunk, owner) DO UPDATE SET runs = runs + ?3",
        [(owner, each, count) for each, count in started.items()],
    )


def end_runs(db: Transaction, owner: int, ended: Mapping[bytes, int]) -> None:
    """Record that so many fewer runs of a node's versions use each of these chunks."""
    its = "owner = ?1 AND chunk = (SELECT id FROM chunks WHERE hash = ?2)"
    rows = [(owner, each, count) for each, count in ended.items()]
    db.executemany(
        f"INSERT OR IGNORE INTO pins SELECT chunk, {GARBAGE} FROM uses WHERE {its} AND runs <= ?3",
        rows,
    )
    db.executemany(f"DELETE FROM uses WHERE {its} AND runs <= ?3", rows)
    db.executemany(f"UPDATE uses SET runs = runs - ?3 WHERE {its}", rows)


def release(db: Transaction, owner: int, hashes: Iterable[bytes]) -> None:
    """Record that an owner no longer uses these chunks, and delete those that nothing keeps."""
    rows = [(owner, each) for each in hashes]
    db.executemany(
        "DELETE FROM uses WHERE owner = ?1 AND chunk = (SELECT id FROM chunks WHERE hash = ?2)",
        rows,
    )
    db.executemany(
        "DELETE FROM chunks WHERE hash = ?2"
        " AND NOT EXISTS (SELECT 1 FROM uses WHERE chunk = chunks.id)"
        " AND NOT EXISTS (SELECT 1 FROM pins WHERE chunk = chunks.id)",
        rows,
    )
