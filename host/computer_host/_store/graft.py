"""Rows that are made ready outside the write lock, and then added to a revision by SQLite alone.

They wait in a temporary database, so their number costs no memory. Whoever fills a graft reads one
state of the file. `is_outdated` later says whether other writers have touched the same things.
"""

import contextlib
import json
import os
import sqlite3
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from itertools import chain
from typing import Final, NamedTuple

from computer_protocol import content as extents
from computer_protocol.tree import Kind, Node, NodeId, Place, Revision
from computer_protocol.units import main_of

from . import bulk, chunks, leases
from .changed import Changed, changes_between
from .edit import Touched
from .schema import LIVE
from .view import Head, Transaction, read_head

_FIELDS: Final = "kind, mode, mtime_ns, size, links, content, uid, gid"
_TABLES: Final = f"""
    CREATE TABLE came (id INTEGER PRIMARY KEY, {_FIELDS}, timing, rank);
    CREATE TABLE went (id INTEGER PRIMARY KEY, {_FIELDS}, is_inherited);
    CREATE TABLE names (parent, name, old, new, PRIMARY KEY (parent, name)) WITHOUT ROWID;
    CREATE TABLE passed (id INTEGER PRIMARY KEY);  -- Their ids for files that keep ours.
    CREATE TABLE used (owner, hash, size);
    CREATE TABLE relied (id, died);  -- Old versions that `used` counts on, and no lease keeps.
    CREATE TABLE ranks (time INTEGER PRIMARY KEY, rank);
"""
_HAS_NODE: Final = " OR ".join(
    f"EXISTS (SELECT 1 FROM {table} WHERE id = {{0}})" for table in ("came", "went", "passed")
)
_HAS_NAME: Final = "EXISTS (SELECT 1 FROM names WHERE parent = column1 AND name = column2)"
_AT_ONCE: Final = 4096

ScratchError: Final = sqlite3.OperationalError  # As when the temporary directory is full.


class Timing(IntEnum):
    """Which time a new version gets. `RANKED` is the present, less its rank in nanoseconds."""

    OWN = 0
    PRESENT = 1
    RANKED = 2


class Swap(NamedTuple):
    """What a name holds, and what it will. If it is both, the node keeps the old id."""

    name: bytes
    old: Node | None
    new: Node | None
    timing: Timing = Timing.OWN


