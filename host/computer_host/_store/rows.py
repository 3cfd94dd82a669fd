"""Reads one branch's own rows as they stood at one revision, and notices damage to them."""

import contextlib
from typing import Any, Final, NamedTuple

from computer_protocol import limits
from computer_protocol.chunking import hash_of
from computer_protocol.content import EXTENT_BYTES, pack, size_of
from computer_protocol.errors import ProtocolError
from computer_protocol.tree import NO_NODE, Kind, Node, NodeId, Place, Revision

from .._common.errors import StoreError, damaged
from .schema import LIVE
from .transaction import Transaction

HEAD: Final = Revision(LIVE - 1)
# Left to choose, SQLite may read all of a branch's entries, to save a look-up for each match.
ENTRIES_BY_NODE: Final = "entries e INDEXED BY entries_node WHERE branch = @branch"
# Rows have no checksums, but an index repeats a row's key. So where the two differ, one is damaged.
# This gives NULL for the id of a node whose index leads to another row.
NODE_COLUMNS: Final = (
    "(SELECT id FROM nodes WHERE rowid = n.rowid"
    " AND +branch = n.branch AND +id = n.id AND +died = n.died),"
    " n.kind, n.mode, n.mtime_ns, n.size, n.content, n.links, n.uid, n.gid"
)
_IS_SOUND: Final = """EXISTS (SELECT 1 FROM entries INDEXED BY entries_node
    WHERE (branch, node, died, parent, name) = (e.branch, e.node, e.died, e.parent, e.name))"""
# An entry that seems too new for the revision ?2 is passed over only if its index agrees.
_MAY_BE_BORN: Final = """(+e.born <= ?2 OR NOT EXISTS (SELECT 1 FROM entries INDEXED BY entries_born
    WHERE (branch, born, parent, died, name) = (e.branch, e.born, e.parent, e.died, e.name)))"""
# The names in the directory ?1 at the revision ?2, with 0 for the node of a damaged one.
_ENTRIES: Final = f"""SELECT name, node * (born <= ?2 AND {_IS_SOUND}) node
    FROM entries e WHERE branch = @branch AND parent = ?1 AND {_MAY_BE_BORN}"""
_LIVE_CHILD: Final = f"{_ENTRIES} AND name = ?3 AND died = {LIVE}"
# The bound keeps the search from reading all the live entries. As `< LIVE` it would lure SQLite to
# the index of everything that has died.
_PAST_CHILD: Final = f"{_ENTRIES} AND name = ?3 AND died > ?2 AND died <= {HEAD}"
_NODE: Final = (
    f"SELECT n.born, {NODE_COLUMNS} FROM nodes n"
    " WHERE branch = @branch AND id = ? AND died > ? ORDER BY died LIMIT 1"
)
_SOUNDNESS: Final = f"SELECT {_IS_SOUND} sound FROM entries e WHERE"
_BACKWARDS: Final = "ORDER BY branch DESC, parent DESC, died DESC, name DESC LIMIT 1"
_FORWARDS: Final = "ORDER BY branch, parent, died, name LIMIT 1"
_NEIGHBOURS: Final = f"""SELECT
    ({_SOUNDNESS} (branch, parent, died, name) < (@branch, ?1, {LIVE}, ?2) {_BACKWARDS}),
    ({_SOUNDNESS} (branch, parent, died, name) > (@branch, ?1, {LIVE}, ?3) {_FORWARDS})"""
# The same for the entries that were removed after the revision ?2: all of them, and one each side.
_PAST_NEIGHBOURS: Final = f"""SELECT
    ({_SOUNDNESS} (branch, parent, died) <= (@branch, ?1, ?2) {_BACKWARDS}),
    (SELECT min(sound) FROM ({_SOUNDNESS} (branch, parent, died) > (@branch, ?1, ?2) {_FORWARDS} +
     (SELECT count(*) FROM entries
      WHERE branch = @branch AND parent = ?1 AND died > ?2 AND died < {LIVE})))"""
