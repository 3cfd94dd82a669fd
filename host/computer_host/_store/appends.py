"""Stores the old versions of a growing file as what each one appended.

An append replaces a file's last chunk with a longer one, so the history of a log holds its last
64 KiB or so again for every line. Here that chunk is swapped, in a version that has been replaced,
for the extents of the version before and a small chunk of the new bytes:

    before    [A][bc]    [A][bcd]      [A][bcde]        [A][bcdef]  <- the newest
    after     [A][bc]    [A][bc][d]    [A][bc][d][e]    [A][bcdef]

The bytes of every revision stay the same. But equal bytes are recognised by equal extents, so we
leave alone what is likely to be compared or is being read: the newest version, one that a snapshot
or a lease holds, one that shares its last chunk, and a file that has grown only a few times.
"""

from contextlib import suppress

from computer_protocol.chunking import compress, hash_of
from computer_protocol.content import EXTENT_BYTES, extents, pack, size_of
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import Kind, NodeId, Revision

from .._common.errors import StoreError
from . import chunks, leases, meta
from .revisions import is_pinned
from .schema import LIVE
from .transaction import Transaction
from .versions import count_runs
from .view import read_head

_REVISIONS_AT_ONCE = 32
_SMALLEST_CHUNK = 2048
_EARLIER_VERSIONS = 8
_MOST_PIECES = 48  # Each version lists them all, so past this a whole chunk is the cheaper.

_NODES = "FROM nodes WHERE branch = @branch"
_GROWING = f"""
    SELECT id, died FROM nodes v WHERE branch = @branch AND died > ? AND died <= ? AND died < {LIVE}
    AND kind = {int(Kind.FILE)} AND size >= {_SMALLEST_CHUNK}
    AND size < (SELECT size {_NODES} AND id = v.id AND died > v.died ORDER BY died LIMIT 1)
    AND size > (SELECT size {_NODES} AND id = v.id AND died < v.died
                ORDER BY died DESC LIMIT 1 OFFSET {_EARLIER_VERSIONS - 1})
    AND NOT {is_pinned("v.born", "v.died - 1")}
    ORDER BY died"""


def is_due(db: Transaction) -> bool:
    return bool(db.execute(f"{_GROWING} LIMIT 1", _unseen(db)).fetchone())


def compact(db: Transaction) -> bool:
    """Go through the versions that the next few revisions replaced. False if there are none."""
    start, end = _unseen(db)
    if start >= end:
        return False
    query = f"SELECT min(died) {_NODES} AND died > ? AND died < {LIVE}"
    end = min(end, (db.execute(query, (start,)).fetchone()[0] or end) + _REVISIONS_AT_ONCE)
    for node_id, died in db.execute(_GROWING, (start, end)).fetchall():
        with suppress(StoreError, ProtocolError):  # A damaged version stays as it is.
            _rewrite(db, node_id, died)
    meta.put(db, "compacted", end)
    return True


def _unseen(db: Transaction) -> tuple[int, int]:
    return meta.get(db, "compacted", 0), leases.lowest_floor(db, read_head(db).revision)


def _rewrite(db: Transaction, node_id: NodeId, died: Revision) -> None:
    query = f"SELECT content {_NODES} AND id = ? AND died {{}} LIMIT 1"
    before, content, after = (
        db.execute(query.format(which), (node_id, died)).fetchone()[0]
        for which in ("< ? ORDER BY died DESC", "= ?", "> ? ORDER BY died")
    )
    if not size_of(before) < size_of(content) < size_of(after):
        return
    shared = content[:-EXTENT_BYTES]
    last, size = next(extents(content[len(shared) :]))
    pieces = list(extents(before[len(shared) :]))
    if size < _SMALLEST_CHUNK or not 0 < len(pieces) < _MOST_PIECES:
        return
    query = "SELECT sum(runs) FROM uses WHERE chunk = (SELECT id FROM chunks WHERE hash = ?)"
    if not before.startswith(shared) or db.execute(query, (last,)).fetchone()[0] != 1:
        return
    data = chunks.read(db, last)
    for piece, length in pieces:
        if hash_of(data[:length]) != piece:
            return
        data = data[length:]
    appended = compress(data, hash_of(data))
    rewritten = before + pack([(appended.hash, appended.size)])
    old, new = count_runs([before, content, after]), count_runs([before, rewritten, after])
    if last not in old - new:  # Another extent uses it too, so nothing would be saved.
        return
    chunks.put(db, [appended])
    chunks.start_runs(db, node_id, new - old)
    chunks.release(db, node_id, [last])
    chunks.end_runs(db, node_id, old - new)
    query = "UPDATE nodes SET content = ? WHERE branch = @branch AND id = ? AND died = ?"
    db.execute(query, (rewritten, node_id, died))
