"""Refuses a commit that no honest replica could have made. Being stale is never a reason."""

from collections.abc import Sequence

from computer_protocol.errors import ProtocolError
from computer_protocol.tree import (
    CONTENT,
    FIXED,
    FIXED_PLACES,
    NEW,
    STRAY,
    EntryChange,
    Kind,
    NodeChange,
    NodeId,
    check_link_target,
)

from .._store.edit import Edit
from .merge import resolve_alias

_FIXED_PLACES = frozenset(FIXED_PLACES.values())


def admit(
    edit: Edit,
    nodes: Sequence[NodeChange],
    entries: Sequence[EntryChange],
    granted: range,
    highest_used: int,
) -> None:
    """`granted` is the replica's range of ids, and `highest_used` the last of them ever stored."""
    kinds: dict[NodeId, Kind] = {}
    unnamed: set[NodeId] = set()

    def stored_kind(node_id: NodeId) -> Kind | None:
        node_id = resolve_alias(edit, node_id)
        node = edit.node(node_id) or edit.base.last_node(node_id)
        return node.kind if node else None

    def kind_of(node_id: NodeId) -> Kind:
        kind = kinds.get(node_id) or stored_kind(node_id)
        if kind is None:
            raise ProtocolError(f"the commit names node {node_id}, which does not exist")
        kinds[node_id] = kind
        return kind

    for change in nodes:
        _check_content(change)
        if change.changed & STRAY:
            continue
        if change.id in kinds:
            raise ProtocolError(f"the commit changes node {change.id} twice")
        if change.changed & NEW:
            if change.id not in granted:
                raise ProtocolError(f"node id {change.id} is outside the replica's range")
            if change.id <= highest_used and stored_kind(change.id):
                raise ProtocolError(f"node id {change.id} is already taken")
            kinds[change.id] = change.kind
            unnamed.add(change.id)
        elif kind_of(change.id) is not change.kind:
            raise ProtocolError(f"the commit changes the kind of node {change.id}")

    parents: dict[NodeId, NodeId] = {}
    if len({(entry.parent, entry.name) for entry in entries}) != len(entries):
        raise ProtocolError("the commit changes one entry twice")
    for entry in entries:
        if kind_of(entry.parent) is not Kind.DIRECTORY:
            raise ProtocolError(f"the entry {entry.name!r} is in something that is not a directory")
        if entry.old in FIXED or entry.new in FIXED or (entry.parent, entry.name) in _FIXED_PLACES:
            raise ProtocolError(
                f"the entry {entry.name!r} moves, removes or replaces a fixed directory"
            )
        if entry.new and kind_of(entry.new) is Kind.DIRECTORY:
            if entry.new in parents:
                raise ProtocolError(f"the commit gives directory {entry.new} a second name")
            parents[entry.new] = entry.parent
        unnamed.discard(entry.new)
    if unnamed:
        raise ProtocolError(f"the commit makes node {min(unnamed)} and gives it no name")
    _check_acyclic(parents)


def _check_content(change: NodeChange) -> None:
    """A file's extents are checked when they are summed, and its chunks when they are stored."""
    if change.kind is Kind.FILE:
        return
    if change.changed & (CONTENT | STRAY):
        raise ProtocolError(f"the commit writes to node {change.id}, which is not a file")
    if change.kind is Kind.SYMLINK and change.changed & NEW:
        check_link_target(change.content)
    elif change.content:
        raise ProtocolError(f"the commit gives content to node {change.id}, which takes none")


def _check_acyclic(parents: dict[NodeId, NodeId]) -> None:
    reached_from: dict[NodeId, NodeId] = {}
    for start in parents:
        node_id = start
        while node_id in parents and node_id not in reached_from:
            reached_from[node_id] = start
            node_id = parents[node_id]
        if reached_from.get(node_id) == start:
            raise ProtocolError(f"the commit puts directory {node_id} inside itself")
