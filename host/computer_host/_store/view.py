"""Reads a branch's tree as it stood at one revision.

Main's tree is its rows. Any other branch starts with none, and shows its parent's tree at one
revision, its base. The first time that it changes a node or a name, it copies the base's row for
that, as one that was born at the base and has just died. From then on its own rows tell the whole
story of that node or name, and the copy hides the parent's. So diffs, undo and sync read a branch's
rows just as they do main's, and only a look-up that finds none goes on to the base.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from computer_protocol.tree import NO_NODE, ROOT, Kind, Node, NodeId, Place, Revision

from .._common.errors import StoreError, damaged
from .levels import CHILDREN, NAMES, VERSIONS, Key, Levels
from .rows import ENTRIES_BY_NODE, Rows
from .rows import HEAD as HEAD
from .rows import EntryVersion as EntryVersion
from .schema import LIVE
from .transaction import MAIN
from .transaction import Transaction as Transaction


class Head(NamedTuple):
    revision: Revision
    nonce: bytes
    files: int
    bytes: int
    next_id: int


def read_head(db: Transaction) -> Head:
    row = db.execute(
        "SELECT revision, nonce, files, bytes, next_id FROM revisions"
        " WHERE branch = @branch ORDER BY revision DESC LIMIT 1"
    ).fetchone()
    if row is None and db.branch != MAIN:
        raise StoreError("the branch has been deleted")
    if row is None:
        raise damaged("it has no revisions")
    if tuple(map(type, row)) != (int, bytes, int, int, int):
        raise damaged("its newest revision cannot be read")
    return Head(*row)


class View:
    """`ref` is the revision as it was given, which may be another branch's: see `Transaction`.

    If it is `confined`, a caller's path leads nowhere but into /workspace: see `paths.resolve`.
    """

    def __init__(
        self, db: Transaction, revision: Revision = HEAD, *, confined: bool = True
    ) -> None:
        self.confined = confined
        self.ref = revision
        self.db, self.revision = db.locate(revision)
        self._own = Rows(self.db, self.revision)
        origin = self.db.origin
        self.base = View(self.db.on(origin.parent), origin.base) if origin else None
        self.alias = self._own.alias
        self._above: tuple[list[View], Levels, int] | None = None  # Bases, and the first's level.

    def _beneath(self, key: Key) -> "View":
        """The base, or the first view further up that may have rows for this."""
        if not self._above:
            line = [self]
            while line[-1].base:
                line.append(line[-1].base)
            levels = Levels([each.db for each in line[1:-1]])
            for level, view in enumerate(line[:-1]):
                view._above = line[level + 1 :], levels, level
        assert self._above
        bases, levels, level = self._above
        return bases[levels.next(level, key) - level]

    def node(self, node_id: NodeId) -> Node | None:
        node = self._own.node(node_id)
        if node or not self.base or self._own.last_node(node_id):
            return node
        return self._beneath((node_id, VERSIONS)).node(node_id)

    def having(self, nodes: list[NodeId]) -> set[NodeId]:
        """Which of these it has, for much less than asking for each."""
        if not nodes:
            return set()
        rows = self.db.execute(
            "SELECT value FROM json_each(?1) WHERE ?2 >= (SELECT born FROM nodes"
            " WHERE branch = @branch AND id = value AND died > ?2 ORDER BY died LIMIT 1)",
            (json.dumps(nodes), self.revision),
        )
        own = {node_id for (node_id,) in rows}
        if not self.base:
            return own
        rest = defaultdict(list)
        for node_id in set(nodes) - self._having_rows(nodes):
            rest[self._beneath((node_id, VERSIONS))].append(node_id)
        return own.union(*(view.having(some) for view, some in rest.items()))

    def aliased(self, nodes: list[NodeId]) -> set[NodeId]:
        """Those of these that have an `alias`."""
        rows = self.db.execute(
            "SELECT value FROM json_each(?)"
            " WHERE EXISTS (SELECT 1 FROM aliases WHERE branch = @branch AND id = value)",
            (json.dumps(nodes),),
        )
        return {node_id for (node_id,) in rows}

    def child(self, parent: NodeId, name: bytes) -> NodeId:
        """The id of the node with this name, or 0."""
        node_id = self._own.child(parent, name)
        if node_id or not self.base:
            return node_id
        node_id = self._beneath((parent, name)).child(parent, name)
        return (
            node_id if node_id and (parent, name) not in self._hidden_places(node_id) else NO_NODE
        )

    def at(self, path: bytes) -> Node | None:
        """What is at a path from the root. No link is followed."""
        node_id = ROOT
        for name in path.split(b"/")[1:]:
            node_id = node_id and self.child(node_id, name)
        return self.node(node_id) if node_id else None

    def may_have(self, parent: NodeId, names: tuple[bytes, ...]) -> set[bytes]:
        """Rules most of these names out of a directory, for much less than asking for each."""
        own = self._own.names_among(parent, names)
        return own | self._beneath((parent, CHILDREN)).may_have(parent, names) if self.base else own

    def children(self, parent: NodeId) -> dict[bytes, NodeId]:
        own = self._own.children(parent)
        if not self.base:
            return own
        hidden = self._hidden_names(parent)
        inherited = self._beneath((parent, CHILDREN)).children(parent)
        return {k: v for k, v in inherited.items() if k not in hidden} | own

    def count_children(self, parent: NodeId, most: int) -> int:
        """Stops counting at `most`, so a huge directory costs no more than that."""
        count = self._own.count_children(parent, most)
        if not self.base:
            return count
        hidden = len(self._hidden_names(parent))
        return min(most, count + self.base.count_children(parent, most + hidden) - hidden)

    def listing(self, parent: NodeId) -> list[tuple[bytes, Node]]:
        """A directory's names with their nodes, sorted by name."""
        return self.page(parent, b"", -1)

    def walk(self, path: bytes, top: Node | None) -> Iterator[tuple[bytes, Node]]:
        """A node that is known as `path`, and all that is under it, each folder before its own."""
        todo = [(path, top)] if top else []
        for above, node in todo:
            yield above, node
            if node.kind is Kind.DIRECTORY:
                prefix = above and above + b"/"
                todo += [(prefix + name, each) for name, each in self.listing(node.id)]

    def page(self, parent: NodeId, after: bytes, limit: int) -> list[tuple[bytes, Node]]:
        """Part of `listing`: the first `limit` names that sort after `after`."""
        found = self._own.page(parent, after, limit)
        if self.base:
            hidden = self._hidden_names(parent)
            view = self._beneath((parent, CHILDREN))
            inherited = view.page(parent, after, limit if limit < 0 else limit + len(hidden))
            changed = self._having_rows(ids := [node.id for _, node in inherited])
            for each in ids if view is not self.base else ():  # A child's id is above its parent's.
                if self._beneath((each, VERSIONS)).db.branch > view.db.branch:
                    changed.add(each)
            found += [(k, v.id if v.id in changed else v) for k, v in inherited if k not in hidden]
            found.sort(key=lambda pair: pair[0])
            found = found if limit < 0 else found[:limit]
        return [(k, v if isinstance(v, Node) else self._named(v)) for k, v in found]

    def places(self, node_id: NodeId) -> list[Place]:
        """Every (parent, name) that the node has."""
        places = self.places_unchecked(node_id)
        if not places and node_id != ROOT and self.node(node_id):
            raise damaged(f"the names of node {node_id} cannot be read")
        return places

    def places_unchecked(self, node_id: NodeId) -> list[Place]:
        return self._own.places(node_id) + self._inherited_places(node_id)

    def last_node(self, node_id: NodeId) -> Node | None:
        """The newest kept version of a node, even a removed one."""
        return self._own.last_node(node_id) or (self.base.node(node_id) if self.base else None)

    def entry_versions(self, node_id: NodeId) -> list[EntryVersion]:
        """Every kept name of a node, in the order in which they ended."""
        born = self.db.first_revision
        inherited = [EntryVersion(each, born, LIVE) for each in self._inherited_places(node_id)]
        return self._own.entry_versions(node_id) + inherited

    def _named(self, node_id: NodeId) -> Node:
        if (node := self.node(node_id)) is None:
            raise damaged("a node's row is missing or cannot be read")
        return node

    def _inherited_places(self, node_id: NodeId) -> list[Place]:
        if not (
            self.base and (places := self._beneath((node_id, NAMES)).places_unchecked(node_id))
        ):
            return []
        hidden = self._hidden_places(node_id)
        return [each for each in places if each not in hidden]

    def _hidden_places(self, node_id: NodeId) -> set[Place]:
        query = f"SELECT parent, name FROM {ENTRIES_BY_NODE} AND node = ? AND +born = ?"
        return set(self.db.execute(query, (node_id, self.db.first_revision)))

    def _hidden_names(self, parent: NodeId) -> set[bytes]:
        rows = self.db.execute(
            "SELECT name FROM entries INDEXED BY entries_born"
            " WHERE branch = @branch AND born = ? AND parent = ?",
            (self.db.first_revision, parent),
        )
        return {name for (name,) in rows}

    def _having_rows(self, nodes: list[NodeId]) -> set[NodeId]:
        rows = self.db.execute(
            "SELECT value FROM json_each(?)"
            " WHERE EXISTS (SELECT 1 FROM nodes WHERE branch = @branch AND id = value)",
            (json.dumps(nodes),),
        )
        return {node_id for (node_id,) in rows}
