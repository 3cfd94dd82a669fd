"""Reads the tree as it stood at one revision."""

import sqlite3
from typing import Any, Final, NamedTuple, TypeAlias

from computer_protocol.tree import Kind, Node, Place

from .._common.errors import StoreError
from .schema import LIVE

# What `Store.read` and `Store.write` give to their work. Code outside the store only passes it on.
Transaction: TypeAlias = sqlite3.Connection

HEAD: Final = LIVE - 1
NODE_COLUMNS: Final = "n.id, n.kind, n.mode, n.mtime_ns, n.size, n.content, n.links"
_VERSION: Final = "(SELECT min(died) FROM nodes WHERE id = e.node AND died > ?2)"
_KINDS: Final = {kind.value: kind for kind in Kind}


class Head(NamedTuple):
    revision: int
    nonce: bytes
    files: int
    bytes: int
    next_id: int


class Tenure(NamedTuple):
    """A span of revisions in which a node had one name. `died` is LIVE if it still has."""

    place: Place
    born: int
    died: int


def read_head(db: sqlite3.Connection) -> Head:
    query = "SELECT revision, nonce, files, bytes, next_id FROM revisions ORDER BY 1 DESC LIMIT 1"
    if (row := db.execute(query).fetchone()) is None:
        raise StoreError("the workspace is damaged: it has no revisions")
    return Head(*row)


def node_from(row: Any) -> Node:
    """The node in a row that starts with NODE_COLUMNS."""
    return Node(row[0], _KINDS[row[1]], row[2], row[3], row[4], row[5], row[6])


class View:
    def __init__(self, db: sqlite3.Connection, revision: int = HEAD) -> None:
        self.db = db
        self.revision = revision

    def node(self, node_id: int) -> Node | None:
        row = self.db.execute(
            f"SELECT {NODE_COLUMNS}, n.born FROM nodes n WHERE id = ? AND died > ? "
            "ORDER BY died LIMIT 1",
            (node_id, self.revision),
        ).fetchone()
        return node_from(row) if row and row[7] <= self.revision else None

    def child(self, parent: int, name: bytes) -> int:
        """The id of the node with this name, or 0."""
        query = "SELECT node FROM entries WHERE parent = ?1 AND name = ?2 AND born <= ?3 AND "
        values = (parent, name, self.revision)
        row = self.db.execute(f"{query} died = {LIVE}", values).fetchone()
        if row is None and self.revision != HEAD:
            row = self.db.execute(f"{query} died > ?3 AND +died < {LIVE}", values).fetchone()
        return row[0] if row else 0

    def children(self, parent: int) -> dict[bytes, int]:
        query = "SELECT name, node FROM entries WHERE parent = ?1 AND died > ?2 AND +born <= ?2"
        return dict(self.db.execute(query, (parent, self.revision)))

    def count_children(self, parent: int, most: int) -> int:
        """Stops counting at `most`, so a huge directory costs no more than that."""
        rows = "SELECT 1 FROM entries WHERE parent = ?1 AND died > ?2 AND +born <= ?2 LIMIT ?3"
        query = f"SELECT count(*) FROM ({rows})"
        return int(self.db.execute(query, (parent, self.revision, most)).fetchone()[0])

    def listing(self, parent: int) -> list[tuple[bytes, Node]]:
        """A directory's names with their nodes, sorted by name."""
        version = LIVE if self.revision == HEAD else _VERSION
        rows = self.db.execute(
            f"SELECT {NODE_COLUMNS}, e.name FROM entries e "
            f"CROSS JOIN nodes n ON n.id = e.node AND n.died = {version} "
            "WHERE e.parent = ?1 AND e.died > ?2 AND +e.born <= ?2",
            (parent, self.revision),
        )
        return sorted(((row[7], node_from(row)) for row in rows), key=lambda pair: pair[0])

    def page(self, parent: int, after: bytes, limit: int) -> list[tuple[bytes, Node]]:
        """Part of `listing`: the first `limit` names that sort after `after`."""
        names = "SELECT name, node FROM entries WHERE parent = ?1 AND name > ?3 AND +born <= ?2"
        rows = self.db.execute(
            f"SELECT {NODE_COLUMNS}, e.name FROM ({names} AND died = {LIVE} UNION ALL "
            f"{names} AND died > ?2 AND +died < {LIVE} ORDER BY name LIMIT ?4) e "
            f"CROSS JOIN nodes n ON n.id = e.node AND n.died = {_VERSION} ORDER BY e.name",
            (parent, self.revision, after, limit),
        )
        return [(row[7], node_from(row)) for row in rows]

    def places(self, node_id: int) -> list[Place]:
        """Every (parent, name) that the node has."""
        query = "SELECT parent, name FROM entries WHERE node = ?1 AND died > ?2 AND +born <= ?2"
        return self.db.execute(query, (node_id, self.revision)).fetchall()

    def last_node(self, node_id: int) -> Node | None:
        """The newest kept version of a node, even a removed one."""
        query = f"SELECT {NODE_COLUMNS} FROM nodes n WHERE id = ? ORDER BY died DESC LIMIT 1"
        row = self.db.execute(query, (node_id,)).fetchone()
        return node_from(row) if row else None

    def tenures(self, node_id: int) -> list[Tenure]:
        """Every kept name of a node, in the order in which they ended."""
        query = "SELECT parent, name, born, died FROM entries WHERE node = ? ORDER BY died"
        rows = self.db.execute(query, (node_id,))
        return [Tenure((parent, name), born, died) for parent, name, born, died in rows]

    def alias(self, node_id: int) -> int:
        """The directory that this one was merged into, or 0."""
        row = self.db.execute("SELECT target FROM aliases WHERE id = ?", (node_id,)).fetchone()
        return row[0] if row else 0
