"""What changed between two revisions, read at the cost of the rows written between them."""

from collections.abc import Iterator

from computer_protocol.tree import Node

from .schema import LIVE
from .view import NODE_COLUMNS, Transaction, node_from


class Changed:
    """The rows that are true at `revision` and not at `other`, which may be earlier or later.

    So `Changed(db, new, old)` is what was written since `old`, and `Changed(db, old, new)` is
    what that replaced or removed. A row that came and went in between is in neither.
    """

    def __init__(self, db: Transaction, revision: int, other: int) -> None:
        self._db = db
        self._revisions = revision, other
        # A `+` keeps SQLite from choosing that column's index, which would span all of history.
        self._where = (
            "n.born > ?2 AND n.born <= ?1 AND +n.died > ?1"
            if revision > other
            else f"n.died > ?1 AND n.died <= ?2 AND n.died < {LIVE} AND +n.born <= ?1"
        )

    def entries(self) -> Iterator[tuple[int, bytes, int]]:
        """(parent, name, node id)"""
        query = f"SELECT parent, name, node FROM entries n WHERE {self._where}"
        return self._db.execute(query, self._revisions)

    def node_ids(self) -> Iterator[int]:
        query = f"SELECT id FROM nodes n WHERE {self._where}"
        return (row[0] for row in self._db.execute(query, self._revisions))

    def nodes(self) -> Iterator[Node]:
        query = f"SELECT {NODE_COLUMNS} FROM nodes n WHERE {self._where}"
        return map(node_from, self._db.execute(query, self._revisions))

    def nodes_in(self, directories: set[int], also: set[int]) -> Iterator[Node]:
        """The nodes that are one of these directories, have a name in one, or are in `also`."""
        rows = self._db.execute(
            f"SELECT {NODE_COLUMNS}, e.parent FROM nodes n LEFT JOIN entries e "
            f"ON e.node = n.id AND e.died > ?1 AND +e.born <= ?1 WHERE {self._where}",
            self._revisions,
        )
        for row in rows:
            if row[7] in directories or row[0] in directories or row[0] in also:
                yield node_from(row)
