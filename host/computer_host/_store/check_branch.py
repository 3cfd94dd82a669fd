"""Checks a branch's tree at the cost of what it has changed. Its base is checked on the parent."""

from collections.abc import Iterator

from computer_protocol.tree import ROOT, Kind, NodeId, Revision

from .._common.errors import StoreError
from .changed import Changed, check_changes
from .view import Transaction, View


def check_delta(db: Transaction, revision: Revision) -> Iterator[str]:
    try:
        yield from _problems(db, revision)
    except StoreError as error:
        yield str(error)


def _problems(db: Transaction, revision: Revision) -> Iterator[str]:
    view, base = View(db, revision), db.first_revision
    assert view.base
    old, new = Changed(db, base, revision), Changed(db, revision, base)
    nodes = {*old.node_ids(), *new.node_ids()}
    start = View(db, base)
    copies = set(old.node_ids())
    for node_id in sorted(nodes):
        copy = start.node(node_id) if node_id in copies else None
        if copy != view.base.node(node_id):
            yield f"node {node_id} did not start as its base has it"
    places = {(parent, name): node_id for parent, name, node_id in old.entries()}
    for parent, name, node_id in [*old.entries(), *new.entries()]:
        nodes.update((parent, node_id))
        if places.get((parent, name), 0) != view.base.child(parent, name):
            yield f"the entry {name!r} in directory {parent} did not start as its base has it"
    reached = {ROOT}
    for node_id in sorted(nodes):
        yield from _node_problems(view, node_id, reached)
    check_changes(db, base, revision)


def _node_problems(view: View, node_id: NodeId, reached: set[NodeId]) -> Iterator[str]:
    node, places = view.node(node_id), view.places_unchecked(node_id)
    if not (node and node.kind is Kind.DIRECTORY) and view.children(node_id):
        yield f"node {node_id} has entries, and is not a directory"
    if node is None:
        for parent, name in places:
            yield f"the entry {name!r} in directory {parent} names a missing node"
        return
    links = len(places)
    if node.kind is Kind.DIRECTORY:
        if links != (node_id != ROOT):
            yield f"directory {node_id} has {links} names"
        links = 2 + sum(each.kind is Kind.DIRECTORY for _, each in view.listing(node_id))
    if links != node.links:
        yield f"node {node_id} has a link count of {node.links}, and {links} links"
    trail = {node_id}
    while not trail & reached:
        if not places or places[0][0] in trail:
            yield f"node {node_id} cannot be reached from the root"
            return
        trail.add(places[0][0])
        places = view.places_unchecked(places[0][0])
    reached |= trail
