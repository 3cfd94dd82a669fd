"""Fills a graft with a large restore, and publishes it.

A restore leaves nothing to decide: each node and each name becomes what it was. So any of them can
be prepared ahead, if nobody writes it meanwhile.
"""

from collections.abc import Callable, Sequence

from computer_protocol.tree import Kind, NodeId, Revision

from .._store.changed import changes_between, touched_between
from .._store.diff import Span
from .._store.edit import Edit
from .._store.graft import Graft, Timing
from .._store.publish import Cause
from .._store.store import Store
from .._store.view import Head, Transaction, View, read_head
from .large import OutdatedError, revision_for_graft


class Rewind:
    """Its one round is the head as it was when the restore began, and the revision to go back to.

    The transaction is left what others are likely to write: whatever they have since it began, and
    the directories that stay. It also gets the nodes that need new ids, with their names.
    """

    def __init__(
        self, db: Transaction, rounds: Sequence[Span], graft: Graft, count: Callable[[int], None]
    ) -> None:
        ((began, self._revision),) = rounds
        self._graft, self._head = graft, read_head(db).revision
        self._rest, self._aliased = touched_between(db, began, self._head), set[NodeId]()
        now, old = View(db), View(db, self._revision)
        changes = list(changes_between(db, self._head, self._revision))
        for changed in changes:
            for ids in graft.lacking_nodes(changed):
                self._add_nodes(db, now, old, ids)
                count(len(ids) // 2)  # Their names are the other half of the work.
        for changed in changes:
            for entries in graft.lacking_entries(changed):
                self._add_names(now, old, entries)
                count(len(entries) // 2)
        graft.seal()

    def publish(self, store: Store, db: Transaction, cause: Cause) -> Revision:
        if self._graft.is_outdated(db):
            raise OutdatedError
        rest = touched_between(db, self._head, read_head(db).revision).update(self._rest)

        def restore(edit: Edit) -> None:
            if not edit.imitate(View(db, self._revision), rest) <= self._aliased:
                raise OutdatedError  # The graft may have names in a directory that got a new id.

        def complete(before: Head, after: Head) -> Head:
            if self._graft.is_empty:
                return after
            return self._graft.write(db, revision_for_graft(db, before, after, cause), 0, ())

        return store.apply(db, restore, cause, complete=complete)[1]

    def _add_nodes(self, db: Transaction, now: View, old: View, ids: list[NodeId]) -> None:
        self._aliased |= now.aliased(ids)
        present, wanted, versions = now.having(ids), old.having(ids), []
        for node_id in ids:
            was = now.node(node_id) if node_id in present else None
            new = old.node(node_id) if node_id in wanted else None
            if was == new or node_id in self._rest.nodes:
                continue
            if node_id in self._aliased or (was and new and was.kind is Kind.DIRECTORY):
                self._rest.nodes.add(node_id)
            else:
                versions.append((was, new, Timing.OWN))
        self._graft.add_nodes(db, versions)

    def _add_names(self, now: View, old: View, entries: list[tuple[NodeId, bytes, NodeId]]) -> None:
        names = []
        for parent, name, _ in entries:
            was, new = now.child(parent, name), old.child(parent, name)
            if was == new or (parent, name) in self._rest.places:
                continue
            if parent in self._aliased or new in self._aliased:
                self._rest.places.add((parent, name))
            else:
                names.append((parent, name, was, new))
        self._graft.add_names(names)