_VERSION: Final = (
    "(SELECT min(died) FROM nodes WHERE branch = @branch AND id = e.node AND died > ?2)"
)
_KINDS: Final = {kind.value: kind for kind in Kind}


class EntryVersion(NamedTuple):
    """A span of revisions in which a node had one name. `died` is LIVE if it still has."""

    place: Place
    born: Revision
    died: Revision


def node_from(row: Any) -> Node:
    """The node in a row that ends with NODE_COLUMNS."""
    node_id, number, mode, mtime_ns, size, content, links, owner, group = row[-9:]
    try:  # Damage can change a value's type, and these operators take only whole numbers.
        kind = _KINDS[number]
        in_range = (node_id | size | links) >= 0 and not (mode >> 12 or (owner | group) >> 32)
        sound = in_range and type(content) is bytes and type(mtime_ns) is int
    except (KeyError, TypeError):
        sound = False
    if not sound:
        raise damaged("a node's row is missing or cannot be read")
    if kind is Kind.FILE:
        if not _adds_up(content, size):
            size, content = _unreadable(content, size)
    elif size != len(content) or bool(content) != (kind is Kind.SYMLINK) or 0 in content:
        raise damaged(f"node {node_id} has the wrong content for its kind")
    return Node(node_id, kind, mode, mtime_ns, size, content, links, owner, group)


def _adds_up(content: bytes, size: int) -> bool:
    if len(content) == EXTENT_BYTES:  # As most files are.
        return int.from_bytes(content[32:]) == size
    try:
        return size_of(content) == size
    except ProtocolError:
        return False


def _unreadable(content: bytes, size: int) -> tuple[int, bytes]:
    """Stand-ins for a damaged size and extents, which name a chunk that does not exist.

    So every read of the file fails, on the host or in a sandbox, as it does for a damaged chunk,
    while the file can still be listed, replaced and removed.
    """
    with contextlib.suppress(ProtocolError):
        size = max(size, size_of(content))  # Or a read could end early, and seem to succeed.
    size = min(max(size, 1), limits.MAX_FILE_SIZE)
    whole, rest = divmod(size, limits.MAX_CHUNK)
    missing = hash_of(content)[::-1]
    sizes = [limits.MAX_CHUNK] * whole + ([rest] if rest else [])
    return size, pack((missing, each) for each in sizes)


