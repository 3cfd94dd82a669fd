"""Edits that bring back an earlier revision, or one path of it.

A node comes back under its old id where that is free, so replicas see ordinary changes.
A whole revision comes back with its times, as its builds come with it. One path cannot.
"""

import errno
import os
import time

from computer_protocol import units as rule
from computer_protocol.tree import NO_NODE, ROOT, Kind, Node, NodeId, Place, Revision

from .._common.root import WORKSPACE_DIR, is_within
from .._files import paths
from .._files.operations import new_directory, remove_tree, touch
from .._files.paths import PathArg, joined
from .._merge import times, units
from .._merge.units import TOP, Locator, Unit
from .._store import ancestry, checkouts
from .._store.changed import touched_between
from .._store.diff import Paths, Side, differs
from .._store.edit import Edit
from .._store.publish import Cause
from .._store.revisions import Ref, Snapshot, require_kept, resolve_anywhere
from .._store.store import Store
from .._store.view import Transaction, View, read_head
from . import large
from .guard import NOTHING_RUNNING, Guard
from .renames import source_files
from .rewind import Rewind
from .system_changes import check_separable, subject


def restore_head(
    store: Store,
    to: Ref,
    path: PathArg | None,
    db: Transaction,
    *,
    into: PathArg | None = None,
    guard: Guard = NOTHING_RUNNING,
    may_pause: bool = False,
) -> Revision:
    """With `into`, what was at `path` is put there: that is the name which it has now.

    With `may_pause`, the caller is `large.write`.
    """
    if path is not None and not subject(db, path):
        path = None
    named = "" if path is None else f"{os.fsdecode(path)} from "
    cause = Cause("restore", f"restore {named}{to.name if isinstance(to, Snapshot) else to}")
    revision = resolve_anywhere(db, to)

    def work(rewind: Rewind | None, db: Transaction) -> Revision:
        before = read_head(db).revision
        require_kept(db, revision)  # Others may have collected it during a pause.
        if rewind:
            after = rewind.publish(store, db, cause)
        else:
            after = store.apply(db, lambda edit: restore(db, edit, revision, path, into), cause)[1]
        guard.check_unused(db, before, after)
        if path is None:
            ancestry.note_restore(db, after, revision)
        checkouts.note_restore(db, before, revision)
        return after

    rounds = [(read_head(db).revision, revision)]
    if may_pause and path is None and large.is_large(db, rounds):
        raise large.TooLargeError(rounds, Rewind, work)
    return work(None, db)


def restore(
    db: Transaction,
    edit: Edit,
    revision: Revision,
    path: PathArg | None,
    into: PathArg | None = None,
) -> None:
    head = read_head(db).revision
    if path is None:
        edit.imitate(View(db, revision), touched_between(db, head, revision))
        return
    old, now = Side(db, revision, head), Side(db, head, revision)
    if not is_within(whole_path := subject(db, path), WORKSPACE_DIR):
        check_separable(db, revision, head, whole_path)
        old.view.confined = edit.confined = False
    found = paths.resolve(old.view, path, follow=False)
    target = found.names if into is None else paths.resolve(edit, into, follow=False).names
    if not (found.node or now.view.at(joined(target))):
        raise paths.fail(errno.ENOENT, path, "No such file or directory, then or now")
    if unit := _unit_of(old.view, found.names) or _unit_of(now.view, target):
        key, kind = unit
        if not all(joined(each).endswith(key) for each in (found.names, target)):
            raise paths.fail(errno.EINVAL, path, "A part of a database cannot be put back alone")
        was, whole = (_without(each, key) for each in (found.names, target))
        place = _place(edit, old.view, whole, found, path) if whole else TOP
        units.put(edit, Unit(place, kind), _members(old.view, was, kind))
    else:
        place = _place(edit, old.view, target, found, path)
        _PathRestore(edit, old, now).run(place, found.node.id if found.node else NO_NODE)
    _set_times(db, edit, revision, now.view)


def _unit_of(view: View, names: list[bytes]) -> tuple[bytes, rule.FolderKind | None] | None:
    """If a path is only a part of a unit, its key there and the unit's kind."""
    trail = _places(view, names)
    if folder := Locator(view).folder(trail[-1]):
        (_, kind), key = folder
        key += joined(names[len(trail) :])
        return (key, kind) if key and not units.is_apart(kind, key) else None
    unit = Locator(view).unit(trail[-1]) if len(trail) == len(names) else None
    return (names[-1].removeprefix(unit.place[1]), None) if unit else None


