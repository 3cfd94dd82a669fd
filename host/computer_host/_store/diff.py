"""What differs between two revisions, at the cost of the rows written between them.

A directory is followed by its identity, so moving one is a single rename. A file is followed by
its name, as git does: whatever takes a file's name has modified it, and a file is renamed only
from .edit import Tree
from a name that is left free to one that was free. Times and link counts are not changes.
In a diff of one folder, what moves in from elsewhere is added, and what moves out is removed.

No file is read here. `_history/renames.py` adds the renames that only content shows.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from computer_protocol.tree import ROOT, WORKSPACE, Kind, Node, NodeId, Place, Revision

from .._common.errors import damaged
from .._common.results import FileKind
from .._common.root import WORKSPACE_DIR, is_within
from .changed import unshared
from .edit import Tree
from .transaction import Transaction
from .view import View

ChangeKind: TypeAlias = Literal["added", "modified", "removed", "renamed"]
Span: TypeAlias = tuple[Revision, Revision]  # Two revisions: before, and after.

KIND_NAMES: dict[Kind, FileKind] = {
    Kind.FILE: "file",
    Kind.DIRECTORY: "directory",
    Kind.SYMLINK: "symlink",
}
_ORDER: dict[ChangeKind, int] = {"removed": 0, "renamed": 1, "added": 2, "modified": 3}


@dataclass(frozen=True)
class Change:
    """One difference between two revisions.

    `path` is where the thing is afterwards or, if it was removed, where it was. Only a rename
    has an `old_path`. What was both renamed and modified has a change for each.
    """

    path: str
    kind: ChangeKind
    old_path: str | None = None
    file_kind: FileKind = "file"


class Version(NamedTuple):
    """A node at a path, which starts with a slash and is empty for the root."""

    path: bytes
    node: Node


class Delta(NamedTuple):
    """A change, with what was there and what is."""

    kind: ChangeKind
    old: Version | None
    new: Version | None


class Paths:
    """Spells places as paths from the root. It remembers directories, so none may move."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._directories = {ROOT: b"", WORKSPACE: WORKSPACE_DIR}

    def of(self, place: Place) -> bytes:
        return self.of_directory(place[0]) + b"/" + place[1]

    def of_directory(self, directory: NodeId) -> bytes:
        missing, above = [], directory
        while above not in self._directories:
            missing.append((above, place := self._tree.places(above)[0]))
            above = place[0]
        for each, (parent, name) in reversed(missing):
            self._directories[each] = self._directories[parent] + b"/" + name
        return self._directories[directory]


class Side:
    """The tree at one revision, and those of its rows that another revision does not share."""

    def __init__(self, db: Transaction, revision: Revision, other: Revision) -> None:
        self.view = View(db, revision)
        nodes, self.entries = unshared(db, revision, other)
        self.nodes = {node.id: node for node in nodes}
        self.path = Paths(self.view).of

    def node(self, node_id: NodeId) -> Node:
        node = self.nodes.get(node_id) or self.view.node(node_id)
        if node is None:
            raise damaged(f"node {node_id} is missing")
        return node

    def keep_within(self, top: bytes) -> set[NodeId]:
        """Drop the entries that are outside a folder, and return their nodes."""
        outside = [at for at in self.entries if not is_within(self.path(at), top)]
        return {self.entries.pop(at) for at in outside}

    def add_contents(self, crossed: set[NodeId]) -> None:
        """Count as this side's own what is in these directories, which the other has outside."""
        todo = [each for each in self.entries.values() if each in crossed]
        for directory in todo:
            for name, node_id in self.view.children(directory).items():
                if (directory, name) not in self.entries:
                    self.entries[directory, name] = node_id
                    todo.append(node_id)

    def versions(self) -> list[tuple[Place, Version]]:
        """This side's own entries, parents first."""
        found = [(at, Version(self.path(at), self.node(node))) for at, node in self.entries.items()]
        return sorted(found, key=lambda pair: pair[1].path)


def describe(differences: Iterable[Delta]) -> list[Change]:
    found = map(_change, differences)
    return sorted(found, key=lambda change: (change.path.split("/"), _ORDER[change.kind]))