class Rows:
    def __init__(self, db: Transaction, revision: Revision) -> None:
        self.db = db
        self.revision = revision

    def node(self, node_id: NodeId) -> Node | None:
        row = self.db.execute(_NODE, (node_id, self.revision)).fetchone()
        if row and type(row[0]) is not int:
            raise damaged(f"node {node_id} cannot be read")
        return node_from(row) if row and row[0] <= self.revision else None

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        """The id of the node with this name, or 0."""
        values = (parent, self.revision, name)
        row = self.db.execute(_LIVE_CHILD, values).fetchone()
        if row is None and self.revision != HEAD:
            row = self.db.execute(_PAST_CHILD, values).fetchone()
        if row is None:
            self._check_neighbours(parent, name, name)
        elif not row[1]:
            raise _damaged_directory(parent)
        return row[1] if row else NO_NODE

    def names_among(self, parent: NodeId, names: tuple[bytes, ...]) -> set[bytes]:
        """Those of these names that a directory has, or has had since. It checks for no damage."""
        marks = ", ".join(f"?{number}" for number, _ in enumerate(names, 3))
        query = (
            f"SELECT name FROM entries WHERE branch = @branch AND parent = ?1 AND name IN ({marks})"
        )
        both = f"{query} AND died = {LIVE} UNION ALL {query} AND died > ?2 AND died <= {HEAD}"
        return {name for (name,) in self.db.execute(both, (parent, self.revision, *names))}

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        rows = self.db.execute(f"{_ENTRIES} AND died > ?2", (parent, self.revision)).fetchall()
        if not all(node for _, node in rows):
            raise _damaged_directory(parent)
        self._check_neighbours(parent, b"", rows[-1][0] if rows else b"")
        return dict(rows)

    def count_children(self, parent: NodeId, most: int) -> int:
        """Stops counting at `most`, so a huge directory costs no more than that."""
        query = (
            "SELECT count(*) FROM (SELECT 1 FROM entries"
            " WHERE branch = @branch AND parent = ?1 AND died > ?2 AND +born <= ?2 LIMIT ?3)"
        )
        return int(self.db.execute(query, (parent, self.revision, most)).fetchone()[0])

    def page(self, parent: NodeId, after: bytes, limit: int) -> list[tuple[bytes, Node | NodeId]]:
        """The first `limit` names that sort after `after`, each with its node or else its id."""
        names = f"{_ENTRIES} AND name > ?3 AND"
        entries, version = f"{names} died = {LIVE}", str(LIVE)
        if self.revision != HEAD:
            entries, version = f"{entries} UNION ALL {names} died > ?2 AND +died < {LIVE}", _VERSION
        rows = self.db.execute(
            f"SELECT e.name, e.node, n.rowid, {NODE_COLUMNS} "
            f"FROM ({entries} ORDER BY name LIMIT ?4) e "
            f"LEFT JOIN nodes n ON n.branch = @branch AND n.id = e.node AND n.died = {version}",
            (parent, self.revision, after, limit),
        )
        found = [(row[0], node_from(row) if row[2] else row[1]) for row in rows]
        found.sort(key=lambda pair: pair[0])
        self._check_neighbours(parent, after, found[-1][0] if found else after)
        return found

    def places(self, node_id: NodeId) -> list[Place]:
        """Every (parent, name) that the node has."""
        rows = self.db.execute(
            "SELECT parent, name, EXISTS (SELECT 1 FROM entries WHERE branch = @branch"
            " AND parent = e.parent AND died = e.died AND name = e.name AND +node = ?1)"
            f" FROM {ENTRIES_BY_NODE} AND node = ?1 AND died > ?2 AND +born <= ?2",
            (node_id, self.revision),
        ).fetchall()
        if not all(row[2] for row in rows):
            raise damaged(f"the names of node {node_id} cannot be read")
        return [row[:2] for row in rows]

    def last_node(self, node_id: NodeId) -> Node | None:
        """The newest kept version of a node, even a removed one."""
        query = f"SELECT {NODE_COLUMNS} FROM nodes n WHERE branch = @branch AND id = ?"
        row = self.db.execute(f"{query} ORDER BY died DESC LIMIT 1", (node_id,)).fetchone()
        return node_from(row) if row else None

    def entry_versions(self, node_id: NodeId) -> list[EntryVersion]:
        """Every kept name of a node, in the order in which they ended."""
        query = f"SELECT parent, name, born, died FROM {ENTRIES_BY_NODE} AND node = ?"
        rows = self.db.execute(f"{query} ORDER BY died", (node_id,))
        return [EntryVersion((parent, name), born, died) for parent, name, born, died in rows]

    def alias(self, node_id: NodeId) -> NodeId:
        """The directory that this one was merged into, or 0."""
        query = "SELECT target FROM aliases WHERE branch = @branch AND id = ?"
        row = self.db.execute(query, (node_id,)).fetchone()
        return row[0] if row else NO_NODE

    def _check_neighbours(self, parent: NodeId, first: bytes, last: bytes) -> None:
        """Call after a search of the names from `first` to `last`.

        A row whose key is damaged sorts elsewhere, so a search passes it by or ends at it, and
        names would seem not to exist. It is then the row just before or after those searched.
        """
        sound = self.db.execute(_NEIGHBOURS, (parent, first, last)).fetchone()
        if self.revision != HEAD:
            sound += self.db.execute(_PAST_NEIGHBOURS, (parent, self.revision)).fetchone()
        if 0 in sound:
            raise _damaged_directory(parent)


def _damaged_directory(directory: NodeId) -> StoreError:
    return damaged(f"the names in directory {directory} cannot be read")
