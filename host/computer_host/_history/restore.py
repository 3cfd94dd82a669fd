"""Edits that bring back an earlier revision, or one path of it.

A node comes back under its old id where that is free, so replicas see ordinary changes.
"""

import errno
import os

from computer_protocol.tree import ROOT, ROOTS, Kind, Node, Place

from .._files import paths
from .._files.operations import remove_tree, touch
from .._files.paths import PathArg
from .._store import ancestry
from .._store.diff import Side, differs
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.revisions import Ref, Snapshot, resolve_anywhere
from .._store.store import Store
from .._store.view import Transaction, read_head


def restore_head(store: Store, to: Ref, path: PathArg | None, db: Transaction) -> int:
    subject = "" if path is None else f"{os.fsdecode(path)} from "
    cause = Cause("restore", f"restore {subject}{to.name if isinstance(to, Snapshot) else to}")
    revision = resolve_anywhere(db, to)
    after = store.apply(db, lambda edit: restore(db, edit, revision, path), cause)[1]
    if path is None:
        ancestry.note_restore(db, after, revision)
    return after


def restore(db: Transaction, edit: Edit, revision: int, path: PathArg | None) -> None:
    head = read_head(db).revision
    old, now = Side(db, revision, head), Side(db, head, revision)
    if path is not None and (found := paths.resolve(old.view, path, follow=False)).names:
        _PathRestore(edit, old, now).run(found, path)
    else:
        _whole_tree(edit, old, now)


def _whole_tree(edit: Edit, old: Side, now: Side) -> None:
    for place in now.entries:
        edit.unlink(*place)
    for node_id in now.nodes.keys() - old.nodes.keys():
        edit.drop(node_id)
    ids = {}
    for node in old.nodes.values():
        if node.id in now.nodes:
            _reset(edit, node)
        else:
            ids[node.id] = edit.bring_back(node)
    for (parent, name), node_id in old.entries.items():
        edit.link(ids.get(parent, parent), name, ids.get(node_id, node_id))


def _reset(edit: Edit, node: Node) -> None:
    edit.update(
        node.id, mode=node.mode, mtime_ns=node.mtime_ns, size=node.size, content=node.content
    )


class _PathRestore:
    """Nothing outside the path changes, so what has moved out of it comes back as a copy.

    Every place under the path that differs is emptied, and then filled from the old tree. The
    Edit leaves out whatever that puts back as it was.
    """

    def __init__(self, edit: Edit, old: Side, now: Side) -> None:
        self._edit, self._old, self._now = edit, old, now
        self._files: dict[int, int] = {}
        # Whether a directory is under the path, and has the same place there in both trees.
        self._unmoved = dict.fromkeys(ROOTS, False)

    def run(self, found: paths.Found, path: PathArg) -> None:
        edit = self._edit
        place = (self._parent(found, path), found.names[-1])
        wanted, present = found.node.id if found.node else 0, edit.child(*place)
        if not wanted and not present:
            raise paths.fail(errno.ENOENT, path, "No such file or directory, then or now")
        if wanted == present and edit[present].kind is Kind.DIRECTORY:
            self._unmoved[present] = True
            stale = self._stale_places()
        else:
            stale = {place: wanted}
        for each in stale:
            if edit.child(*each):
                remove_tree(edit, *each)
        self._fill(stale)
        if edit.child(*place) != present:
            touch(edit, place[0])

    def _parent(self, found: paths.Found, path: PathArg) -> int:
        """The directory that now has the path's parent's name, brought back if it is missing."""
        edit, parent = self._edit, ROOT
        for depth, name in enumerate(found.names[:-1], 1):
            child = edit.child(parent, name)
            if child and edit[child].kind is not Kind.DIRECTORY:
                blocker = paths.shown(found.names[:depth])
                raise paths.fail(errno.ENOTDIR, path, f"{blocker} is not a directory now")
            if not child:
                if found.node is None:
                    raise paths.fail(errno.ENOENT, path, "No such file or directory, then or now")
                child = edit.bring_back(self._old.node(found.directories[depth]))
                edit.link(parent, name, child)
                touch(edit, parent)
            parent = child
        return parent

    def _stale_places(self) -> dict[Place, int]:
        """Reset the unmoved directories, and say what each place that differs in them held."""
        old, now = self._old, self._now
        stale = {
            place: old.entries.get(place, 0)
            for place in old.entries | now.entries
            if old.entries.get(place) != now.entries.get(place) and self._is_unmoved(place[0])
        }
        for node_id, node in old.nodes.items():
            if node_id not in now.nodes:
                continue
            if node.kind is not Kind.DIRECTORY:
                for place in old.view.places(node_id):
                    if self._is_unmoved(place[0]):
                        stale[place] = node_id
            elif self._is_unmoved(node_id):
                _reset(self._edit, node)
        return stale

    def _is_unmoved(self, directory: int) -> bool:
        trail = []
        while directory not in self._unmoved:
            trail.append(directory)
            places = self._now.view.places(directory)
            stayed = places and places == self._old.view.places(directory)
            directory = places[0][0] if stayed else ROOT
        self._unmoved.update(dict.fromkeys(trail, self._unmoved[directory]))
        return self._unmoved[directory]

    def _fill(self, stale: dict[Place, int]) -> None:
        todo = [(place, self._old.node(node_id)) for place, node_id in stale.items() if node_id]
        for place, node in todo:
            if node.kind is Kind.DIRECTORY:
                node_id = self._edit.bring_back(node)
                todo += [((node_id, name), each) for name, each in self._old.view.listing(node.id)]
            elif not (node_id := self._files.get(node.id, 0)):
                node_id = node.id if self._can_share(node) else self._edit.bring_back(node)
                self._files[node.id] = node_id
            self._edit.link(*place, node_id)

    def _can_share(self, node: Node) -> bool:
        """Whether a file that still has other names is unchanged, and was a hard link of them."""
        current = self._edit.node(node.id)
        if current is None or differs(node, current):
            return False
        if current.links < self._now.node(node.id).links:
            return True
        names = {self._old.path(place) for place in self._old.view.places(node.id)}
        return any(self._now.path(place) in names for place in self._edit.places(node.id))
