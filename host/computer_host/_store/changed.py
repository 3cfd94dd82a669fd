"""What changed between two revisions, read at the cost of the rows written between them."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from computer_protocol.tree import Kind, Node, NodeId, Place, Revision

from .._common.errors import damaged
from .edit import Touched
from .rows import NODE_COLUMNS, node_from
from .schema import LIVE
from .transaction import is_qualified
from .view import Transaction, View


class Changed:
    """The rows that are true at `revision` and not at `other`, which may be earlier or later.

    So `Changed(db, new, old)` is what was written since `old`, and `Changed(db, old, new)` is
    what that replaced or removed. A row that came and went in between is in neither.
    """

    def __init__(self, db: Transaction, revision: Revision, other: Revision) -> None:
        self._db = db
        self._revisions = revision, other
        # A `+` keeps SQLite from choosing that column's index, which would span all of history.
        self._where = "n.branch = @branch AND " + (
            "n.born > ?2 AND n.born <= ?1 AND +n.died > ?1"
            if revision > other
            else f"n.died > ?1 AND n.died <= ?2 AND n.died < {LIVE} AND +n.born <= ?1"
        )

    def entries(self) -> Iterator[tuple[NodeId, bytes, NodeId]]:
        """(parent, name, node id)"""
        query = f"SELECT parent, name, node FROM entries n WHERE {self._where}"
        return self._db.execute(query, self._revisions)

    def entries_lost_by(self, revision: Revision) -> Iterator[tuple[NodeId, bytes, NodeId]]:
        query = f"SELECT parent, name, node FROM entries n WHERE {self._where} AND +died <= ?3"
        return self._db.execute(query, (*self._revisions, revision))

    def parents(self) -> Iterator[NodeId]:
        query = f"SELECT DISTINCT +parent FROM entries n WHERE {self._where}"
        return (row[0] for row in self._db.execute(query, self._revisions))

    def count_nodes(self, most: int) -> int:
        query = f"SELECT count(*) FROM (SELECT 1 FROM nodes n WHERE {self._where} LIMIT ?3)"
        return int(self._db.execute(query, (*self._revisions, most)).fetchone()[0])

    def node_ids(self) -> Iterator[NodeId]:
        query = f"SELECT id FROM nodes n WHERE {self._where}"
        return (row[0] for row in self._db.execute(query, self._revisions))

    def nodes(self) -> Iterator[Node]:
        query = f"SELECT {NODE_COLUMNS} FROM nodes n WHERE {self._where}"
        return map(node_from, self._db.execute(query, self._revisions))

    def nodes_in(self, directories: set[NodeId], also: set[NodeId]) -> Iterator[Node]:
        """The nodes that are one of these directories, have a name in one, or are in `also`."""
        rows = self._db.execute(
            f"SELECT e.parent, {NODE_COLUMNS} FROM nodes n LEFT JOIN entries e ON"
            " e.branch = @branch AND e.node = n.id AND e.died > ?1 AND +e.born <= ?1"
            f" WHERE {self._where}",
            self._revisions,
        )
        view = View(self._db, self._revisions[0])
        for row in rows:
            is_wanted = row[0] in directories or row[1] in directories or row[1] in also
            if view.base and not is_wanted:  # It may have its name from the base.
                is_wanted = any(parent in directories for parent, _ in view.places(row[1]))
            if is_wanted:
                yield node_from(row)


def touched_between(db: Transaction, one: Revision, other: Revision) -> Touched:
    """Every node and name that may differ between two revisions, of any two branches."""
    nodes: set[NodeId] = set()
    places: set[Place] = set()
    for changed in changes_between(db, one, other):
        nodes.update(changed.node_ids())
        places.update((parent, name) for parent, name, _ in changed.entries())
    return Touched(nodes, places)


def changes_between(db: Transaction, one: Revision, other: Revision) -> Iterator[Changed]:
    """The rows that set two revisions apart: for each branch, one's and then the other's."""
    lines = _line(View(db, one)), _line(View(db, other))
    for branch in lines[0].keys() | lines[1].keys():
        ends = [line.get(branch, db.on(branch).first_revision) for line in lines]
        if ends[0] != ends[1]:
            yield from (Changed(db.on(branch), *pair) for pair in (ends, ends[::-1]))


def count_between(db: Transaction, one: Revision, other: Revision, most: int = -1) -> int:
    """About how many nodes differ between two revisions. It may stop counting at `most`."""
    counts = [each.count_nodes(most) for each in changes_between(db, one, other)]
    return sum(map(max, counts[::2], counts[1::2]))


def totals(db: Transaction, revision: Revision) -> tuple[int, int]:
    """How many files and bytes a revision has."""
    db, revision = db.locate(revision)
    query = "SELECT files, bytes FROM revisions WHERE branch = @branch AND revision = ?"
    return db.execute(query, (revision,)).fetchone() or (0, 0)


def writes_more_than(db: Transaction, before: Revision, after: Revision, most: int) -> bool:
    """Whether more than `most` nodes came, or went, between two of a branch's revisions."""
    sides = Changed(db, after, before), Changed(db, before, after)
    return any(side.count_nodes(most + 1) > most for side in sides)


def _line(view: View) -> dict[int, Revision]:
    """The revision of each branch whose rows are part of a tree."""
    return {view.db.branch: view.revision} | (_line(view.base) if view.base else {})


def unshared(
    db: Transaction, revision: Revision, other: Revision
) -> tuple[list[Node], dict[Place, NodeId]]:
    """The nodes and entries that one revision has and another has not, of any two branches."""
    if not (is_qualified(revision) or is_qualified(other)):
        own = Changed(db, revision, other)
        return list(own.nodes()), {(parent, name): node for parent, name, node in own.entries()}
    here, there = View(db, revision), View(db, other)
    nodes, places = touched_between(db, revision, other)
    return (
        [node for each in sorted(nodes) if (node := here.node(each)) and node != there.node(each)],
        {at: n for at in sorted(places) if (n := here.child(*at)) and n != there.child(*at)},
    )


def check_changes(db: Transaction, before: Revision, after: Revision) -> None:
    """Raise unless the rows that differ between two revisions account for each other.

    Damage to an index can hide a row, and so a change. Totals and link counts then do not add up.
    """
    files = size = 0
    names: Counter[int] = Counter()
    for sign, revision, other in (-1, before, after), (1, after, before):
        view = View(db, revision)
        all_files, all_bytes = totals(db, revision)
        files, size = files - sign * all_files, size - sign * all_bytes
        (nodes, entries), places = unshared(db, revision, other), cache(view.places)
        for node in nodes:
            files, size = files + sign, size + sign * node.size
            names[node.id] -= sign * (1 if node.kind is Kind.DIRECTORY else node.links)
        for place, node_id in entries.items():
            if place in places(node_id):
                names[node_id] += sign
    if files or size or any(names.values()):
        span = " to ".join(str(db.locate(each)[1]) for each in (before, after))
        raise damaged(f"the changes from revision {span} do not add up")