def _without(names: list[bytes], key: bytes) -> list[bytes]:
    return joined(names).removesuffix(key).split(b"/")[1:]


def _places(view: View, names: list[bytes]) -> list[Place]:
    """The places along a path, for as far as its directories exist. No link is followed."""
    trail: list[Place] = [TOP]
    for name in names:
        if not ((node := units.node_at(view, trail[-1])) and node.kind is Kind.DIRECTORY):
            break
        trail.append((node.id, name))
    return trail[1:] or trail


def _members(view: View, names: list[bytes], kind: rule.FolderKind | None) -> units.Members:
    trail = _places(view, names)
    return (
        units.members(view, Unit(trail[-1], kind), apart=True) if len(trail) >= len(names) else {}
    )


def _set_times(db: Transaction, edit: Edit, revision: Revision, now: View) -> None:
    """Builds outside the path stay, so a source must not go back in time."""
    was_source, is_source_now = (source_files(db, each) for each in (revision, now.ref))

    def is_source(path: bytes) -> bool:
        return was_source(path) and is_source_now(path)

    written = {new.id for _, new in edit.changed_nodes() if new}
    written.update(after for *_, after in edit.changed_entries() if after)
    spelled, changed = Paths(edit), []
    for node in (edit[each] for each in written):
        if node.kind is Kind.DIRECTORY:
            continue
        path = spelled.of(edit.places(node.id)[0])
        holder = now.at(path)
        if not (holder and holder.content == node.content):
            changed.append(node.id)
        elif holder.mtime_ns > node.mtime_ns and is_source(path):
            edit.update(node.id, mtime_ns=holder.mtime_ns)
    times.freshen(edit, changed, is_source, time.time_ns())


def _place(edit: Edit, old: View, names: list[bytes], found: paths.Found, path: PathArg) -> Place:
    """Where these names lead now. Missing directories come back as they were above `found`."""
    parent = ROOT
    for depth, name in enumerate(names[:-1], 1):
        child = edit.child(parent, name)
        if child and edit[child].kind is not Kind.DIRECTORY:
            blocker = paths.shown(names[:depth])
            raise paths.fail(errno.ENOTDIR, path, f"{blocker} is not a directory now")
        if not child:
            is_old = names[:depth] == found.names[:depth] and depth < len(found.directories)
            was = old.node(found.directories[depth]) if is_old else None
            child = edit.bring_back(was) if was else new_directory(edit)
            edit.link(parent, name, child)
            touch(edit, parent)
        parent = child
    return parent, names[-1]


class _PathRestore:
    """Nothing outside the path changes, so what has moved out of it comes back as a copy.

    Every place under the path that differs is emptied, and then filled from the old tree. The
    Edit leaves out whatever that puts back as it was.
    """

    def __init__(self, edit: Edit, old: Side, now: Side) -> None:
        self._edit, self._old, self._now = edit, old, now
        self._files: dict[NodeId, NodeId] = {}
        # Whether a directory is under the path, and has the same place there in both trees.
        self._unmoved = {ROOT: False}

    def run(self, place: Place, wanted: NodeId) -> None:
        edit = self._edit
        present = edit.child(*place)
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

    def _stale_places(self) -> dict[Place, NodeId]:
        """Reset the unmoved directories, and say what each place that differs in them held."""
        old, now = self._old, self._now
        stale = {
            place: old.entries.get(place, NO_NODE)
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
                self._edit.assign(node.id, node)
        return stale

    def _is_unmoved(self, directory: NodeId) -> bool:
        trail = []
        while directory not in self._unmoved:
            trail.append(directory)
            places = self._now.view.places(directory)
            stayed = places and places == self._old.view.places(directory)
            directory = places[0][0] if stayed else ROOT
        self._unmoved.update(dict.fromkeys(trail, self._unmoved[directory]))
        return self._unmoved[directory]

    def _fill(self, stale: dict[Place, NodeId]) -> None:
        todo = [(place, self._old.node(node_id)) for place, node_id in stale.items() if node_id]
        for place, node in todo:
            if node.kind is Kind.DIRECTORY:
                node_id = self._edit.bring_back(node)
                todo += [((node_id, name), each) for name, each in self._old.view.listing(node.id)]
            elif not (node_id := self._files.get(node.id, NO_NODE)):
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
