"""Divides a merged commit among its writers, so that each has a revision of its own.

A commit is the tree at one instant, and several commands may have written since the last. All the
revisions are stored in one transaction, so the head only ever moves from one instant to the next.
Each revision on the way is a sound tree too, in which some writers have had their turn and others
have not. For that, changes that depend on each other form a *group*, which is never divided:

- a node with all its names, and whatever held one of those names before;
- a removed directory with what was in it;
- a moved directory with the nearest moved one above it, as half of such moves could form a cycle;
- the files of a unit, such as a database and its journal, or a repository's refs and objects.

A group that several writers changed cannot be given to one. It goes into a further revision of the
likeliest, which names the others. A new directory ties nobody together: it just comes no later
than the first thing that is put in it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from computer_protocol import limits
from computer_protocol.tree import NO_NODE, Kind, Node, NodeId
from computer_protocol.units import main_of

from .._merge.units import Locator, Unit
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.view import Transaction, View

BETWEEN_COMMANDS = Cause("background", "changes made between commands")


class Claimed(NamedTuple):
    """Nodes, and the steps of those who changed them, the likeliest first."""

    causes: tuple[Cause, ...]
    nodes: Sequence[NodeId]


@dataclass(eq=False)
class _Share:
    cause: Cause
    others: dict[Cause, None] = field(default_factory=dict)
    nodes: list[tuple[Node | None, Node | None]] = field(default_factory=list)
    entries: list[tuple[NodeId, bytes, NodeId, NodeId]] = field(default_factory=list)

    def edit_of(self, view: View) -> Edit:
        edit = Edit(view)
        for old, new in self.nodes:
            if new and old:
                edit.assign(new.id, new)  # Links are counted below.
            elif new:
                edit.add(new)
        for parent, name, before, _ in self.entries:
            if before:
                edit.unlink(parent, name)
        for parent, name, _, after in self.entries:
            if after:
                edit.link(parent, name, after)
        for old, new in self.nodes:
            if old and not new:
                edit.drop(old.id)
        return edit


def shares(db: Transaction, edit: Edit, claims: Sequence[Claimed]) -> Iterator[tuple[Edit, Cause]]:
    """Edits that add up to `edit`. Publish each before taking the next, which builds on it."""
    if len(distinct := {claim.causes for claim in claims}) < 2:
        likeliest, *others = _in_order(distinct.pop() if distinct else [BETWEEN_COMMANDS])
        yield edit, replace(likeliest, shared_with=tuple(others))
        return
    divided = _Division(edit, Edit(View(db))).among(claims)
    for share in divided:
        part = share.edit_of(View(db))
        if share is divided[-1]:
            part.conflicts, part.aliases = edit.conflicts, edit.aliases
        others = [each for each in share.others if each != share.cause]
        yield part, replace(share.cause, shared_with=tuple(others[: limits.MAX_WRITERS]))


def pooled(claims: list[Claimed], groups: Sequence[set[NodeId]]) -> list[Claimed]:
    """Whoever changed one node of a group has a part in all, as content may have changed node."""
    more = (
        Claimed(claim.causes, sorted(group))
        for group in groups
        for claim in claims
        if not group.isdisjoint(claim.nodes)
    )
    return [*claims, *more]


class _Division:
    def __init__(self, edit: Edit, before: Edit) -> None:
        self._nodes = {_id(old, new): (old, new) for old, new in edit.changed_nodes()}
        self._entries = list(edit.changed_entries())
        self._leaders: dict[NodeId, NodeId] = {}
        for parent, _, old, new in self._entries:
            self._join(old or new, new or old)
            if self._is_removed(parent):
                self._join(parent, old)
        self._join_moves(edit, before)
        self._join_units(edit, before)

    def among(self, claims: Sequence[Claimed]) -> list[_Share]:
        writers: dict[NodeId, tuple[Cause, ...]] = {}
        for causes, nodes in claims:
            for group in map(self._group, nodes):
                if (known := writers.setdefault(group, causes)) != causes:
                    writers[group] = tuple(dict.fromkeys(known + causes))[: limits.MAX_WRITERS]
        order = list(dict.fromkeys(_in_order(claim.causes)[0] for claim in claims))
        turns = {cause: turn for turn, cause in enumerate(order[: limits.MAX_WRITERS])}
        # Each writer has two: for what is surely its own, and for what is not.
        found = [_Share(cause) for cause in turns for _ in range(2)]
        positions = {}
        for causes in dict.fromkeys(writers.values()):
            likeliest, *others = _in_order(causes)
            is_own = likeliest in turns and not others
            positions[causes] = 2 * turns.get(likeliest, len(turns) - 1) + (0 if is_own else 1)
            found[positions[causes]].others.update(dict.fromkeys(causes))
        position = {group: positions[causes] for group, causes in writers.items()}
        # What nobody claims is a directory's time, or the merge's own doing.
        last = max(position.values(), default=0)
        for group in self._hasten_directories(position, last):
            found[position[group]].others.update(dict.fromkeys(writers.get(group, ())))
        for node_id, pair in self._nodes.items():
            found[position.get(self._group(node_id), last)].nodes.append(pair)
        for entry in self._entries:
            found[position.get(self._group(entry[2] or entry[3]), last)].entries.append(entry)
        return [share for share in found[:last] if share.nodes or share.entries] + [found[last]]

    def _hasten_directories(self, position: dict[NodeId, int], last: int) -> set[NodeId]:
        """Put each new directory no later than what is in it.

        Returns the groups that this moved, and that hold something besides new directories.
        """
        needs: dict[NodeId, set[NodeId]] = defaultdict(set)
        mixed = {self._group(node_id) for node_id in self._nodes if not self._is_new(node_id)}
        for parent, _, old, new in self._entries:
            group = self._group(old or new)
            if self._is_new(parent):
                needs[group].add(self._group(parent))
            if old or not (self._is_new(new) and _is_directory(self._nodes[new][1])):
                mixed.add(group)
        moved = set()
        for start in sorted(needs, key=lambda group: position.get(group, last)):
            todo, latest = [start], position.get(start, last)
            for group in todo:
                for needed in needs.get(group, ()):
                    if position.get(needed, last) > latest:
                        position[needed] = latest
                        moved.add(needed)
                        todo.append(needed)
        return moved & mixed

    def _join_moves(self, edit: Edit, before: Edit) -> None:
        left = {old for _, _, old, _ in self._entries if old}
        moved = {new for *_, new in self._entries if new in left and _is_directory(edit[new])}
        for tree in (before, edit) if len(moved) > 1 else ():
            nearest = {each: each for each in moved}  # The moved directory at or above each, or 0.
            for directory in moved:
                trail = []
                for above, _ in tree.ancestry(directory):
                    if above in nearest:
                        break
                    trail.append(above)
                nearest.update(dict.fromkeys(trail, found := nearest.get(above, NO_NODE)))
                self._join(directory, found or directory)

    def _join_units(self, edit: Edit, before: Edit) -> None:
        touched = [((parent, name), old or new) for parent, name, old, new in self._entries]
        for old_node, node in self._nodes.values():
            if old_node and node and old_node.content != node.content:
                touched += [(place, node.id) for place in edit.places(node.id)]
        first: dict[Unit, NodeId] = {}
        trees = Locator(before), Locator(edit)
        for (parent, name), node_id in touched:
            # By name alone, as neither tree need show a unit that a revision between them would:
            # `data` is a plain file once `data-journal` has gone.
            units = [Unit((parent, main_of(name)))]
            # All of a folder, with what a merge may take apart: refs need their objects.
            units += [found[0] for tree in trees if (found := tree.folder((parent, name)))]
            for unit in units:
                self._join(first.setdefault(unit, node_id), node_id)

    def _is_new(self, node_id: NodeId) -> bool:
        return node_id in self._nodes and self._nodes[node_id][0] is None

    def _is_removed(self, node_id: NodeId) -> bool:
        return node_id in self._nodes and self._nodes[node_id][1] is None

    def _group(self, node_id: NodeId) -> NodeId:
        leaders = self._leaders
        while (leader := leaders.get(node_id, node_id)) != node_id:
            leaders[node_id] = leaders.get(leader, leader)  # So that the next search is shorter.
            node_id = leaders[node_id]
        return node_id

    def _join(self, one: NodeId, other: NodeId) -> None:
        if (one := self._group(one)) != (other := self._group(other)):
            self._leaders[other] = one


def _in_order(causes: Sequence[Cause]) -> list[Cause]:
    """A shared change goes to a foreground step if it can, where a plain undo will come upon it."""
    return sorted(dict.fromkeys(causes), key=lambda cause: cause.kind == "background")


def _id(old: Node | None, new: Node | None) -> NodeId:
    node = old or new
    assert node
    return node.id


def _is_directory(node: Node | None) -> bool:
    return node is not None and node.kind is Kind.DIRECTORY
