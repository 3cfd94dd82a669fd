"""What changed between two revisions, read at the cost of the rows written between them."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from computer_protocol.tree import Kind, Node

from .._common.errors import damaged
from .schema import LIVE
from .view import NODE_COLUMNS, Transaction, View, node_from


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


def check_changes(db: Transaction, before: int, after: int) -> None:
    """Raise unless the rows that differ between two revisions account for each other.

    Damage to an index can hide a row, and so a change. Totals and link counts then do not add up.
    """
    files = size = 0
    names: Counter[int] = Counter()
    for sign, revision, other in (-1, before, after), (1, after, before):
        query = "SELECT files, bytes FROM revisions WHERE revision = ?"
        all_files, all_bytes = db.execute(query, (revision,)).fetchone() or (0, 0)
        files, size = files - sign * all_files, size - sign * all_bytes
        changed, places = Changed(db, revision, other), cache(View(db, revision).places)
        for node in changed.nodes():
            files, size = files + sign, size + sign * node.size
            names[node.id] -= sign * (1 if node.kind is Kind.DIRECTORY else node.links)
        for parent, name, node_id in changed.entries():
            names[node_id] += sign * ((parent, name) in places(node_id))
    if files or size or any(names.values()):
        raise damaged(f"the changes from revision {before} to {after} do not add up")