class Graft:
    """For the head as `db` has it. A lease keeps the history from `floor` on."""

    def __init__(self, db: Transaction, floor: Revision) -> None:
        self._own = Transaction(sqlite3.connect("", isolation_level=None, check_same_thread=False))
        self._own.connection.executescript(_TABLES)
        self._own.execute("BEGIN")
        self._span = floor, read_head(db).revision
        self._kept = _count_revisions(db, *self._span)
        query = "SELECT max(?, coalesce(max(kept_after), 0)) FROM gaps WHERE branch = @branch"
        (self._collectable,) = db.execute(query, (floor,)).fetchone()
        self._files = self._bytes = self._used = 0
        self.is_empty = True

    def close(self) -> None:
        self._own.connection.close()

    def begin(self) -> None:
        self._own.execute("SAVEPOINT part")

    def end(self, *, keep: bool) -> None:
        """Keep or drop what was added since `begin`."""
        if not keep:
            self._own.execute("ROLLBACK TO part")
        self._own.execute("RELEASE part")

    def add(self, db: Transaction, parent: NodeId, swaps: Sequence[Swap]) -> None:
        for start in range(0, len(swaps), _AT_ONCE):
            some = swaps[start : start + _AT_ONCE]
            self.add_nodes(db, [each[1:] for each in some])
            self.add_names(
                (parent, name, old.id if old else 0, (old or new).id if new else 0)
                for name, old, new, _ in some
            )

    def add_names(self, names: Iterable[tuple[NodeId, bytes, int, int]]) -> None:
        """Each is a place, with the ids that it holds and will hold, or 0."""
        bulk.write(self._own, "INSERT INTO names VALUES {rows}", names)

    def add_nodes(
        self, db: Transaction, versions: Sequence[tuple[Node | None, Node | None, Timing]]
    ) -> None:
        """Each is as in a `Swap`."""
        ids = [node.id for old, new, _ in versions if (node := old or new)]
        last = {node_id: rest for node_id, *rest in db.execute(_LAST, (json.dumps(ids),))}
        rows: dict[str, list[Sequence[object]]] = {
            table: [] for table in ("came", "went", "passed", "used", "relied")
        }
        for node_id, (old, new, timing) in zip(ids, versions, strict=True):
            died, before = last.get(node_id, (None, b""))
            if old:
                rows["went"].append((node_id, *_fields(old), died is None))
                if died is None and old.kind is Kind.FILE:  # The branch gets a copy of it.
                    rows["used"] += _started(node_id, b"", before := old.content)
            if new:
                rows["came"].append((node_id, *_fields(new), int(timing), None))
                if new.id != node_id:
                    rows["passed"].append((new.id,))
                if new.kind is Kind.FILE and new.content != before:
                    rows["used"] += _started(node_id, before, new.content)
                if died is not None and died <= self._collectable:
                    rows["relied"].append((node_id, died))
        for table, some in rows.items():
            bulk.write(self._own, f"INSERT INTO {table} VALUES {{rows}}", some)

    def lacking_nodes(self, changed: Changed) -> Iterator[list[NodeId]]:
        """Those of its nodes that are not here, a few at a time."""
        query = f"SELECT column1 FROM (VALUES {{rows}}) WHERE NOT ({_HAS_NODE.format('column1')})"
        for rows in bulk.execute(self._own, query, zip(changed.node_ids())):
            yield [node_id for (node_id,) in rows]

    def lacking_entries(self, changed: Changed) -> Iterator[list[tuple[NodeId, bytes, NodeId]]]:
        query = f"SELECT * FROM (VALUES {{rows}}) WHERE NOT {_HAS_NAME}"
        return (rows.fetchall() for rows in bulk.execute(self._own, query, changed.entries()))

    def seal(self) -> None:
        """Call once all is added."""
        own, ranked = self._own, f"timing = {Timing.RANKED:d}"
        own.execute(
            "INSERT INTO ranks SELECT mtime_ns, row_number() OVER (ORDER BY mtime_ns) - 1"
            f" FROM (SELECT DISTINCT mtime_ns FROM came WHERE {ranked})"
        )
        own.execute(
            f"UPDATE came SET rank = (SELECT rank FROM ranks WHERE time = mtime_ns) WHERE {ranked}"
        )
        own.execute("COMMIT")
        for sign, table in (1, "came"), (-1, "went"):
            query = f"SELECT count(*), coalesce(sum(size), 0) FROM {table}"
            files, size = own.execute(query).fetchone()
            self._files, self._bytes = self._files + sign * files, self._bytes + sign * size
        query = "SELECT 1 FROM names UNION ALL SELECT 1 FROM came UNION ALL SELECT 1 FROM went"
        self.is_empty = not own.execute(f"{query} LIMIT 1").fetchall()
        (self._used,) = own.execute("SELECT count(*) FROM used").fetchone()

    def rest_of(self, db: Transaction, one: Revision, other: Revision) -> Touched | None:
        """As `touched_between`, without what is here. None if that depends on what is here."""
        rest, held = Touched(set(), set()), set[NodeId]()
        for changed in changes_between(db, one, other):
            rest.nodes.update(chain.from_iterable(self.lacking_nodes(changed)))
            for parent, name, node_id in chain.from_iterable(self.lacking_entries(changed)):
                rest.places.add((parent, name))
                held.add(node_id)
        return None if self.meets(held, rest.places) else rest

    def meets(self, nodes: Iterable[NodeId], places: Iterable[Place]) -> bool:
        """Whether it has one of these, the directory that one is in, or one's database."""
        places = list(places)
        ids = zip(chain(nodes, {parent for parent, _ in places}))
        names = ((parent, each) for parent, name in places for each in {name, main_of(name)})
        found = chain.from_iterable(
            bulk.execute(self._own, f"SELECT 1 FROM (VALUES {{rows}}) WHERE {where}", rows)
            for where, rows in ((_HAS_NODE.format("column1"), ids), (_HAS_NAME, names))
        )
        return any(rows.fetchall() for rows in found)

    def is_outdated(self, db: Transaction) -> bool:
        """Call in the transaction that is to `write` it."""
        head = self._span[1]
        if _count_revisions(db, *self._span) != self._kept or leases.is_overrun(db, head):
            return True
        lost = db.execute(
            "SELECT 1 FROM graft.relied r WHERE NOT EXISTS"
            " (SELECT 1 FROM nodes WHERE branch = @branch AND id = r.id AND died = r.died) LIMIT 1"
        )
        # Also what came and went since, as that is now a node's last version.
        since = (
            "SELECT {0} FROM {1} INDEXED BY {1}_born WHERE branch = @branch AND born > ?1 UNION ALL"
            " SELECT {0} FROM {1} INDEXED BY {1}_died"
            f" WHERE branch = @branch AND died > ?1 AND died < {LIVE}"
        )
        aliases = "SELECT id FROM aliases WHERE branch = @branch AND born > ?1"
        nodes = db.execute(f"{since.format('id', 'nodes')} UNION ALL {aliases}", (head,)).fetchall()
        places = db.execute(since.format("parent, name", "entries"), (head,)).fetchall()
        return bool(lost.fetchall()) or self.meets((each for (each,) in nodes), places)

    def rank(self, time_ns: int, others: Sequence[int]) -> int:
        """For a file that is not here. `others` are the times of all such, in order."""
        query = "SELECT rank + 1 FROM ranks WHERE time <= ? ORDER BY time DESC LIMIT 1"
        row = self._own.execute(query, (time_ns,)).fetchone()
        return int(row[0] if row else 0) + bisect_left(others, time_ns)

    @contextlib.contextmanager
    def saved(self) -> Iterator[str]:
        """A file for the writer to attach, which then deletes it."""
        descriptor, path = tempfile.mkstemp(prefix="computerd-graft-")
        os.close(descriptor)
        try:
            with contextlib.closing(sqlite3.connect(path)) as copy:
                copy.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
                self._own.connection.backup(copy)
            yield path
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)

    def write(self, db: Transaction, head: Head, now_ns: int, others: Sequence[int]) -> Head:
        """Add it all to `head`, which this transaction has just made. `others` is as for `rank`."""
        values = {"revision": head.revision, "base": db.first_revision, "now": now_ns}
        db.execute("CREATE TEMP TABLE others (time INTEGER PRIMARY KEY, count)")
        db.executemany(
            "INSERT INTO others VALUES (?, ?)", ((t, n) for n, t in enumerate(others, 1))
        )
        earlier = "SELECT count FROM others WHERE time < mtime_ns ORDER BY time DESC LIMIT 1"
        rank = f"rank - coalesce(({earlier}), 0)" if others else "rank"
        time = (
            f"CASE timing WHEN {Timing.OWN:d} THEN mtime_ns"
            f" WHEN {Timing.PRESENT:d} THEN :now ELSE :now - {rank} END"
        )
        live, swapped = f"branch = @branch AND died = {LIVE}", "FROM graft.names WHERE old != new"
        # OR FAIL spares SQLite a journal for each statement, which it would keep in memory.
        for statement in (
            f"UPDATE OR FAIL nodes INDEXED BY nodes_id SET died = :revision WHERE {live}"
            " AND id IN (SELECT id FROM graft.went)",
            f"INSERT OR FAIL INTO nodes SELECT @branch, id, :base, :revision, {_FIELDS}"
            " FROM graft.went WHERE is_inherited",
            f"INSERT OR FAIL INTO nodes SELECT @branch, id, :revision, {LIVE},"
            f" {_FIELDS.replace('mtime_ns', time)} FROM graft.came",
            "UPDATE OR FAIL entries SET died = :revision WHERE (branch, parent, died, name) IN"
            f" (SELECT @branch, parent, {LIVE}, name {swapped} AND old)",
            # Where a branch had no row to end, it gets a copy of the base's.
            "INSERT OR IGNORE INTO entries SELECT @branch, parent, :revision, name, :base, old"
            f" {swapped} AND old AND @branch",
            f"INSERT OR FAIL INTO entries SELECT @branch, parent, {LIVE}, name, :revision, new"
            f" {swapped} AND new",
        ):
            db.execute(statement, values)
        db.execute("DROP TABLE others")
        counted = db.execute(
            "INSERT OR FAIL INTO uses SELECT id, owner, 1 FROM graft.used u CROSS JOIN chunks c"
            " WHERE c.hash = u.hash AND c.size = u.size"
            " ON CONFLICT (chunk, owner) DO UPDATE SET runs = runs + 1"
        )
        if counted.rowcount != self._used:
            raise chunks.MissingChunkError("a file names a chunk that is not stored")
        head = head._replace(files=head.files + self._files, bytes=head.bytes + self._bytes)
        db.execute(
            "UPDATE revisions SET files = ?, bytes = ? WHERE branch = @branch AND revision = ?",
            (head.files, head.bytes, head.revision),
        )
        return head


_LAST: Final = (
    f"SELECT n.id, died, {chunks.FILE_CONTENT} FROM json_each(?) CROSS JOIN nodes n"
    " ON n.branch = @branch AND n.id = value"
    " AND died = (SELECT max(died) FROM nodes WHERE branch = @branch AND id = value)"
)


def _fields(n: Node) -> tuple[int | bytes, ...]:
    return int(n.kind), n.mode, n.mtime_ns, n.size, n.links, n.content, n.owner, n.group


def _started(owner: NodeId, old: bytes, new: bytes) -> list[tuple[NodeId, bytes, int]]:
    """The chunks that a node's new version starts a run of."""
    had = extents.chunks_of(old)
    return [(owner, *each) for each in extents.chunks_of(new).items() if each[0] not in had]


def _count_revisions(db: Transaction, first: Revision, last: Revision) -> int:
    query = "SELECT count(*) FROM revisions WHERE branch = @branch AND revision BETWEEN ? AND ?"
    return int(db.execute(query, (first, last)).fetchone()[0])