def deltas(db: Transaction, before: Revision, after: Revision, top: bytes = b"") -> Iterator[Delta]:
    """The changes to the whole tree, or to the fixed directory `top`."""
    old, new = Side(db, before, after), Side(db, after, before)
    if top:
        was_outside, is_outside = old.keep_within(top), new.keep_within(top)
        old.add_contents(is_outside)
        new.add_contents(was_outside)
    arrived = dict(new.versions())
    left: dict[NodeId, list[Version]] = {}
    remade: dict[NodeId, NodeId] = {}  # A directory that is gone -> the new one that has its name.
    for (parent, name), was in old.versions():
        place = (remade.get(parent, parent), name)
        now = arrived.get(place)
        if now and _stands_in(was.node, now.node, old, new):
            remade[was.node.id] = now.node.id
            del arrived[place]
            yield from _modified(was, now)
        else:
            left.setdefault(was.node.id, []).append(was)
    for now in arrived.values():
        if sources := left.get(now.node.id):
            was = sources.pop(0)
            yield Delta("renamed", was, now)
            yield from _modified(was, now)
        else:
            yield Delta("added", None, now)
    for sources in left.values():
        yield from (Delta("removed", was, None) for was in sources)
    yield from _modified_in_place(old, new, top)


def net_deltas(db: Transaction, spans: list[Span], top: bytes = b"") -> Iterator[Delta]:
    """The net effect of some spans of revisions, without what was done between them."""
    if len(spans) == 1:
        yield from deltas(db, *spans[0], top)
        return
    # Each thing's first version and its latest, by the latest's node and name. A path would not do
    # as the key, because a directory above may move between two spans.
    present: dict[tuple[NodeId, bytes], tuple[Version | None, Version, bool]] = {}
    removed: dict[bytes, Version] = {}
    for span in spans:
        pairs: dict[tuple[Version | None, Version | None], bool] = {}
        for kind, was, now in deltas(db, *span, top):
            pairs[was, now] = kind == "renamed" or pairs.get((was, now), False)
        arrived = []
        for (was, now), renamed in pairs.items():
            first = was
            if was and (earlier := present.pop(_identity(was), None)):
                first, renamed = earlier[0], renamed or earlier[2]
            if now:
                arrived.append((first, now, renamed))
            elif first:
                removed[first.path] = first
        for first, now, renamed in arrived:
            present[_identity(now)] = first or removed.pop(now.path, None), now, renamed
    end = spans[-1][1] if spans else Revision(0)
    last = Side(db, end, end)
    for (node_id, name), (first, now, renamed) in present.items():
        named = (last.path(at) for at in last.view.places(node_id) if at[1] == name)
        if paths := [path for path in named if is_within(path, top)]:
            now = now if now.path in paths else Version(paths[0], now.node)
        if first is None:
            yield Delta("added", None, now)
            continue
        if renamed and first.path != now.path:
            yield Delta("renamed", first, now)
        yield from _modified(first, now)
    yield from (Delta("removed", was, None) for was in removed.values())


def _identity(version: Version) -> tuple[NodeId, bytes]:
    return version.node.id, version.path.rpartition(b"/")[2]


def _stands_in(was: Node, now: Node, old: Side, new: Side) -> bool:
    """Whether two nodes that had one name read as one thing."""
    if was.id == now.id or Kind.DIRECTORY not in (was.kind, now.kind):
        return True
    return was.kind is now.kind and not new.view.node(was.id) and not old.view.node(now.id)


def _modified_in_place(old: Side, new: Side, top: bytes) -> Iterator[Delta]:
    for node_id, now in new.nodes.items():
        if (was := old.nodes.get(node_id)) and differs(was, now):
            if node_id == ROOT and not top:
                yield Delta("modified", Version(b"", was), Version(b"", now))
            for at in new.view.places(node_id):
                if at not in new.entries and is_within(new.path(at), top):
                    yield Delta("modified", Version(old.path(at), was), Version(new.path(at), now))


def _modified(was: Version, now: Version) -> Iterator[Delta]:
    if differs(was.node, now.node):
        yield Delta("modified", was, now)


def access(node: Node) -> tuple[int, int, int]:
    return node.mode, node.owner, node.group


def differs(was: Node, now: Node) -> bool:
    return (was.kind, was.content, access(was)) != (now.kind, now.content, access(now))


def concerns(delta: Delta, path: bytes) -> bool:
    return any(
        is_within(each.path, path) or (delta.kind == "renamed" and is_within(path, each.path))
        for each in (delta.old, delta.new)
        if each
    )


def _change(delta: Delta) -> Change:
    subject = delta.new or delta.old
    assert subject
    old_path = _shown(delta.old) if delta.old and delta.kind == "renamed" else None
    return Change(_shown(subject), delta.kind, old_path, KIND_NAMES[subject.node.kind])


def _shown(version: Version) -> str:
    return os.fsdecode(version.path or b"/")
